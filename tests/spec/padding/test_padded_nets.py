"""Whole padded nets: against PyTorch on each sequence alone, on several threads, and with bad inputs."""

import numpy as np
import pytest
from graph_runs import TARGETS, Model, assert_close, executed, model_bytes, random_weights, stepped
from marked_specs import build
from onnxruntime.capi.onnxruntime_pybind11_state import Fail, InvalidArgument
from padded_nets import batch, check_outputs, check_training, sequences

from netc.compiler import pipeline
from netc.compiler.parallel import data_parallel
from netc.compiler.passes.modes import resolve
from netc.compiler.training import graphs
from netc.spec.ir.graph import trace
from netc.spec.ir.primitives.elementwise import Binary, Where
from netc.spec.loader import load_text

LENGTHS = [5, 9, 3, 6]
SPEECH = """
input x: [N, 3, T]
input lengths: int64[N]
target label: int64[N]
output y = [x, lengths] -> padded(axis = 2) -> conv: conv(4, 3, 2, pad = 1) -> bn: batchnorm -> relu
  -> maxpool(2, 1, pad = [[0, 1]]) -> transpose([0, 2, 1]) -> gru: gru(3) -> softmax(1) -> amax(1)
loss [y, label] -> cross_entropy
"""
TAGGER = """
input words: int64[N, T]
input lengths: int64[N]
target tags: int64[N, T]
h = [words, lengths] -> padded -> table: embedding(3, 4)
output y = (h + (h -> attend: attention(2))) -> norm: layernorm -> fc: dense(3)
loss [y, tags] -> cross_entropy
"""


def speech(torch):
    nn, F = torch.nn, torch.nn.functional
    m = nn.ModuleDict({"conv": nn.Conv1d(3, 4, 3, 2, 1), "bn": nn.BatchNorm1d(4), "gru": nn.GRU(4, 3)})

    def loss(examples):
        parts = [m.conv(x) for x in examples["x"]]
        parts = m.bn(torch.cat(parts, 2)).relu().split([part.shape[2] for part in parts], 2)
        parts = [F.max_pool1d(F.pad(part, (0, 1), value=-9), 2, 1)[0].T for part in parts]
        logits = torch.stack([m.gru(part)[0].softmax(0).amax(0) for part in parts])
        return F.cross_entropy(logits, torch.cat(examples["label"]))

    return m, loss


def tagger(torch):
    nn = torch.nn
    parts = {"table": nn.Embedding(3, 4), "attend": nn.MultiheadAttention(4, 2), "norm": nn.LayerNorm(4)}
    m = nn.ModuleDict(parts | {"fc": nn.Linear(4, 3)})

    def loss(examples):
        vectors = [m.table(words[0]) for words in examples["words"]]
        logits = torch.cat([m.fc(m.norm(h + m.attend(h, h, h)[0])) for h in vectors])
        return nn.functional.cross_entropy(logits, torch.cat(examples["tags"], 1)[0])

    return m, loss


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(("text", "twin"), [(SPEECH, speech), (TAGGER, tagger)], ids=["speech", "tagger"])
def test_training_is_that_of_the_sequences_without_padding(text, twin, target):
    torch = pytest.importorskip("torch")
    net, (module, loss) = build(text), twin(torch)
    module.load_state_dict({name: torch.tensor(w) for name, w in random_weights(net).items()}, strict=False)
    examples = sequences(net, LENGTHS, np.random.default_rng(0))
    value = loss({name: [torch.tensor(part) for part in parts] for name, parts in examples.items()})
    value.backward()
    expected = {"loss": value.item()} | {f"grad.{n}": w.grad.numpy() for n, w in module.named_parameters()}
    expected |= {f"next.{name}": module.get_buffer(name).numpy() for name in net.updates}
    assert_close(check_training(net, LENGTHS, target), expected, 2e-5)
    check_outputs(net, LENGTHS, target)


@pytest.mark.parametrize(
    "text", [SPEECH, TAGGER, TAGGER.replace("[y, tags] -> cross_entropy", "[y, y * y] -> mse")]
)
def test_a_padded_batch_splits_between_threads(text):
    net, rng = load_text(f"net n {{ {text} }}"), np.random.default_rng(0)
    assert data_parallel.outputs_split(net)
    assert data_parallel.shard_graph(resolve(graphs.forward(net, ()), training=True), net) is not None
    arrays = batch(net, sequences(net, LENGTHS, rng), 11, rng) | random_weights(net)
    assert_close(stepped(net, arrays), Model(model_bytes(pipeline.gradient_graph(net), {}))(arrays), 2e-5)
    assert_close(
        executed(net, arrays), Model(model_bytes(pipeline.inference_graph(net), arrays))(arrays), 2e-5
    )


