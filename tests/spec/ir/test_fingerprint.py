"""Any change to a spec that changes its results changes its fingerprint, and rewording it does not."""

import dataclasses
import os
import random
import re
import subprocess
import sys

import hypothesis
import numpy as np
import pytest
from generated_nets import nets
from graph_runs import Model, model_bytes, normal, real_shape, seeded, with_cotangents
from marked_specs import cases, whole

from netc.compiler import pipeline
from netc.compiler.training.graphs import gradient
from netc.runtime.weights.initial import draw
from netc.spec.ir.fingerprint import fingerprint
from netc.spec.ir.graph import Primitive, primitive
from netc.spec.loader import load, load_text
from netc.spec.support.errors import NetcError

SPEC = """
block cell {
  input item
  input h
  a = item -> inner: dense(2)
  b = h -> tanh
  output a - b
  output a * 0.5
}
net n {
  input x: [N, 2, 4, 4]
  input words: int64[N, 3]
  target label: int64[N]
  pixels = x -> normalize([0.4, 0.5], [0.2, 0.3]) -> random_rotate(10) -> bn: batchnorm -> global_avgpool
  steps = words -> embedding(9, 2) -> scan(cell, [2]) -> mean(1)
  output y = [pixels, steps] -> concat -> dropout(0.1) -> fc: dense(3)
  loss [y, label] -> cross_entropy
}
"""


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("[0.4, 0.5]", "[0.5, 0.4]"),
        ("0.3]", "0.30001]"),
        ("a - b", "b - a"),
        ("a * 0.5", "b * 0.5"),
        ("a * 0.5", "a * 0.25"),
        ("output a - b\n  output a * 0.5", "output a * 0.5\n  output a - b"),
        ("b = h", "b = item"),
        ("[2])", "[2], reverse = true)"),
        ("[pixels, steps]", "[steps, pixels]"),
        ("fc:", "head:"),
        ("dense(3)", 'dense(3, init = "he")'),
        ("bn: batchnorm", "bn: batchnorm(momentum = 0.3)"),
        ("embedding(9", "embedding(8"),
        ("dropout(0.1)", "dropout(0.2)"),
        ("random_rotate(10)", "random_rotate(11)"),
        ("cross_entropy", "cross_entropy(ignore = -1)"),
    ],
)
def test_a_change_of_meaning_changes_it(old, new):
    assert fingerprint(load_text(SPEC.replace(old, new))) != fingerprint(load_text(SPEC))


def test_ranges_are_covered():
    net = load_text(SPEC)
    wider = [limits._replace(high=99) for limits in net.ranges]
    assert fingerprint(dataclasses.replace(net, ranges=wider)) != fingerprint(net)


def test_rewording_and_moving_a_spec_keep_it(tmp_path):
    text = re.sub(r"\b(a|b|item|pixels|steps)\b", r"my_\1", SPEC).replace(" -> ", "\n    -> ")
    (path := tmp_path / "elsewhere.net").write_text(f"# a comment\n{text}".replace("net n ", "net m "))
    assert fingerprint(load(path)) == fingerprint(load_text(SPEC))


def test_every_process_finds_the_same():
    code = "from netc.spec.ir.fingerprint import *; from netc.spec.loader import load_text"
    command = [sys.executable, "-c", f"{code}; print(fingerprint(load_text({SPEC!r})))"]
    found = subprocess.check_output(command, env=os.environ | {"PYTHONHASHSEED": "7"}, text=True)
    assert found.strip() == fingerprint(load_text(SPEC))


def test_a_deep_net_with_many_paths_is_walked_once():
    twice = "block twice { input x  output x + (x -> tanh) }"
    texts = [
        f"{twice} net n {{ input x: [N, 2] output y = x -> for i in range({n}) {{ twice }} }}"
        for n in (1500, 1501)
    ]
    assert len({fingerprint(load_text(text)) for text in texts}) == 2


@primitive
class Novel(Primitive):
    field: object


def with_field(net, field):
    return dataclasses.replace(net, outputs={"y": Novel(field)(net.outputs["y"])})


def test_the_fields_of_a_new_primitive_are_covered():
    net, large = load_text(SPEC), np.zeros(5000, np.float32)
    changed = np.where(np.arange(5000) == 2500, 1, large)
    fields = [large, changed, large.view(np.int32), large.reshape(2, -1), {"k": 1}, {"k": 2}, {1, 2}, "1", 1]
    assert len({fingerprint(with_field(net, field)) for field in fields}) == len(fields)
    with pytest.raises(TypeError, match="cannot cover a function"):
        fingerprint(with_field(net, lambda: 0))


SWAPS = [
    (r"(?<![\w.])\d+\.\d+", lambda found, rng: str(round(float(found[0]) * 0.9, 4))),
    (r"(?<![\w.])\d+(?![\w.])", lambda found, rng: str(int(found[0]) + rng.choice([-1, 1]))),
    (r"\b(true|false)\b", lambda found, rng: str(found[0] == "false").lower()),
    (r"\[([\w.]+), ([\w.]+)\]", lambda found, rng: f"[{found[2]}, {found[1]}]"),
    (r"(\w+) ([-+*/]) (\w+)", lambda found, rng: f"{found[3]} {found[2]} {found[1]}"),
    (r" [-+*/] ", lambda found, rng: f" {rng.choice('-+*/')} "),
    (r"\b(relu|tanh|gelu|silu|sigmoid|abs)\b", lambda found, rng: rng.choice(["relu", "tanh", "identity"])),
    (r"\b(add|multiply|average)\b", lambda found, rng: rng.choice(["add", "multiply", "average"])),
    (r"(?<=output )[a-z]\b", lambda found, rng: rng.choice("abhxy")),
]


def results(net):
    """Outputs, loss, gradients and statistics, from the initial weights."""
    rng, sizes = np.random.default_rng(0), dict.fromkeys(net.symbols, 12)
    net = with_cotangents(net)
    arrays = {"seed": np.array(0)} | {
        name: normal(rng, shape) if x.dtype == "float32" else np.ones(shape, x.dtype)
        for name, x in (net.inputs | net.targets).items()
        for shape in [real_shape(x, sizes)]
    }
    for name, x in net.weights.items():
        arrays[name] = draw(net.weight(name), 0, 0, int(np.prod(x.shape))).reshape(x.shape)
    graphs = [pipeline.forward_graph(net), gradient(net, (), [])]
    return [Model(model_bytes(pipeline.lower(graph, "portable", sizes), arrays))(arrays) for graph in graphs]


def check_mutants(text, settings, rng, count):
    """Gives the number of mutants with another fingerprint. The rest must give the same results."""
    net, told_apart = load_text(text, settings), 0
    places = [(found, swap) for pattern, swap in SWAPS for found in re.finditer(pattern, text)]
    for found, swap in rng.sample(places, min(count, len(places))):
        changed = text[: found.start()] + swap(found, rng) + text[found.end() :]
        try:
            mutant = load_text(changed, settings)
        except NetcError:
            continue
        if fingerprint(mutant) != fingerprint(net):
            told_apart += 1
        elif changed != text:
            np.testing.assert_equal(results(mutant), results(net), changed)
    return told_apart


@seeded(15)
@hypothesis.given(nets())
def test_mutants_of_generated_nets(generated):
    check_mutants(generated.text, generated.fixed, random.Random(generated.text), 12)


def test_mutants_of_written_nets():
    single = [text for text in map(whole, cases("sound").values()) if len(re.findall(r"\bnet ", text)) == 1]
    assert sum(check_mutants(text, {}, random.Random(0), 40) for text in [SPEC, *single]) > 40
