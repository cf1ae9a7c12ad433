"""Dropping and renaming a checkpoint's tensors, and the hints that suggest it."""

import ast
import random
import re

import numpy as np
import pytest
from safetensors.numpy import save_file

import netc
from netc import NetcError
from netc.runtime.weights.loading import compare_header, load_weights
from netc.runtime.weights.renames import renamed, rules_of

SPEC = """
block unit = attn: attention(2) -> norm: layernorm
net n(classes = 3) {
  input tokens: int64[N, T]
  output logits = tokens -> embeddings.words: embedding(9, 4) -> embeddings.norm: layernorm
    -> blocks: for i in range(3) { unit } -> mean(1) -> bn: batchnorm -> head.fc: dense(classes)
}
"""
NET = netc.parse(SPEC).checked


@pytest.fixture
def arrays():
    rng = np.random.default_rng(0)
    return {name: rng.random(NET.weight(name).shape, np.float32) for name in NET.weights}


def hinted(checkpoint, net=NET, **options):
    """The options that the hint suggests."""
    help = compare_header(net, checkpoint, **options).help or ""
    return {name: ast.literal_eval(values) for name, values in re.findall(r"(\w+)=(\['.*?'\])", help)}


def assert_loads(checkpoint, arrays, **options):
    weights = load_weights(NET, checkpoint, **options)
    assert all(np.array_equal(weights[name], array) for name, array in arrays.items())


def test_buffers_need_no_option(arrays, tmp_path):
    buffers = {
        "embeddings.position_ids": np.arange(8)[None],
        "blocks.0.attn.table_of_indices": np.arange(8),
        "blocks.0.attn.bias": np.tril(np.ones((1, 1, 8, 8), np.float32)),
        "blocks.0.attn.masked_bias": np.array(-1e4, np.float32),
        "blocks.0.attn.window": np.ones(8, bool),
    }
    save_file(arrays | buffers, tmp_path / "w.safetensors")
    assert_loads(tmp_path / "w.safetensors", arrays)
    learned = {"blocks.0.attn.bias": np.ones((1, 2, 8, 8), "f4"), "packed": np.ones(3, "i1")}
    save_file(arrays | learned, tmp_path / "w.safetensors")
    assert compare_header(NET, tmp_path / "w.safetensors").left_over == list(learned)


def test_a_leftover_is_dropped_and_its_neighbours_are_kept(arrays, tmp_path, cli):
    save_file(arrays | {"embeddings.scale": np.ones(7, "f4")}, weights := tmp_path / "w.safetensors")
    (spec := tmp_path / "n.net").write_text(SPEC)
    out = tmp_path / "o.safetensors"
    refused = cli("check", spec, "--weights", weights)
    assert refused.status == 1 and "add --drop embeddings.scale\n" in refused.out
    assert cli("check", spec, "--weights", weights, "--drop", "embeddings.scale").status == 0
    assert cli("init", spec, "--weights", weights, "--drop", "*.scale", "-o", out).status == 0
    assert_loads(out, arrays)
    assert (
        "missing from the checkpoint" in cli("check", spec, "--weights", weights, "--drop", "embeddings").out
    )
    assert (
        "did you mean `embeddings.scale`"
        in cli("check", spec, "--weights", weights, "--drop", "embeddings.scal").err
    )


def test_a_tensor_is_dropped_before_another_takes_its_name(arrays):
    checkpoint = {f"ema.{name}": array for name, array in arrays.items()} | {"bn.weight": np.zeros(4)}
    assert_loads(checkpoint, arrays, drop=["bn"], rename=["ema="])


