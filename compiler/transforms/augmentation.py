"""Puts augmentation layers in front of a checked net, and finds those that a net has."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from netc.compiler.passes.rewrite import Results
from netc.compiler.transforms.net_edits import replace_values
from netc.spec.diagnostics.diagnostic import SpecError
from netc.spec.ir import dims
from netc.spec.ir.dims import Shape
from netc.spec.ir.graph import Node, Value, replay, trace
from netc.spec.ir.net import CheckedNet, Step
from netc.spec.ir.primitives.colors import ColorComponents
from netc.spec.ir.primitives.leaves import Constant
from netc.spec.ir.primitives.random import Uniform
from netc.spec.layers import LAYERS
from netc.spec.layers.augment import Augmentation, Geometric, RandomCrop
from netc.spec.layers.noise import Dropout
from netc.spec.loader import check
from netc.spec.modules import Library, decode_source
from netc.spec.support.errors import NetcError
from netc.spec.syntax.parser import parse_expression

# Measured colour components, by the path of their layer.
Colors = Mapping[str, Sequence[Sequence[float]]]

# The size of the images for a net whose own size is that of its crop: they may be larger.
FREED_SIZES = ("UncroppedH", "UncroppedW")
# Keeps the new layers' draws apart from the net's own.
_SALT = 2**24
_EXAMPLE = "as in --augment 'random_mirror -> random_rotate(10)'"


def augmented(net: CheckedNet, layers: str) -> CheckedNet:
    """The net with a chain of layers on its images. Several images of one example get the same draws."""
    images = _images(net)
    if not images:
        raise NetcError(f"--augment is for images, and no input of {net.name} is [N, C, H, W]")
    name, image = next(iter(images.items()))
    front = _front(name, image.shape, layers)
    steps = _layer_steps(front)
    dense = [target for target, value in net.targets.items() if value.rank > 2]
    moving = [step.title for step in steps if isinstance(step.settings, Geometric)]
    if dense and moving:
        raise NetcError(
            f"`{moving[0]}` would move the pixels of `{name}`, but not those of the target `{dense[0]}`",
            "such a net can take `color_shift` and `pca_color`",
        )
    crops = [step.settings for step in steps if isinstance(step.settings, RandomCrop)]
    no_room = front.outputs["_"].shape == image.shape and any(crop.pair("pad") == [0, 0] for crop in crops)
    return _join(net, layers, no_room and all(isinstance(size, int) for size in image.shape[2:]), {})


def _images(net: CheckedNet) -> dict[str, Value]:
    return {name: x for name, x in net.inputs.items() if (x.dtype, x.rank) == ("float32", 4)}


def _layer_steps(net: CheckedNet) -> list[Step]:
    return [step for step in net.root.walk() if step.kind in ("layer", "operator")]


def _front(name: str, shape: Shape, layers: str) -> CheckedNet:
    """The layers as a net of their own. The user's text has a line to itself, for diagnostics to show."""
    if parse_expression(layers) is None:
        raise NetcError(f"cannot read --augment {layers!r}", f"join layers with `->`, {_EXAMPLE}")
    start = (
        f"net _augment {{ input {name}: {dims.show(shape)} output _ = {name} -> augment_{name}: (identity ->"
    )
    source = decode_source(f"{start}\n{layers}\n) }}".encode("utf-8", "replace"), "--augment")
    findings = check(Library().add(source, Path.cwd()))
    if not findings.nets:
        raise SpecError(findings.diagnostics)
    for step in _layer_steps(findings.nets[0]):
        # Any other would change what the net computes at inference.
        if not isinstance(step.settings, Augmentation | Dropout) and step.title != "identity":
            known = [title for title, layer in LAYERS.items() if issubclass(layer, Augmentation | Dropout)]
            raise NetcError(f"`{step.title}` is no augmentation", f"--augment takes {', '.join(known)}")
    return findings.nets[0]


def _join(net: CheckedNet, layers: str, free: bool, sizes: Mapping[str, object]) -> CheckedNet:
    size = tuple(sizes.get(name, dims.symbol(name)) for name in FREED_SIZES)
    fronts = {
        name: _front(name, (*x.shape[:2], *size) if free else x.shape, layers)  # type: ignore[arg-type]
        for name, x in _images(net).items()
    }
    # A build of its own, whose steps may be changed.
    inner = _built_for(net, {name: front.outputs["_"].shape for name, front in fronts.items()})
    results = {inner.inputs[name]: _drawing_from(inner, front) for name, front in fronts.items()}
    joined, new = replace_values(inner, results)
    _update_steps(inner.root, new)
    inner.root.children[:0] = [front.root.children[-1] for front in fronts.values()]
    return replace(
        joined,
        inputs=inner.inputs | {name: front.inputs[name] for name, front in fronts.items()},
        warnings=net.warnings,
        settings=net.settings | dict(sizes),
        rebuild=partial(_rebuild, net, layers, free),
    )


def _rebuild(net: CheckedNet, layers: str, free: bool, settings: Mapping[str, object]) -> CheckedNet:
    sizes = {name: size for name, size in settings.items() if free and name in FREED_SIZES}
    return _join(net.rebuild({k: v for k, v in settings.items() if k not in sizes}), layers, free, sizes)


def _drawing_from(net: CheckedNet, front: CheckedNet) -> Value:
    """The front's result, from the net's seed."""

    def salted(node: Node, inputs: list[Value]) -> Results:
        return replace(node.op, salt=node.op.salt + _SALT)(*inputs) if isinstance(node.op, Uniform) else None

    new = {front.seed: net.seed, front.first_example: net.first_example}
    replay(trace(front.outputs.values(), new), new, salted)
    _update_steps(front.root, new)
    return new[front.outputs["_"]]


def _update_steps(root: Step, new: Mapping[Value, Value]) -> None:
    for step in root.walk():
        if step.kind != "input":
            step.inputs, step.outputs = ([new.get(x, x) for x in xs] for xs in (step.inputs, step.outputs))


def _built_for(net: CheckedNet, shapes: Mapping[str, Shape]) -> CheckedNet:
    """The net with its symbolic sizes, also those that `--set` fixed, chosen to take these images."""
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
    wanted = net.inputs[changed[0]].shape
    side = wanted[2] if wanted[2] == wanted[3] else dims.show(wanted[2:])
    raise NetcError(
        f"--augment crops to {dims.show(shapes[changed[0]])}, but {net.name} takes {dims.show(wanted)}",
        f"random_crop({side}) cuts that out of larger images, and random_crop({side}, pad = 2) shifts them",
    )


class Crop(NamedTuple):
    size: tuple[int, int]
    padded: bool


def leading_crop(net: CheckedNet) -> Crop | None:
    """The `random_crop` that gives images of any size the size that the net works on."""
    shapes = [x.shape for x in _images(net).values() if not any(isinstance(n, int) for n in x.shape[2:])]
    for step in _layer_steps(net):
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
