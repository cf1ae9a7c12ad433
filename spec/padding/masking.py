"""Rewrites a graph by its analysis, so that each operation masks the padding that it would read.

Three things hold in the new graph. The inputs' padding is replaced by zeros, so its content reaches nothing.
The padding of every value is finite, so a product with a mask clears it. And whatever works across steps has
its padding cleared first, so the amount changes nothing.
"""

from collections.abc import Iterable, Iterator, Sequence

from netc.spec.diagnostics.diagnostic import Problem
from netc.spec.ir import dims
from netc.spec.ir.dims import Dim
from netc.spec.ir.graph import Node, Value, as_values, made_by, replay, trace
from netc.spec.ir.primitives.elementwise import binary
from netc.spec.ir.primitives.indexing import in_range
from netc.spec.ir.primitives.scan import all_nodes
from netc.spec.padding.analysis import Analysis
from netc.spec.padding.axes import Length, Tensor
from netc.spec.padding.masks import Masks
from netc.spec.padding.rules import recurrences
from netc.spec.padding.rules.base import Results, Rule


class Masking:
    def __init__(self, analysis: Analysis, first_example: Value, batch: Dim | None) -> None:
        self._analysis = analysis
        self._masks = masks = Masks({}, first_example, batch)
        for source, sizes in analysis.longest.items():
            checked = source
            with made_by(source.node.origin):
                for size in dict.fromkeys(sizes):
                    checked = in_range(checked, analysis.shortest.get(source, 1), size)
            masks.sources[source] = checked
        for source, (name, a, b) in analysis.combinations.items():
            with made_by(source.node.origin):
                other = masks.lengths(b) if isinstance(b, Length) else b
                masks.sources[source] = binary(name, masks.lengths(a), other)
        # What became of each value.
        self.new: dict[Value, Value] = {}
        # The results of recurrences, whose padding is zero, and what is made of them step by step.
        self._settled: set[Value] = set()

    def rewrite(self, results: Iterable[Value]) -> None:
        replay(trace(results), {}, self._node)

    def clear(self, output: Value) -> None:
        """Puts zeros in an output's padding, unless that holds a constant already."""
        if output not in self._settled:
            with made_by(output.node.origin):
                self.new[output] = self._masks.zero(self._tensor(output))
            self._settled.add(output)

    def problems(self, results: Iterable[Value]) -> Iterator[Problem]:
        """The uses of a padded size as a number that are left in the new graph."""
        symbols = self._analysis.padded_symbols()
        # A loss's count, for one, is used no more.
        used = set(all_nodes(trace(self.new[y] for y in results)))
        for node, rule in self._analysis.rules.items():
            for size in rule.numbers():
                if (
                    dims.names(size) & symbols
                    and node.output in self.new
                    and self.new[node.output].node in used
                ):
                    message = f"`{rule.step.title}` uses the size {size}, which counts padding too"
                    yield Problem("reads-padding", message, "use the lengths, or `mean`", span=rule.step.span)

    def _tensor(self, old: Value) -> Tensor:
        return Tensor(self.new[old], self._analysis.of(old))

    def _node(self, node: Node, inputs: list[Value]) -> Sequence[Value]:
        # A cell's inputs are made by no node of its own.
        self.new.update(zip(node.inputs, inputs, strict=True))
        rule = self._analysis.rules.get(node)
        results: Results
        if isinstance(rule, recurrences.Scan):
            results = rule.rewritten(self._masks, [self._tensor(x) for x in node.inputs], self._node)
        elif rule:
            results = self._apply(rule)
        else:
            results = node.op.rebuild(inputs) or (Node(node.op, inputs) if inputs else node).outputs
        self.new.update(zip(node.outputs, as_values(results), strict=True))
        if rule:
            self._note(rule)
        return as_values(results)

    def _apply(self, rule: Rule) -> Results:
        inputs = [self._tensor(x.value) for x in rule.inputs]
        lengths = {padding.length for y in rule.outputs for padding in self._analysis.of(y.value)}
        for index, (x, paddings) in enumerate(inputs):
            # Where rounding has left one side of a skip connection shorter, its missing steps are zeros.
            rounded = [p for p in paddings if p.length not in lengths and any(map(p.length.agrees, lengths))]
            inputs[index] = Tensor(self._masks.zero(Tensor(x, rounded)), paddings)
        return rule.apply(self._masks, *inputs)

    def _note(self, rule: Rule) -> None:
        """Follows what is known of the padding's content to the results."""
        analysis, zeroed = self._analysis, self._masks.zeroed
        padded = [(x, padding) for x in rule.inputs for padding in analysis.of(x.value)]
        is_across = any(x.labels[padding.steps.axis] in rule.masked for x, padding in padded)
        if isinstance(rule, recurrences.Recurrent | recurrences.Scan):
            self._settled.update(y for y in rule.node.outputs if is_across and len(analysis.of(y)) == 1)
        elif padded and not is_across and all(x.value in self._settled for x, _ in padded):
            self._settled.update(rule.node.outputs)
        if rule.keeps_zeros and not is_across:
            (y,) = rule.outputs
            for padding in analysis.of(y.value):
                sources = [(self.new[x.value], analysis.carried(rule, padding, y, x)) for x in rule.inputs]
                if zeroed.issuperset(sources):
                    zeroed.add((self.new[y.value], padding))
