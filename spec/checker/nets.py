"""Builds one net, and makes the checks that need the whole of it."""

from __future__ import annotations

import gc
import numbers
import sys
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any

from netc.spec import dims, syntax
from netc.spec.checker import lints, operators, patterns
from netc.spec.checker.arguments import Given
from netc.spec.checker.bodies import run_definition
from netc.spec.checker.build import Build, Stop
from netc.spec.checker.evaluator import Evaluator
from netc.spec.checker.values import FAILED, Env, Scope, Uncalled
from netc.spec.diagnostics import Diagnostic, Problem, SpecError
from netc.spec.errors import NetcError
from netc.spec.graph import Node, Value, trace
from netc.spec.names import is_builtin
from netc.spec.net import CheckedNet, Step
from netc.spec.parser import parse
from netc.spec.primitives.scan import all_nodes
from netc.spec.source import Source
from netc.spec.suggest import did_you_mean

if TYPE_CHECKING:
    from netc.spec.modules import Module

# Room for the deepest calls of the most deeply nested expressions. These frames use no C stack.
_FRAMES = 150_000
_RESERVED = ("seed", "step", "lr")


def build_net(
    module: Module,
    definition: syntax.Definition,
    settings: Mapping[str, object],
    rebuild: Callable[[Mapping[str, object]], CheckedNet],
    strict: bool,
) -> tuple[CheckedNet | None, Step, list[Diagnostic]]:
    """The net unless it has errors, its steps and its diagnostics. `strict` refuses unknown settings."""
    name = definition.name
    build = Build(Step("net", name.text, "", name.span, None, []))
    known = [parameter.name.text for parameter in definition.parameters]
    plain = {key: _plain(key, value) for key, value in settings.items()}
    sizes = {key: value for key, value in plain.items() if key not in known}

    def size_of(symbol: str) -> dims.Dim:
        known.append(symbol)
        return patterns.given_size(symbol, sizes)

    sys.setrecursionlimit(max(sys.getrecursionlimit(), _FRAMES))
    # A large graph is all live objects, and collecting among them would take most of the time.
    collecting = gc.isenabled()
    gc.disable()
    net = None
    try:
        try:
            result = _run(Evaluator(build), module, definition, plain, size_of)
        except Problem as problem:
            build.report(problem, name.span)
        if not build.failed and result is not FAILED and not module.diagnostics:
            if strict and (unknown := [key for key in plain if key not in known]):
                help = did_you_mean(unknown[0], known) or f"it has {', '.join(known) or 'none'}"
                raise NetcError(f"`{name.text}` has no setting or symbolic size `{unknown[0]}`", help)
            net = _finish(build, {key: value for key, value in plain.items() if key in known}, rebuild)
    except Stop:
        pass
    finally:
        if collecting:
            gc.enable()
    return None if build.failed else net, build.root, build.diagnostics


def _plain(name: str, value: object) -> object:
    """A Python value, or NumPy's, as the language has it."""
    if isinstance(value, list | tuple):
        return [_plain(name, item) for item in value]
    if value is None or isinstance(value, bool | str):
        return value
    try:
        if isinstance(value, numbers.Real):
            return operators.within_limits(
                int(value) if isinstance(value, numbers.Integral) else float(value)
            )
    except Problem as problem:
        raise NetcError(f"cannot set `{name}`: {problem.message}") from problem
    raise NetcError(f"cannot set `{name}`: a setting is a number, text, truth value, none or list")


def _run(
    evaluator: Evaluator,
    module: Module,
    definition: syntax.Definition,
    settings: Mapping[str, object],
    size_of: Any,
) -> object:
    name, scope = definition.name, Scope("")
    arguments = []
    for parameter, default in definition.parameters:
        if parameter.text in settings:
            value = settings[parameter.text]
            takes_text = isinstance(default, syntax.Constant) and isinstance(default.value, str)
            if isinstance(value, str) and not takes_text and (expr := _layer_named(value, module)):
                value = evaluator.evaluate(expr, Env(module, scope, {}))
            arguments.append(Given(parameter, value, parameter.span))
        elif default is None:
            help = f"pass `--set {parameter.text}=...`, or name a variant: `net mine = {name.text}(...)`"
            raise Problem(
                "missing-setting", f"`{name.text}` is a template, and needs `{parameter.text}`", help
            )
    call = evaluator.instantiate(Uncalled(name.text, (module, definition)), arguments, name.span, scope)
    evaluator.build.root.settings = call.settings
    return run_definition(evaluator, call, None, scope, "", size_of)


def _layer_named(text: str, module: Module) -> syntax.Expr | None:
    """The expression, if a setting's text is one such as `gelu` or `leaky_relu(0.2)`."""
    head = text.partition("(")[0].strip()
    try:
        return (
            parse(Source("--set", f"const _ = {text}")).definitions[0].value
            if module.find(head) or is_builtin(head)
            else None
        )
    except SpecError:
        return None


def _values(roots: Iterable[Value]) -> set[Value]:
    nodes: Iterable[Node] = all_nodes(trace(roots))
    return {value for node in nodes for value in node.outputs}


def _finish(
    build: Build, settings: dict[str, object], rebuild: Callable[[Mapping[str, object]], CheckedNet]
) -> CheckedNet:
    root = build.root
    root.inputs, root.outputs = list(build.inputs.values()), list(build.outputs.values())
    loss = sum(build.losses[1:], build.losses[0]) if build.losses else None
    for_outputs, for_loss = _values(root.outputs), _values(build.losses)
    weights = {
        name: value for name, value in build.weights.items() if value in for_outputs or value in for_loss
    }
    _check_names(build, weights)
    _check_targets(build, for_outputs)
    if not build.failed:
        lints.unused_results(build, for_outputs | for_loss | _values(build.inner_losses))
        lints.untrained_weights(build, for_outputs, for_loss)
    return CheckedNet(
        name=root.title,
        inputs=build.inputs,
        targets=build.targets,
        outputs=build.outputs,
        loss=loss,
        weights=weights,
        spare_weights=[name for name in build.weights if name not in weights],
        updates={name: value for name, value in build.updates.items() if name in weights},
        seed=build.seed,
        first_example=build.first_example,
        ranges=list(dict.fromkeys(build.ranges)),
        root=root,
        warnings=[],
        settings=settings,
        rebuild=rebuild,
    )


def _check_names(build: Build, weights: Mapping[str, Value]) -> None:
    """In a compiled graph, inputs, outputs, weights and what training adds share one namespace."""
    for name, span in [*build.places.items(), *[(name, build.owners[name].span) for name in weights]]:
        clash = name in weights and name in build.places
        if clash or name in (*_RESERVED, "loss") or name.startswith(("grad.", "next.")):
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
    for target, value in build.targets.items():
        own = {name for size in value.shape for name in dims.names(size)} - known
        # An output may not use a size that only a target reveals, either.
        sized = own and any(
            own & dims.names(size) for v in for_outputs for size in (*v.shape, *v.op.across(v.node))
        )
        if value in for_outputs or sized:
            message = f"an output depends on the target `{target}`, which only a loss may read"
            problem = Problem(
                "target-in-output", message, f"declare it as `input {target}` if inference needs it too"
            )
            build.report(problem, build.places[target])
