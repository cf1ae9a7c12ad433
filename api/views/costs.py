"""What a net's inference graph costs for one example: parameters, multiply-adds and memory, by step."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import accumulate

from netc.spec.ir import dims
from netc.spec.ir.dims import Dim
from netc.spec.ir.graph import Node, Value
from netc.spec.ir.net import CheckedNet, Step
from netc.spec.ir.primitives.leaves import Input, Weight
from netc.spec.ir.primitives.scan import Scan
from netc.views.steps import inference_nodes, with_ancestors

IMAGE_SIZE = 224
SEQUENCE_LENGTH = 100
_BYTES = {"float32": 4, "int64": 8, "bool": 1}


class Costs:
    """Each counter holds a step's figure, including all steps inside it."""

    def __init__(self, net: CheckedNet) -> None:
        self.net = net
        self.assumed = assumed_sizes(net)
        self.nodes = inference_nodes(net.outputs.values())
        firsts = {value.shape[0] if value.rank > 1 else 1 for value in net.inputs.values()}
        self._batch = self._number(firsts.pop()) if len(firsts) == 1 else 1
        self._repeats: dict[Node, int] = dict(self._repeated(self.nodes, 1))

    @cached_property
    def steps(self) -> list[Step]:
        """The steps that the outputs need, in order of application."""
        steps = list(self.net.root.walk())
        # A step such as `identity` makes no node of its own.
        feeding = [step for step in steps if any(value.node in self._repeats for value in step.outputs)]
        needed = with_ancestors([*feeding, *[node.origin for node in self._repeats]])
        return [step for step in steps if step in needed]

    @cached_property
    def parameters(self) -> Counter[Step]:
        """A shared weight counts where it is first used."""
        left = {node.op.name for node in self.nodes if isinstance(node.op, Weight) and not node.op.statistic}
        own: Counter[Step] = Counter()
        for step in self.steps:
            for name in left.intersection(step.weights):
                own[step] += math.prod(self.net.weight(name).shape)
                left.remove(name)
        own[self.net.root] += sum(math.prod(self.net.weight(name).shape) for name in left)
        return self._summed(own)

    @cached_property
    def loss_only_parameters(self) -> int:
        weights = [self.net.weight(name) for name in self.net.weights]
        return sum(math.prod(w.shape) for w in weights if not w.statistic) - self.parameters[self.net.root]

    @cached_property
    def macs(self) -> Counter[Step]:
        own: Counter[Step] = Counter()
        for node, repeats in self._repeats.items():
            step = node.origin or self.net.root
            # A scan's body is listed itself, and a pool is no matrix product, however it is computed.
            if not isinstance(node.op, Scan) and step.title != "adaptive_avgpool":
                own[step] += repeats * self._number(node.op.macs(node)) // self._batch
        return self._summed(own)

    @cached_property
    def memory(self) -> Counter[Step]:
        """The bytes of the inputs and the layers' results."""
        own: Counter[Step] = Counter()
        for step in self.steps:
            made = [value for value in step.outputs if value.node.origin is step and step.title != "param"]
            repeats = max((self._repeats.get(value.node, 0) for value in made), default=0)
            own[step] = repeats * sum(map(self._bytes, made))
        return self._summed(own)

    @cached_property
    def peak_memory(self) -> int:
        """The most bytes of inputs and layers' results that are needed at once, run in the spec's order."""
        results = {value for step in self.steps for value in step.outputs if value.node.inputs}
        last_use = {value: at for at, node in enumerate(self.nodes) for value in node.inputs}
        last_use |= dict.fromkeys(self.net.outputs.values(), len(self.nodes) - 1)
        changes = [0] * (len(self.nodes) + 1)
        for at, node in enumerate(self.nodes):
            for value in node.outputs:
                if value in last_use and (value in results or isinstance(node.op, Input)):
                    changes[at] += self._bytes(value)
                    changes[last_use[value] + 1] -= self._bytes(value)
        return max(accumulate(changes))

    def assumption(self) -> str:
        """`one example with H = 224, W = 224`."""
        sizes = [f"{name} = {size}" for name, size in self.assumed.items() if name != self.net.batch]
        return "one example" + (f" with {', '.join(sizes)}" if sizes else "")

    def _repeated(self, nodes: Sequence[Node], repeats: int) -> Iterator[tuple[Node, int]]:
        for node in nodes:
            yield node, repeats
            if isinstance(node.op, Scan):
                yield from self._repeated(node.op.body, repeats * self._number(node.op.length(node)))

    def _number(self, size: Dim) -> int:
        return max(0, dims.evaluate(size, self.assumed))

    def _bytes(self, value: Value) -> int:
        return math.prod(map(self._number, value.shape)) * _BYTES[value.dtype] // self._batch

    def _summed(self, own: Counter[Step]) -> Counter[Step]:
        for step in reversed(self.steps):
            if step.parent:
                own[step.parent] += own[step]
        return own


def assumed_sizes(net: CheckedNet) -> dict[str, int]:
    """A number for each symbolic size: a batch of 1, and the usual image or a round sequence length."""
    assumed: dict[str, int] = {}
    tensors = [*net.inputs.values(), *net.targets.values()]
    for value in sorted(tensors, key=lambda value: value.rank != 4):
        for axis, size in enumerate(value.shape):
            if found := dims.multiple_of_symbol(size):
                name, factor = found
                wanted = 1 if axis == 0 else IMAGE_SIZE if value.rank == 4 and axis > 1 else SEQUENCE_LENGTH
                assumed.setdefault(name, math.ceil(wanted / factor))
    return {name: assumed.get(name, 1) for name in net.symbols}
