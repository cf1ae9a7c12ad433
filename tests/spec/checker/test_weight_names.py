import pytest
from marked_specs import build

BLOCKS = """
block unit = dense(8) -> relu
block alias = unit
block called(k) = wide(k)
block wide(k) = dense(k)
block labelled = inner: unit
block sequential = "": (dense(8) -> relu -> dense(8))
block wrapped = relu -> "": dense(8)
block gain { input x g = param([1, 8], init = "ones") output x * g }
block cell { input x input a h = [a, x] -> concat -> Wa: dense(8) output h output h }
"""


def owners(body):
    net = build(f"{BLOCKS} net n {{ input x: [N, 8] {body} }}")
    return " ".join(dict.fromkeys(name.removesuffix(".weight").removesuffix(".bias") for name in net.weights))


@pytest.mark.parametrize(
    ("chain", "expected"),
    [
        ("fc: dense(8) -> head.fc: dense(8) -> blocks.0.1: unit", "fc head.fc blocks.0.1.dense1"),
        ("dense(8) -> fc: dense(8) -> layernorm -> dense(8)", "dense1 fc layernorm1 dense3"),
        ("unit -> u: unit -> unit", "unit1.dense1 u.dense1 unit3.dense1"),
        ("[dense(8), dense(8) -> dense(8)] -> add", "dense1 dense2 dense3"),
        ("for i in range(2) { dense(8) }", "dense1 dense2"),
        ("alias -> called(8)", "alias1.dense1 called1.dense1"),
        ("labelled", "labelled1.inner.dense1"),
        ("s: (dense(8) -> relu -> unit)", "s.0 s.2.dense1"),
        ("s: for i in range(2) { dense(8) -> relu }", "s.0 s.2"),
        ("s: (relu -> (relu -> dense(8)) -> for i in range(2) { dense(8) })", "s.2 s.3 s.4"),
        ("s: (if false { relu } -> if true { relu -> dense(8) } -> dense(8))", "s.1 s.2"),
        ("s: (t: if false { relu } -> dense(8))", "s.0"),
        ("s: (dense(8) -> fc: dense(8) -> dense(8))", "s.0 s.fc s.2"),
        ("s: (t: (relu -> dense(8)) -> dense(8))", "s.t.1 s.1"),
        ("s: (dense(8) -> dense(8)) -> dense(8)", "s.0 s.1 dense1"),
        ("s: ([dense(8), relu -> dense(8)] -> add -> dense(8))", "s.0.0 s.0.1.1 s.2"),
        ("s: (dense(8))", "s"),
        ("s: if true { dense(8) }", "s"),
        ('for i in range(2) { "layer{i + 1}.fc": dense(8) }', "layer1.fc layer2.fc"),
        (
            'for s in ["a", "b"] { "{s}": for i in range(2) { unit } }',
            "a.0.dense1 a.1.dense1 b.0.dense1 b.1.dense1",
        ),
        ('b: for s in range(2) { "{s}": for i in range(s + 1) { dense(8) } }', "b.0.0 b.1.0 b.1.1"),
        ('"": unit -> dense(8) -> "": alias -> "": gain', "dense1 dense2 dense3 g"),
        ('s: (relu -> "": unit -> "": (dense(8) -> relu) -> dense(8))', "s.1 s.3 s.5"),
        ("a: sequential -> b: wrapped", "a.0 a.2 b"),
        ('"": dense(8)', "weight bias"),
        ("gain -> gain", "gain1.g gain2.g"),
        ("reshape([N, 2, 4]) -> cell: scan(cell, [8]) -> scan(cell, [8])", "cell.Wa scan2.Wa"),
    ],
)
def test_names_in_a_chain(chain, expected):
    assert owners(f"output y = x -> {chain}") == expected


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("f = dense(8) h = x -> dense(8) output y = h -> f", "dense1 dense2"),
        ("output y = x -> dense(8) loss y -> dense(1) -> mean([0, 1]) output z = y -> relu", "dense1 dense2"),
        ("shared t = dense(8) output y = x -> t -> dense(8) -> t", "t dense1"),
        ("shared t = dense(8) -> relu -> unit output y = x -> t -> t", "t.0 t.2.dense1"),
        ("shared t = unit output y = x -> s: (t -> t -> dense(8))", "t.dense1 s.2"),
        ("shared t = gain output y = x -> for i in range(3) { t }", "t.g"),
        ('g = "ls{1}.gamma": param([1, 8]) output y = x * g', "ls1.gamma"),
        ("w = param([8, 8]) output y = x -> dense(8, weight = w) -> dense(8, false, weight = w)", "w dense1"),
    ],
)
def test_names_in_a_body(body, expected):
    assert owners(body) == expected


def test_a_shared_layer_belongs_to_the_block_that_declares_it():
    net = build("""
        block twice(f) = f -> f
        block outer { input x shared t = dense(8, bias = false) output x -> twice(t) }
        net n { input x: [N, 8] output y = x -> outer -> outer }
    """)
    assert list(net.weights) == ["outer1.t.weight", "outer2.t.weight"]


def test_a_scan_and_its_cell_form_one_scope():
    net = build("""
        block elman(units) { input x input a
          h = [a, x] -> concat -> Wa: dense(units) -> tanh output h output h }
        net n { input t: int64[N, T] output y = t -> one_hot(10000) -> cell: scan(elman(100), state = [100]) }
    """)
    assert net.weights["cell.Wa.weight"].shape == (100, 10100)


def test_names_and_layouts_are_those_of_a_state_dict():
    nn = pytest.importorskip("torch").nn
    model = nn.ModuleDict(
        {
            "conv1": nn.Conv2d(4, 6, (3, 5), groups=2),
            "bn": nn.BatchNorm2d(6),
            "features": nn.Sequential(nn.ConvTranspose2d(6, 4, 2, bias=False), nn.ReLU(), nn.GroupNorm(2, 4)),
            "embedding1": nn.Embedding(11, 6),
            "encoder": nn.ModuleDict({"layers": nn.Sequential(nn.RNN(6, 5), nn.GRU(5, 7))}),
            "lstm1": nn.LSTM(7, 4, bidirectional=True),
            "attention1": nn.MultiheadAttention(8, 2),
            "layernorm1": nn.LayerNorm(8),
            "conv2": nn.Conv1d(4, 3, 2),
            "dense1": nn.Linear(8, 3),
        }
    )
    net = build("""
        input image: [N, 4, 9, 9]
        input tokens: int64[N, T]
        h = image -> conv(6, [3, 5], groups = 2) -> bn: batchnorm
          -> features: (conv_transpose(4, 2, bias = false) -> relu -> groupnorm(2))
        output a = h -> mean(2) -> conv(3, 2)
        output b = tokens -> embedding(11, 6) -> encoder.layers: (rnn(5) -> gru(7))
          -> lstm(4, bidirectional = true) -> attention(2) -> layernorm -> dense(3)
    """)
    expected = {name: tuple(w.shape) for name, w in model.state_dict().items() if "num_batches" not in name}
    assert {name: weight.shape for name, weight in net.weights.items()} == expected
