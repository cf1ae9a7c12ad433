from collections import Counter

import pytest
from marked_specs import assert_marks, cases
from mutations import damaged, outcome

SOUND = cases("sound")


@pytest.mark.parametrize("title", SOUND)
def test_the_undamaged_specs_pass_without_a_warning(title):
    assert_marks(SOUND[title])


def test_damaged_specs_give_diagnostics_or_pass():
    outcomes = Counter(outcome(damaged(seed)) for seed in range(2000))
    # The damage reaches every stage.
    assert (
        min(outcomes[code] for code in ("syntax", "unknown-name", "bad-setting", "wrong-rank", "passed")) > 20
    )
