"""Batch, layer and local normalisation."""

from collections.abc import Iterable, Sequence

from netc.spec.ir import dims
from netc.spec.ir.dims import Dim
from netc.spec.ir.graph import Gradients, Node, Primitive, Type, Value, Writer, primitive
from netc.spec.ir.primitives.elementwise import binary, unary
from netc.spec.ir.primitives.leaves import scalar, vector
from netc.spec.ir.primitives.movement import along, broadcast, crop, pad, reshape
from netc.spec.ir.primitives.reductions import mean, total
from netc.spec.ir.primitives.spatial.convolution import Conv
from netc.spec.ir.primitives.spatial.windows import Window

# Up to this many channels, a product with a band matrix sums neighbouring ones faster than slices do.
MOST_BANDED = 512


@primitive
class BatchNorm(Primitive):
    """Inputs: x, weight, bias, running mean and variance. Results: y and the next running statistics.

    The compiler replaces it by `training` or by StoredNorm.
    """

    eps: float
    momentum: float

    def types(self, x: Value, weight: Value, *others: Value) -> Sequence[Type]:
        return [(x.dtype, x.shape), (x.dtype, weight.shape), (x.dtype, weight.shape)]

    def training(self, x: Value, weight: Value, bias: Value, *stored: Value) -> list[Value]:
        y, average, variance, others = Node(BatchStatisticsNorm(self.eps), [x, weight, bias]).outputs
        return [y, *self.updated(stored, average, variance, others)]

    def updated(self, stored: Sequence[Value], average: Value, variance: Value, others: Value) -> list[Value]:
        """The next running statistics, from a batch's. `others` is one less than its values per channel."""
        # A single value per channel says nothing about the variance, so it changes no statistic.
        rate = binary("Min", others, 1) * self.momentum
        unbiased = variance * ((others + 1) / binary("Max", others, 1))
        return [old + (new - old) * rate for old, new in zip(stored, (average, unbiased), strict=True)]


@primitive
class StoredNorm(Primitive):
    """Batch norm with its running statistics."""

    eps: float

    def scale_and_shift(
        self, weight: Value, bias: Value, average: Value, variance: Value
    ) -> tuple[Value, Value]:
        scale = weight / unary("Sqrt", variance + self.eps)
        return scale, bias - average * scale

    def emit(self, writer: Writer, node: Node, *inputs: str) -> str:
        return writer.op("BatchNormalization", *inputs, epsilon=self.eps)

    def expand(self, x: Value, *stored: Value) -> Value:
        scale, shift = self.scale_and_shift(*stored)
        return x * along(scale, 1, x.rank) + along(shift, 1, x.rank)


def _other_axes(x: Value) -> list[int]:
    return [0, *range(2, x.rank)]


class BatchReduction:
    """Takes batch norm's statistics from the examples at hand to the whole batch. Here those are the same."""

    def count(self, x: Value) -> Dim:
        """The values of each channel."""
        return dims.product(x.shape[:1] + x.shape[2:])

    def sums(self, *vectors: Value) -> Sequence[Value]:
        return vectors

    def moments(self, average: Value, variance: Value) -> tuple[Value, Value]:
        return average, variance


_WHOLE_BATCH = BatchReduction()


def _centred(x: Value) -> tuple[Value, Value]:
    average = mean(x, _other_axes(x))
    return x - along(average, 1, x.rank), average


@primitive
class BatchStatisticsNorm(Primitive):
    """Batch norm with the batch's own statistics.

    Results: y, the mean, the biased variance, and one less than the number of values that they are from.
    ONNX Runtime's own training mode overwrites its inputs, so this is never emitted.
    """

    eps: float

    def types(self, x: Value, weight: Value, bias: Value) -> Sequence[Type]:
        return [(x.dtype, shape) for shape in (x.shape, weight.shape, weight.shape, ())]

    def gradient(self, node: Node, g: Value | None, *for_statistics: Value | None) -> Gradients:
        x, weight, _ = node.inputs
        if g is None:
            return None, None, None
        return Node(BatchNormGradient(self.eps), [g, x, weight, *node.outputs[1:3]]).outputs

    def expand(self, *inputs: Value, reduction: BatchReduction = _WHOLE_BATCH) -> Sequence[Value]:
        x, weight, bias = inputs
        centred, centre = _centred(x)
        average, variance = reduction.moments(centre, mean(centred * centred, _other_axes(x)))
        scale = weight / unary("Sqrt", variance + self.eps)
        shift = bias if centre is average else bias + (centre - average) * scale
        y = centred * along(scale, 1, x.rank) + along(shift, 1, x.rank)
        return [y, average, variance, scalar(reduction.count(x) - 1)]

    def across(self, node: Node) -> Iterable[Dim]:
        return node.inputs[0].shape


