"""A Hypothesis strategy for small valid nets, each built together with its counterpart in PyTorch.

A piece is a layer's text and its function. Each piece is drawn for a sample of the tensor that it will get,
at the smallest sizes that the net runs on. Every layer with weights has a label of its own: w1, w2, ...
"""

import itertools
import json
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from hypothesis import strategies as st
from torch_layers import (
    F,
    Fn,
    attend,
    masked_mean,
    nn,
    padded,
    param,
    recur,
    scan,
    torch,
    uncounted,
)

CHANNELS = [8, 16, 32, 3, 24, 5, 64, 1, 12]
ACTIVATIONS = {
    "relu": F.relu,
    "tanh": torch.tanh,
    "gelu": F.gelu,
    "silu": F.silu,
    "sigmoid": torch.sigmoid,
    "relu6": F.relu6,
    "leaky_relu(0.2)": nn.LeakyReLU(0.2),
    "abs": torch.abs,
    "hardswish": F.hardswish,
    "hardsigmoid": F.hardsigmoid,
    "elu": F.elu,
    "mish": F.mish,
    'gelu("tanh")': nn.GELU("tanh"),
    "clamp(min = -0.5)": lambda x: x.clamp(-0.5),
    "softmax(1)": nn.Softmax(1),
}
JOINS = {
    "add": lambda a, b: a + b,
    "concat(1)": lambda a, b: torch.cat([a, b], 1),
    "multiply": lambda a, b: a * b,
    "average": lambda a, b: (a + b) / 2,
}


class Piece(NamedTuple):
    text: str
    # Takes the module that holds the weights, and the tensor.
    run: Callable


@dataclass
class GeneratedNet:
    text: str
    # The sets of sizes to run on. Those in `fixed` are given to the checker, and the others stay symbolic.
    sizes: list[dict[str, int]]
    fixed: dict[str, int]
    # Which of the cpu target's methods to force on the convolutions.
    method: int
    module: object = field(repr=False)

    def __repr__(self):
        return f"{self.text}# sizes {self.sizes}, fixed {list(self.fixed)}, method {self.method}"


def torch_name(name):
    """A weight's name in the counterpart, which has no blocks: from its last label on."""
    return re.sub(r".*\.(?=w\d)", "", name)


def plain(text, function):
    return Piece(text, lambda m, x: function(x))


def series(*pieces):
    def run(m, x):
        for piece in pieces:
            x = piece.run(m, x)
        return x

    return Piece(" -> ".join(piece.text for piece in pieces), run)


def joined(a, b, join):
    return Piece(f"[{a.text}, {b.text}] -> {join}", lambda m, x: JOINS[join](a.run(m, x), b.run(m, x)))


def literal(value):
    return json.dumps(value)


def call(name, *values, **settings):
    return (
        f"{name}({', '.join([*map(literal, values), *[f'{k} = {literal(v)}' for k, v in settings.items()]])})"
    )


IDENTITY = plain("identity", lambda x: x)


