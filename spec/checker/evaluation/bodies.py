"""Runs the statements of a block or net."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from netc.spec.checker.evaluation import patterns
from netc.spec.checker.language import operators
from netc.spec.checker.language.arguments import make_layer
from netc.spec.checker.language.functions import checked_length
from netc.spec.checker.language.values import (
    FAILED,
    BlockCall,
    Bound,
    Env,
    Scope,
    Shared,
    Uncalled,
    check_nameable,
    describe,
    is_data,
    is_layer,
    unpack,
)
from netc.spec.diagnostics.diagnostic import Code, Problem
from netc.spec.ir import dims
from netc.spec.ir.dims import Dim
from netc.spec.ir.graph import Value, made_by
from netc.spec.ir.primitives.leaves import Input
from netc.spec.layers.tensors import Param
from netc.spec.syntax import ast
from netc.spec.syntax.ast import Statement

if TYPE_CHECKING:
    from netc.spec.checker.evaluation.evaluator import Evaluator

# Gives the size that a name in the compiled net's inputs stands for.
SizeOf = Callable[[str], Dim]


def run_definition(
    evaluator: Evaluator, call: BlockCall, x: object, scope: Scope, name: str, size_of: SizeOf | None = None
) -> object:
    """Applies a definition to `x`; or, given `size_of`, builds it as the net that is being compiled.

    `name` is what the chain of calls in a diagnostic calls it.
    """
    build = evaluator.build
    if call.definition.name.span in call.module.faulty:
        return FAILED
    build.spend(2 + len(call.definition.statements))
    inputs = [statement for statement in call.definition.statements if statement.kind == "input"]
    given = x if isinstance(x, list) else [x]
    if size_of is None and call.definition.value is None and len(given) != len(inputs):
        wanted = "one tensor" if len(inputs) == 1 else f"[{', '.join(s.names[0].text for s in inputs[:9])}]"
        message = f"`{call.definition.name.text}` takes {wanted}, not {describe(x)}"
        raise Problem("input-count", message, span=call.span)
    body = _Body(evaluator, call, Env(call.module, scope, call.settings).inner({}), size_of)
    outer = build.calls
    build.calls = [*outer, (name, call.span)] if name else outer
    try:
        return evaluator.deeper(lambda: body.run(x, given))
    finally:
        build.calls = outer


class _Body:
    def __init__(self, evaluator: Evaluator, call: BlockCall, env: Env, size_of: SizeOf | None) -> None:
        self.evaluator = evaluator
        self.build = evaluator.build
        self.definition = call.definition
        self.env = env
        self.size_of = size_of
        self.results: list[object] = []

    def run(self, x: object, given: list[object]) -> object:
        if self.definition.value is not None:
            return self._expression(ast.ungrouped(self.definition.value), x)
        self.given = iter(given)
        for statement in self.definition.statements:
            try:
                self.build.spend(len(statement.names) + (len(statement.type.sizes) if statement.type else 0))
                if statement.span not in self.env.module.faulty:
                    getattr(self, f"_{statement.kind}")(statement)
                    continue
            except Problem as problem:
                self.build.report(problem, statement.span)
            self.env.names.update({name.text: FAILED for name in statement.names})
            patterns.abandon(statement.type.sizes if statement.type else [], self.env)
            self.results += [FAILED] * (statement.kind in ("output", "assert"))
            if statement.kind == "assert":
                break
        if FAILED in self.results:
            return FAILED
        if len(self.results) == 1:
            return self.results[0]
        lists = [result if isinstance(result, list) else [result] for result in self.results]
        checked_length(count := sum(map(len, lists)))
        self.build.spend(count // 4)
        return [item for items in lists for item in items]

    def _expression(self, expr: ast.Expr, x: object) -> object:
        evaluator, env = self.evaluator, self.env
        if isinstance(expr, ast.Chain) and self.size_of is None and expr.span not in env.module.faulty:
            return evaluator.feed(x, expr.steps, env)
        layer = evaluator.evaluate(expr, env)
        if isinstance(layer, Uncalled):
            layer = evaluator.instantiate(layer, [], expr.span, env.scope)
        if layer is FAILED:
            return FAILED
        if self.definition.kind == "net" and not (
            isinstance(layer, BlockCall) and layer.definition.kind == "net"
        ):
            help = "to build on a net or a block, write a body with `input` and `output`"
            raise Problem("bad-input", "a net defined with `=` must name another net", help, span=expr.span)
        if isinstance(layer, BlockCall) and (self.size_of or isinstance(expr, ast.Call | ast.Name)):
            return run_definition(evaluator, layer, x, env.scope, layer.definition.name.text, self.size_of)
        return evaluator.applier.apply(layer, x, expr.span, env.scope)

    def _match(self, value: object, statement: Statement) -> object:
        type = statement.type
        if type is None:
            return value
        if not isinstance(value, Value):
            patterns.abandon(type.sizes, self.env)
            if value is FAILED:
                return FAILED
            raise Problem(
                "wrong-type", f"only a tensor has a type, and this is {describe(value)}", span=type.span
            )
        typed = type._replace(dtype=type.dtype or "float32")
        patterns.match(value, typed, self.env, self.evaluator.evaluate, f"`{statement.names[0].text}`")
        return value

    def _input(self, statement: Statement) -> None:
        if self.size_of is None:
            self.env.names[statement.names[0].text] = self._match(next(self.given), statement)
        else:
            self._declare(statement, self.build.inputs, self.size_of)

    def _target(self, statement: Statement) -> None:
        # An inner net's loss is still evaluated, since its layers count in the names of weights.
        self._declare(statement, self.build.targets if self.size_of else {}, self.size_of or dims.symbol)

    def _declare(self, statement: Statement, into: dict[str, Value], size_of: SizeOf) -> None:
        name, type = statement.names[0].text, statement.type
        assert type is not None
        shape = patterns.declare(name, type, self.env, self.evaluator.evaluate, size_of)
        self.env.names[name] = FAILED
        if shape is not None:
            step = (
                self.build.begin("input", statement.kind, name, statement.span, []) if self.size_of else None
            )
            with made_by(step):
                self.env.names[name] = into[name] = Input(
                    name if step else "", type.dtype or "float32", shape
                )()
            if step:
                step.outputs = [into[name]]
                self.build.places[name] = statement.names[0].span
                if len(self.build.places) == 1 and type.sizes and isinstance(type.sizes[0], ast.Constant):
                    note = f"an input's first size is the batch; if `{name}` has none yet, write"
                    self.build.batch_note = f"{note} {dims.show(['N', *shape])}"

    def _value(self, statement: Statement) -> object:
        assert statement.value is not None
        return self.evaluator.evaluate(statement.value, self.env)

    def _bind(self, statement: Statement) -> object:
        names, env = statement.names, self.env
        expr = statement.value and ast.ungrouped(statement.value)
        labelled = expr if isinstance(expr, ast.Labelled) else None
        match labelled.value if labelled else expr:
            case ast.Call(_, ast.Name(_, "param")) as call if (
                len(names) == 1 and not env.holder("param") and not env.module.find("param")
            ):
                label = self.evaluator.label(labelled, env) if labelled else None
                value = FAILED if label is FAILED else self._param(label or names[0].text, call)
            case _:
                value = self._value(statement)
        for name, item in zip(names, unpack(self._match(value, statement), names), strict=True):
            env.names[name.text] = (
                Bound(name, item) if is_layer(item) and not isinstance(item, list) else item
            )
        return value

    def _param(self, name: str, call: ast.Call) -> object:
        if call.span in self.env.module.faulty:
            return FAILED
        arguments = self.evaluator.arguments(call, self.env)
        if arguments is FAILED:
            return FAILED
        param, _ = make_layer(Param, arguments)
        shape, path = tuple(param.shape), self.env.scope.join(name)
        step = self.build.begin("layer", "param", path, call.span, [], param)
        with made_by(step):
            step.outputs = [self.build.weight(step, path, shape, param.initial(), not param.trainable)]
        if not param.trainable:
            # A buffer is a running statistic that no step changes.
            self.build.updates.setdefault(path, step.outputs[0])
        return step.outputs[0]

    def _shared(self, statement: Statement) -> None:
        name, value = statement.names[0], self._value(statement)
        if value is not FAILED:
            check_nameable(value, "`shared`", name.span)
        self.env.names[name.text] = value if value is FAILED else Shared(name, self.env.scope.path, value)

    def _output(self, statement: Statement) -> None:
        assert statement.value is not None
        value = self._bind(statement) if statement.names else self._value(statement)
        if isinstance(value, list) and is_data(value) and self.definition.kind != "net":
            self.build.spend(len(value) // 4)
        elif value is not FAILED and not isinstance(value, Value):
            help = "start the chain with a tensor: `x -> ...`" if is_layer(value) else None
            if is_data(value):
                help = (
                    "join them with `concat` or `add`, or unpack them; layers in series take `->`, not a list"
                )
            message = f"an output must be a tensor, not {describe(value)}"
            raise Problem("wrong-type", message, help, span=statement.value.span)
        if self.size_of is not None and isinstance(value, Value):
            name = statement.names[0] if statement.names else ast.ungrouped(statement.value)
            assert isinstance(name, ast.Name)
            if name.text in self.build.places and not statement.names:
                what = "another output" if name.text in self.build.outputs else "an input"
                message = f"the output `{name.text}` is named like {what}"
                raise Problem(
                    "reserved-name",
                    message,
                    f"give it a name of its own: `output y = {name.text}`",
                    span=name.span,
                )
            self.build.outputs[name.text], self.build.places[name.text] = value, name.span
        self.results.append(value)

    def _loss(self, statement: Statement) -> None:
        value = self._value(statement)
        if value is FAILED:
            return
        if not isinstance(value, Value) or value.shape or value.dtype != "float32":
            help = "end it with a loss layer, as in `[logits, label] -> cross_entropy`, or with `mean`"
            about = [value] if isinstance(value, Value) else []
            code: Code = "wrong-rank" if about and about[0].shape else "wrong-type"
            raise Problem(code, f"a loss must be a float32 scalar, not {describe(value)}", help, about=about)
        (self.build.losses if self.size_of else self.build.inner_losses).append(value)

    def _assert(self, statement: Statement) -> None:
        assert statement.value is not None
        holds = self._value(statement)
        if holds is not FAILED and not operators.truth(holds, "assert"):
            raise Problem(
                "assertion-failed",
                statement.message,
                self._values_in(statement.value),
                span=statement.value.span,
            )

    def _values_in(self, condition: ast.Expr) -> str | None:
        found, pending = {}, [condition]
        while pending:
            expr = pending.pop()
            self.build.spend(1)
            pending += reversed(ast.children(expr))
            if isinstance(expr, ast.Name) and (holder := self.env.holder(expr.text)):
                found[expr.text] = describe(holder.names[expr.text])
        return (
            "here " + ", ".join(f"{name} is {value}" for name, value in list(found.items())[:9])
            if found
            else None
        )
