"""Builds one net, and makes the checks that need the whole of it."""

from __future__ import annotations

import numbers
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, NamedTuple

from netc.spec.checker import lints
from netc.spec.checker.building.budget import Budget, Stop
from netc.spec.checker.building.build import Build
from netc.spec.checker.evaluation import patterns
from netc.spec.checker.evaluation.bodies import SizeOf, run_definition
from netc.spec.checker.evaluation.evaluator import Evaluator
from netc.spec.checker.language import operators
from netc.spec.checker.language.arguments import Given
from netc.spec.checker.language.functions import checked_length
from netc.spec.checker.language.names import is_builtin
from netc.spec.checker.language.values import FAILED, BlockCall, Env, Scope, Uncalled
from netc.spec.checker.tasks import task_of
from netc.spec.diagnostics import limits
from netc.spec.diagnostics.diagnostic import Diagnostic, Problem, past_limit
from netc.spec.diagnostics.suggest import did_you_mean
from netc.spec.ir import dims
from netc.spec.ir.graph import Node, Value, trace
from netc.spec.ir.net import CheckedNet, Step
from netc.spec.ir.primitives.scan import all_nodes
from netc.spec.support.errors import NetcError
from netc.spec.support.options import setting
from netc.spec.syntax import ast
from netc.spec.syntax.parser import parse_expression

if TYPE_CHECKING:
    from netc.spec.modules import Module

_RESERVED = ("seed", "step", "lr", "loss")


class Request(NamedTuple):
    module: Module
    definition: ast.Definition
    settings: Mapping[str, object]
    rebuild: Callable[[Mapping[str, object]], CheckedNet]
    # Whether to refuse settings that the net lacks.
    strict: bool
    # Whether the file and its imports are free of errors so far. If not, the build only looks for more.
    clean: bool


def build_net(request: Request, budget: Budget) -> tuple[CheckedNet | None, Step, list[Diagnostic]]:
    """The net unless it has errors, its steps and its diagnostics."""
    try:
        return _attempt(request, budget)
    except RecursionError:
        limits.make_room()
    return _attempt(request, budget)


def _attempt(request: Request, budget: Budget) -> tuple[CheckedNet | None, Step, list[Diagnostic]]:
    name = request.definition.name
    build = Build(Step("net", name.text, "", name.span, None, []), budget)
    net, metering = None, dims.meter.set(budget.spend)
    assuming = dims.assumed.set(build.size_bounds)
    try:
        try:
            net = _build(request, build)
        except Problem as problem:
            build.report(problem, name.span)
    except Stop:
        budget.stopped = True
    finally:
        dims.meter.reset(metering)
        dims.assumed.reset(assuming)
    return None if build.failed else net, build.root, build.diagnostics


def _build(request: Request, build: Build) -> CheckedNet | None:
    build.spend(20)
    known = dict.fromkeys(parameter.name.text for parameter in request.definition.parameters)
    settings = {key: _plain(key, value) for key, value in request.settings.items()}
    sizes = {key: value for key, value in settings.items() if key not in known}

    def size_of(symbol: str) -> dims.Dim:
        known[symbol] = None
        return patterns.given_size(symbol, sizes)

    result = _run(Evaluator(build), request.module, request.definition, settings, size_of)
    if build.failed or result is FAILED or not request.clean:
        return None
    if request.strict and (unknown := [key for key in settings if key not in known]):
        help = did_you_mean(unknown[0], known) or f"it has {', '.join(known) or 'none'}"
        raise NetcError(f"`{build.root.title}` has no setting or symbolic size `{unknown[0]}`", help)
    net = _finish(build, {key: value for key, value in settings.items() if key in known}, request.rebuild)
    return build.alignment.finish(net) if build.alignment else net


def _plain(name: str, value: object, depth: int = 0) -> object:
    """A Python value, or NumPy's, as the language has it."""
    if value is None or isinstance(value, bool | str):
        return value
    try:
        if depth > limits.NESTING:
            raise past_limit("the nesting of this list", limits.NESTING)
        if isinstance(value, list | tuple | range):
            checked_length(len(value))
            return [_plain(name, item, depth + 1) for item in value]
        if isinstance(value, numbers.Real):
            return operators.within_limits(
                int(value) if isinstance(value, numbers.Integral) else float(value)
            )
    except Problem as problem:
        raise NetcError(f"cannot set `{name}`: {problem.message}") from problem
    if hasattr(value, "tolist") and depth < 2:
        return _plain(name, value.tolist(), depth + 1)
    raise NetcError(f"cannot set `{name}`: a setting is a number, text, truth value, none or list")


