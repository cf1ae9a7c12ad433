"""Applies layers to tensors, and names their weights on the way."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from functools import cache
from typing import TYPE_CHECKING, Any

from netc.spec.checker.building.build import check_shape
from netc.spec.checker.building.site import CellFailed, LayerSite
from netc.spec.checker.evaluation import pitfalls
from netc.spec.checker.evaluation.bodies import run_definition
from netc.spec.checker.language import operators
from netc.spec.checker.language.values import (
    FAILED,
    BlockCall,
    Bound,
    Builtin,
    Env,
    Named,
    Scope,
    Series,
    Shared,
    Uncalled,
    describe,
    is_layer,
    tensors_of,
)
from netc.spec.diagnostics import limits
from netc.spec.diagnostics.diagnostic import Problem, past_limit
from netc.spec.diagnostics.source import Span
from netc.spec.diagnostics.suggest import did_you_mean
from netc.spec.ir.graph import Value, as_values, made_by
from netc.spec.ir.net import Step
from netc.spec.layers import LAYERS, Layer

if TYPE_CHECKING:
    from netc.spec.checker.evaluation.evaluator import Evaluator


class Applier:
    def __init__(self, evaluator: Evaluator) -> None:
        self.evaluator = evaluator
        self.build = evaluator.build
        self._depth = 0

    def apply(self, layer: object, x: object, span: Span, scope: Scope, label: str | None = None) -> object:
        """The tensor or list that the layer makes of `x`, or FAILED. `span` is where the layer is named."""
        self._depth += 1
        try:
            self.build.spend(1)
            if self._depth > limits.LAYER_NESTING:
                raise past_limit("the nesting of layers", limits.LAYER_NESTING)
            if isinstance(layer, Uncalled):
                layer = self.evaluator.instantiate(layer, [], span, scope)
            rule = _RULES.get(type(layer))
            if rule is None or layer == []:
                help = "join tensors with a list: `[a, b] -> concat`" if isinstance(layer, Value) else None
                if isinstance(layer, str):
                    help = "write it without the quotes" if layer in LAYERS else did_you_mean(layer, LAYERS)
                raise Problem("wrong-type", f"`->` applies a layer, not {describe(layer)}", help)
            return rule(self, layer, x, span, scope, label)
        except Problem as problem:
            self.build.report(problem, span)
            return FAILED
        finally:
            self._depth -= 1

    def _inside(self, step: Step, function: Callable[[], object]) -> object:
        outer, self.build.step = self.build.step, step
        try:
            result = function()
        finally:
            self.build.step = outer
        step.outputs = tensors_of(result)
        self.build.spend(len(result) // 4 if isinstance(result, list) else 0)
        return result

    def _series(self, series: Series, x: object, span: Span, scope: Scope, label: str | None) -> object:
        if label == "":
            scope = scope if scope.numbered else Scope(scope.path, numbered=True)
        elif label is not None and series.steps:
            inner = Scope(scope.claim("", label), numbered=True)
            step = self.build.begin("group", label, inner.path, span, tensors_of(x))
            return self._inside(step, lambda: self._series(series, x, span, inner, None))
        for layer, place in series.steps:
            x = self.apply(layer, x, place, scope)
            if x is FAILED:
                break
        return x

    def _fan_out(
        self, layers: list[object], x: object, span: Span, scope: Scope, label: str | None
    ) -> object:
        results: object
        if not scope.numbered and label is None:
            results = [self.apply(layer, x, span, scope) for layer in layers]
        else:
            # Within a labelled chain, the list takes a number and so does each branch, as in a ModuleList.
            inner = Scope(scope.claim("", label))
            step = self.build.begin("group", "[...]", inner.path, span, tensors_of(x))
            results = self._inside(
                step, lambda: [self.apply(f, x, span, inner, _own_label(f, i)) for i, f in enumerate(layers)]
            )
        return FAILED if isinstance(results, list) and FAILED in results else results

    def _named(self, named: Named, x: object, span: Span, scope: Scope, label: str | None) -> object:
        scope = Scope(scope.claim("", label)) if label else scope
        return self.apply(named.inner, x, span, scope, named.label)

    def _shared(self, shared: Shared, x: object, span: Span, scope: Scope, label: str | None) -> object:
        if scope.numbered:
            scope.claim("", None)
        again, shared.applied = shared.applied, True
        self.build.reusing += again
        unshared = self.build.unshared_weights
        self.build.calls.append((f"the shared {shared.name.text}", span))
        try:
            return self.apply(shared.inner, x, span, Scope(shared.prefix), shared.name.text)
        finally:
            self.build.calls.pop()
            self.build.reusing -= again
            self.build.unshared_weights = unshared

    def _bound(self, bound: Bound, x: object, span: Span, scope: Scope, label: str | None) -> object:
        before = self.build.unshared_weights
        result = self.apply(bound.inner, x, span, scope, label)
        if self.build.unshared_weights > before:
            if bound.made_weights:
                name = bound.name.text
                help = f"for one set, write `shared {name} = ...`; for separate ones, make it a `block`"
                message = f"`{name}` is applied more than once, and makes new weights each time"
                self.build.report(Problem("unshared-weights", message, help), span)
            bound.made_weights = True
        return result

    def _block(self, call: BlockCall, x: object, span: Span, scope: Scope, label: str | None) -> object:
        title = call.definition.name.text
        if label == "":
            return run_definition(self.evaluator, call, x, scope, title)
        inner = Scope(scope.claim(title, label))
        step = self.build.begin("block", title, inner.path, call.span, tensors_of(x), call.settings)
        return self._inside(step, lambda: run_definition(self.evaluator, call, x, inner, inner.path))

    def _builtin(self, builtin: Builtin, x: object, span: Span, scope: Scope, label: str | None) -> object:
        layer = builtin.layer
        step = self.build.begin(
            "layer", layer.name, scope.claim(layer.name, label), builtin.span, tensors_of(x), layer
        )
        try:
            _check_inputs(layer, x)
            for first in step.inputs[:1]:
                if problem := pitfalls.channels_last(layer.name, first) or pitfalls.input_width(
                    builtin, first
                ):
                    self.build.suspicions.setdefault(problem.span or builtin.span, problem)
            self.build.spend(layer.cost)
            with made_by(step):
                inputs = self.build.aligned(step, step.inputs)
                result = layer.apply(LayerSite(self.build, step, self._cell), *inputs)
            self._finish(step, result)
        except CellFailed:
            return FAILED
        except Problem as problem:
            self.build.report(problem, builtin.places.get(problem.setting or "", builtin.span))
            return FAILED
        return result if isinstance(result, Value) else list(result)

    def _cell(self, cell: object, inputs: list[Value], step: Step, scope: Scope) -> list[Value]:
        if not is_layer(cell):
            raise Problem("bad-setting", f"`cell` must be a block, not {describe(cell)}", setting="cell")
        x = inputs if len(inputs) > 1 else inputs[0]

        def run() -> object:
            layer = cell.inner if isinstance(cell, Bound) else cell
            if isinstance(layer, Uncalled):
                layer = self.evaluator.instantiate(layer, [], step.span, scope)
            if isinstance(layer, BlockCall):
                return run_definition(self.evaluator, layer, x, scope, step.path)
            return self.apply(layer, x, step.span, scope)

        result = self._inside(step, run)
        if result is FAILED:
            raise CellFailed
        return tensors_of(result)

    def operate(
        self, title: str, symbol: str, a: object, b: object, span: Span, env: Env, sides: Sequence[Span]
    ) -> object:
        """Arithmetic with a tensor on one side at least."""
        step = self.build.begin(
            "operator", title, env.scope.path, span, [x for x in (a, b) if isinstance(x, Value)]
        )
        try:
            with made_by(step):
                result = operators.on_tensors(symbol, *self.build.aligned(step, [a, b]))
            self._finish(step, result)
        except Problem as problem:
            self.build.report(problem, span, sides)
            return FAILED
        return result

    def _finish(self, step: Step, result: Value | Sequence[Value]) -> None:
        step.outputs = list(as_values(result))
        self.build.spend(1 + len(step.outputs))
        for output in step.outputs:
            check_shape(output.shape)
        self.build.budget.count_nodes()


def _own_label(branch: object, index: int) -> str | None:
    return None if isinstance(branch, Named) else str(index)


@cache
def _input_names(cls: type[Layer]) -> tuple[list[str], int, float]:
    """The names of the tensors that a layer takes, and how few and how many."""
    parameters = list(inspect.signature(cls.apply).parameters.values())[2:]
    named = [p for p in parameters if p.kind != p.VAR_POSITIONAL]
    fewest = sum(p.default is p.empty for p in named)
    return [p.name for p in named], fewest, len(named) if named == parameters else float("inf")


def _check_inputs(layer: Layer, x: object) -> None:
    items: list[Value] = []
    for item in x if isinstance(x, list) else [x]:
        if isinstance(item, Value):
            items.append(item)
        else:
            help = "unpack the inner list first: `a, b = ...`" if isinstance(item, list) else None
            what = "a list inside a list" if isinstance(item, list) else describe(item)
            raise Problem("wrong-type", f"`{layer.name}` takes tensors, not {what}", help)
    names, fewest, most = _input_names(type(layer))
    if not fewest <= len(items) <= most:
        wanted = "one tensor" if most == 1 else f"[{', '.join(names[: max(2, fewest)])}]"
        help = (
            "join the branches first, with `concat` or `add`"
            if len(items) > most
            else f"write `{wanted} -> {layer.name}`"
        )
        maker = items[-1].node.origin if items else None
        if len(items) > most and maker and getattr(maker.settings, "states", False):
            help = f"unpack the sequence and the states first: `{', '.join('yhc'[: len(items)])} = ...`"
        either = "one tensor or " * (fewest == 1 < most)
        raise Problem("input-count", f"`{layer.name}` takes {either}{wanted}, not {describe(x)}", help)


_RULES: dict[type, Callable[[Applier, Any, object, Span, Scope, str | None], object]] = {
    Series: Applier._series,
    list: Applier._fan_out,
    Named: Applier._named,
    Shared: Applier._shared,
    Bound: Applier._bound,
    BlockCall: Applier._block,
    Builtin: Applier._builtin,
}