@pytest.mark.parametrize(
    ("rules", "expected"),
    [
        (["b.*.qkv.weight=b.*.in_proj_weight"], ["b.0.in_proj_weight", "b.10.in_proj_weight", "b.1.n.gamma"]),
        (["*.gamma=*.weight"], ["b.0.qkv.weight", "b.10.qkv.weight", "b.1.n.weight"]),
        (["b.*=layer*"], ["layer0.qkv.weight", "layer10.qkv.weight", "layer1.n.gamma"]),
        (["b=c", "b.*.n=norms.*"], ["c.0.qkv.weight", "c.10.qkv.weight", "norms.1.gamma"]),
    ],
)
def test_stars_in_renames(rules, expected):
    names = ["b.0.qkv.weight", "b.10.qkv.weight", "b.1.n.gamma"]
    assert list(renamed(names, rules_of(rules)).values()) == expected
    with pytest.raises(NetcError, match=r"more `\*` in NEW"):
        renamed(names, rules_of(["b=*"]))


@pytest.mark.parametrize("rename", [["top=head"], ["module.top=head"], ["module=", "module.top=head"]])
def test_a_rename_may_name_the_wrapper_or_not(arrays, rename):
    wrapped = {f"module.{name.replace('head', 'top')}": array for name, array in arrays.items()}
    assert_loads(wrapped, arrays, rename=rename)


def test_a_wrapper_that_the_net_has_stays():
    net = netc.parse("net n { input x: [N, 1] output y = x -> module.a: dense(1, bias = false) }").checked
    for name in "module.a.weight", "module.module.a.weight", "_orig_mod.module.a.weight":
        assert load_weights(net, {name: [[3]]})["module.a.weight"] == 3


def test_hints_rename_what_other_libraries_call_otherwise(arrays):
    def foreign(name):
        name = name.replace("in_proj_", "qkv.").replace("out_proj", "proj")
        return name.replace("norm.weight", "norm.gamma").replace("norm.bias", "norm.beta")

    checkpoint = {foreign(name): array for name, array in arrays.items()}
    options = hinted(checkpoint)
    assert list(options) == ["rename"]
    assert "blocks.*.attn.qkv.weight=blocks.*.attn.in_proj_weight" in options["rename"]
    assert_loads(checkpoint, arrays, **options)
    # As in BERT's checkpoints: under a prefix, and beside a head whose bias has the shape of a norm's.
    checkpoint = {f"bert.{name}": array for name, array in checkpoint.items()} | {"cls.bias": np.ones(4)}
    assert_loads(checkpoint, arrays, **hinted(checkpoint))


def test_a_hint_swaps_two_layers():
    net = netc.parse("net n { input x: [N, 2] output y = x -> a: dense(3) -> b: dense(4) }").checked
    swapped = {
        "b.weight": np.ones((3, 2)),
        "b.bias": np.ones(3),
        "a.weight": np.ones((4, 3)),
        "a.bias": np.ones(4),
    }
    assert hinted(swapped, net) == {"rename": ["b=a", "a=b"]}


@pytest.mark.parametrize("seed", range(60))
def test_following_a_hint_keeps_every_weight_that_could_load(arrays, seed):
    draw = random.Random(seed)
    lost = set(draw.sample(list(arrays), draw.randrange(3)))
    if draw.random() < 0.2:
        lost |= {"bn.weight", "bn.bias"}
    misshapen = draw.sample(list(arrays), draw.randrange(3))
    checkpoint = {name: array for name, array in arrays.items() if name not in lost}
    checkpoint |= {name: np.ones((11, 13)) for name in misshapen}
    usable = {name: array for name, array in arrays.items() if checkpoint.get(name) is array}
    for place in draw.sample(["embeddings", "blocks.1.attn", "head.fc", "pooler", "bn"], draw.randrange(3)):
        checkpoint[f"{place}.extra"] = np.ones(17)
    old, new = draw.choice(
        [("", ""), ("", "model."), ("", "module."), ("head.fc", "top"), ("blocks", "layers")]
    )
    checkpoint = {name.replace(old, new, 1): array for name, array in checkpoint.items()}
    weights = load_weights(NET, checkpoint, **hinted(checkpoint))
    assert [name for name, array in usable.items() if not np.array_equal(weights[name], array)] == []