class _Builder:
    def __init__(self, random):
        self.random = random
        self.module = Fn(None)
        self.labels = (f"w{number}" for number in itertools.count(1))
        self.blocks, self.statements = [], []
        # Whether the net takes `lengths`.
        self.padded = False

    def one_of(self, *choices):
        return self.random.choice(choices)

    def number(self, low, high):
        return self.random.randint(low, high)

    def flag(self):
        return self.one_of(False, True)

    def sample(self, piece, x):
        with torch.no_grad():
            return piece.run(self.module.eval(), x)

    def weighted(self, text, module, run=lambda m, layer, x: layer(x)):
        label = next(self.labels)
        setattr(self.module, label, module)
        return Piece(f"{label}: {text}", lambda m, x: run(m, getattr(m, label), x))

    def chain(self, x, makers, low, high):
        """Some pieces in series, and the sample that they give."""
        pieces = []
        for _ in range(self.number(low, high)):
            pieces.append(self.one_of(*makers)(x))
            x = self.sample(pieces[-1], x)
        return series(*pieces or [IDENTITY]), x

    def shared(self, inner):
        """A piece that keeps its input's shape, applied twice."""
        name = f"s{next(self.labels)}"
        self.statements.append(f"shared {name} = identity -> {inner.text}")
        once = Piece(name, inner.run)
        if self.flag():
            return series(once, self.activation(None), once)
        return joined(once, series(self.activation(None), once), "add")

    def activation(self, x):
        return plain(*self.one_of(*ACTIVATIONS.items()))

    def dropout(self, x):
        return plain("dropout(0.25)", lambda x: x)

    def batchnorm(self, x):
        # With few values for each channel, a small eps would magnify rounding.
        eps = 1e-5 if x[:, 0].numel() > 20 else 0.3
        return self.weighted(call("batchnorm", eps), _BatchNorm(x.shape[1], eps))

    def dense(self, x, units=None):
        units, bias = units or self.one_of(5, 8, 3, 16, 1, 33), self.flag()
        return self.weighted(call("dense", units, bias), nn.Linear(x.shape[-1], units, bias))

    def scaled(self, x):
        label, shape = next(self.labels), [1, x.shape[1], *[1] * (x.ndim - 2)]
        setattr(self.module, label, param(*shape))
        self.blocks.append(f"block scale_{label} {{ input x  {label} = param({shape})  output x * {label} }}")
        return Piece(f"scale_{label}", lambda m, x: x * getattr(m, label))

    # Images and signals: [N, C, H, W] and [N, C, L]

    def per_axis(self, x, *choices):
        first = self.one_of(*choices)
        return (first, *[first if self.number(0, 3) < 3 else self.one_of(*choices)] * (x.ndim - 3))

    def convolution(self, x, filters, kernel, stride, pad, dilation):
        channels, bias = x.shape[1], self.flag()
        groups = self.one_of(1, 1, 1, *[g for g in (2, channels) if channels % g == filters % g == 0])
        module = (nn.Conv1d, nn.Conv2d)[x.ndim - 3](
            channels, filters, kernel, stride, 0, dilation, groups, bias
        )
        return self.weighted(
            call("conv", filters, kernel, stride, pad, dilation, groups, bias), padded(module, pad)
        )

    def same_conv(self, x, filters=None, stride=1):
        kernel, dilation = self.per_axis(x, 3, 3, 1, 5, 2), self.per_axis(x, 1, 1, 1, 2)
        return self.convolution(x, filters or x.shape[1], kernel, stride, "same", dilation)

    def conv(self, x):
        kernel, dilation = self.per_axis(x, 3, 3, 1, 5, 2, 4), self.per_axis(x, 1, 1, 1, 2)
        stride, pads = self.per_axis(x, 1, 1, 2, 3), []
        for n, k, d in zip(x.shape[2:], kernel, dilation, strict=True):
            before = self.one_of(k // 2, 0, 2)
            pads.append((before, max(self.one_of(before, before, 1), (k - 1) * d + 1 - n - before)))
        pad = self.one_of(pads, pads, "same")
        return self.convolution(x, self.one_of(*CHANNELS), kernel, stride, pad, dilation)

    def conv_stack(self, x):
        """The everyday kind: 3x3, then perhaps batch norm, then ReLU."""
        pieces, ones = [], (1,) * (x.ndim - 2)
        for _ in range(self.number(1, 2)):
            filters = self.one_of(16, 8, 32, 64)
            conv = self.convolution(x, filters, (3,) * len(ones), ones, [(1, 1)] * len(ones), ones)
            x = self.sample(conv, x)
            pieces += [conv, *[self.batchnorm(x) for _ in range(self.flag())], plain("relu", F.relu)]
        return series(*pieces)

    def enlarge(self, x):
        if x.shape[2:].numel() > 40:
            return self.pool(x)
        factor, smooth = self.per_axis(x, 2, 1, 3), self.flag()
        if self.flag():
            mode = ("linear", "bilinear")[x.ndim - 3] if smooth else "nearest"
            text = call("upsample", factor, "bilinear" if smooth else "nearest")
            return plain(text, nn.Upsample(scale_factor=factor, mode=mode))
        kernel = self.per_axis(x, 3, 4, 2, 1)
        pad, extra = [self.number(0, (k - 1) // 2) for k in kernel], [self.number(0, f - 1) for f in factor]
        settings = self.one_of(*CHANNELS[:4]), kernel, factor, pad, extra
        module = (nn.ConvTranspose1d, nn.ConvTranspose2d)[x.ndim - 3](x.shape[1], *settings)
        return self.weighted(call("conv_transpose", *settings), module)

    def pool(self, x, stride=None):
        kernel, largest = self.per_axis(x, 2, 3, 1, 4), self.flag()
        same = (
            stride or any(k > n for k, n in zip(kernel, x.shape[2:], strict=True)) or self.number(0, 3) == 3
        )
        stride, ceil, counts = stride or self.per_axis(x, 2, 1, 3), self.flag(), largest or self.flag()
        pad = "same" if same else [self.number(0, k // 2) for k in kernel]
        kind = getattr(nn, f"{'Max' if largest else 'Avg'}Pool{x.ndim - 2}d")
        text = call("maxpool" if largest else "avgpool", kernel, stride, pad, ceil, *[counts] * (not largest))
        if same:
            module = padded(kind(kernel, stride))
            return plain(text, module if counts else uncounted(module))
        return plain(
            text,
            kind(kernel, stride, pad, ceil_mode=ceil, **{"count_include_pad": False} if not counts else {}),
        )

    def border(self, x):
        if self.number(0, 2) == 2:
            mode = self.one_of("replicate", "circular")
            return plain(call("pad", 1, mode=mode), lambda x: F.pad(x, [1, 1] * (x.ndim - 2), mode))
        value = self.one_of(0, -1.5)
        return plain(call("pad", 1, value), lambda x: F.pad(x, [1, 1] * (x.ndim - 2), value=value))

    def image_norm(self, x):
        channels, kind = x.shape[1], self.number(0, 6)
        if kind == 5:
            return self.weighted("prelu(true)", nn.PReLU(channels))
        if kind == 6:
            norm = nn.LayerNorm(channels, 0.01)
            return self.weighted(
                "layernorm(0.01, 1)", norm, lambda m, f, x: f(x.movedim(1, -1)).movedim(-1, 1)
            )
        if kind == 2:
            groups = self.one_of(*[g for g in (1, 2, 4) if channels % g == 0])
            return self.weighted(call("groupnorm", groups, 0.01), _GroupNorm(groups, channels, 0.01))
        if kind == 3:
            return plain("lrn(3, 0.5)", nn.LocalResponseNorm(3, 0.5))
        return plain("normalize(0.5, 2)", lambda x: (x - 0.5) / 2) if kind == 4 else self.batchnorm(x)

    def image_keeper(self, x):
        """A piece that keeps the shape."""
        makers = [self.same_conv, self.activation, self.image_norm, lambda x: self.pool(x, 1), self.scaled]
        return self.chain(x, makers, 1, 3)[0]

    def residual(self, x):
        if self.flag():
            return joined(self.image_keeper(x), IDENTITY, self.one_of(*JOINS))
        filters, stride = self.one_of(*CHANNELS), self.one_of(2, 1)
        first = self.same_conv(x, filters, stride)
        shortcut = self.convolution(x, filters, 1, stride, [(0, 0)] * (x.ndim - 2), 1)
        return joined(series(first, self.image_keeper(self.sample(first, x))), shortcut, "add")

    def branches(self, x):
        stride = self.one_of(1, 2)
        return joined(self.same_conv(x, self.one_of(*CHANNELS), stride), self.pool(x, stride), "concat(1)")

    def gate(self, x):
        """Squeeze and excitation."""
        axes = tuple(range(2, x.ndim))
        squeeze = plain(call("mean", axes, True), lambda x: x.mean(axes, True))
        return joined(
            series(squeeze, self.same_conv(x), plain("sigmoid", torch.sigmoid)), IDENTITY, "multiply"
        )

    def half(self, x):
        keep = (x.shape[1] + 1) // 2
        return plain(call("slice", 1, -keep), lambda x: x[:, -keep:])

    def moved(self, x):
        linear = ("linear", "bilinear")[x.ndim - 3]
        return self.one_of(
            plain("slice(2, 0, step = 2)", lambda x: x[:, :, ::2]),
            plain("roll(3, -1)", lambda x: x.roll(3, -1)),
            plain("resize(5)", lambda x: F.interpolate(x, 5, mode=linear)),
        )

    def image(self, x, symbolic):
        """Down to [N, features]: the piece up to a middle tensor, and the piece from there."""
        makers = [self.conv_stack, self.conv, self.residual, self.pool, self.activation, self.image_norm]
        makers += [self.branches, lambda x: self.shared(self.image_keeper(x)), self.enlarge, self.border]
        makers += [self.conv_stack, self.conv, self.gate, self.half, self.moved]
        body, x = self.chain(x, makers, 1, 4)
        ends = [
            plain("global_avgpool", lambda x: x.flatten(2).mean(2)),
            plain("global_maxpool", lambda x: x.flatten(2).max(2).values),
        ]
        if not symbolic:
            adaptive = (nn.AdaptiveAvgPool1d, nn.AdaptiveAvgPool2d)[x.ndim - 3](2)
            ends += [
                plain("flatten", nn.Flatten()),
                plain("adaptive_avgpool(2) -> flatten", nn.Sequential(adaptive, nn.Flatten())),
            ]
        if x.ndim == 3 and self.flag():
            turn = plain("transpose([0, 2, 1])", lambda x: x.mT)
            return body, series(turn, *self.sequence(x.mT, symbolic))
        return body, self.one_of(*ends)

    # Sequences: [N, T, features]

    def along_time(self, piece):
        return Piece(f"timed({piece.text}, lengths)", piece.run) if self.padded else piece

    def recurrent(self, x, can_unroll, units=None, last=False):
        name, both = self.one_of("lstm", "gru", "rnn"), not units and self.flag()
        units = units or self.one_of(3, 8, 1, 17)
        module = getattr(nn, name.upper())(x.shape[2], units, bidirectional=both)
        text = call(name, units, bidirectional=both, last=last, unroll=can_unroll and self.flag())
        return self.along_time(self.weighted(text, module, lambda m, f, x: recur(f, x, m.lengths)[last]))

    def attention(self, x):
        heads, causal = self.one_of(*[h for h in (2, 1, 4) if x.shape[2] % h == 0]), self.flag()
        module = nn.MultiheadAttention(x.shape[2], heads)
        text = call("attention", heads, causal)
        return self.along_time(
            self.weighted(text, module, lambda m, f, x: attend(f, x, None, m.lengths, causal))
        )

    def loop(self, x, can_unroll):
        units, reverse, name = self.one_of(4, 1, 7), self.flag(), f"cell_{next(self.labels)}"
        both = torch.cat([x[:, 0], torch.zeros(len(x), units)], 1)
        # Batch norm leaves out the examples that have ended, which the counterpart does not follow.
        makers = [maker for maker in self.row_makers() if maker != self.batchnorm or not self.padded]
        inner, y = self.chain(both, makers, 0, 2)
        inner = series(inner, self.dense(y, units), plain("tanh", torch.tanh))
        result = self.one_of("y", "h", "y * h")
        self.blocks.append(
            f"block {name} {{ input x  input h\n"
            f"y = [x, h] -> concat -> {inner.text}\noutput {result}  output y }}"
        )

        def run(m, x):
            def cell(x, h):
                y = inner.run(m, torch.cat([x, h], 1))
                return {"y": y, "h": h, "y * h": y * h}[result], y

            return scan(cell, x, [units], m.lengths, reverse)[0]

        return self.along_time(
            Piece(
                f"scan({name}, [{units}], {literal(reverse)}, {literal(can_unroll and self.flag())})",
                run,
            )
        )

    def layernorm(self, x):
        if self.number(0, 2) == 2:
            return self.weighted("rmsnorm(0.01)", nn.RMSNorm(x.shape[-1], 0.01))
        return self.weighted("layernorm(0.01)", nn.LayerNorm(x.shape[-1], 0.01))

    def sequence(self, x, symbolic):
        def keeper(x):
            makers = [self.attention, lambda x: self.recurrent(x, not symbolic, x.shape[2]), self.layernorm]
            return self.chain(x, [*makers, lambda x: self.dense(x, x.shape[2])], 1, 2)[0]

        makers = [lambda x: self.recurrent(x, not symbolic), lambda x: self.loop(x, not symbolic), self.dense]
        makers += [lambda x: joined(keeper(x), IDENTITY, "add"), lambda x: self.shared(keeper(x))]
        body, x = self.chain(x, [*makers, self.activation], 1, 3)
        if self.flag():
            return body, self.recurrent(x, not symbolic, last=True)
        average = Piece("mean(1)", lambda m, x: x.mean(1) if m.lengths is None else masked_mean(x, m.lengths))
        # The last step of a padded sequence is each example's own, which the counterpart does not follow.
        step = 0 if self.padded else -1
        return body, self.one_of(self.along_time(average), plain(f"select(1, {step})", lambda x: x[:, step]))

    # Rows: [N, features]

    def row_makers(self):
        def residual(x):
            return joined(
                series(self.dense(x, x.shape[1]), self.activation(x)), IDENTITY, self.one_of(*JOINS)
            )

        return [self.dense, self.activation, self.batchnorm, self.layernorm, residual, self.scaled, self.half]

    def head(self, x):
        makers = [*self.row_makers(), lambda x: self.shared(self.dense(x, x.shape[1])), self.dropout]
        body, x = self.chain(x, makers, 0, 2)
        return series(body, self.dense(x, 4))

    def net(self):
        axes = self.one_of("HW", "T", "HW", "L", "")
        small = {"N": self.number(2, 4)} | {axis: self.one_of(5, 8, 7, 4, 2, 1, 10) for axis in axes}
        other = {name: size + self.number(0, 3) for name, size in small.items()}
        fixed = {name: size for name, size in small.items() if self.number(0, 5) < (1 if name == "N" else 4)}
        symbolic, width = not set(axes) <= set(fixed), self.one_of(3, 8, 16, 1)
        self.padded = axes == "T" and self.flag()
        self.module.lengths = torch.ones(small["N"], dtype=torch.int64) if self.padded else None
        layout = ["N", "T", width] if axes == "T" else ["N", width, *axes]
        x = torch.zeros([small.get(size, size) for size in layout])
        start, declared = IDENTITY, f"[{', '.join(map(str, layout))}]"
        if axes == "T" and self.flag():
            start, declared = (
                self.weighted(call("embedding", 4, width), nn.Embedding(4, width)),
                "int64[N, T]",
            )
        if axes:
            body, end = self.sequence(x, symbolic) if axes == "T" else self.image(x, symbolic)
        else:
            body, end = self.chain(x, self.row_makers(), 1, 3)[0], IDENTITY
        features = self.sample(series(body, end), x)
        heads = [self.head(features) for _ in range(self.number(1, 2))]
        # The padded steps of an output are zeros, which the counterpart does not follow.
        shows_middle, smoothing = self.flag() and not self.padded, self.one_of(0, 0.1)

        def forward(m, x, *rest):
            m.lengths, label = rest[0] if self.padded else None, rest[-1]
            middle = series(start, body).run(m, x)
            features = end.run(m, middle)
            logits = [head.run(m, features) for head in heads]
            losses = [F.cross_entropy(y, label, label_smoothing=smoothing) for y in logits]
            return [logits[0], *[middle] * shows_middle, *losses]

        self.module.function, self.module.has_parts = forward, True
        lines = [f"input x: {declared}", *["input lengths: int64[N]"] * self.padded, "target label: int64[N]"]
        lines += [
            *self.statements,
            f"middle = x -> {series(start, body).text}",
            f"features = middle -> {end.text}",
        ]
        for i, head in enumerate(heads):
            lines += [f"y{i} = features -> {head.text}", f"loss [y{i}, label] -> cross_entropy({smoothing})"]
        lines += ["output y0", *["output middle"] * shows_middle]
        blocks = [
            *self.blocks,
            *["block timed(f, lengths) { input x  output [x, lengths] -> f }"] * self.padded,
        ]
        text = "\n".join([*blocks, "net generated {", *lines, "}\n"])
        return GeneratedNet(
            text,
            [small] if other | fixed == small else [small, other | fixed],
            fixed,
            self.number(0, 99),
            self.module,
        )


class _BatchNorm(nn.BatchNorm1d):
    """For any rank."""

    def _check_input_dim(self, x):
        pass


class _GroupNorm(nn.GroupNorm):
    """PyTorch's own refuses a lone value, and its kernels depend on the memory layout."""

    def forward(self, x):
        return super().forward(x.contiguous())


def nets():
    # Drawing each choice from Hypothesis would let it shrink a net, but most nets would be near twins.
    return st.randoms(use_true_random=True).map(lambda random: _Builder(random).net())
