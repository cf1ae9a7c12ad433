"""Holds the normalisation of photos that weights were trained with against the one in a spec.

A spec may normalise with a layer or with arithmetic, so its normalisation is read from the graph. Each value
between the image and the first weights is followed as `pixels * scale + offset`, channel by channel:

    image            scale 1, offset 0
    image * 2 - 1    scale 2, offset -1, which is mean 0.5 and std 0.5

Operations that are no arithmetic, such as a crop or a transpose, hand both numbers on.
"""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from netc.runtime.schema.metadata import ANY, Metadata
from netc.runtime.schema.preprocessing import preprocessing_for
from netc.runtime.schema.scaling import Scaling
from netc.spec.ir.graph import Node, Value, trace
from netc.spec.ir.net import CheckedNet
from netc.spec.ir.primitives.elementwise import Binary, ByMode
from netc.spec.ir.primitives.leaves import Constant, Weight
from netc.spec.ir.primitives.movement import Reshape
from netc.spec.support.errors import NetcError
from netc.spec.support.options import option, setting

# Pixels in 0..1, as they are.
_NONE = Scaling("unit")
# In units of the std. Constants this close were rounded differently, and mean the same.
_TOLERANCE = 3e-3
_ARITHMETIC = {"Add": np.add, "Sub": np.subtract, "Mul": np.multiply, "Div": np.divide}
# The setting by which the zoo's nets take their normalisation.
_SETTING = "colors"


class _Affine(NamedTuple):
    """Both are NaN where the graph does something else, such as subtract an image's own mean."""

    scale: np.ndarray
    offset: np.ndarray


_UNKNOWN = _Affine(np.array([np.nan]), np.array([np.nan]))


def normalization(mean: ArrayLike, std: ArrayLike) -> Scaling:
    """`(pixels - mean) / std` in a normal form: equal channels are one number, and 0 and 1 are none."""
    rounded = [tuple(float(f"{value:.7g}") + 0.0 for value in np.ravel(side)) for side in (mean, std)]
    result = Scaling("standardized", *(side[:1] if len(set(side)) == 1 else side for side in rounded))
    return _NONE if _same(result, _NONE) else result


def takes_photos(net: CheckedNet) -> bool:
    return bool(_images(net))


def fit_normalization(
    metadata: Metadata, net: CheckedNet, loaded: Collection[str], source: object, normalize: str | None
) -> Metadata:
    """The metadata of weights for this net, such that photos reach them as they did in training.

    `normalize` is the user's word on what is done to photos before the spec, and settles the matter.
    """
    own, readers = _read_from_graph(net)
    stated, result = metadata.normalization, replace(metadata, normalization=own)
    if normalize is not None:
        inputs = {name: (x.dtype, x.shape) for name, x in net.inputs.items()}
        return result.with_normalization(_left_to_do(normalize, net, own), inputs)
    if stated is None or readers.isdisjoint(loaded):
        return result
    before = next((metadata.scaling[name] for name in [*_images(net), ANY] if name in metadata.scaling), None)
    if own is not None and _same(stated, own):
        return result if before else replace(result, scaling={**metadata.scaling, ANY: _NONE})
    # Where only one of the spec and the scaling normalises, the job can move to the other.
    if own == _NONE and before in (None, _NONE):
        return replace(result, scaling=_with_images(metadata.scaling, net, stated))
    if stated == _NONE and before is not None and before.mean:
        stated = before
        if own is not None and _same(stated, own):
            return replace(result, scaling=_with_images(metadata.scaling, net, _NONE))
    raise _conflict(net, source, stated, own)


def _left_to_do(normalize: str, net: CheckedNet, own: Scaling | None) -> str:
    """What remains of the user's `normalize` beside the spec's own, so that no photo is normalised twice."""
    wanted = Scaling.parse(normalize)
    if own is None or not (own.mean and wanted.mean):
        return normalize
    if not _same(wanted, own):
        raise NetcError(
            f"{option('normalize', normalize)} asks for {_described(wanted)}, "
            f"but {net.name} normalises photos itself, with {_described(own)}",
            f"leave it out, or {_way_out(net, wanted)} instead",
        )
    return "none"


def _images(net: CheckedNet) -> list[str]:
    return [name for name, value in net.inputs.items() if preprocessing_for((value.dtype, value.shape))]


def _with_images(scalings: Mapping[str, Scaling], net: CheckedNet, scaling: Scaling) -> dict[str, Scaling]:
    images = _images(net)
    return {name: other for name, other in scalings.items() if name not in images} | {ANY: scaling}


