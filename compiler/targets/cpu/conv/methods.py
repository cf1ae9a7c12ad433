"""The ways to compute a convolution and its gradients, and the choice among them."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, Protocol

from netc.compiler.targets.cpu.conv import costs
from netc.compiler.targets.cpu.conv.blocks import Blocks
from netc.compiler.targets.cpu.conv.depthwise import Depthwise
from netc.compiler.targets.cpu.conv.im2col import Im2col
from netc.compiler.targets.cpu.conv.regrouped import Grouped, SpaceToDepth, phased_window
from netc.compiler.targets.cpu.conv.strips import Epilogue
from netc.compiler.targets.cpu.conv.winograd import MOST_POINTS, Winograd
from netc.compiler.targets.cpu.costs import Processor
from netc.compiler.targets.cpu.hwnc import Hwnc, fixed
from netc.spec.ir.graph import Value
from netc.spec.ir.primitives.movement import reshape, transpose
from netc.spec.ir.primitives.spatial.windows import Window

# The floats that one strip may hold at once.
_STRIP_FLOATS = 400_000
# Products with fewer rows than this spend more time reading their matrix than using it.
_FEWEST_ROWS = 80
_FEW_CHANNELS = 16


class Convolution(NamedTuple):
    """All that the choice of a method may depend on."""

    processor: Processor
    window: Window
    groups: int
    sizes: tuple[int, ...]
    channels: int
    filters: int
    batch: int
    # Whether the kernels are constants.
    stored: bool
    # How many threads work inside each operator.
    threads: int
    # Which of the three products the graph has.
    forward: bool = False
    for_input: bool = False
    for_kernels: bool = False
    # The window of a pool that alone reads the result.
    pool: Window | None = None

    @property
    def outputs(self) -> tuple[int, ...]:
        return fixed(self.window.output(self.sizes))

    def total(self, forward: float, for_input: float, for_kernels: float) -> float:
        """The sum of these costs, over the products that the graph has."""
        return self.forward * forward + self.for_input * for_input + self.for_kernels * for_kernels


class Method(Protocol):
    def forward(self, x: Hwnc, taps: Value, window: Window, sizes: Sequence[int], epilogue: Epilogue) -> Hwnc:
        """The result, of these `sizes`. `taps` holds the kernels as [taps, C / groups, K]."""

    def backward(
        self, g: Hwnc, taps: Value | None, x: Hwnc | None, window: Window, sizes: Sequence[int]
    ) -> tuple[Hwnc | None, Value | None]:
        """The gradient of the input, of these `sizes`, if `taps` is given; and the taps', if `x` is."""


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
    """The methods that apply in HWNC, each with its estimated time."""
    if conv.groups > 1 and conv.groups == conv.channels == conv.filters:
        yield Depthwise(conv.batch), costs.depthwise(conv)
        for winograd in _winograds(conv):
            yield winograd, costs.winograd(conv, winograd)
    elif conv.groups > 1:
        one = conv._replace(
            groups=1, channels=conv.channels // conv.groups, filters=conv.filters // conv.groups
        )
        for method, cost in candidates(one):
            yield Grouped(method, conv.groups), conv.groups * cost + costs.conversions(conv)
    else:
        window = conv.window
        im2col = Im2col(_strip(conv, math.prod(window.kernel) * conv.channels + conv.filters))
        yield im2col, costs.im2col(conv, im2col)
        for winograd in _winograds(conv):
            yield winograd, costs.winograd(conv, winograd)
        if conv.channels < _FEW_CHANNELS:
            for tile in dict.fromkeys(tuple(min(side, n) for n in conv.outputs) for side in (1, 2, 4)):
                floats = (
                    math.prod(fixed(window.covered(tile))) * conv.channels + math.prod(tile) * conv.filters
                )
                yield (blocks := Blocks(tile, _strip(conv, floats))), costs.blocks(conv, blocks)
        if conv.channels < _FEW_CHANNELS and max(window.stride) > 1 == max(window.dilation):
            window = phased_window(window)
            channels = conv.channels * math.prod(conv.window.stride)
            inner = conv._replace(window=window, sizes=fixed(window.covered(conv.outputs)), channels=channels)
            for winograd in _winograds(inner):
                yield SpaceToDepth(winograd), costs.winograd(inner, winograd) + costs.space_to_depth(inner)


