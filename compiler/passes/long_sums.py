"""Sums long axes in stages (blocked summation), so that float32 keeps its digits.

ONNX Runtime adds terms one after another, and each addition rounds to the size of the sum so far. Over n like
terms that loses up to n * 1e-8 of the result: 3% for a batch of 64 masks of 224 x 224. Summing blocks, and
then the blocks' sums, reads the data once all the same, and loses only as much as one block does:

    sum(x: [50176])    becomes    sum(sum(reshape(x, [49, 1024]), axis 1))

Products, the gradients of kernels and normalisations hold such sums too, and are cut likewise.
"""

from collections.abc import Callable, Sequence
from itertools import groupby
from typing import Literal

from netc.compiler.passes.constant_folding import ConstantAnalysis
from netc.compiler.passes.rewrite import Results, rewrite
from netc.spec.ir import dims
from netc.spec.ir.dims import Dim, Symbolic
from netc.spec.ir.graph import Graph, Node, Value
from netc.spec.ir.primitives.indexing import Gather
from netc.spec.ir.primitives.leaves import Iota
from netc.spec.ir.primitives.movement import (
    Broadcast,
    Transpose,
    along,
    pad,
    replace_axis,
    reshape,
    swap_axes,
    transpose,
)
from netc.spec.ir.primitives.normalization import Standardize
from netc.spec.ir.primitives.products import MatMul, OuterSum, matmul
from netc.spec.ir.primitives.reductions import Reduce, total
from netc.spec.ir.primitives.scan import all_nodes, scan
from netc.spec.ir.primitives.spatial.convolution import ConvKernels

Kind = Literal["Sum", "Mean", "Max", "Min"]

# The most terms of one stage. A product with a vector adds four at a time, and one of matrices 128. The fused
# normalisations add eight, and get more terms than that would allow, since their expansions are slower.
_SUM, _VECTOR_PRODUCT, _PRODUCT, _NORM = 1024, 4096, 65_536, 65_536
# Shorter blocks than this are slow, so an axis with no larger divisor is padded with zeros.
_SHORTEST = 32
# With symbolic image sizes, only kernels of up to this many weights are cut: large images meet few channels.
_FEW_WEIGHTS = 40_000


def stage_fused_sums(graph: Graph) -> Graph:
    """For the primitives whose sums would be out of sight once they are expanded or emitted."""

    def is_long(node: Node) -> bool:
        if isinstance(node.op, Standardize):
            return _exceeds(node.output.shape[-1], _NORM)
        if not isinstance(node.op, ConvKernels):
            return False
        examples, _, *sizes = node.inputs[1].shape
        if isinstance(positions := dims.product(sizes), Symbolic):
            return not _exceeds(dims.product(node.output.shape), _FEW_WEIGHTS)
        return positions >= _VECTOR_PRODUCT and _exceeds(examples * positions, _PRODUCT)

    def staged(node: Node, inputs: list[Value]) -> Results:
        return _by_strips(node.op, *inputs) if isinstance(node.op, ConvKernels) else node.op.expand(*inputs)

    return _rewrite_where(graph, is_long, staged)


def stage_sums(graph: Graph) -> Graph:
    """For the sums, means and products of a graph that is ready to emit."""
    constants = ConstantAnalysis(graph)

    def is_long(node: Node) -> bool:
        op = node.op
        if isinstance(op, MatMul | OuterSum):
            # Stored weights vary in sign, so their roundings cancel, and they are packed only if left whole.
            return _product_blocks(node) != 1 and not any(x in constants for x in node.inputs)
        if not (isinstance(op, Reduce) and op.kind in ("Sum", "Mean") and node.output.dtype == "float32"):
            return False
        terms = dims.product(op.across(node))
        if isinstance(terms, int) or _is_fixed(node.output):
            return _exceeds(terms, _SUM)
        return _is_area(terms) or len(_factors(terms)) > 1

    def staged(node: Node, inputs: list[Value]) -> Results:
        if isinstance(node.op, Reduce):
            return reshape(_reduced(node.op, inputs[0]), node.output.shape)
        a, b = inputs
        blocks, a = _product_blocks(node), swap_axes(a) if isinstance(node.op, OuterSum) else a
        parts = matmul(_in_blocks(a, -1, blocks), _in_blocks(b, -2, blocks))
        return reshape(_reduced(Reduce("Sum", (parts.rank - 3,), False), parts), node.output.shape)

    return _rewrite_where(graph, is_long, staged)


