"""Finds the padded axes of every value, and refuses the operations that cannot be masked.

Padding spreads from each declaration, forward and backward, until nothing changes. In

    h = x -> transpose([0, 2, 1]) -> conv(8, 3, pad = 1) -> transpose([0, 2, 1])
    loss [[h, lengths] -> gru(4), y] -> mse

it runs back from `h` to `x`, on through the `gru`, and across the subtraction in `mse` to `y`. Equal sizes
tell nothing: a decoder's input may be as long as the encoder's, and not be padded.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence

from netc.spec.diagnostics.diagnostic import Problem
from netc.spec.diagnostics.source import Span
from netc.spec.ir import dims
from netc.spec.ir.dims import Dim
from netc.spec.ir.graph import Node, Value, made_by, trace
from netc.spec.ir.primitives.elementwise import binary
from netc.spec.ir.primitives.leaves import Input
from netc.spec.ir.primitives.scan import all_nodes
from netc.spec.padding.axes import LENGTH, Declaration, Length, Padding, Place
from netc.spec.padding.rules import rule_of
from netc.spec.padding.rules.base import Operand, Rule

# What one round over a node counts as, against the limit on evaluation steps.
_STEPS_PER_NODE = 3
_DECLARE_EARLIER = "give the lengths before this step, `[x, lengths] -> padded`; later layers then need none"


class Analysis:
    def __init__(
        self, results: Iterable[Value], declarations: Sequence[Declaration], spend: Callable[[int], None]
    ) -> None:
        self.declarations = declarations
        self._found: dict[Value, dict[tuple[Place, Place | None], Padding]] = {}
        # For each tensor of lengths, the smallest entry that the net can take, and what it may not exceed.
        self.shortest: dict[Value, int] = {}
        self.longest: dict[Value, list[Dim]] = {}
        # The sources that are made from other lengths, with how.
        self.combinations: dict[Value, tuple[str, Length, Length | int]] = {}

        nodes = sorted(all_nodes(trace([*results, *[d.x for d in declarations]])), key=lambda n: n.serial)
        self.rules = {node: rule for node in nodes if (rule := rule_of(node, self))}
        self._makers = {y.value: rule for rule in self.rules.values() for y in rule.outputs}
        self._from_inputs = _dependents(nodes)
        declared = defaultdict(list)
        for declaration in declarations:
            declared[declaration.x.node].append(declaration)
        self._first_declarations = {d.padding().length.source: d for d in reversed(declarations)}
        # The axes that `_check_result` has followed back already.
        self._traced: set[tuple[Value, Padding]] = set()
        self._changed = True
        while self._changed:
            self._changed = False
            spend(_STEPS_PER_NODE * len(nodes))
            for node in nodes:
                if node in self.rules:
                    self._forward(self.rules[node])
                for declaration in declared.pop(node, ()):
                    self._declare(declaration)
            for rule in reversed(self.rules.values()):
                self._backward(rule)
        for declaration in declarations:
            length = declaration.padding().length
            self.longest.setdefault(length.source, [1 - (length.formula - LENGTH)])

    def of(self, x: Value) -> list[Padding]:
        return list(self._found.get(x, {}).values())

    def require(self, length: Length, steps: int) -> None:
        least = length.least_entry(steps)
        if length.source not in self.combinations:
            self.shortest[length.source] = max(least, self.shortest.get(length.source, 1))
        elif self.combinations[length.source][0] == "Min":
            self.require(self.combinations[length.source][1], least)

    def combined(self, name: str, a: Length, b: Length | int) -> Length:
        if name == "Add" and isinstance(b, Length) and a.source is b.source:
            return a._replace(formula=a.formula + b.formula)
        source = next((x for x, how in self.combinations.items() if how == (name, a, b)), None)
        if source is None:
            # This only names the result. `masking` computes it, from the checked sources.
            with made_by(a.source.node.origin):
                source = binary("Max", a.source, 1)
            self.combinations[source] = name, a, b
        return Length(source, LENGTH)

    def _add(self, x: Value, padding: Padding) -> None:
        # A single step is always real.
        if padding.steps.size != 1 and padding.places not in self._found.get(x, ()):
            self._found.setdefault(x, {})[padding.places] = padding
            self._changed = True

    def _declare(self, declaration: Declaration) -> None:
        """Once steps have lengths, they keep them: the same lengths, given again, follow every stride."""
        padding = declaration.padding()
        source, size = padding.length.source, padding.steps.size
        if size == 1 or padding.places in self._found.get(declaration.x, ()):
            return
        # A single step is always real, and so are the steps that are made of it.
        first = self._first_declarations[source]
        if dims.names(size) or first.x.shape[first.axis] != 1 or first.x.node not in trace([declaration.x]):
            self.longest.setdefault(source, []).append(size - (padding.length.formula - LENGTH))
            self._add(declaration.x, padding)

    def carried(self, rule: Rule, padding: Padding, source: Operand, to: Operand) -> Padding | None:
        """The padding of one operand, at its places in another, with the same length."""
        steps = rule.moved(padding.steps, source, to)
        batch = padding.batch and rule.moved(padding.batch, source, to)
        if steps is None or (batch is None and padding.batch is not None):
            return None
        return Padding(padding.length, steps, batch)

    def _padded_labels(self, rule: Rule) -> set[Hashable]:
        return {x.labels[padding.steps.axis] for x in rule.inputs for padding in self.of(x.value)}

    def _implied(self, rule: Rule) -> Iterator[tuple[Operand, Padding]]:
        """The paddings that the inputs give to the results."""
        for x in rule.inputs:
            for padding in self.of(x.value):
                label = x.labels[padding.steps.axis]
                length = padding.length if label not in rule.refused else None
                if length and label in rule.resized:
                    length = rule.resize(length, padding.steps.axis)
                for y in rule.outputs if length else ():
                    if length and (moved := self.carried(rule, padding, x, y)):
                        yield y, moved._replace(length=length)

    def _forward(self, rule: Rule) -> None:
        # Where a skip connection meets a path that has rounded the length, the exact one wins.
        for y, padding in sorted(self._implied(rule), key=lambda pair: dims.period(pair[1].length.formula)):
            self._add(y.value, padding)

    def _backward(self, rule: Rule) -> None:
        for source, is_result in [(y, True) for y in rule.outputs] + [(x, False) for x in rule.inputs]:
            for padding in self.of(source.value):
                label, inputs = source.labels[padding.steps.axis], rule.inputs
                if label in rule.refused or (label in rule.resized and not is_result):
                    continue
                if label in rule.resized:
                    # Plain lengths that come after a change of size could be those from before it or after.
                    plain = padding.length._replace(formula=LENGTH)
                    after = rule.resize(plain, padding.steps.axis)
                    shift = after.formula - LENGTH if after and after.source is plain.source else None
                    if not isinstance(shift, int) or (shift and padding.length == plain):
                        continue
                    if label in self._padded_labels(rule):
                        continue
                    padding = padding._replace(length=plain._replace(formula=padding.length.formula - shift))
                    inputs = [x for x in inputs if label in x.labels][-1:]
                for x in inputs:
                    moved = self.carried(rule, padding, source, x) if x is not source else None
                    if moved and (moved.batch or x.value in self._from_inputs):
                        self._add(x.value, moved)

    def problems(self) -> Iterator[Problem]:
        """Also notes how short an example may be."""
        for length in {padding.length: None for found in self._found.values() for padding in found.values()}:
            self.require(length, 1)
        for declaration in self.declarations:
            given = declaration.padding()
            found = self._found.get(declaration.x, {}).get(given.places, given).length
            is_plain = given.length == Length(found.source, LENGTH) or found.source in self.combinations
            if not is_plain and not found.agrees(given.length):
                yield _conflict(declaration.step.title, declaration.x, declaration.step.span)
        symbols = self.padded_symbols()
        for rule in self.rules.values():
            try:
                self._check(rule, symbols)
            except Problem as problem:
                yield problem

    def padded_symbols(self) -> set[str]:
        """The names of sizes that say nothing but how far a batch is padded."""
        padded = {n for found in self._found.values() for steps, _ in found for n in dims.names(steps.size)}
        with_lengths, without = set[str](), set[str]()
        for node in self.rules:
            if isinstance(node.op, Input) and node.op.name:
                axes = {padding.steps.axis for padding in self.of(node.output)}
                for axis, size in enumerate(node.output.shape):
                    (with_lengths if axis in axes else without).update(dims.names(size))
        return padded - (with_lengths & without)

    def _check(self, rule: Rule, symbols: set[str]) -> None:
        rule.check()
        padded = self._padded_labels(rule)
        for x in rule.inputs:
            for padding in self.of(x.value):
                self._check_input(rule, x, padding)
            for size, label in zip(x.value.shape, x.labels, strict=True):
                is_read = label in rule.refused or label in rule.masked
                if is_read and label not in padded and dims.names(size) & symbols:
                    raise _missing(rule, f"reads across {size} steps that have no lengths")
        for y, implied in self._implied(rule):
            if not implied.length.agrees(self._found.get(y.value, {}).get(implied.places, implied).length):
                raise _conflict(rule.step.title, y.value, rule.step.span)
        for y in rule.outputs:
            for padding in self.of(y.value):
                self._check_result(rule, y, padding)

    def _check_input(self, rule: Rule, x: Operand, padding: Padding) -> None:
        label = x.labels[padding.steps.axis]
        is_merged = padding.steps.size != x.value.shape[padding.steps.axis]
        if label in rule.refused or (is_merged and label in rule.resized):
            raise rule.refusal()
        batch = x.labels[padding.batch.axis] if padding.batch else None
        passes = any(rule.moved(padding.steps, x, y) for y in rule.outputs)
        if (
            passes
            and batch is not None
            and (batch in rule.masked or batch in rule.refused)
            and batch != label
        ):
            raise rule.refusal("it mixes examples whose lengths differ; pool their steps first")
        if label in rule.masked and label not in rule.resized:
            for other in rule.inputs:
                moved = self.carried(rule, padding, x, other)
                found = moved and self._found.get(other.value, {}).get(moved.places)
                if found and not found.length.agrees(padding.length):
                    raise _conflict(rule.step.title, x.value, rule.step.span)

    def _check_result(self, rule: Rule, y: Operand, padding: Padding) -> None:
        """Refuses lengths that come too late: padding may have been mixed into the real steps by now."""
        label = y.labels[padding.steps.axis]
        if label not in rule.resized and label not in rule.refused:
            return
        if label in self._padded_labels(rule):
            return
        pending = [(rule, y, padding)]
        while pending:
            maker, result, padding = pending.pop()
            for x in maker.inputs:
                moved = self.carried(maker, padding, result, x)
                if moved is None or (x.value, moved) in self._traced or x.value not in self._from_inputs:
                    continue
                if isinstance(x.value.op, Input) or dims.names(moved.steps.size):
                    raise _missing(rule, "changes or mixes steps whose lengths are given only after it")
                self._traced.add((x.value, moved))
                if earlier := self._makers.get(x.value):
                    pending += [(earlier, y, moved) for y in earlier.outputs if y.value is x.value]


def _dependents(nodes: Sequence[Node]) -> set[Value]:
    """The values that depend on an input, and so are neither weights nor tables of positions."""
    found: set[Value] = set()
    for node in nodes:
        if isinstance(node.op, Input) or not found.isdisjoint(node.inputs):
            found.update(node.outputs)
    return found


def _missing(rule: Rule, what: str) -> Problem:
    return Problem("missing-lengths", f"`{rule.step.title}` {what}", _DECLARE_EARLIER, span=rule.step.span)


def _conflict(title: str, x: Value, span: Span) -> Problem:
    help = "give a sequence its lengths once, at its input: `[x, lengths] -> padded`"
    return Problem(
        "reads-padding", f"at `{title}`, the steps of {x} have two different lengths", help, span=span
    )