def test_outputs_are_zero_in_the_padding():
    net, rng = build(TAGGER), np.random.default_rng(0)
    assert net.padded == dict.fromkeys(["words", "tags", "y"], "lengths")
    model = Model(model_bytes(pipeline.inference_graph(net), random_weights(net)))
    y = model(batch(net, sequences(net, LENGTHS, rng), 11, rng))["y"]
    assert (y.any(2) == (np.arange(11) < np.array(LENGTHS)[:, None])).all()


def test_the_sides_of_a_skip_connection_may_round_differently():
    net = build("""
        input x: [N, 2, 2 * T]
        input lengths: int64[N]
        h = [x, lengths] -> padded(axis = 2)
        output y = [h -> maxpool(2) -> conv(2, 3, pad = 1) -> upsample(2), h] -> concat(1) -> global_avgpool
    """)
    model, rng = (
        Model(model_bytes(pipeline.inference_graph(net), random_weights(net))),
        np.random.default_rng(0),
    )
    x, lengths = rng.normal(size=(2, 2, 12)).astype(np.float32), np.array([5, 8])
    y = model({"x": x, "lengths": lengths})["y"]
    assert np.allclose(y[0, 2:], x[0, :, :5].mean(1), atol=1e-6)
    assert np.allclose(y, model({"x": x[:, :, :8].copy(), "lengths": lengths})["y"], atol=1e-6)
    assert np.allclose(y[1:], model({"x": x[1:, :, :8].copy(), "lengths": lengths[1:]})["y"], atol=1e-6)


@pytest.mark.parametrize("name", ["tagger", "encoder_decoder"])
def test_a_net_that_never_read_its_padding_masks_no_large_tensor(name):
    net = load_text(f'import "zoo:sequences"  net n = {name}')
    nodes = trace([*net.outputs.values(), net.loss])
    masked = [
        node.output for node in nodes if isinstance(node.op, Where) or repr(node.op) == repr(Binary("Mul"))
    ]
    assert masked and all(y.shape[2:] in ((), (1,)) for y in masked)


def test_a_sequence_must_be_as_long_as_the_windows_need():
    net = build("""
        input x: [N, 2, T]
        input lengths: int64[N]
        output y = [x, lengths] -> padded(axis = 2) -> conv(2, 3) -> maxpool(2) -> global_maxpool
    """)
    assert [(r.name, r.low, str(r.high)) for r in net.ranges] == [("lengths", 4, "T")]


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(
    "chain",
    [
        "embedding(3, 2) -> gru(3, last = true)",
        "one_hot(3) -> dense(3) -> mean(1)",
        "embedding(3, 2) -> attention(1) -> dense(3) -> select(1, 0)",
    ],
)
def test_a_plain_session_fails_on_tokens_lengths_and_labels_out_of_range(chain, target):
    net = build(f"""
        input words: int64[N, T]
        input lengths: int64[N]
        target label: int64[N]
        output y = [words, lengths] -> padded -> {chain}
        loss [y, label] -> cross_entropy
    """)
    good = {"words": [[0, 2, 1], [1, -1, 7]], "lengths": [3, 1], "label": [0, 2]}
    bad = [{"words": [[0, token, 1], [1, 0, 0]]} for token in (-1, -3, 3)]
    bad += [{"lengths": [3, length]} for length in (0, -1, 4)]
    weights = random_weights(net)
    forward = Model(model_bytes(pipeline.inference_graph(net, target), weights))
    backward = Model(model_bytes(pipeline.gradient_graph(net, target=target), {}))
    for model, faults in ((forward, bad), (backward, [*bad, {"label": [0, -1]}])):
        results = model(weights | {name: np.array(x) for name, x in good.items()})
        assert all(np.isfinite(y).all() for y in results.values())
        for fault in faults:
            with pytest.raises((Fail, InvalidArgument), match=r"out of data bounds|[Oo]ut of range|bounds"):
                model(weights | {name: np.array(x) for name, x in (good | fault).items()})


def test_a_frozen_batch_norm_uses_its_running_statistics():
    net, rng = build(SPEECH), np.random.default_rng(0)
    weights = random_weights(net)
    arrays = batch(net, sequences(net, LENGTHS, rng), 12, rng) | weights
    frozen = pipeline.gradient_graph(net, frozen=["bn.weight", "bn.bias"])
    logits = Model(model_bytes(pipeline.inference_graph(net), weights))(arrays)["y"]
    expected = np.mean(np.log(np.exp(logits).sum(1)) - logits[np.arange(4), arrays["label"]])
    assert Model(model_bytes(frozen, weights))(arrays)["loss"] == pytest.approx(expected, abs=1e-5)