def _run(
    evaluator: Evaluator,
    module: Module,
    definition: ast.Definition,
    settings: Mapping[str, object],
    size_of: SizeOf,
) -> object:
    name, scope = definition.name, Scope("")
    arguments = []
    for parameter, default in definition.parameters:
        if parameter.text in settings:
            value = settings[parameter.text]
            takes_text = isinstance(default, ast.Constant) and isinstance(default.value, str)
            if isinstance(value, str) and not takes_text and (expr := _layer_named(value, module)):
                value = evaluator.evaluate(expr, Env(module, scope, {}))
            arguments.append(Given(parameter, value, parameter.span))
        elif default is None:
            help = f"pass `{setting(parameter.text)}`, or name a variant: `net mine = {name.text}(...)`"
            raise Problem(
                "missing-setting", f"`{name.text}` is a template, and needs `{parameter.text}`", help
            )
    call = evaluator.instantiate(Uncalled(name.text, (module, definition)), arguments, name.span, scope)
    assert isinstance(call, BlockCall)
    evaluator.build.root.settings = call.settings
    return run_definition(evaluator, call, None, scope, "", size_of)


def _layer_named(text: str, module: Module) -> ast.Expr | None:
    """The expression, if a setting's text is one such as `gelu` or `leaky_relu(0.2)`."""
    head = text.partition("(")[0].strip()
    return parse_expression(text) if module.find(head) or is_builtin(head) else None


def _values(roots: Iterable[Value]) -> set[Value]:
    nodes: Iterable[Node] = all_nodes(trace(roots))
    return {value for node in nodes for value in node.outputs}


def _finish(
    build: Build, settings: dict[str, object], rebuild: Callable[[Mapping[str, object]], CheckedNet]
) -> CheckedNet:
    root = build.root
    root.inputs, root.outputs = list(build.inputs.values()), list(build.outputs.values())
    for_outputs, for_loss = _values(root.outputs), _values(build.losses)
    weights = {
        name: value for name, value in build.weights.items() if value in for_outputs or value in for_loss
    }
    _check_names(build, weights)
    _check_targets(build, for_outputs)
    if not build.failed:
        for span, suspicion in build.suspicions.items():
            build.report(suspicion, span)
        lints.unused_results(build, for_outputs | for_loss | _values(build.inner_losses))
        lints.untrained_weights(build, for_outputs, for_loss)
    task, padded = task_of(build), {}
    if build.declarations and not build.failed:
        from netc.spec.checker.lengths import mask_padding  # Most nets have none, and start sooner.

        padded = mask_padding(build)
    return CheckedNet(
        name=root.title,
        inputs=build.inputs,
        targets=build.targets,
        outputs=build.outputs,
        loss=sum(build.losses[1:], build.losses[0]) if build.losses else None,
        weights=weights,
        spare_weights=[name for name in build.weights if name not in weights],
        updates={name: value for name, value in build.updates.items() if name in weights},
        seed=build.seed,
        first_example=build.first_example,
        ranges=list(dict.fromkeys(build.ranges)),
        size_bounds=build.size_bounds,
        padded=padded,
        task=task,
        root=root,
        warnings=[],
        settings=settings,
        rebuild=rebuild,
    )


def _check_names(build: Build, weights: Mapping[str, Value]) -> None:
    """In a compiled graph, inputs, outputs, weights and what training adds share one namespace."""
    for name, span in ({name: build.owners[name].span for name in weights} | build.places).items():
        clash = name in weights and name in build.places
        if clash or name in _RESERVED or name.startswith(("grad.", "next.")):
            owner = (
                "a weight"
                if clash
                else f"the training graphs' `{name if '.' not in name else name[:4] + '.*'}`"
            )
            build.report(
                Problem("reserved-name", f"the name `{name}` collides with {owner}", "choose another name"),
                span,
            )


def _check_targets(build: Build, for_outputs: set[Value]) -> None:
    known = {name for value in build.inputs.values() for size in value.shape for name in dims.names(size)}
    own = {
        name for value in build.targets.values() for size in value.shape for name in dims.names(size)
    } - known
    # An output may not use a size that only a target reveals, either.
    used = {size for v in for_outputs for size in (*v.shape, *v.op.across(v.node))} if own else set()
    leaked = own & {name for size in used for name in dims.names(size)}
    for target, value in build.targets.items():
        sized = any(leaked & dims.names(size) for size in value.shape)
        if value in for_outputs or sized:
            message = f"an output depends on the target `{target}`, which only a loss may read"
            problem = Problem(
                "target-in-output", message, f"declare it as `input {target}` if inference needs it too"
            )
            build.report(problem, build.places[target])