def _read_from_graph(net: CheckedNet) -> tuple[Scaling | None, set[str]]:
    """The spec's normalisation, or None if it is no mean and std; and the weights that meet the image."""
    pixels = {net.inputs[name]: _Affine(np.ones(1), np.zeros(1)) for name in _images(net)[:1]}
    constants: dict[Value, np.ndarray] = {}
    # For a value that is computed from weights alone, their names.
    weights: dict[Value, set[str]] = {}
    found: list[_Affine] = []
    readers: set[str] = set()
    for node in trace(net.outputs.values()) if pixels else ():
        # Only inference counts, where augmentation changes no colour.
        inputs = node.inputs[1:] if isinstance(node.op, ByMode) else node.inputs
        seen = [pixels[value] for value in inputs if value in pixels]
        met = {name for value in inputs for name in weights.get(value, ())}
        if isinstance(node.op, Weight):
            weights[node.output] = {node.op.name}
        elif isinstance(node.op, Constant):
            constants[node.output] = np.ravel(np.array(node.op.data, float))
        elif seen and met:
            found += seen
            readers |= met
        elif seen and all(value in pixels or value in constants or value.rank < 4 for value in inputs):
            pixels |= dict.fromkeys(node.outputs, _followed(node, seen, pixels, constants))
        elif met and all(value in weights or value in constants for value in inputs):
            weights |= dict.fromkeys(node.outputs, met)
        elif inputs and all(value in constants for value in inputs):
            constants |= _folded(node, [constants[value] for value in inputs])
    scale, offset = _common(found)
    if not (np.all(scale > 0) and np.isfinite([*scale, *offset]).all()):
        return None, readers
    return normalization(-offset / scale, 1 / scale), readers


def _folded(node: Node, inputs: list[np.ndarray]) -> dict[Value, np.ndarray]:
    """The flattened result of reshaping constants, or of arithmetic on them."""
    if isinstance(node.op, Binary) and node.op.name in _ARITHMETIC and _fit(*inputs):
        with np.errstate(all="ignore"):
            return {node.output: _ARITHMETIC[node.op.name](*inputs)}
    return {node.output: inputs[0]} if isinstance(node.op, Reshape) else {}


def _followed(
    node: Node, seen: list[_Affine], pixels: Mapping[Value, _Affine], constants: Mapping[Value, np.ndarray]
) -> _Affine:
    if not isinstance(node.op, Binary) or node.op.name not in _ARITHMETIC:
        return _common(seen)
    left, right = node.inputs
    number = constants.get(right if left in pixels else left)
    scale, offset = seen[0]
    # An image has at most 3 channels, so a larger constant varies with the position.
    if number is None or number.size > 3 or not _fit(scale, offset, number):
        return _UNKNOWN
    operation = _ARITHMETIC[node.op.name]
    with np.errstate(all="ignore"):
        match node.op.name, left in pixels:
            case ("Add", _) | ("Sub", True):
                return _Affine(scale, operation(offset, number))
            case "Sub", False:
                return _Affine(-scale, number - offset)
            case ("Mul", _) | ("Div", True):
                return _Affine(operation(scale, number), operation(offset, number))
    return _UNKNOWN


def _common(affines: list[_Affine]) -> _Affine:
    agree = all(_close(a, b) for other in affines for a, b in zip(affines[0], other, strict=True))
    return affines[0] if affines and agree else _UNKNOWN


def _fit(*vectors: np.ndarray) -> bool:
    return len({vector.size for vector in vectors} - {1}) <= 1


def _close(a: np.ndarray, b: np.ndarray) -> bool:
    return _fit(a, b) and np.allclose(a, b, rtol=0, atol=_TOLERANCE)


def _same(a: Scaling, b: Scaling) -> bool:
    (mean, std), (other_mean, other_std) = (map(np.array, _constants(scaling)) for scaling in (a, b))
    if not _fit(mean, std, other_mean, other_std):
        return False
    return _close(mean / std, other_mean / std) and _close(other_std / std, np.ones(1))


def _constants(scaling: Scaling) -> tuple[list[float], list[float]]:
    return list(scaling.mean or [0]), list(scaling.std or [1])


def _conflict(net: CheckedNet, source: object, stated: Scaling, own: Scaling | None) -> NetcError:
    return NetcError(
        f"the weights were trained on photos that are normalised otherwise than in {net.name}\n"
        f"  {source}: {_described(stated)}\n  {net.name}: {_described(own)}",
        f"{_way_out(net, stated)}; if the spec is right as it is, add {option('normalize', 'none')}",
    )


def _described(scaling: Scaling | None) -> str:
    if scaling is None:
        return "no fixed mean and std"
    return "mean {} and std {}".format(*_constants(scaling)) if scaling.mean else "no normalisation"


def _way_out(net: CheckedNet, wanted: Scaling) -> str:
    layer = "normalize({}, {})".format(*_constants(wanted))
    if isinstance(net.root.settings, Mapping) and _SETTING in net.root.settings:
        return f"add {setting(_SETTING, layer)}"
    return f"make `{layer}` the spec's only normalisation"