@primitive
class BatchNormGradient(Primitive):
    """From y's gradient, x, the weight, mean and variance: the gradients of x, weight and bias."""

    eps: float

    def types(self, g: Value, x: Value, weight: Value, *statistics: Value) -> Sequence[Type]:
        return [(x.dtype, x.shape), (x.dtype, weight.shape), (x.dtype, weight.shape)]

    def expand(self, *inputs: Value, reduction: BatchReduction = _WHOLE_BATCH) -> Sequence[Value]:
        g, x, weight, average, variance = inputs
        centred, centre = _centred(x)
        deviation, apart = unary("Sqrt", variance + self.eps), centre - average
        for_bias = total(g, _other_axes(x))
        for_weight = (total(g * centred, _other_axes(x)) + apart * for_bias) / deviation
        offset, slope = (
            whole / reduction.count(x) for whole in reduction.sums(for_bias, for_weight / deviation)
        )
        slope, offset, scale = (
            along(v, 1, x.rank) for v in (slope, offset + apart * slope, weight / deviation)
        )
        return (g - offset - centred * slope) * scale, for_weight, for_bias


@primitive
class Standardize(Primitive):
    """Zero mean and unit variance along the last axis. Takes a weight and bias unless x is [N, groups, L]."""

    eps: float

    def emit(self, writer: Writer, node: Node, *inputs: str) -> str:
        if len(inputs) > 1:
            return writer.op("LayerNormalization", *inputs, axis=-1, epsilon=self.eps)
        groups = dims.fixed(node.output.shape[1], "a number of groups")
        scale, shift = (writer.name(vector([value] * groups)) for value in (1.0, 0.0))
        return writer.op("InstanceNormalization", *inputs, scale, shift, epsilon=self.eps)

    def expand(self, x: Value, *affine: Value) -> Value:
        centred = x - mean(x, [-1], keep=True)
        y = centred / unary("Sqrt", mean(centred * centred, [-1], keep=True) + self.eps)
        return y * affine[0] + affine[1] if affine else y

    def across(self, node: Node) -> Iterable[Dim]:
        return node.output.shape[-1:]


@primitive
class LocalResponse(Primitive):
    size: int
    alpha: float
    beta: float
    k: float

    def emits(self, node: Node) -> bool:
        # The limits of ONNX Runtime's kernels, on the CPU and in cuDNN.
        return (
            node.output.rank == 4
            and self.alpha > 0
            and self.beta >= 0.01
            and self.size <= 15
            and self.k >= 1e-5
        )

    def emit(self, writer: Writer, node: Node, *inputs: str) -> str:
        return writer.op("LRN", *inputs, size=self.size, alpha=self.alpha, beta=self.beta, bias=self.k)

    def expand(self, x: Value) -> Value:
        return self.scaled(x, self._window_sums(x * x))

    def scaled(self, x: Value, sums: Value) -> Value:
        """From each window's sum of squares."""
        return x * (sums * (self.alpha / self.size) + self.k) ** -self.beta

    def _window_sums(self, x: Value) -> Value:
        channels, reach = x.shape[1], self.size // 2
        if isinstance(channels, int) and channels <= MOST_BANDED:
            ones = (1,) * (x.rank - 2)
            matrix = reshape(band(channels, reach), (channels, channels, *ones))
            return Conv(Window(ones, ones, ((0, 0),) * len(ones), ones), 1)(x, matrix)
        x = pad(x, {1: (reach, reach)})
        near = [crop(x, {1: (i, i + channels)}) for i in range(self.size)]
        return sum(near[1:], near[0])

    def across(self, node: Node) -> Iterable[Dim]:
        return node.output.shape[1:2]


def band(size: int, reach: int) -> Value:
    """A square matrix with ones up to `reach` from its diagonal."""
    reach = min(reach, size)
    rows = pad(broadcast(scalar(1), (size, 2 * reach + 1)), {1: (0, size)})
    # Read back in rows that are one shorter, each starts one cell further right.
    width = size + 2 * reach
    skewed = reshape(crop(reshape(rows, [size * (width + 1)]), {0: (0, size * width)}), (size, width))
    return crop(skewed, {1: (reach, reach + size)})
