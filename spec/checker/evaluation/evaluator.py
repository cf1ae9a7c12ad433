"""Evaluates expressions. Errors are reported where they arise, and the value is FAILED from there on."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from netc.spec.checker.building.build import Build
from netc.spec.checker.evaluation import patterns
from netc.spec.checker.evaluation.application import Applier
from netc.spec.checker.language import operators
from netc.spec.checker.language.arguments import Given, make_layer, match_arguments, tensor_advice
from netc.spec.checker.language.functions import FUNCTIONS, as_list
from netc.spec.checker.language.values import (
    FAILED,
    BlockCall,
    Bound,
    Builtin,
    Env,
    Failed,
    Function,
    Named,
    Scope,
    Series,
    Uncalled,
    check_nameable,
    describe,
    is_data,
    is_layer,
    is_number,
    label_text,
    unpack,
)
from netc.spec.diagnostics import limits
from netc.spec.diagnostics.diagnostic import Problem, past_limit
from netc.spec.diagnostics.source import Span, quoted
from netc.spec.diagnostics.suggest import did_you_mean
from netc.spec.ir.dims import Symbolic, fixed
from netc.spec.ir.graph import Value
from netc.spec.layers import LAYERS, Layer
from netc.spec.layers.shapes import Expect
from netc.spec.layers.tensors import Source
from netc.spec.syntax import ast

if TYPE_CHECKING:
    from netc.spec.modules import Module


class Evaluator:
    def __init__(self, build: Build) -> None:
        self.build = build
        self.applier = Applier(self)
        self._constants: dict[Span, object] = {}
        # One instance serves every use of a layer without settings.
        self._bare: dict[type[Layer], Layer] = {}
        self._depth = 0

    def evaluate(self, expr: ast.Expr, env: Env) -> object:
        if env.module.faulty and expr.span in env.module.faulty:
            return FAILED
        try:
            self.build.spend(1)
            return _RULES[type(expr)](self, expr, env)
        except Problem as problem:
            self.build.report(problem, expr.span)
            return FAILED

    def evaluate_all(self, expressions: list[ast.Expr], env: Env) -> list[object] | Failed:
        values = [self.evaluate(expr, env) for expr in expressions]
        return FAILED if FAILED in values else values

    def deeper(self, function: Callable[[], object]) -> object:
        """Runs one call of a definition."""
        if self._depth >= limits.CALL_DEPTH:
            raise past_limit("the depth of calls", limits.CALL_DEPTH)
        self._depth += 1
        try:
            return function()
        finally:
            self._depth -= 1

    def _evaluate_deeper(self, expr: ast.Expr, env: Env) -> object:
        return self.deeper(lambda: self.evaluate(expr, env))

    def name(self, expr: ast.Name, env: Env) -> object:
        name = expr.text
        if holder := env.holder(name):
            return holder.names[name]
        if found := env.module.find(name):
            return self._constant(*found) if found[1].kind == "const" else Uncalled(name, found)
        if name in LAYERS:
            return Uncalled(name, LAYERS[name])
        if name in FUNCTIONS:
            return FUNCTIONS[name]
        if name == "param":
            raise Problem(
                "misplaced", "`param` must be the whole right side of a binding", "write `w = param([H, H])`"
            )
        if expr.span.source is not env.module.source:
            raise Problem("unknown-name", f"unknown name `{name}`", did_you_mean(name, LAYERS))
        help = "`expect` names a size only once a tensor has reached it"
        raise Problem("unknown-name", f"`{name}` has no value yet", help)

    def _constant(self, module: Module, definition: ast.Definition) -> object:
        if definition.span not in self._constants:
            value, env = definition.value, Env(module, Scope(""), {})
            assert value is not None
            self._constants[definition.span] = self._evaluate_deeper(value, env)
        return self._constants[definition.span]

    def unary(self, expr: ast.Unary, env: Env) -> object:
        value = self.evaluate(expr.operand, env)
        if value is FAILED:
            return FAILED
        if expr.operator == "not":
            return not operators.truth(value, "not")
        if isinstance(value, Value):
            return self.applier.operate("-", "*", value, -1, expr.span, env, ())
        if is_number(value) or isinstance(value, Symbolic):
            return -value
        raise Problem("wrong-type", f"`-` does not take {describe(value)}")

    def operation(self, expr: ast.Operation, env: Env) -> object:
        first = expr.operands[0]
        value, left = self.evaluate(first, env), first.span
        for symbol, operand in zip(expr.operators, expr.operands[1:], strict=True):
            if symbol in ("and", "or"):
                if value is FAILED or operators.truth(value, symbol) == (symbol == "or"):
                    return value
                value = self.evaluate(operand, env)
                value = value if value is FAILED else operators.truth(value, symbol)
                continue
            self.build.spend(1)
            other, span = self.evaluate(operand, env), left.to(operand.span)
            if value is FAILED or other is FAILED:
                value = FAILED
            elif operators.takes_tensors(symbol, value, other):
                value = self.applier.operate(symbol, symbol, value, other, span, env, (left, operand.span))
            else:
                value = self._counted(operators.on_values(symbol, value, other, self.build.spend))
            left = span
        return value

    def _counted(self, value: object) -> object:
        """Lists cost steps by their size, so that the limit on steps also bounds memory."""
        if isinstance(value, list) and value:
            self.build.spend(len(value) * (len(value[0]) if isinstance(value[0], list) else 1) // 4)
        return operators.within_limits(value)

    def call(self, expr: ast.Call, env: Env) -> object:
        callee = self.evaluate(expr.callee, env)
        callee = callee.inner if isinstance(callee, Bound) else callee
        if isinstance(callee, Uncalled) and callee.what is Expect and len(expr.arguments) == 1:
            return self._expect(expr, env)
        arguments = self.arguments(expr, env)
        if callee is FAILED or arguments is FAILED:
            return FAILED
        if isinstance(callee, Uncalled):
            layer = self.instantiate(callee, arguments, expr.span, env.scope)
            if isinstance(layer, Builtin) and isinstance(layer.layer, Source):
                return self.applier.apply(layer, [], expr.span, env.scope)
            return layer
        if not isinstance(callee, Function):
            written = quoted(expr.callee.span)
            help = tensor_advice(written, arguments) if is_layer(callee) else None
            if written in LAYERS or written in FUNCTIONS:
                help = f"this `{written}` hides the built-in one; give it another name"
            what = (
                "has its settings already"
                if is_layer(callee)
                else f"is {describe(callee)}, and takes no settings"
            )
            raise Problem("wrong-type", f"`{written}` {what}", help)
        if named := next((argument.name for argument in arguments if argument.name), None):
            raise Problem("unknown-setting", f"`{callee.name}` takes no named values", span=named.span)
        self.build.spend(
            sum(len(a.value) for a in arguments if isinstance(a.value, list) and callee.name != "len") // 4
        )
        return self._counted(callee.call(*[argument.value for argument in arguments]))

    def arguments(self, expr: ast.Call, env: Env) -> list[Given] | Failed:
        values = self.evaluate_all([argument.value for argument in expr.arguments], env)
        if values is FAILED:
            return FAILED
        return [Given(a.name, value, a.value.span) for a, value in zip(expr.arguments, values, strict=True)]

    def _expect(self, expr: ast.Call, env: Env) -> object:
        name, shape = expr.arguments[0]
        if not isinstance(shape, ast.List):
            help = "write it out: `expect([N, _, 7, 7])`"
            raise Problem("bad-setting", "`expect` takes a list of sizes in brackets", help, span=shape.span)
        type = ast.Type(shape.span, None, shape.items)

        def matcher(x: Value) -> None:
            self.build.spend(len(type.sizes))
            patterns.match(x, type, env, self.evaluate, "the tensor here")

        layer, places = make_layer(Expect, [Given(name, matcher, shape.span)])
        return Builtin(layer, expr.span, places)

    def instantiate(
        self, callee: Uncalled, arguments: list[Given], span: Span, scope: Scope
    ) -> Builtin | BlockCall:
        if not isinstance(callee.what, tuple):
            if not arguments and callee.what in self._bare:
                return Builtin(self._bare[callee.what], span, {})
            self.build.spend(3 + sum(_size(argument.value) for argument in arguments))
            layer, places = make_layer(callee.what, arguments)
            if not arguments:
                self._bare[callee.what] = layer
            return Builtin(layer, span, places, sum(argument.name is None for argument in arguments))
        module, definition = callee.what
        names = [parameter.name.text for parameter in definition.parameters]
        required = [parameter.name.text for parameter in definition.parameters if parameter.default is None]
        self.build.spend(2 + len(names))
        given = match_arguments(callee.name, names, required, arguments)
        env = Env(module, scope, {})
        for name, default in definition.parameters:
            if name.text in given:
                env.names[name.text] = given[name.text].value
            elif default is not None:
                env.names[name.text] = self._evaluate_deeper(default, env)
        return BlockCall(module, definition, env.names, span)

    def index(self, expr: ast.Index, env: Env) -> object:
        values = self.evaluate_all([expr.sequence, expr.position], env)
        if values is FAILED:
            return FAILED
        items, position = values
        if not isinstance(items, list):
            help = "cut a tensor with `select(axis, index)` or `slice`" if isinstance(items, Value) else None
            help = "settings go in parentheses" if is_layer(items) else help
            raise Problem("wrong-type", f"only a list can be indexed, not {describe(items)}", help)
        if isinstance(position, Symbolic):
            fixed(position, "an index")
        if type(position) is not int:
            raise Problem(
                "wrong-type", f"an index is an integer, not {describe(position)}", span=expr.position.span
            )
        if not -len(items) <= position < len(items):
            raise Problem(
                "bad-value", f"a list of {len(items)} has no index {position}", "indices start at 0"
            )
        return items[position]

    def loop(self, expr: ast.Loop, env: Env) -> object:
        items = self.evaluate(expr.sequence, env)
        if items is FAILED:
            return FAILED
        steps = []
        for item in as_list(items, "for"):
            self.build.spend(1 + len(expr.names) // 4)
            names = dict(zip([name.text for name in expr.names], unpack(item, expr.names), strict=True))
            step = self.evaluate(expr.body, env.inner(names))
            if step is FAILED:
                return FAILED
            if not is_layer(step):
                help = "a `for` is a step in a chain: `x -> for i in range(3) { dense(8) -> relu }`"
                message = f"the body of a `for` must be a layer, not {describe(step)}"
                raise Problem("wrong-type", message, help, span=expr.body.span)
            steps.append((step, expr.body.span))
        return Series(steps)

    def choice(self, expr: ast.Choice, env: Env) -> object:
        condition = self.evaluate(expr.condition, env)
        if condition is FAILED:
            return FAILED
        branch = expr.then if operators.truth(condition, "if") else expr.otherwise
        return Series([]) if branch is None else self.evaluate(branch, env)

    def labelled(self, expr: ast.Labelled, env: Env) -> object:
        label, value = self.label(expr, env), self.evaluate(expr.value, env)
        if label is FAILED or value is FAILED:
            return FAILED
        check_nameable(value, "a label", expr.label.span)
        return Named(label, value)

    def label(self, expr: ast.Labelled, env: Env) -> str | Failed:
        fields = self.evaluate_all(list(expr.fields), env)
        if fields is FAILED:
            return FAILED
        label = label_text(expr, fields)
        self.build.spend(len(label) // 32)
        return label

    def chain(self, expr: ast.Chain, env: Env) -> object:
        head = self.evaluate(expr.steps[0], env)
        if head is FAILED or is_data(head):
            return self.feed(head, expr.steps[1:], env)
        others = self.evaluate_all(expr.steps[1:], env)
        if not is_layer(head):
            message = f"a chain starts with a tensor or a layer, not {describe(head)}"
            raise Problem("wrong-type", message, span=expr.steps[0].span)
        if others is FAILED:
            return FAILED
        return Series([(value, step.span) for value, step in zip([head, *others], expr.steps, strict=True)])

    def feed(self, x: object, steps: list[ast.Expr], env: Env) -> object:
        """Applies each step once it is evaluated, so that later ones see the sizes that `expect` names."""
        for step in steps:
            layer = self.evaluate(step, env)
            if x is FAILED or layer is FAILED:
                x = FAILED
                self.build.spend(patterns.abandon_within(step, env))
            else:
                x = self.applier.apply(layer, x, step.span, env.scope)
        return x


def _size(value: object) -> int:
    """How many items Pydantic may look at: no setting nests lists more than two deep."""
    if not isinstance(value, list):
        return 0
    return len(value) + sum(len(item) for item in value if isinstance(item, list))


_RULES: dict[type, Callable[[Evaluator, Any, Env], object]] = {
    ast.Constant: lambda self, expr, env: expr.value,
    ast.Name: Evaluator.name,
    ast.List: lambda self, expr, env: self.evaluate_all(expr.items, env),
    ast.Group: lambda self, expr, env: self.evaluate(expr.inner, env),
    ast.Unary: Evaluator.unary,
    ast.Operation: Evaluator.operation,
    ast.Call: Evaluator.call,
    ast.Index: Evaluator.index,
    ast.Loop: Evaluator.loop,
    ast.Choice: Evaluator.choice,
    ast.Labelled: Evaluator.labelled,
    ast.Chain: Evaluator.chain,
}
