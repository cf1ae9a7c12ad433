"""Tensors whose values are known at import: weights, tables, and the results of shape arithmetic."""

from __future__ import annotations

import math
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from netc.compiler.importer.onnx_file.tensors import StoredTensor
from netc.spec.ir.graph import DType

# Arrays up to this size are kept once they are read.
_KEPT = 1024
_DOTTED = re.compile(r"[A-Za-z_]\w*|\w+(\.\w+)*\.[A-Za-z_]\w*(\.\d+)?", re.ASCII)
# What exporters call the tensors that they make up: `val_12`, `const_fold_opt__7`, or an operator's name.
_MADE_UP = re.compile(
    r"[^.]*_\d+|_\w*|view|permute|transpose|t|expand|unsqueeze|squeeze|slice|select|cat|stack|clone|repeat|index"
    r"|add|sub|mul|div|pow|exp|sin|cos|sqrt|rsqrt|sigmoid|where|full|ones|zeros|arange|embedding|linear|getitem"
)


def dtype_of(dtype: np.dtype) -> DType:
    """The type of the language that stands for a NumPy type."""
    return "float32" if dtype.kind == "f" else "bool" if dtype.kind == "b" else "int64"


@dataclass(frozen=True, eq=False)
class Const:
    """A stored tensor is read anew at each use, so that the weights are never in memory together.

    An array of objects holds symbolic sizes.
    """

    source: StoredTensor | np.ndarray
    dtype: DType
    shape: tuple[int, ...]
    # The name of the initializer that it is a view of.
    name: str = ""
    # Whether it comes from an initializer of floats, and so may have been trained.
    learned: bool = False
    # Applied to the source in turn: ("reshape", shape) or ("transpose", order).
    views: tuple[tuple[str, tuple[int, ...]], ...] = ()

    @staticmethod
    def stored(tensor: StoredTensor, name: str = "") -> Const:
        return Const(
            tensor, dtype_of(tensor.dtype), tensor.shape, name, bool(name) and tensor.dtype.kind == "f"
        )

    @staticmethod
    def of(values: Any, dtype: DType | None = None, learned: bool = False) -> Const:
        array = np.asarray(values)
        if array.dtype == object and all(isinstance(item, int | float | np.generic) for item in array.flat):
            array = np.array(array.tolist(), dtype).reshape(array.shape)
        dtype = dtype or dtype_of(array.dtype)
        if array.dtype != object:
            array = array.astype(dtype, copy=False)
        return Const(array, dtype, array.shape, learned=learned and dtype == "float32")

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def symbolic(self) -> bool:
        return isinstance(self.source, np.ndarray) and self.source.dtype == object

    @property
    def named(self) -> bool:
        """Whether it is a weight with the name that its author gave it. A lone number must be in a module."""
        real = self.learned and _DOTTED.fullmatch(self.name) and not _MADE_UP.fullmatch(self.name)
        return bool(real) and len(self.name) < 500 and (self.size > 1 or "." in self.name)

    @property
    def array(self) -> np.ndarray:
        return self._kept if self.size <= _KEPT else self._read()

    @cached_property
    def _kept(self) -> np.ndarray:
        return self._read()

    def _read(self) -> np.ndarray:
        array = self.source
        if isinstance(array, StoredTensor):
            with np.errstate(all="ignore"):
                array = array.read().astype(self.dtype, copy=False)
        for view, argument in self.views:
            array = getattr(array, view)(argument)
        return np.asarray(array)

    def reshaped(self, shape: tuple[int, ...]) -> Const:
        if math.prod(shape) != self.size or min(shape, default=0) < 0:
            raise ValueError(f"cannot reshape {list(self.shape)} to {list(shape)}")
        return self._viewed("reshape", shape, shape)

    def transposed(self, order: tuple[int, ...]) -> Const:
        if sorted(order) != list(range(len(self.shape))):
            raise ValueError(f"{list(order)} is no order of the axes of {list(self.shape)}")
        return self._viewed("transpose", order, tuple(self.shape[axis] for axis in order))

    def _viewed(self, view: str, argument: tuple[int, ...], shape: tuple[int, ...]) -> Const:
        source, views = self.source, self.views
        if views and views[-1][0] == view:
            if view == "transpose":
                argument = tuple(views[-1][1][axis] for axis in argument)
            views = views[:-1]
        elif len(views) > 16:
            source, views = self.array, ()
        if view == "reshape" or list(argument) != sorted(argument):
            views = (*views, (view, argument))
        return replace(self, source=source, views=views, shape=shape)

    @cached_property
    def is_uniform(self) -> bool:
        """Whether all its values are the same."""
        if (
            isinstance(self.source, StoredTensor)
            and len(set(self.source.read_part(0, min(self.size, 16)))) > 1
        ):
            return False
        return self.size == 0 or self.is_filled(self.array.flat[0])

    def is_filled(self, value: float) -> bool:
        return not self.symbolic and bool((self.array == value).all())

    def mapped(self, function: Callable[[np.ndarray], Any]) -> Const:
        """Other values for the same weight."""
        with np.errstate(all="ignore"):
            return replace(Const.of(function(self.array), self.dtype), name=self.name, learned=self.learned)


def filled(shape: tuple[int, ...], value: float) -> Const:
    """A weight that the file leaves out, such as the bias of a layer that must have one."""
    return Const.of(np.broadcast_to(np.float32(value), shape))
