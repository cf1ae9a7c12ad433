import re
import sys

import heavy_specs
import pytest
from heavy_specs import chain

from netc.spec.checker.building.budget import Budget
from netc.spec.diagnostics import limits
from netc.spec.diagnostics.render import render_full
from netc.spec.loader import check, load_text
from netc.spec.modules import Library


@pytest.fixture
def checked(tmp_path, monkeypatch):
    """Checks a file, under limits on bulk that are a hundredth of the real ones."""
    for name in ("FILE_BYTES", "TOKENS", "LIST_LENGTH", "EVALUATION_STEPS", "GRAPH_NODES"):
        monkeypatch.setattr(limits, name, getattr(limits, name) // 100)
    frames = sys.getrecursionlimit()
    sys.setrecursionlimit(1000)

    def run(text):
        (tmp_path / "spec.net").write_text(text, encoding="utf-8")
        return check(Library().open(str(tmp_path / "spec.net")))

    yield run
    sys.setrecursionlimit(frames)


def give_room(monkeypatch, title):
    """Specs that are about another limit keep the real ones for their own text."""
    if title not in ("file size", "4 MiB of sums", "4 MiB of brackets"):
        monkeypatch.setattr(limits, "FILE_BYTES", 2**22)
        monkeypatch.setattr(limits, "TOKENS", 10**6)
    if title in ("deep bindings", "deep scans", "calls", "wrong shapes", "terms", "nested divisions"):
        monkeypatch.setattr(limits, "EVALUATION_STEPS", 2 * 10**6)


@pytest.mark.parametrize("title", heavy_specs.past())
def test_past_a_limit_the_check_stops_and_names_it(checked, monkeypatch, title):
    words, make = heavy_specs.past()[title]
    text = make()
    give_room(monkeypatch, title)
    found = checked(text).diagnostics
    (stop,) = [diagnostic for diagnostic in found if diagnostic.code == "limit"]
    assert re.search(words, stop.message)
    assert len(found) == 1 or words == "errors"
    assert len(render_full(found)) < 2000 * len(found)


@pytest.mark.parametrize("title", heavy_specs.below())
def test_below_a_limit_the_spec_passes(checked, monkeypatch, title):
    text = heavy_specs.below()[title]()
    give_room(monkeypatch, title)
    assert len(checked(text).nets) == 1


@pytest.mark.parametrize(("files", "codes"), [(1000, []), (1001, ["limit"])])
def test_a_chain_of_imports(tmp_path, files, codes):
    for number in range(files + 1):
        (tmp_path / f"{number}.net").write_text(f'import "{number + 1}.net"' * (number < files))
    assert [d.code for d in check(Library().open(str(tmp_path / "0.net"))).diagnostics] == codes


def test_imports_share_the_limit_on_tokens(checked, tmp_path):
    for name in "abc":
        (tmp_path / f"{name}.net").write_text(f"const {name} = 1{'+1' * (limits.TOKENS // 5)}")
    assert checked('import "a.net" import "b.net"').diagnostics == []
    (stop,) = checked('import "a.net" import "b.net" import "c.net" import "zoo:lenet"').diagnostics
    assert "tokens" in stop.message


@pytest.mark.parametrize(
    "make",
    [
        lambda n: f'import "zoo:resnet" net n = resnet20(depth = {n // 6})',
        lambda n: chain(f"for i in range({n}) {{ dense(8) -> relu }}"),
        lambda n: chain("lstm(8, unroll = true)", f"[N, {n}, 8]"),
    ],
)
def test_ten_times_the_layers_take_at_most_ten_times_the_steps(monkeypatch, make):
    spent = []
    monkeypatch.setattr(Budget, "spend", lambda self, steps: spent.append(steps))
    load_text(make(102))
    small = sum(spent)
    load_text(make(1020))
    assert 0 < sum(spent) - small <= 10.5 * small
