import re
import runpy
import shlex
from pathlib import Path

import pytest
from marked_specs import build, diagnose

from netc.spec.diagnostics import limits
from netc.spec.syntax.parser import lark

DOCS = Path(__file__).parents[2] / "docs"
GUIDE = (DOCS / "language.md").read_text(encoding="utf-8")
EXAMPLES = re.findall(r"^```net(?: error\[(.*?)\])?\n(.*?)^```", GUIDE, re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize(("code", "text"), EXAMPLES, ids=[re.search(r"net (\w+)", e[1])[1] for e in EXAMPLES])
def test_the_examples_check_as_the_guide_says(code, text):
    found = diagnose(text)
    assert [d.code for d in found] == [code] * bool(code)
    assert all(words in found[0].help for words in re.findall("# help: (.*)", text))


def test_the_commands_run(cli):
    (command,) = re.findall(r"^netc (.*)", GUIDE, re.MULTILINE)
    assert cli(*shlex.split(command)).status == 0


def test_the_table_of_names_is_true():
    rows = re.findall(r"^\| `([^`]*)` \| ((?:`[\w.]+\.\*`(?:, )?)+) \|", GUIDE, re.MULTILINE)
    assert len(rows) == 10
    blocks = "block unit = dense(8) -> relu block alias = unit"
    for chain, names in rows:
        net = build(f"{blocks} net n {{ input x: [N, 8] output y = x -> {chain} }}")
        assert list(net.weights)[::2] == re.findall(r"[\w.]+", names.replace("*", "weight"))


def test_the_guide_lists_the_keywords():
    listed = re.search(r"reserved: `(.*?)`", GUIDE, re.DOTALL)[1].split()
    assert listed == sorted(t.pattern.value for t in lark().terminals if t.pattern.value.isidentifier())


def test_the_guide_states_the_limits():
    table = GUIDE.partition("## Limits")[2]
    counts = [value for name, value in vars(limits).items() if name.isupper() and name != "FILE_BYTES"]
    assert all(re.search(rf" {count:,}[; ]", table) for count in counts if count < 2**63)


def test_the_layer_reference_is_current():
    page = runpy.run_path(str(DOCS / "generate.py"))["page"]()
    assert (DOCS / "layers.md").read_text(encoding="utf-8") == page, "run `python docs/generate.py`"