def _strip(conv: Convolution, floats_per_row: int) -> int:
    # Large filters are read from memory for each strip, which takes more rows to pay for.
    fewest = max(_FEWEST_ROWS, min(conv.channels, conv.filters, _FEWEST_ROWS * 4) // 2)
    return -(-max(_STRIP_FLOATS // floats_per_row, fewest) // conv.batch)


def _winograds(conv: Convolution) -> Iterator[Winograd]:
    kernel = conv.window.kernel
    if {*conv.window.stride, *conv.window.dilation} != {1} or max(kernel) == 1:
        return
    tiles = [
        tuple(1 if k == 1 else min(points - k + 1, size) for k, size in zip(kernel, conv.sizes, strict=True))
        for points in range(max(kernel) + 1, MOST_POINTS + conv.stored)
    ]
    for tile in dict.fromkeys(tiles):
        points = math.prod(m + k - 1 for m, k in zip(tile, kernel, strict=True))
        if conv.groups > 1:
            length = max(1, _STRIP_FLOATS // (3 * points * conv.channels * conv.batch))
            yield Winograd(tile, length, "depthwise", conv.threads)
            continue
        strip = _strip(conv, points * (conv.channels + conv.filters))
        # Every lane reads all the filters, so they must be small.
        small = points * conv.channels * conv.filters * (1 + 3 * conv.for_kernels) <= _STRIP_FLOATS // 2
        yield Winograd(tile, strip, "right", conv.threads if small else 1)
        if (conv.for_input or conv.for_kernels) and conv.channels < conv.filters:
            yield Winograd(tile, strip, "right", conv.threads if small else 1, adjoint=True)
        if not small:
            yield Winograd(tile, strip, "left", 1)
        if conv.stored and not conv.for_kernels:
            yield Winograd(tile, strip, "packed", 1)


def is_tiled(method: Method) -> bool:
    """Whether each input of a tile takes part in all its outputs, if only to cancel out."""
    return is_tiled(method.method) if isinstance(method, Grouped) else hasattr(method, "tile")


class Selector(NamedTuple):
    """Chooses each convolution's method: by the processor's cost model, or by the timer if there is one."""

    processor: Processor
    timer: Timer | None
    allows_tiles: bool

    def choose(self, conv: Convolution) -> tuple[Method, float]:
        """The best method in HWNC, and how much faster it is than ONNX Runtime's own operators."""
        timed = self.timer or (lambda conv, method, estimate: estimate)
        options = []
        for method, estimate in candidates(conv):
            if self.allows_tiles or not is_tiled(method):
                saved = costs.pooling_apart(conv) if conv.pool and absorbs(method, conv.pool) else 0
                options.append((timed(conv, method, costs.on_threads(conv, estimate)) - saved, method))
        cost, method = min(options, key=lambda option: option[0])
        return method, timed(conv, None, costs.native(conv)) - cost

    def estimate(self, conv: Convolution) -> float:
        """The least time of any method, by the cost model. ONNX Runtime's own includes its conversions."""
        native, (_, gain) = costs.native(conv), self._replace(timer=None).choose(conv)
        return min(native + costs.conversions(conv), native - gain)


def absorbs(method: Method, pool: Window) -> bool:
    """Whether each of the pool's windows lies within one of the method's tiles."""
    plain = pool.kernel == pool.stride and not any(map(any, pool.pads))
    return plain and all(
        side % k == 0 for side, k in zip(getattr(method, "tile", pool.kernel), pool.kernel, strict=True)
    )
