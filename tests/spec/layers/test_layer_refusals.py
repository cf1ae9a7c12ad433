"""What the layers refuse or warn of, and the advice that they give."""

from pathlib import Path

import pytest
from marked_specs import assert_marks

_SECTIONS = Path(__file__).with_name("refusals.txt").read_text(encoding="utf-8").split("=== ")[1:]
REFUSALS = dict(section.split("\n", 1) for section in _SECTIONS)


@pytest.mark.parametrize("title", REFUSALS)
def test_refusal(title):
    assert_marks(REFUSALS[title])
