"""What the assignments of layouts share: which values are images, and each convolution with its gradients."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping

from netc.compiler.passes.constant_folding import ConstantAnalysis
from netc.compiler.targets.cpu import costs
from netc.compiler.targets.cpu.conv.methods import Convolution
from netc.compiler.targets.cpu.hwnc import fixed
from netc.spec.ir.graph import Node, Value
from netc.spec.ir.primitives.elementwise import Elementwise
from netc.spec.ir.primitives.spatial.convolution import Conv, ConvKernels, ConvTranspose
from netc.spec.ir.primitives.spatial.windows import Window

# Tables of positions grow with the image, and are part of the graph.
_MOST_POSITIONS = 2**22


def is_image(value: Value) -> bool:
    if value.rank not in (3, 4) or not all(isinstance(size, int) for size in value.shape[1:]):
        return False
    return math.prod(fixed(value.shape[2:])) <= _MOST_POSITIONS


def varies_in_space(value: Value, image: Value) -> bool:
    """Whether an operand of an elementwise node has more than one value along the image's spatial axes."""
    return any(size != 1 for size in value.shape[2 - image.rank :])


def is_activation(node: Node) -> bool:
    return isinstance(node.op, Elementwise) and len(node.inputs) == 1 and node.output.dtype == "float32"


def convolution_families(
    nodes: Iterable[Node],
    constants: ConstantAnalysis,
    sizes: Mapping[str, int],
    threads: int,
    cpu: costs.Processor,
    pool: Callable[[Node], Window | None] = lambda conv: None,
) -> dict[Convolution, list[Node]]:
    """Each distinct convolution, with the nodes that compute it and its gradients."""
    families: dict[Convolution, list[Node]] = defaultdict(list)
    for node in nodes:
        op = node.op
        if not isinstance(op, Conv | ConvTranspose | ConvKernels):
            continue
        if is_image(node.inputs[0]) and is_image(node.output):
            x = node.output if isinstance(op, ConvTranspose) else node.inputs[0]
            kernels = node.output if isinstance(op, ConvKernels) else node.inputs[1]
            filters, batch, channels, *sides = (
                costs.expected_size(size, sizes) for size in (kernels.shape[0], *x.shape)
            )
            conv = Convolution(
                cpu,
                op.window,
                op.groups,
                tuple(sides),
                channels,
                filters,
                batch,
                kernels in constants,
                threads,
            )
            families[conv._replace(pool=pool(node) if isinstance(op, Conv) else None)].append(node)
    complete = {}
    for conv, members in families.items():
        kinds = {type(node.op) for node in members}
        forward, for_input, for_kernels = (kind in kinds for kind in (Conv, ConvTranspose, ConvKernels))
        complete[conv._replace(forward=forward, for_input=for_input, for_kernels=for_kernels)] = members
    return complete
