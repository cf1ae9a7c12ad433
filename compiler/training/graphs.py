"""The graphs of training, before any target has lowered them."""

from collections.abc import Collection, Sequence

from netc.compiler.parallel import data_parallel
from netc.compiler.passes.modes import resolve, with_statistics
from netc.compiler.passes.rewrite import rewrite
from netc.compiler.passes.scans import prune_scans
from netc.compiler.passes.simplify import fold_into_weights
from netc.compiler.training.autodiff import differentiable, gradients, plain
from netc.compiler.training.optimizers import Optimizer, state_name
from netc.spec.diagnostics.suggest import did_you_mean
from netc.spec.ir.graph import Graph, Value, trace
from netc.spec.ir.net import CheckedNet
from netc.spec.ir.primitives.leaves import Input, scalar
from netc.spec.ir.primitives.movement import zeros
from netc.spec.ir.primitives.reductions import total
from netc.spec.support.errors import NetcError
from netc.spec.support.pauses import without_collection


def forward(net: CheckedNet, frozen: Collection[str]) -> Graph:
    """The loss and the next running statistics, from the data and every weight that is not frozen."""
    if net.loss is None:
        raise NetcError(
            f"`{net.name}` has no loss",
            "add a `target` and a line such as `loss [logits, label] -> cross_entropy`",
        )
    frozen = with_statistics(net, frozen)
    live = {name: value for name, value in net.weights.items() if name not in frozen}
    reached = {value for node in trace([net.loss]) for value in node.outputs}
    # A batch norm that the loss does not reach is not run for its statistics' sake.
    updates = {
        f"next.{name}": update if live[name] in reached else live[name]
        for name, update in net.updates.items()
        if name in live
    }
    return Graph(net.name, net.inputs | net.targets | live | {"seed": net.seed}, {"loss": net.loss} | updates)


@without_collection()
def backward(net: CheckedNet, graph: Graph, frozen: Collection[str], wrt: Sequence[str] = ()) -> Graph:
    """Adds `grad.NAME` to a `forward` graph, for each trainable weight and `wrt` input that it reads."""
    if data_parallel.FIRST_EXAMPLE not in graph.inputs:
        graph = rewrite(graph, None, {net.first_example: scalar(0, "int64")})
    graph = differentiable(fold_into_weights(resolve(graph, True, with_statistics(net, frozen))))
    names = [name for name in graph.inputs if name in net.weights and name not in net.updates] + list(wrt)
    found = gradients(graph.outputs["loss"], scalar(1), [graph.inputs[name] for name in names])
    grads = {f"grad.{name}": g for name, g in zip(names, found, strict=True) if g is not None}
    outputs = {"loss": graph.outputs["loss"]} | grads | graph.outputs
    graph = prune_scans(plain(Graph(graph.name, dict(graph.inputs), outputs)))
    if net.seed.node not in graph.nodes():
        del graph.inputs["seed"]
    return graph


def gradient(net: CheckedNet, frozen: Collection[str], wrt: Sequence[str]) -> Graph:
    """The documented gradient graph, which also gives the gradients that are zero."""
    data = net.inputs | net.targets
    for name in wrt:
        if name not in data:
            raise NetcError(
                f"`{net.name}` has no input `{name}`", did_you_mean(name, data) or f"it has {', '.join(data)}"
            )
        if data[name].dtype != "float32":
            raise NetcError(f"`{name}` is {data[name].dtype}, so it has no gradient")
    graph = backward(net, forward(net, frozen), frozen, wrt)
    for name, value in graph.inputs.items():
        if name in wrt or (name in net.weights and name not in net.updates):
            graph.outputs.setdefault(f"grad.{name}", zeros(value.shape))
    return graph


def trained(graph: Graph) -> list[str]:
    """The weights that a `backward` graph gives gradients for."""
    names = [name.removeprefix("grad.") for name in graph.outputs if name.startswith("grad.")]
    if not names:
        raise NetcError(
            f"there is nothing to train: no weight of `{graph.name}` that is not frozen reaches its loss"
        )
    return names


@without_collection()
def step(net: CheckedNet, optimizer: Optimizer, frozen: Collection[str]) -> Graph:
    """The gradients and the update in one graph. A weight that the loss does not reach stays as it is."""
    graph = backward(net, forward(net, frozen), frozen)
    count, lr = Input("step", "int64", ())(), Input("lr", "float32", ())()
    grads = {name: graph.outputs.pop(f"grad.{name}") for name in trained(graph)}
    if optimizer.clip is not None:
        # In two stages, since one long float32 sum loses digits.
        squares = [total(total(g * g, range(1, g.rank))) for g in grads.values()]
        factor = optimizer.clipping(sum(squares[1:], squares[0]))
        grads = {name: g * factor for name, g in grads.items()}
    inputs: dict[str, Value] = {}
    for name, weight in graph.inputs.items():
        if name not in net.weights or name in net.updates:
            continue
        state = {slot: Input(state_name(slot, name), "float32", weight.shape)() for slot in optimizer.slots}
        inputs |= {state_name(slot, name): value for slot, value in state.items()}
        if name in grads:
            weight, state = optimizer.update(weight, grads[name], state, count, lr)
        graph.outputs[f"next.{name}"] = weight
        graph.outputs |= {f"next.{state_name(slot, name)}": value for slot, value in state.items()}
    if clash := next((name for name in inputs if name in graph.inputs), None):
        raise NetcError(
            f"the weight `{clash}` is named like the optimizer's state", "choose another label than `opt`"
        )
    return Graph(graph.name, graph.inputs | inputs | {"step": count, "lr": lr}, graph.outputs)
