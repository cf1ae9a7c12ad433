"""Reverse-mode automatic differentiation.

A walk forward marks the values that depend on a source. A walk backward then gives each node the gradients of
its results, and its primitive's `gradient` rule gives those of its inputs. A value with several readers gets
the sum of their terms. For `y = tanh(w * x) + w`, with the gradient g of y:

    Add    t = g                      w gets the term g
    Tanh   p = t * (1 - tanh² (w * x))
    Mul    w gets the term p * x      so its gradient is g + p * x

A scan has no rule of its own. The same walk over its body gives the body of a scan in the other direction.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence

from netc.compiler.passes.rewrite import expand
from netc.compiler.training.shortcuts import with_shortcuts
from netc.spec.ir.graph import Gradients, Graph, Node, Value, made_by, replay, trace
from netc.spec.ir.primitives.leaves import placeholder
from netc.spec.ir.primitives.movement import zeros
from netc.spec.ir.primitives.normalization import Standardize
from netc.spec.ir.primitives.products import OuterSum
from netc.spec.ir.primitives.reductions import Reduce, sum_to, total
from netc.spec.ir.primitives.scan import Scan, close
from netc.spec.support.errors import NetcError

# Each value's gradient, as the terms that its readers contribute.
Terms = defaultdict[Value, list[Value]]


def differentiable(graph: Graph) -> Graph:
    """A copy in which every node has a gradient rule. `gradients` may add results to its scans."""
    graph = expand(graph, lambda node: _lacks_rule(node) and not isinstance(node.op, Standardize))
    return with_shortcuts(graph)


def _lacks_rule(node: Node) -> bool:
    return node.op.has("expand") and not node.op.has("gradient")


def gradients(result: Value, upstream: Value, sources: Sequence[Value]) -> list[Value | None]:
    """The gradient of each source; None where the result does not depend on it."""
    terms = _backward(trace([result]), [(result, upstream)], sources)
    return [_sum(terms[source]) for source in sources]


def is_float(value: Value) -> bool:
    return "float" in value.dtype


def _sum(terms: Sequence[Value]) -> Value | None:
    return sum(terms[1:], terms[0]) if terms else None


def _backward(
    nodes: Sequence[Node], seeds: Iterable[tuple[Value, Value]], sources: Collection[Value]
) -> Terms:
    active = set(sources)
    for node in nodes:
        if not active.isdisjoint(node.inputs):
            active.update(value for value in node.outputs if is_float(value))
    terms: Terms = defaultdict(list)

    def add(value: Value, term: Value) -> None:
        # The gradient rules write their constants in float32.
        if value.dtype != "float32":
            raise NetcError(f"only float32 tensors can be differentiated, and the loss depends on {value}")
        terms[value].append(term)

    for value, upstream in seeds:
        if is_float(value):
            add(value, upstream)
    for node in reversed(nodes):
        if active.isdisjoint(node.inputs) or not any(
            value in terms and value in active for value in node.outputs
        ):
            continue
        if not (isinstance(node.op, Scan) or node.op.has("gradient")):
            raise NetcError(f"the loss depends on {node.op!r}, which cannot be differentiated")
        with made_by(node.origin):
            upstreams = [_sum(terms.pop(value, ())) for value in node.outputs]
            if isinstance(node.op, Scan):
                found = _ReverseScan(node, node.op).gradients(upstreams, active)
            else:
                found = node.op.gradient(node, *upstreams)
            for value, gradient in zip(node.inputs, found, strict=True):
                if gradient is not None and value in active:
                    add(value, sum_to(gradient, value.shape))
    return terms


class _ReverseScan:
    """The gradient of a scan: a scan the other way, over values that the forward one saves."""

    def __init__(self, node: Node, op: Scan) -> None:
        self.node = node
        self.op = op
        self.initial: dict[Value, Value] = {}
        self.sequences: dict[Value, Value] = {}

    def gradients(self, upstreams: Sequence[Value | None], active: set[Value]) -> Gradients:
        op = self.op
        _, sequences, captures = op.parts(self.node.inputs)
        seeds = [(new, self._state(g, new)) for new, g in zip(op.new_states, upstreams, strict=False)]
        for output, g in zip(op.outputs, upstreams[len(op.states) :], strict=True):
            if g is not None:
                seeds.append((output, self._item(g)))
        items = [item for item, sequence in zip(op.items, sequences, strict=True) if sequence in active]
        captures = [capture for capture in captures if capture in active]
        terms = _backward(op.body, seeds, [*op.states, *items, *captures])

        new_states = [_sum(terms[state]) or zeros(state.shape) for state in op.states]
        for_items = {item: g for item in items if (g := _sum(terms[item]))}
        # A weight's gradient is one large product after the loop, where it can be, and else a running sum.
        hoisted = {c: [term for term in terms[c] if _sums_rows(term)] for c in captures}
        running = {c: g for c in captures if (g := _sum([term for term in terms[c] if not _sums_rows(term)]))}
        new_states += [self._state(None, g) + g for g in running.values()]
        wanted = [
            *for_items.values(),
            *[x for c in captures for term in hoisted[c] for x in term.node.inputs],
        ]
        last, stacked = self._run(new_states, wanted)

        totals = {c: [g] for c, g in zip(running, last[len(op.states) :], strict=True)}
        for capture in captures:
            for term in hoisted[capture]:
                rows = [stacked[x] for x in term.node.inputs]
                totals.setdefault(capture, []).append(
                    OuterSum()(*rows) if len(rows) == 2 else total(rows[0], [0, 1])
                )
        return [
            *last[: len(op.states)],
            *[stacked[for_items[item]] if item in for_items else None for item in op.items],
            *[_sum(totals.get(capture, ())) for capture in op.captures],
        ]

    def _state(self, first: Value | None, like: Value) -> Value:
        state = placeholder(like)
        self.initial[state] = first or zeros(like.shape)
        return state

    def _item(self, sequence: Value) -> Value:
        item = placeholder(sequence, sequence.shape[1:])
        self.sequences[item] = sequence
        return item

    def _run(
        self, new_states: list[Value], wanted: list[Value]
    ) -> tuple[Sequence[Value], dict[Value, Value]]:
        """Closes the backward body. Gives the last states, and each wanted value at all steps."""
        op = self.op
        forward = {*op.states, *op.items, *[value for node in op.body for value in node.outputs]}
        outputs = [value for value in dict.fromkeys(wanted) if value not in forward]
        results = [*new_states, *outputs]
        nodes = trace(results, forward, since=self.node.serial)
        read = [value for node in nodes for value in node.inputs] + results
        replaced = {
            value: self._item(self._saved(value)) for value in dict.fromkeys(read) if value in forward
        }
        if not self.sequences:
            self._item(self.node.inputs[len(op.states)])
        replay(nodes, replaced)
        results = [replaced.get(value, value) for value in results]
        count = len(new_states)
        last, stacked = close(
            self.initial, self.sequences, results[:count], results[count:], not op.reverse, op.unroll
        )
        saved = {value: self._saved(value) for value in wanted if value in forward}
        return last, saved | dict(zip(outputs, stacked, strict=True))

    def _saved(self, value: Value) -> Value:
        """A value of the forward body at all steps. The forward scan gains an output for it, in place."""
        node, op = self.node, self.op
        if value in op.items:
            return node.inputs[len(op.states) + op.items.index(value)]
        if value not in op.outputs:
            op.outputs = [*op.outputs, value]
            node.outputs += (Value(node, value.dtype, (op.length(node), *value.shape)),)
        return node.outputs[len(op.states) + op.outputs.index(value)]


def _sums_rows(term: Value) -> bool:
    """Whether a gradient term is a sum over rows, so that the rows of all steps can be summed at once."""
    op = term.op
    return isinstance(op, OuterSum) or (
        isinstance(op, Reduce) and (op.kind, op.axes, op.keep) == ("Sum", (0,), False)
    )
