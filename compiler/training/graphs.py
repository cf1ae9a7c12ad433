"""The graphs of training, before any target has lowered them: forward, backward, and a whole step."""

from collections.abc import Collection, Sequence

from netc.compiler.passes.modes import resolve, with_statistics
from netc.compiler.passes.rewrite import rewrite
from netc.compiler.passes.scans import prune_scans
from netc.compiler.passes.simplify import fold_into_weights
from netc.compiler.training.autodiff import differentiable, gradients, is_float
from netc.compiler.training.names import LOSS, gradient_name, next_name, state_name
from netc.compiler.training.optimizers import AVERAGE, Optimizer
from netc.compiler.training.shortcuts import without_shortcuts
from netc.spec.diagnostics.suggest import did_you_mean
from netc.spec.ir.graph import Graph, Value, trace
from netc.spec.ir.net import CheckedNet
from netc.spec.ir.primitives.leaves import Input, scalar
from netc.spec.ir.primitives.movement import zeros
from netc.spec.ir.primitives.reductions import total
from netc.spec.support.errors import NetcError
from netc.spec.support.pauses import without_collection


@without_collection()
def forward(net: CheckedNet, frozen: Collection[str]) -> Graph:
    """The net in training mode: the loss and the next running statistics, from data and unfrozen weights."""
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
        next_name(name): update if live[name] in reached else live[name]
        for name, update in net.updates.items()
        if name in live
    }
    graph = Graph(net.name, net.inputs | net.targets | live | {"seed": net.seed}, {LOSS: net.loss} | updates)
    return resolve(graph, True, frozen)


@without_collection()
def backward(net: CheckedNet, graph: Graph, wrt: Sequence[str] = ()) -> Graph:
    """A `forward` graph with the gradient of each trainable weight and `wrt` input that its loss reads."""
    if net.first_example not in graph.inputs.values():
        graph = rewrite(graph, None, {net.first_example: scalar(0, "int64")})
    graph = differentiable(fold_into_weights(graph))
    names, loss = [*_trainable(net, graph), *wrt], graph.outputs[LOSS]
    found = gradients(loss, scalar(1, loss.dtype), [graph.inputs[name] for name in names])
    grads = {gradient_name(name): g for name, g in zip(names, found, strict=True) if g is not None}
    graph = prune_scans(
        without_shortcuts(Graph(graph.name, dict(graph.inputs), {LOSS: loss} | grads | graph.outputs))
    )
    if net.seed.node not in graph.nodes():
        del graph.inputs["seed"]
    return graph


def _trainable(net: CheckedNet, graph: Graph) -> list[str]:
    return [name for name in graph.inputs if name in net.weights and name not in net.updates]


def gradient(net: CheckedNet, frozen: Collection[str], wrt: Sequence[str]) -> Graph:
    """The documented gradient graph, which also gives the gradients that are zero."""
    data = net.inputs | net.targets
    for name in wrt:
        if name not in data:
            raise NetcError(
                f"`{net.name}` has no input `{name}`", did_you_mean(name, data) or f"it has {', '.join(data)}"
            )
        if not is_float(data[name]):
            raise NetcError(f"`{name}` is {data[name].dtype}, so it has no gradient")
    graph = backward(net, forward(net, frozen), wrt)
    for name in [*[name for name in data if name in wrt], *_trainable(net, graph)]:
        graph.outputs.setdefault(gradient_name(name), zeros(graph.inputs[name].shape))
    return graph


def parameters(graph: Graph) -> dict[str, Value]:
    """The inputs that a `backward` graph gives gradients for."""
    found = {name: value for name, value in graph.inputs.items() if gradient_name(name) in graph.outputs}
    if not found:
        raise NetcError(
            f"there is nothing to train: no weight of `{graph.name}` that is not frozen reaches its loss"
        )
    return found


def statistics(graph: Graph) -> dict[str, Value]:
    """The inputs that a `forward` or `backward` graph gives next values for."""
    return {name: value for name, value in graph.inputs.items() if next_name(name) in graph.outputs}


@without_collection()
def step(net: CheckedNet, optimizer: Optimizer, frozen: Collection[str]) -> Graph:
    """The gradients and the update in one graph. A weight that the loss does not reach stays as it is."""
    graph = backward(net, forward(net, frozen))
    count, lr = Input("step", "int64", ())(), Input("lr", "float32", ())()
    running = statistics(graph) if optimizer.ema is not None else {}
    grads = {name: graph.outputs.pop(gradient_name(name)) for name in parameters(graph)}
    if optimizer.clip is not None:
        squares = [total(g * g) for g in grads.values()]
        factor = optimizer.clipping(sum(squares[1:], squares[0]))
        grads = {name: g * factor for name, g in grads.items()}
    inputs: dict[str, Value] = {}

    def slot_input(slot: str, name: str) -> Value:
        like, name = graph.inputs[name], state_name(slot, name)
        return inputs.setdefault(name, Input(name, like.dtype, like.shape)())

    for name in _trainable(net, graph):
        weight, state = graph.inputs[name], {slot: slot_input(slot, name) for slot in optimizer.slots}
        if name in grads:
            weight, state = optimizer.update(weight, grads[name], state, count, lr)
        elif AVERAGE in state:
            state[AVERAGE] = optimizer.averaged(state[AVERAGE], weight, count)
        graph.outputs[next_name(name)] = weight
        graph.outputs |= {next_name(state_name(slot, name)): value for slot, value in state.items()}
    for name in running:
        average = optimizer.averaged(slot_input(AVERAGE, name), graph.outputs[next_name(name)], count)
        graph.outputs[next_name(state_name(AVERAGE, name))] = average
    if clash := next((name for name in inputs if name in graph.inputs), None):
        raise NetcError(
            f"the weight `{clash}` is named like the optimizer's state", "choose another label than `opt`"
        )
    return Graph(graph.name, graph.inputs | inputs | {"step": count, "lr": lr}, graph.outputs)
