"""The training program of a net: its parameters and statistics, where they lie, and the launches of a step.

    weights, statistics, batch  ->  gradient graph of each shard  ->  gradients, next statistics, losses
    sum of the gradients        ->  clipping, update              ->  weights and slots, in place

Each shard has blocks of its own for its results, which are weighted by its share of the batch. So the
reduction is a plain sum, over threads and over ranks alike.
"""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from netc.compiler.parallel.data_parallel import shard_graph
from netc.compiler.parallel.memory_planning import line_length
from netc.compiler.program.launches import Backend, Block, Launch
from netc.compiler.program.layout import FlatLayout
from netc.compiler.program.sharding import ShardCompiler
from netc.compiler.program.update import UpdateCompiler
from netc.compiler.targets.cpu.weight_layouts import in_layouts
from netc.compiler.training import graphs
from netc.compiler.training.names import LOSS, gradient_name, next_name
from netc.compiler.training.optimizers import AVERAGE, Optimizer
from netc.spec.ir.graph import Graph
from netc.spec.ir.net import CheckedNet
from netc.spec.support.errors import NetcError


class State(NamedTuple):
    """A block that lasts from step to step."""

    block: Block
    layout: FlatLayout
    # The optimizer's slot that it holds, for each tensor of the layout. None is for the tensors themselves.
    slot: str | None = None


class TrainingProgram:
    """Launches are compiled on demand: by `shards` for a batch, and by `optimizer` for an update."""

    def __init__(
        self, net: CheckedNet, optimizer: Optimizer, frozen: Collection[str], backend: Backend, ranks: int = 1
    ) -> None:
        graph = _without_idle_statistics(graphs.forward(net, frozen))
        split = shard_graph(graph, net, unroll=ranks > 1)
        if split is None and ranks > 1:
            raise NetcError(
                f"the loss of `{net.name}` mixes the examples of a batch, so ranks cannot share one",
                "only sums, means and batch norm may join examples, in a scan only of fixed length",
            )
        # A graph to run before each step, on all of this rank's examples. See ShardGraph.
        self.counts = split.counts if split and split.counts.outputs else None
        graph = graphs.backward(net, split.graph if split else graph)

        parameters, statistics = graphs.parameters(graph), graphs.statistics(graph)
        stored, dtype = parameters | statistics, graph.outputs[LOSS].dtype
        # The weights that no step changes, which the graphs hold as constants.
        self.constants = [name for name in net.weights if name not in stored]
        graph.inputs = {n: x for n, x in graph.inputs.items() if n in stored or n not in net.weights}
        orders = backend.session_target.weight_layouts(graph, parameters)
        self._trained, self._running = FlatLayout(parameters, orders), FlatLayout(statistics, {})

        self.optimizer = update = UpdateCompiler(optimizer, dtype, self._trained.size, backend)
        self.statistics = Block("statistics", dtype, self._running.size)
        # Each shard's loss has a cache line of its own.
        self.loss_stride = line_length(dtype)
        self.losses = Block("losses", dtype, self.loss_stride * backend.thread_count, on_host=True)
        self.state = [State(update.weights, self._trained), State(self.statistics, self._running)]
        self.state += [State(block, self._trained, slot) for slot, block in update.slots.items()]
        # To launch once the running statistics have their next values.
        self.averaging: Sequence[Launch] = []
        if statistics and AVERAGE in update.slots:
            self.state.append(State(self.statistics._replace(name="mean statistics"), self._running, AVERAGE))
            self.averaging = update.averaging(self.statistics, self.state[-1].block)

        self._weights = {output(name): name for name in stored for output in (gradient_name, next_name)}
        graph, batch = in_layouts(graph, orders), net.batch or ""
        self.shards = ShardCompiler(graph, batch, split is not None, stored, self._locate, backend, ranks)

    def next_statistics(self, shard: int) -> Block:
        return self.statistics._replace(name="next statistics", shard=shard)

    def _locate(self, shard: int, name: str) -> tuple[Block, int]:
        trained, running = self._trained.offsets, self._running.offsets
        if name in trained:
            return self.optimizer.weights, trained[name]
        if name in running:
            return self.statistics, running[name]
        if name == LOSS:
            return self.losses, shard * self.loss_stride
        if (weight := self._weights[name]) in trained:
            return self.optimizer.gradients(shard), trained[weight]
        return self.next_statistics(shard), running[weight]


def _without_idle_statistics(graph: Graph) -> Graph:
    """Leaves out the running statistics that only pass through, since the loss does not reach them."""
    idle = {next_name(name) for name, x in graph.inputs.items() if graph.outputs.get(next_name(name)) is x}
    return Graph(graph.name, graph.inputs, {name: y for name, y in graph.outputs.items() if name not in idle})
