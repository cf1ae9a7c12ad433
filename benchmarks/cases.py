"""The benchmarks' nets by name: where netc finds each, and the batches that all contenders get.

It imports neither netc nor PyTorch, so that no contender's start or memory includes the other.
"""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

_OWN = Path(__file__).with_name("nets.net")
_PHOTO = (3, 224, 224)
_ANY_PHOTO = ("resnet18", "resnet50", "mobilenet_v2", "mobilenet_v3", "efficientnet_b0", "densenet121")
# A case of sentences has this many of them, in four batches or more.
_SENTENCES, _FEWEST_BATCHES = 32, 4
_LONGEST_SENTENCE = 128


class Net(NamedTuple):
    spec: str
    # Of one example. None is for a sentence: tokens and a length.
    shape: tuple[int, ...] | None
    settings: Mapping[str, int] = {}


class Batch(NamedTuple):
    inputs: tuple[np.ndarray, ...]
    target: np.ndarray


NETS = {
    "mlp": Net(f"{_OWN}:mlp", (784,)),
    "lenet5": Net("zoo:lenet5", (1, 28, 28)),
    "resnet20": Net("zoo:resnet20", (3, 32, 32)),
    **{name: Net(f"{_OWN}:simple_{name}", (28, 28)) for name in ("rnn", "gru", "lstm")},
    **{name: Net(f"zoo:{name}", _PHOTO) for name in ("vgg16", "googlenet", "vit_small")},
    **{name: Net(f"zoo:{name}", _PHOTO, {"H": 224, "W": 224}) for name in (*_ANY_PHOTO, "convnext_tiny")},
    "unet": Net("zoo:unet", (3, 128, 128), {"H": 8, "W": 8}),
    "minilm": Net("zoo:minilm", None),
    "tagger": Net("zoo:tagger", None),
    "mobile": Net(f"{_OWN}:mobile", (3, 96, 96)),
    "audio": Net(f"{_OWN}:audio", (12, 500)),
    "encoder": Net(f"{_OWN}:encoder", (48, 32)),
    "two_convs": Net(f"{_OWN}:two_convs", (1, 28, 28)),
    "small_vgg": Net(f"{_OWN}:small_vgg", (3, 75, 51)),
    "wide_mlp": Net(f"{_OWN}:wide_mlp", (300,)),
    "long_gru": Net(f"{_OWN}:long_gru", (100, 40)),
}


def batches(name, size):
    """One batch, or several where their shapes differ."""
    random, shape = np.random.default_rng(0), NETS[name].shape
    if shape is None:
        count = max(_FEWEST_BATCHES, _SENTENCES // size)
        return [_sentences(name, each, random) for each in random.choice(sentence_lengths(), (count, size))]
    x = random.random((size, *shape), np.float32)
    labels = random.integers(0, 2, (size, *shape[1:])) if name == "unet" else random.integers(0, 10, size)
    return [Batch((x,), labels)]


def sentence_lengths():
    """The words and punctuation marks in each sentence of the language reference that comes with Python."""
    from pydoc_data.topics import topics

    paragraphs = [" ".join(p.split()) for text in topics.values() for p in text.split("\n\n")]
    prose = [p for p in paragraphs if re.fullmatch(r"[A-Z].*\.", p)]
    sentences = sorted({sentence for p in prose for sentence in re.split(r"(?<=\.) (?=[A-Z])", p)})
    return np.minimum([len(re.findall(r"\w+|[,.:;()]", each)) for each in sentences], _LONGEST_SENTENCE)


def _sentences(name, lengths, random):
    real = np.arange(lengths.max()) < lengths[:, None]
    inputs = (random.integers(1, 10000, real.shape) * real, lengths)
    if name == "tagger":
        return Batch(inputs, np.where(real, random.integers(0, 17, real.shape), -1))
    return Batch(inputs, random.normal(0, 384**-0.5, (len(lengths), 384)).astype(np.float32))
