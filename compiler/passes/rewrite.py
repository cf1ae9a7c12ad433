"""The tools that every pass is written with. A pass is a function from graph to graph.

`rewrite` copies a graph node by node, and asks a rule about each. This one turns `x * 2` into `x + x`:

    def rule(node, inputs):
        if isinstance(node.op, Binary) and node.op.name == "Mul" and scalar_value(inputs[1]) == 2:
            return inputs[0] + inputs[0]
        return None

What the new outputs do not read drops out, so no pass has to remove dead code.
"""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from netc.spec.ir import dims
from netc.spec.ir.dims import Symbolic
from netc.spec.ir.graph import Graph, Node, Value, as_values, next_serial, replay, trace
from netc.spec.ir.primitives.leaves import Input, Size, scalar
from netc.spec.ir.primitives.scan import Scan, all_nodes

Results = Value | Sequence[Value] | None
# From a node of the old graph and its inputs in the new one: its new results, or None to keep its primitive.
Rule = Callable[[Node, list[Value]], Results]


def rewrite(graph: Graph, rule: Rule | None, replaced: Mapping[Value, Value] | None = None) -> Graph:
    """Applies the rule to every node, also inside scans. Values in `replaced` are swapped first."""
    new = dict(replaced or {})
    replay(trace(graph.outputs.values(), new), new, rule)
    return Graph(
        graph.name,
        {name: new.get(value, value) for name, value in graph.inputs.items()},
        {name: new[value] for name, value in graph.outputs.items()},
    )


def use_counts(graph: Graph) -> Counter[Value]:
    counts = Counter(graph.outputs.values())
    for node in all_nodes(graph.nodes()):
        counts.update(node.inputs)
        if isinstance(node.op, Scan):
            counts.update([*node.op.new_states, *node.op.outputs])
    return counts


def repeatedly(rule: Rule) -> Rule:
    """The rule, applied again to the nodes that it makes."""

    def again(node: Node, inputs: list[Value]) -> Results:
        start = next_serial()
        results = rule(node, inputs)
        if results is None:
            return None
        new: dict[Value, Value] = {}
        replay(trace(as_values(results), since=start), new, again)
        return [new.get(value, value) for value in as_values(results)]

    return again


def expand(graph: Graph, wanted: Callable[[Node], bool]) -> Graph:
    """Expands the wanted nodes into simpler primitives, as far as it takes."""
    return rewrite(graph, repeatedly(lambda node, inputs: node.op.expand(*inputs) if wanted(node) else None))


def eliminate_common_subexpressions(graph: Graph) -> Graph:
    """Computes once what the graph computes several times."""
    made: dict[object, Sequence[Value]] = {}

    def rule(node: Node, inputs: list[Value]) -> Results:
        if isinstance(node.op, Scan):
            return None
        key = (node.op.key(), *inputs)
        if key not in made:
            made[key] = Node(node.op, inputs).outputs if inputs else node.outputs
        return made[key]

    return rewrite(graph, rule)


def fix_sizes(graph: Graph, sizes: Mapping[str, int]) -> Graph:
    """The graph with numbers for these symbolic sizes, which the caller knows to fit."""

    def fixed(attribute: Any) -> Any:
        if isinstance(attribute, Symbolic):
            return dims.substitute(attribute, sizes)
        return tuple([fixed(item) for item in attribute]) if type(attribute) is tuple else attribute

    def rule(node: Node, inputs: list[Value]) -> Results:
        op: Any = node.op
        if isinstance(op, Size):
            return scalar(fixed(op.size), op.dtype)
        symbolic = {
            name: fixed(field) for name, field in vars(op).items() if isinstance(field, tuple | Symbolic)
        }
        if isinstance(op, Scan) or all(field == vars(op)[name] for name, field in symbolic.items()):
            return None
        return Node(replace(op, **symbolic), inputs).outputs

    inputs = {
        v: Input(v.op.name, v.dtype, fixed(v.shape))()
        for v in graph.inputs.values()
        if isinstance(v.op, Input)
    }
    return rewrite(graph, rule, inputs)