def _rewrite_where(
    graph: Graph, wanted: Callable[[Node], bool], rule: Callable[[Node, list[Value]], Results]
) -> Graph:
    nodes = set(filter(wanted, all_nodes(graph.nodes())))
    if not nodes:
        return graph
    return rewrite(graph, lambda node, inputs: rule(node, inputs) if node in nodes else None)


def _exceeds(size: Dim, limit: int) -> bool:
    """Whether the size is above the limit, or may be."""
    return isinstance(size, Symbolic) or size > limit


def _is_fixed(x: Value) -> bool:
    return isinstance(dims.product(x.shape), int)


def _is_area(size: Dim) -> bool:
    """Whether it holds a product of symbolic sizes."""
    return isinstance(size, Symbolic) and any(len(atoms) > 1 for atoms in size.terms)


def _ceiling(size: Dim, divisor: Dim) -> Dim:
    return (size + divisor - 1) // divisor


def _block_count(size: Dim, limit: int) -> Dim:
    """Into how many blocks of at most `limit` to cut an axis. Where it can, the number divides the size."""
    least = _ceiling(size, limit)
    if isinstance(size, int) and isinstance(least, int):
        return next((n for n in range(least, min(limit // _SHORTEST * least, size)) if size % n == 0), least)
    return least


def _factors(size: Dim) -> list[Dim]:
    """`[N, H, 3]` for `3 * N * H`. A number stays with the names if it is small."""
    if isinstance(size, int) or len(size.terms) > 1:
        return [size]
    ((atoms, number),) = size.terms.items()
    names: list[Dim] = [Symbolic({(atom,): 1}) for atom in atoms]
    return [*names, number] if number >= _SHORTEST else [*names[:-1], names[-1] * number]


def _reduced(op: Reduce, x: Value) -> Value:
    """A sum or mean, one factor of its axes after another. The result's shape is left to the caller."""
    axes = [axis for axis in range(x.rank) if x.shape[axis] != 1]
    runs = [(summed, [x.shape[a] for a in run]) for summed, run in groupby(axes, op.axes.__contains__)]
    kept = dims.product(size for summed, sizes in runs if not summed for size in sizes)
    # To cut a symbolic size takes a padded copy. That is worth it for a loss, and for the rows of a table.
    # The side of an image, the length of a sequence and the number of either are short enough for one stage.
    terms = dims.product(x.shape[axis] for axis in op.axes)
    cuts_symbolic = kept == 1 or (isinstance(kept, int) and len(_factors(terms)) == 1)
    divisor: Dim = 1
    for index, (summed, sizes) in reversed(list(enumerate(runs))):
        if not summed:
            continue
        before = dims.product(size for _, earlier in runs[:index] for size in earlier)
        after = dims.product(size for is_summed, later in runs[index:] if not is_summed for size in later)
        factors = [factor for size in sizes for factor in _factors(size)]
        number = dims.product(factor for factor in factors if isinstance(factor, int))
        pending = [size for size in factors if isinstance(size, Symbolic)] + [number]
        while pending:
            size, others = pending.pop(), dims.product(pending)
            if (size > _SUM) if isinstance(size, int) else (cuts_symbolic or _is_area(size)):
                x, divisor = _sum_in_blocks(x, before * others, size, after), divisor * size
            elif size != 1:
                x = _stage(op.kind, x, before, others, size, after)
    return x / divisor if op.kind == "Mean" else x


def _stage(kind: Kind, x: Value, before: Dim, others: Dim, size: Dim, after: Dim) -> Value:
    """Reduces the factor `size` of the middle axis of [before, others * size, after].

    ONNX Runtime is quick only on long runs of memory, and on shapes with no axis of size 1.
    """
    outer, inner = (before * others, after) if after == 1 else (before, others * after)
    shape = [*([] if outer == 1 else [outer]), size, *([] if inner == 1 else [inner])]
    return Reduce(kind, (0 if outer == 1 else 1,), False)(reshape(x, shape))


def _sum_in_blocks(x: Value, before: Dim, size: Dim, after: Dim) -> Value:
    """The sum along the middle axis of [before, size, after]."""
    blocks = _block_count(size, _SUM)
    length = _ceiling(size, blocks)
    x = pad(reshape(x, (before, size, after)), {1: (0, blocks * length - size)})
    x = _stage("Sum", x, before, blocks, length, after)
    if isinstance(blocks, int) and blocks > _SUM:
        return _sum_in_blocks(x, before, blocks, after)
    return _stage("Sum", x, before, 1, blocks, after)


def _product_blocks(node: Node) -> Dim:
    """Into how many blocks to cut the axis that a product sums over."""
    terms, is_vector = node.inputs[1].shape[-2], 1 in node.output.shape[-2:]
    if isinstance(terms, int):
        return _block_count(terms, _VECTOR_PRODUCT if is_vector else _PRODUCT)
    # With a vector of ones, it is a target's own last stage of a sum.
    is_last_stage = isinstance(node.inputs[0].op, Broadcast) and len(_factors(terms)) == 1
    if is_vector and _is_fixed(node.output) and not is_last_stage:
        return _ceiling(terms, _VECTOR_PRODUCT)
    return 1


def _in_blocks(x: Value, axis: int, blocks: Dim) -> Value:
    """A matrix as a stack of them, cut along its last axis (-1) or the one before (-2)."""
    if isinstance(x.op, Transpose) and x.op.order == (*range(x.rank - 2), x.rank - 1, x.rank - 2):
        # A product reads a transposed matrix in place, but only right behind the transposition.
        return swap_axes(_in_blocks(x.node.inputs[0], -3 - axis, blocks))
    size, place = x.shape[axis], axis % x.rank
    length = _ceiling(size, blocks)
    x = reshape(pad(x, {place: (0, blocks * length - size)}), replace_axis(x.shape, place, blocks, length))
    return x if axis == -2 else swap_axes(x, -3, -2)


def _by_strips(op: ConvKernels, x: Value, g: Value) -> Value:
    """The kernels' gradient as a sum over strips of each image's rows, which a scan takes in turn."""
    window, (examples, _, rows, *others) = op.window, g.shape
    strips = _ceiling(rows, _ceiling(_VECTOR_PRODUCT, dims.product(others)))
    if strips != 1:
        height, stride, (above, below) = _ceiling(rows, strips), window.stride[0], window.pads[0]
        # The rows that fill the last strip, and those of x that one strip reads.
        spare = strips * height - rows
        reach = (height - 1) * stride + (window.kernel[0] - 1) * window.dilation[0] + 1
        x = pad(x, {2: (above, below + spare * stride)})
        x = Gather(2)(x, along(Iota(strips)() * (height * stride), 0, 2) + Iota(reach)())
        g = reshape(pad(g, {2: (0, spare)}), replace_axis(g.shape, 2, strips, height))
        x, g = (transpose(y, [0, 2, 1, *range(3, y.rank)]) for y in (x, g))
        op = ConvKernels(window._replace(pads=((0, 0), *window.pads[1:])), op.groups)
    rank = len(window.kernel) + 1
    pieces: Sequence[Value] = [reshape(y, (examples * strips, 1, *y.shape[-rank:])) for y in (x, g)]
    _, (parts,) = scan(lambda _, items: ([], [op(*items)]), [], pieces)
    return total(parts, [0])
