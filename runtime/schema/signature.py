"""Checks arrays against a model's input types and ranges, and converts them to what a session takes."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from netc.runtime.schema.scaling import Scaling
from netc.spec.diagnostics.suggest import did_you_mean
from netc.spec.ir import dims
from netc.spec.ir.dims import Shape, show
from netc.spec.ir.graph import Type
from netc.spec.ir.net import CheckedNet, Range
from netc.spec.support.errors import NetcError

_NUMBERS = Scaling("numbers")


@dataclass(frozen=True)
class Signature:
    """The arrays that a model takes. Ranges, scalings and lengths of other arrays are passed over."""

    types: dict[str, Type]
    ranges: Sequence[Range] = ()
    targets: Collection[str] = ()
    # For each float array. One that has none is taken as it is.
    scaling: Mapping[str, Scaling] = field(default_factory=dict)
    # Each padded sequence with the input that holds its lengths.
    padded: Mapping[str, str] = field(default_factory=dict)
    # Sizes that the ranges may still name, though the types no longer do.
    fixed: dict[str, int] = field(default_factory=dict)

    def __post_init__(self) -> None:
        floats = [name for name, (dtype, _) in self.types.items() if "float" in dtype]
        object.__setattr__(self, "scaling", {name: self.scaling.get(name, _NUMBERS) for name in floats})
        object.__setattr__(self, "ranges", [allowed for allowed in self.ranges if allowed.name in self.types])

    @cached_property
    def _axes(self) -> dict[str, Sequence[tuple[str | None, dims.Dim]]]:
        """Each axis as (symbol, factor), with no symbol where the size is fixed."""
        return {
            name: [dims.multiple_of_symbol(size) or (None, size) for size in shape]
            for name, (_, shape) in self.types.items()
        }

    @staticmethod
    def of(net: CheckedNet, with_targets: bool = False) -> Signature:
        values = net.inputs | net.targets if with_targets else net.inputs
        # An input that a loss takes for probabilities may hold anything where there is no loss.
        ranges = [allowed for allowed in net.ranges if with_targets or allowed.role != "probability"]
        types = {name: (v.dtype, v.shape) for name, v in values.items()}
        return Signature(types, ranges, net.targets, padded=net.padded)

    def scaled(self, scaling: Callable[[str, Type], Scaling]) -> Signature:
        """This signature with the scaling that the function gives each float array."""
        return replace(self, scaling={name: scaling(name, self.types[name]) for name in self.scaling})

    def for_photos(self, names: Collection[str]) -> Signature:
        """This signature where these inputs are decoded photos."""
        return self.scaled(lambda n, _: self.scaling[n].for_photos(n) if n in names else self.scaling[n])

    def with_types(self, types: dict[str, Type]) -> Signature:
        return replace(self, types=types)

    def with_sizes(self, sizes: Mapping[str, Any]) -> Signature:
        """This signature with some symbolic sizes fixed."""
        symbols = sorted({symbol for axes in self._axes.values() for symbol, _ in axes if symbol})
        for name, size in sizes.items():
            if name not in symbols:
                raise NetcError(
                    f"the model has no symbolic size `{name}`",
                    f"it has {', '.join(symbols) or 'none'}; its settings were fixed when it was compiled",
                )
            if type(size) is not int or size < 1:
                raise NetcError(f"the size {name} must be a whole number above 0, not {size!r}")
        types = {
            name: (dtype, tuple(dims.substitute(size, sizes) for size in shape))
            for name, (dtype, shape) in self.types.items()
        }
        return replace(self, types=types, fixed={**self.fixed, **sizes})

    def arrange(self, arrays: Mapping[str, Any]) -> tuple[dict[str, np.ndarray], dict[str, int]]:
        """Views of the arrays in the model's shapes, and the symbolic sizes. No value is read or copied."""
        if arrays.keys() != self.types.keys():
            raise self._wrong_names(arrays)
        arranged: dict[str, np.ndarray] = {}
        bound: dict[str, tuple[int, str]] = {}
        for name in self.types:
            array = as_array(name, arrays[name])
            if not self._fits(name, array.shape):
                array = self._reshaped(name, array)
            if not array.size:
                raise NetcError(f"`{name}` is empty: its shape is {show(array.shape)}")
            for (symbol, factor), size in zip(self._axes[name], array.shape, strict=True):
                if symbol and isinstance(factor, int):
                    value, origin = bound.setdefault(symbol, (size // factor, name))
                    if value * factor != size:
                        raise NetcError(
                            f"`{name}` is {show(array.shape)}, but {show(self.types[name][1])} is needed, "
                            f"where `{origin}` makes {symbol} = {value}"
                        )
            arranged[name] = array
        return arranged, self.fixed | {symbol: value for symbol, (value, _) in bound.items()}

    def check_scale(self, arranged: Mapping[str, np.ndarray]) -> None:
        """For whole arrays as the user gave them. One batch of them may well be dark."""
        for name, scaling in self.scaling.items():
            if name in arranged and name not in self.targets:
                scaling.check_scale(name, arranged[name])

    def convert(
        self, arrays: Mapping[str, Any], first_example: int = 0, whole: bool = False
    ) -> dict[str, np.ndarray]:
        """Checked arrays of the right types in C order. Messages count examples from `first_example`."""
        arranged, sizes = self.arrange(arrays)
        if whole:
            self.check_scale(arranged)
        try:
            return self._checked(arranged, sizes, first_example)
        except NetcError:
            # Padding may hold anything. It is rarely what fails, so only now is it worth a copy.
            blanked = {
                name: _without_padding(array, arranged.get(self.padded.get(name, "")))
                for name, array in arranged.items()
            }
        return self._checked(blanked, sizes, first_example)

    def _checked(
        self, arrays: Mapping[str, np.ndarray], sizes: Mapping[str, int], first: int
    ) -> dict[str, np.ndarray]:
        typed = {name: self._typed(name, array, first) for name, array in arrays.items()}
        for allowed in self.ranges:
            _check_range(typed[allowed.name], allowed, sizes, first)
        return typed

    def _typed(self, name: str, array: np.ndarray, first: int) -> np.ndarray:
        dtype = np.dtype(self.types[name][0])
        scaled = self.scaling[name].apply(name, array, dtype) if dtype.kind == "f" else array
        if scaled.dtype == dtype:
            converted = np.asarray(scaled, order="C")
        else:
            with np.errstate(over="ignore", invalid="ignore"):
                converted = scaled.astype(dtype, order="C")
        if dtype.kind != "f":
            if not np.can_cast(array.dtype, dtype):
                _refuse(name, array, converted != array, first, f"which is no {dtype} value")
        elif array.dtype.kind == "f" and not (finite := np.isfinite(converted)).all():
            _refuse(name, array, ~finite, first, f"which is not a finite {dtype} number")
        return converted

    def _fits(self, name: str, shape: Sequence[int]) -> bool:
        axes = self._axes[name]
        return len(shape) == len(axes) and all(
            not isinstance(factor, int) or (size % factor == 0 if symbol else size == factor)
            for (symbol, factor), size in zip(axes, shape, strict=True)
        )

    def _reshaped(self, name: str, array: np.ndarray) -> np.ndarray:
        """Adds, moves or drops an axis of size 1 where only one reading is possible; else explains."""
        wanted, shape = self.types[name][1], array.shape
        help = None
        if len(wanted) in (2, 4) and wanted[1] == 1 and array.ndim == len(wanted) - 1:
            view = array[:, None]  # Grey images as [N, H, W], or one number each as [N].
        elif len(wanted) == 4 == array.ndim and shape[3] == 1 == wanted[1]:
            view = array.transpose(0, 3, 1, 2)
        else:
            view = array[:, 0] if len(wanted) == 1 and shape[1:] == (1,) else array
        if self._fits(name, view.shape):
            return view
        if array.ndim in (3, 4) and self._fits(name, (shape[0], shape[-1], *shape[1:-1])):
            order = (0, array.ndim - 1, *range(1, array.ndim - 1))
            help = f"it looks channels-last, and netc puts channels first: use array.transpose{order}"
        elif self._fits(name, (1, *shape)):
            help = "the first axis counts the examples; for a single one, use array[None]"
        elif array.ndim == 3 and self._fits(name, (1, shape[2], *shape[:2])):
            help = "it looks like one channels-last image: use array.transpose(2, 0, 1)[None]"
        elif array.ndim == len(wanted):
            help = _multiples(wanted, shape)
        raise NetcError(f"`{name}` is {show(shape)}, but {show(wanted)} is needed", help)

    def _wrong_names(self, arrays: Mapping[str, Any]) -> NetcError:
        missing = [name for name in self.types if name not in arrays]
        needed = "the arrays are " + ", ".join(f"{name}: {show(t[1])}" for name, t in self.types.items())
        for name in arrays:
            if name not in self.types:
                return NetcError(f"the model takes no `{name}`", did_you_mean(name, missing) or needed)
        return NetcError(f"there is no array for `{missing[0]}`", needed)


def as_array(name: str, value: Any) -> np.ndarray:
    try:
        array = np.asarray(value)
    except (TypeError, ValueError, RuntimeError) as error:
        raise NetcError(
            f"`{name}` is not an array", "its rows must be of one length, in host memory"
        ) from error
    if array.dtype.kind not in "fiub":
        held = "text" if array.dtype.kind in "US" else f"{array.dtype.name} values"
        raise NetcError(f"`{name}` holds {held}, but numbers are needed")
    return array


def _without_padding(array: np.ndarray, lengths: np.ndarray | None) -> np.ndarray:
    if lengths is None:
        return array
    blanked = array.copy()
    blanked[np.arange(array.shape[1]) >= lengths[:, None]] = 0
    return blanked


def _multiples(wanted: Shape, shape: Sequence[int]) -> str | None:
    for size, found in zip(wanted, shape, strict=True):
        if (multiple := dims.multiple_of_symbol(size)) and found % multiple[1]:
            return f"{found} is not a multiple of {multiple[1]}"
    return None


def _check_range(array: np.ndarray, allowed: Range, sizes: Mapping[str, int], first: int) -> None:
    for axis, *ends in allowed.window:
        start, stop = (dims.substitute(end, sizes) for end in ends)
        if not (isinstance(start, int) and isinstance(stop, int)):
            return
        array = array[(slice(None),) * axis + (slice(start, stop),)]
        first += start if axis == 0 else 0
    high = dims.substitute(allowed.high, sizes)
    if isinstance(high, int) and array.size and (array.min() < allowed.low or array.max() > high):
        outside = (array < allowed.low) | (array > high)
        reason = f"but a {allowed.role} must be in {allowed.low}..{high}"
        if allowed.ignore is not None:
            outside &= array != allowed.ignore
            reason += f" or be {allowed.ignore}"
        _refuse(allowed.name, array, outside, first, reason)


def _refuse(name: str, array: np.ndarray, bad: np.ndarray, first: int, reason: str) -> None:
    """Names the first value that `bad` marks, if there is one."""
    if bad.any():
        place = np.unravel_index(bad.argmax(), bad.shape)
        where = f"example {first + place[0]} of " if place else ""
        raise NetcError(f"{where}`{name}` holds {array[place]}, {reason}")
