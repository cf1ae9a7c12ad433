"""From a checked net to graphs that are ready to emit, for each target."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence

from netc.compiler.passes.loss_terms import loss_terms
from netc.compiler.passes.modes import resolve
from netc.compiler.passes.simplify import fold_into_weights
from netc.compiler.targets.base import Sizes, Target, as_target
from netc.compiler.training import graphs
from netc.compiler.training.optimizers import Optimizer
from netc.spec.ir import dims
from netc.spec.ir.graph import Graph, Value, trace
from netc.spec.ir.net import CheckedNet
from netc.spec.ir.primitives.movement import concat, reshape
from netc.spec.ir.primitives.products import Linear
from netc.spec.ir.primitives.spatial.convolution import Conv, ConvTranspose
from netc.spec.support.pauses import without_collection


def inference_graph(net: CheckedNet, target: str | Target = "portable", batch: int = 1) -> Graph:
    """`batch` is the size to tune for; the graph's stays symbolic."""
    return lower(forward_graph(net), target, tuning_sizes(net, batch))


def gradient_graph(
    net: CheckedNet,
    frozen: Collection[str] = (),
    wrt: Sequence[str] = (),
    target: str | Target = "portable",
    batch: int = 1,
) -> Graph:
    return lower(graphs.gradient(net, frozen, wrt), target, tuning_sizes(net, batch))


def step_graph(
    net: CheckedNet,
    optimizer: Optimizer,
    frozen: Collection[str] = (),
    target: str | Target = "portable",
    batch: int = 1,
) -> Graph:
    return lower(graphs.step(net, optimizer, frozen), target, tuning_sizes(net, batch))


@without_collection()
def forward_graph(net: CheckedNet, with_loss: bool = False) -> Graph:
    """The net in inference mode, not yet lowered.

    `with_loss` adds the vectors `loss` and `loss.count`: each additive term's mean, and what it is a mean of.
    """
    graph = Graph(net.name, net.inputs, net.outputs)
    if with_loss and net.loss is not None:
        examples = next(iter(net.inputs.values())).shape[:1] or (1,)
        terms = zip(("loss", "loss.count"), zip(*loss_terms(net.loss, examples[0]), strict=True), strict=True)
        extras = {name: concat([reshape(x, (1,)) for x in scalars], 0) for name, scalars in terms}
        graph = Graph(net.name, net.inputs | net.targets, net.outputs | extras)
    return fold_into_weights(resolve(graph, training=False))


def tuning_sizes(net: CheckedNet, batch: int) -> dict[str, int]:
    return {net.batch: batch} if net.batch else {}


def nearby(batch: int) -> int:
    """The size to tune a symbolic batch for. Sizes near each other get the same one, and share a session."""
    return 1 << batch.bit_length() // 2 * 2


@without_collection()
def lower(graph: Graph, target: str | Target, sizes: Sizes, threads: int = 2) -> Graph:
    """`sizes` holds the values that symbolic sizes are expected to have."""
    return as_target(target).lower(graph, sizes, threads).graph


def convolved_inputs(inputs: Mapping[str, Value], outputs: Iterable[Value]) -> list[str]:
    """The inputs of which a single value can become a single pixel of a convolution's input."""
    nodes = trace(outputs)
    # A dense layer spreads each value over all its example's outputs.
    dense = {node.output for node in nodes if isinstance(node.op, Linear) and node.output.rank == 2}
    sources = set(
        trace((node.inputs[0] for node in nodes if isinstance(node.op, Conv | ConvTranspose)), dense)
    )
    # Integers of a lower rank are tokens or lengths.
    ranked = {name: x for name, x in inputs.items() if x.rank >= (2 if x.dtype == "float32" else 3)}
    return [name for name, x in ranked.items() if x.node in sources and dims.product(x.shape[1:]) != 1]


def blocked_sizes(net: CheckedNet) -> list[str]:
    """The symbolic sizes of convolved images. They keep convolutions from their faster methods on a CPU."""
    roots = [*net.outputs.values(), *([net.loss] if net.loss else [])]
    images = [node.inputs[0] for node in trace(roots) if isinstance(node.op, Conv)]
    names = {name for x in images for size in x.shape[2:] for name in dims.names(size)}
    return [name for name in net.symbols if name in names]
