"""The ways to compute a convolution and its gradients, and the choice among them."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, Protocol

from netc.compiler.cpu import costs
from netc.compiler.cpu.depthwise import Depthwise
from netc.compiler.cpu.patches import Patches
from netc.compiler.cpu.rows import Rows, fixed
from netc.compiler.cpu.strips import Finish
from netc.compiler.cpu.winograd import MOST_POINTS, Winograd
from netc.spec.graph import Value
from netc.spec.primitives.movement import concat, reshape, split, transpose
from netc.spec.primitives.windows import Window

# The floats that one strip may hold at once.
_STRIP_FLOATS = 400_000
# Products with fewer rows than this spend more time reading their matrix than using it.
_FEWEST_ROWS = {False: 160, True: 64}


class Convolution(NamedTuple):
    """All that the choice of a method may depend on."""

    window: Window
    groups: int
    sizes: tuple[int, ...]
    channels: int
    filters: int
    batch: int
    # Whether the kernels are constants.
    stored: bool
    # Which of the three products the graph has.
    forward: bool = False
    for_input: bool = False
    for_kernels: bool = False

    @property
    def outputs(self) -> tuple[int, ...]:
        return fixed(self.window.output(self.sizes))


class Method(Protocol):
    def forward(self, x: Rows, taps: Value, window: Window, sizes: Sequence[int], finish: Finish) -> Rows:
        """The result, of these `sizes`. `taps` holds the kernels as [taps, C / groups, K]."""

    def backward(
        self, g: Rows, taps: Value | None, x: Rows | None, window: Window, sizes: Sequence[int]
    ) -> tuple[Rows | None, Value | None]:
        """The gradient of the input, of these `sizes`, if `taps` is given; and that of the taps, if `x` is."""


class Grouped(NamedTuple):
    """One convolution for each group of channels."""

    method: Method
    groups: int

    def __str__(self) -> str:
        return f"{self.groups} groups, {self.method}"

    def _parts(self, value: Value) -> Sequence[Value]:
        return split(value, [value.shape[2] // self.groups] * self.groups, 2)

    def _split(self, rows: Rows) -> list[Rows]:
        return [rows.holding(part) for part in self._parts(rows.value)]

    def forward(self, x: Rows, taps: Value, window: Window, sizes: Sequence[int], finish: Finish) -> Rows:
        groups = zip(self._split(x), self._parts(taps), strict=True)
        return finish.apply(
            _joined([self.method.forward(*group, window, sizes, Finish()) for group in groups])
        )

    def backward(
        self, g: Rows, taps: Value | None, x: Rows | None, window: Window, sizes: Sequence[int]
    ) -> tuple[Rows | None, Value | None]:
        nothing = [None] * self.groups
        groups = zip(
            self._split(g),
            self._parts(taps) if taps else nothing,
            self._split(x) if x else nothing,
            strict=True,
        )
        results = [self.method.backward(g, taps, x, window, sizes) for g, taps, x in groups]
        for_input, for_taps = [a for a, _ in results if a], [b for _, b in results if b]
        return _joined(for_input) if taps else None, concat(for_taps, 2) if x else None


def _joined(parts: list[Rows]) -> Rows:
    return parts[0].holding(concat([part.value for part in parts], 2))


def tap_order(rank: int) -> tuple[int, ...]:
    """The axes of [K, C, ...] kernels in the order that the methods read them."""
    return (*range(2, rank), 1, 0)


def to_taps(kernels: Value) -> Value:
    filters, channels, *sizes = fixed(kernels.shape)
    return reshape(transpose(kernels, tap_order(kernels.rank)), (math.prod(sizes), channels, filters))


def from_taps(taps: Value, kernel: tuple[int, ...]) -> Value:
    rank = len(kernel)
    return transpose(reshape(taps, (*kernel, *taps.shape[1:])), [rank + 1, rank, *range(rank)])


# Stands in for the cost model: the nanoseconds that a method takes. None is ONNX Runtime's own operators.
Timer = Callable[[Convolution, Method | None, float], float]


def candidates(conv: Convolution) -> Iterator[tuple[Method, float]]:
    """The methods that apply in the row layout, each with its estimated time."""
    if conv.groups > 1 and conv.groups == conv.channels == conv.filters:
        yield Depthwise(conv.batch), costs.depthwise(conv)
    elif conv.groups > 1:
        one = conv._replace(
            groups=1, channels=conv.channels // conv.groups, filters=conv.filters // conv.groups
        )
        for method, cost in candidates(one):
            yield Grouped(method, conv.groups), conv.groups * cost + costs.conversions(conv)
    else:
        floats = math.prod(conv.window.kernel) * conv.channels + conv.filters
        for thin in (False, True)[: 1 + (conv.channels < 16)]:
            yield (patches := Patches(thin, _strip(conv, floats, conv.stored))), costs.patches(conv, patches)
        for winograd in _winograds(conv):
            yield winograd, costs.winograd(conv, winograd)


def _strip(conv: Convolution, floats_per_row: int, packed: bool) -> int:
    # Adding up the kernels' gradient costs a pass over it for each strip.
    fewest = _FEWEST_ROWS[packed] * (1 + conv.for_kernels)
    return -(-max(_STRIP_FLOATS // floats_per_row, fewest) // conv.batch)


def _winograds(conv: Convolution) -> Iterator[Winograd]:
    window = conv.window
    if {*window.stride, *window.dilation} != {1} or not 1 < max(window.kernel) < MOST_POINTS:
        return
    tiles = [
        tuple(
            1 if k == 1 else min(points - k + 1, size)
            for k, size in zip(window.kernel, conv.sizes, strict=True)
        )
        for points in range(max(window.kernel) + 1, MOST_POINTS + 1)
    ]
    for tile, packed in itertools.product(
        dict.fromkeys(tiles), (False, True)[: 1 + (conv.stored and not conv.for_kernels)]
    ):
        points = math.prod(m + k - 1 for m, k in zip(tile, window.kernel, strict=True))
        yield Winograd(tile, _strip(conv, points * (conv.channels + conv.filters), packed), packed)


def choose(conv: Convolution, timer: Timer | None) -> tuple[Method, float]:
    """The best method in the row layout, and how much faster it is than ONNX Runtime's own operators."""
    timed = timer or (lambda conv, method, estimate: estimate)
    options = [(timed(conv, method, estimate), method) for method, estimate in candidates(conv)]
    cost, method = min(options, key=lambda option: option[0])
    return method, timed(conv, None, costs.native(conv)) - cost
