"""Puts augmentation layers in front of a checked net, and finds those that a net has.

The layers are applied to new inputs, and their results take the place of the net's own images. Targets and
other inputs with a value for each pixel follow the first image:

    image -> net                becomes    image -> random_mirror -> net
    loss [y, mask] -> mse                  loss [y, Follow(mirror)(mask)] -> mse
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from netc.compiler.transforms.net_edits import replace_values, results_of
from netc.spec.checker.building.alignment import Alignment, refuse_coordinates, with_followers
from netc.spec.checker.building.budget import Budget, Stop
from netc.spec.checker.building.build import Build
from netc.spec.checker.building.outside_pixels import update_steps
from netc.spec.checker.evaluation.evaluator import Evaluator
from netc.spec.checker.evaluation.pitfalls import channels_last
from netc.spec.checker.language.values import Env, Scope
from netc.spec.diagnostics.diagnostic import Problem, SpecError
from netc.spec.diagnostics.source import Source
from netc.spec.ir import dims
from netc.spec.ir.dims import Shape
from netc.spec.ir.graph import Node, Value, made_by, trace
from netc.spec.ir.net import CheckedNet, Step
from netc.spec.ir.primitives.elementwise import Where
from netc.spec.ir.primitives.leaves import Constant, Input
from netc.spec.ir.primitives.spatial.colors import ColorComponents
from netc.spec.ir.primitives.spatial.motion import size_before
from netc.spec.layers import LAYERS
from netc.spec.layers.augment import Augmentation, Geometric, RandomCrop
from netc.spec.layers.noise import Dropout
from netc.spec.modules import Module
from netc.spec.support.errors import NetcError
from netc.spec.support.options import option
from netc.spec.syntax import ast
from netc.spec.syntax.parser import parse_expression

# Measured colour components, by the path of their layer.
Colors = Mapping[str, Sequence[Sequence[float]]]

# The size of the images for a net whose own size is that of its crop: they may be larger.
FREED_SIZES = ("UncroppedH", "UncroppedW")
# Keeps the new layers' draws apart from the net's own.
_SALT = 2**24


def augmented(net: CheckedNet, layers: str) -> CheckedNet:
    """The net with a chain of layers on its images. Several images of one example get the same draws."""
    images = _images(net)
    if not images:
        raise NetcError(f"{option('augment')} is for images, and no input of {net.name} is [N, C, H, W]")
    name, image = next(iter(images.items()))
    if channels_last("conv", image):
        raise NetcError(f"{option('augment')} takes images as [N, C, H, W], and `{name}` is {image}")
    expr = parse_expression(layers, option("augment"))
    if expr is None:
        help = "join layers with `->`, as in 'random_mirror -> random_rotate(10)'"
        raise NetcError(f"cannot read {option('augment')} {layers!r}", help)
    trial = _apply(expr, net, name, image)
    if any(isinstance(step.settings, Geometric) for step in trial.step.walk()):
        _refuse_padded(net)
    crops = [step.settings for step in trial.step.walk() if isinstance(step.settings, RandomCrop)]
    no_room = trial.result.shape == image.shape and any(crop.pair("pad") == [0, 0] for crop in crops)
    return _join(net, expr, no_room and all(isinstance(size, int) for size in image.shape[2:]), {})


def _images(net: CheckedNet) -> dict[str, Value]:
    return {name: x for name, x in net.inputs.items() if (x.dtype, x.rank) == ("float32", 4)}


def _refuse_padded(net: CheckedNet) -> None:
    """Moving a padded image would carry its padding in among the real pixels."""
    images = {x: name for name, x in _images(net).items()}
    # The checker clears an input's padding with a `Where` that belongs to the input.
    for node in trace(results_of(net)):
        for x in images.keys() & node.inputs:
            if isinstance(node.op, Where) and node.origin is x.node.origin:
                message = f"{option('augment')} cannot move the pixels of `{images[x]}`, which is padded"
                raise NetcError(message, "such a net can take `color_shift` and `pca_color`")


class _Applied(NamedTuple):
    result: Value
    step: Step
    build: Build


def _apply(expr: ast.Expr, net: CheckedNet, name: str, image: Value) -> _Applied:
    """The layers on one image, drawing from the net's seed. They may name the net's sizes."""
    step = Step("group", f"augment_{name}", f"augment_{name}", expr.span, net.root, [image])
    build = Build(step, Budget())
    build.inputs, build.seed, build.first_example = {name: image}, net.seed, net.first_example
    build.draws = _SALT
    scope = Scope(step.path, numbered=True)
    # The layers count from 1, since measured colours are stored under their paths.
    scope.claim("", None)
    sizes = {symbol: dims.symbol(symbol) for symbol in net.symbols} | net.settings
    env = Env(Module(Source("", ""), None, Path()), scope, sizes)
    result = None
    assuming = dims.assumed.set(build.size_bounds)
    try:
        with suppress(Stop):
            result = Evaluator(build).feed(image, expr.steps if isinstance(expr, ast.Chain) else [expr], env)
    finally:
        dims.assumed.reset(assuming)
    if build.failed:
        raise SpecError(build.diagnostics)
    known = [title for title, layer in LAYERS.items() if issubclass(layer, Augmentation | Dropout)]
    help = f"{option('augment')} takes {', '.join(known)}"
    for inner in step.walk():
        # Any other would change what the net computes at inference.
        if inner.kind in ("layer", "operator") and inner.title not in (*known, "identity"):
            raise NetcError(f"`{inner.title}` is no augmentation", help)
    if not isinstance(result, Value):
        raise NetcError(f"{option('augment')} must give one image, not a list", "join layers with `->`")
    step.outputs = [result]
    return _Applied(result, step, build)


def _join(net: CheckedNet, expr: ast.Expr, free: bool, sizes: Mapping[str, object]) -> CheckedNet:
    freed = tuple(size if isinstance(size := sizes.get(n), int) else dims.symbol(n) for n in FREED_SIZES)
    given = {name: _resized(x, freed if free else x.shape[2:]) for name, x in _images(net).items()}
    # A build of its own, whose steps may be changed.
    inner = _built_for(net, {name: _apply(expr, net, name, x).result.shape for name, x in given.items()})
    applied = {name: _apply(expr, net, name, x) for name, x in given.items()}
    results = {inner.inputs[name]: each.result for name, each in applied.items()}
    results |= {inner.seed: net.seed, inner.first_example: net.first_example}

    first = next(iter(applied.values()))
    for name, x in (inner.inputs | inner.targets).items():
        if name not in given:
            given[name], results[x] = _following(inner, name, x, first)

    joined, new = replace_values(inner, results)
    update_steps(inner.root, new)
    inner.root.children[:0] = [each.step for each in applied.values()]
    inputs, targets = ({name: given[name] for name in side} for side in (inner.inputs, inner.targets))
    target = inner.task.target
    cropped = target is not None and given[target].shape != (inner.inputs | inner.targets)[target].shape
    joined = replace(
        joined,
        task=replace(inner.task, cropped=inner.task.cropped or cropped),
        inputs=inputs,
        targets=targets,
        seed=net.seed,
        first_example=net.first_example,
        warnings=net.warnings + first.build.diagnostics,
        size_bounds={*inner.size_bounds, *[b for each in applied.values() for b in each.build.size_bounds]},
        settings=net.settings | dict(sizes),
        rebuild=partial(_rebuild, net, expr, free),
    )
    return with_followers(joined)


def _following(net: CheckedNet, name: str, x: Value, image: _Applied) -> tuple[Value, Value]:
    """What the user now gives for this input or target, and what the net then reads in its place."""
    alignment = Alignment()
    frame = alignment.frame(image.result)
    if frame is None:
        return x, x
    before, after = image.step.inputs[0].shape[2:], image.result.shape[2:]
    given = _resized(x, size_before(x.shape[-2:], before, after)) if x.rank > 2 else x
    try:
        moved = alignment.in_frame(given, frame)
        if moved is given and name in net.targets:
            refuse_coordinates(net, name, frame)
    except Problem as problem:
        raise SpecError([problem.at(image.step.span)]) from None
    if moved is given:
        return x, x
    if moved.shape != x.shape:
        raise NetcError(
            f"{option('augment')} would crop the target {x} to {moved}, which the net does not take"
        )
    return given, moved


def _resized(x: Value, size: Shape) -> Value:
    """A new input like `x`, with another height and width."""
    assert isinstance(x.op, Input)
    with made_by(x.node.origin):
        return replace(x.op, shape=(*x.shape[:-2], *size))()


def _rebuild(net: CheckedNet, expr: ast.Expr, free: bool, settings: Mapping[str, object]) -> CheckedNet:
    sizes = {name: size for name, size in settings.items() if free and name in FREED_SIZES}
    return _join(net.rebuild({k: v for k, v in settings.items() if k not in sizes}), expr, free, sizes)


def _built_for(net: CheckedNet, shapes: Mapping[str, Shape]) -> CheckedNet:
    """The net with its symbolic sizes, also fixed ones, set for these images."""
    changed = [name for name, shape in shapes.items() if shape != net.inputs[name].shape]
    if not changed:
        return net.rebuild(net.settings)
    with suppress(NetcError):
        own = net.root.settings if isinstance(net.root.settings, dict) else {}
        loose = net.rebuild({name: value for name, value in net.settings.items() if name in own})
        sizes = {
            found[0]: size // found[1]
            for name in changed
            for declared, size in zip(loose.inputs[name].shape, shapes[name], strict=True)
            if isinstance(size, int) and (found := dims.multiple_of_symbol(declared))
        }
        inner = net.rebuild(net.settings | sizes)
        if all(inner.inputs[name].shape == shape for name, shape in shapes.items()):
            return inner
    wanted, cropped = net.inputs[changed[0]].shape, dims.show(shapes[changed[0]])
    side = wanted[2] if wanted[2] == wanted[3] else dims.show(wanted[2:])
    raise NetcError(
        f"{option('augment')} crops to {cropped}, but {net.name} takes {dims.show(wanted)}",
        f"random_crop({side}) cuts that out of larger images, and random_crop({side}, pad = 2) shifts them",
    )


class Crop(NamedTuple):
    size: tuple[int, int]
    padded: bool


def leading_crop(net: CheckedNet) -> Crop | None:
    """The `random_crop` that gives images of any size the size that the net works on."""
    shapes = [x.shape for x in _images(net).values() if not any(isinstance(n, int) for n in x.shape[2:])]
    for step in net.root.walk():
        if isinstance(step.settings, RandomCrop) and step.inputs[0].shape in shapes:
            height, width = step.outputs[0].shape[2:]
            if isinstance(height, int) and isinstance(width, int):
                return Crop((height, width), step.settings.pair("pad") != [0, 0])
    return None


def color_nodes(net: CheckedNet) -> dict[str, Node]:
    """What stands for the components of each `pca_color`, by its path. Those inside a scan are left out."""
    nodes = trace([*net.outputs.values(), *filter(None, [net.loss])])
    return {n.origin.path: n for n in reversed(nodes) if isinstance(n.op, ColorComponents) and n.origin}


def with_colors(net: CheckedNet, colors: Colors) -> CheckedNet:
    """The net with these components, where they fit."""
    measured = {
        node.output: Constant(tuple(map(tuple, rows)), "float32", (len(rows), len(rows[0])))()
        for path, node in (color_nodes(net) if colors else {}).items()
        if (rows := colors.get(path)) and (len(rows), *set(map(len, rows))) == node.output.shape
    }
    return replace_values(net, measured)[0] if measured else net
