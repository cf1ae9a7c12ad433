"""However sequences are stored and batched, the loss is that of each one taken alone."""

import numpy as np
import pytest
from training_samples import TAGGER, evaluated, write_npz, write_spec

import netc

RANDOM = np.random.default_rng(0)
LENGTHS = np.array([3, 1, 5, 3, 2, 5, 4])
WORDS = [RANDOM.integers(9, size=length) for length in LENGTHS]
TAGS = [RANDOM.integers(3, size=length).astype(np.uint8) for length in LENGTHS]
JOINED = {"words": np.concatenate(WORDS), "tags": np.concatenate(TAGS), "lengths": LENGTHS}
PADDED = {
    "words": np.array([np.pad(words, (0, 6 - len(words)), constant_values=-1) for words in WORDS]),
    "tags": np.array([np.pad(tags, (0, 6 - len(tags))) for tags in TAGS]),
    "lengths": LENGTHS,
}
NO_IGNORE = TAGGER.replace("(ignore = -1)", "")
NO_LENGTHS = (
    TAGGER.replace("input lengths: int64[N]", "").replace("[words ", "words ").replace(", lengths]", "")
)


def one_by_one(net, weights):
    """The loss and accuracy over all words, with no padding anywhere."""
    model, rows = net.compile(weights), []
    for words in WORDS:
        given = {"words": words[None], "lengths": [len(words)]}
        rows.append(model.run({name: given[name] for name in net.inputs})["logits"][0])
    logits, tags = np.concatenate(rows), np.concatenate(TAGS)
    losses = np.log(np.exp(logits).sum(1)) - logits[np.arange(len(tags)), tags]
    return losses.mean(), (logits.argmax(1) == tags).mean()


@pytest.mark.parametrize("data", [JOINED, PADDED], ids=["joined", "padded"])
@pytest.mark.parametrize("text", [TAGGER, NO_IGNORE, NO_LENGTHS], ids=["ignore", "no-ignore", "no-lengths"])
def test_padding_never_reaches_the_loss(text, data):
    net = netc.parse(text)
    trainer = netc.Trainer(net, lr=0)
    loss, accuracy = one_by_one(net, trainer.weights())
    [line] = trainer.fit(data, 1, 4, val=data, quiet=True)
    assert (line["loss"], line["val_loss"], line["val_accuracy"]) == pytest.approx(
        (loss, loss, accuracy), abs=1e-5
    )
    assert trainer.steps == (2 if text != NO_LENGTHS else 5)


def test_a_model_file_knows_its_padding(cli, tmp_path):
    net = netc.parse(TAGGER)
    net.compile().save(tmp_path / "m.onnx")
    loss, accuracy = one_by_one(net, None)
    for data in (JOINED, PADDED):
        for model in (tmp_path / "m.onnx", write_spec(tmp_path, TAGGER)):
            scores = evaluated(cli, model, "--data", write_npz(tmp_path, data))
            assert (scores["loss"], scores["accuracy"]) == pytest.approx((loss, accuracy), abs=1e-5)


def test_a_decoder_of_the_same_length_is_not_padded():
    net = netc.parse("""
    net forecast {
      input past: [N, T, 2]
      input lengths: int64[N]
      input calendar: [N, T, 2]
      target future: [N, T, 1]
      state = [past, lengths] -> gru(4, last = true)
      output guess = calendar -> gru(4, initial = [state]) -> dense(1)
      loss [guess, future] -> mse
    }""")
    assert net.checked.padded == {"past": "lengths"}
    data = {name: RANDOM.normal(size=(7, 6, n)) for name, n in (("past", 2), ("calendar", 2), ("future", 1))}
    data["lengths"] = LENGTHS
    guess = net.compile().run({name: data[name] for name in net.inputs})["guess"]
    [line] = netc.Trainer(net, lr=0).fit(data, 1, 4, quiet=True)
    assert line["loss"] == pytest.approx(np.mean((guess - data["future"]) ** 2), abs=1e-5)


@pytest.mark.parametrize(
    ("text", "data", "batch", "words"),
    [
        (TAGGER, JOINED | {"lengths": LENGTHS + 1}, 4, "`words` holds 23 steps, but `lengths` adds up to 30"),
        (TAGGER, PADDED | {"lengths": LENGTHS + 2}, 4, "example 2 of `lengths` holds 7"),
        (TAGGER, PADDED | {"lengths": LENGTHS - 2}, 4, "example 1 of `lengths` holds -1"),
        (TAGGER, PADDED | {"lengths": LENGTHS[1:]}, 4, "`lengths` has 6"),
        (TAGGER, JOINED | {"words": np.where(np.arange(23) == 9, 9, 0)}, 4, "example 3 of `words` holds 9"),
        (TAGGER, JOINED | {"words": WORDS}, 4, "np.concatenate"),
        (
            NO_LENGTHS.replace("N, T", "N, 6"),
            JOINED | {"tags_lengths": LENGTHS, "words_lengths": LENGTHS},
            4,
            "a lengths input",
        ),
        (NO_LENGTHS, JOINED, "full", "cannot be padded"),
    ],
    ids=range(8),
)
def test_refusals(text, data, batch, words):
    with pytest.raises(netc.NetcError) as caught:
        netc.Trainer(netc.parse(text)).fit(data, 1, batch)
    assert words in str(caught.value)


@pytest.mark.parametrize("text", [TAGGER, NO_LENGTHS.replace("(ignore = -1)", "")], ids=["padded", "grouped"])
def test_resuming_among_many_lengths(cli, tmp_path, text):
    random = np.random.default_rng(1)
    lengths = random.integers(1, 14, 60)
    data = {"words": random.integers(9, size=lengths.sum()), "lengths": lengths}
    data["tags"] = data["words"] % 3
    words = "train", write_spec(tmp_path, text), "--data", write_npz(tmp_path, data), "--batch", 7, "--resume"
    for run, epochs in (("whole", 3), ("parts", 1), ("parts", 3)):
        assert cli(*words, "-o", tmp_path / run, "--epochs", epochs).status == 0
    whole, parts = ((tmp_path / run / "weights.safetensors").read_bytes() for run in ("whole", "parts"))
    assert whole == parts
