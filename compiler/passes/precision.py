"""Inference in float16. Inputs and outputs stay float32, and so does all that needs its range or digits."""

from netc.compiler.passes.constant_folding import ConstantAnalysis
from netc.compiler.passes.rewrite import Results, eliminate_common_subexpressions, rewrite
from netc.spec.ir.graph import Graph, Node, Value, trace
from netc.spec.ir.primitives.activations import Elu, HardSigmoid, HardSwish
from netc.spec.ir.primitives.elementwise import Binary, Cast, LeakyRelu, Unary
from netc.spec.ir.primitives.leaves import Weight
from netc.spec.ir.primitives.movement import Broadcast, Concat, Reshape, Slice, Split, Transpose
from netc.spec.ir.primitives.products import Linear, MatMul
from netc.spec.ir.primitives.recurrent import FusedRecurrent
from netc.spec.ir.primitives.spatial.convolution import Conv, ConvTranspose
from netc.spec.ir.primitives.spatial.pooling import AvgPool, MaxPool, Upsample
from netc.spec.ir.primitives.spatial.resizing import PixelShuffle
from netc.spec.ir.primitives.strides import EdgePad, Flip, StridedSlice

_WEIGHTED = (Conv, ConvTranspose, Linear, FusedRecurrent)
# These make no value much larger than their inputs are.
_HARMLESS = (
    *(Reshape, Transpose, Broadcast, Concat, Split, Slice, StridedSlice, Flip, EdgePad, PixelShuffle),
    *(MaxPool, AvgPool, Upsample, LeakyRelu, HardSigmoid, HardSwish, Elu),
)
_HARMLESS_FUNCTIONS = ("Relu", "Sigmoid", "Tanh", "Abs", "Add", "Sub", "Max", "Min")


def in_half_precision(graph: Graph) -> Graph:
    """Runs a lowered graph's products in float16, with the harmless operators between them.

    `Relu(Conv(x, w))` becomes `float32(Relu(Conv(float16(x), float16(w))))`: each operator is wrapped in
    casts, and a cast up drops out where it meets one down. Scans keep float32 states.
    """
    constants = ConstantAnalysis(graph)

    def rule(node: Node, inputs: list[Value]) -> Results:
        follows = _is_harmless(node) and all(map(_was_half, inputs))
        if not (follows or _is_product(node)) or node.output in constants:
            return None
        return [Cast("float32")(y) for y in Node(node.op, [_narrowed(x) for x in inputs]).outputs]

    return eliminate_common_subexpressions(rewrite(graph, rule))


def _is_product(node: Node) -> bool:
    if isinstance(node.op, _WEIGHTED):
        # Without a weight, it is the compiler's way to add things up, such as squares.
        return any(isinstance(source.op, Weight) for source in trace(node.inputs[1:2]))
    return isinstance(node.op, MatMul)


def _is_harmless(node: Node) -> bool:
    op = node.op
    return isinstance(op, _HARMLESS) or (isinstance(op, Unary | Binary) and op.name in _HARMLESS_FUNCTIONS)


def _was_half(x: Value) -> bool:
    return isinstance(x.op, Cast) and x.node.inputs[0].dtype == "float16"


def _narrowed(x: Value) -> Value:
    if x.dtype != "float32":
        return x
    return x.node.inputs[0] if _was_half(x) else Cast("float16")(x)
