"""The tensors in what PyTorch pickled: how each is described, and how they get their names.

PyTorch pickles a tensor as a call such as `_rebuild_tensor_v2(storage, offset, shape, strides, ...)`. The
storage is a reference to bytes elsewhere in the file. Several tensors may be views of one storage.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

from netc.runtime.weights.formats.base import FLOAT_TYPES, TYPE_NAMES
from netc.runtime.weights.formats.pickles import Placeholder, TooLarge

# Each class of storage, with its type and the bytes of one value.
_STORAGES = {
    "Double": ("F64", 8),
    "Float": ("F32", 4),
    "Half": ("F16", 2),
    "BFloat16": ("BF16", 2),
    "Long": ("I64", 8),
    "Int": ("I32", 4),
    "Short": ("I16", 2),
    "Char": ("I8", 1),
    "Byte": ("U8", 1),
    "Untyped": ("U8", 1),
    "Bool": ("BOOL", 1),
    "ComplexFloat": ("C64", 8),
    "ComplexDouble": ("C128", 16),
    "QInt32": ("quantized", 4),
    **dict.fromkeys(["QInt8", "QUInt8", "QUInt4x2", "QUInt2x4"], ("quantized", 1)),
}
# Training scripts put the weights under one of these keys, beside the optimizer's state and the like.
_WEIGHTS_KEYS = ("state_dict", "model_state_dict", "model")
_MOST_AXES = 32
# Dicts may share their contents, so a small file can spell out any number of names.
_MOST_CHARACTERS = 20_000_000
# What a short name counts as, which bounds their number.
_LEAST_CHARACTERS = 40
_DEEPEST = 100
_MOST_TRANSIENT = 100


@dataclass(frozen=True)
class Storage:
    # Names its bytes in the file.
    key: str
    dtype: str
    item_size: int
    count: int
    # Before PyTorch 0.4, a storage could itself be a view, from this value on.
    first: int = 0

    @property
    def size(self) -> int:
        return self.count * self.item_size


@dataclass(frozen=True)
class Tensor:
    """The value at index `i` is the storage's value number `offset + sum(i * strides)`."""

    storage: Storage
    dtype: str
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    @property
    def span(self) -> int:
        """How many of the storage's values lie from its first value to its last."""
        if 0 in self.shape:
            return 0
        return 1 + sum((size - 1) * stride for size, stride in zip(self.shape, self.strides, strict=True))


def storage_of(reference: Any) -> Storage | Placeholder:
    """What one of the pickle's references to outside data stands for."""
    match reference:
        case "module", Placeholder() as kind, *_:
            return kind
        case "storage", Placeholder() as kind, str(key), _, count, *_:
            dtype, item_size = _STORAGES[kind.name.rpartition(".")[2].removesuffix("Storage")]
            first = reference[5][1] if len(reference) > 5 and reference[5] else 0
            return Storage(key, dtype, item_size, _whole(count), _whole(first))
    raise ValueError("not a storage")


def _whole(number: Any) -> int:
    if type(number) is not int or not 0 <= number < 2**63:
        raise ValueError("not a size")
    return number


def _tensor(storage: Any, offset: Any, shape: Any, strides: Any, dtype: str | None, flags: Any) -> Tensor:
    if not isinstance(storage, Storage) or not len(shape) == len(strides) <= _MOST_AXES:
        raise ValueError("not a tensor")
    shape, strides = tuple(map(_whole, shape)), tuple(map(_whole, strides))
    tensor = Tensor(storage, dtype or storage.dtype, storage.first + _whole(offset), shape, strides)
    if tensor.dtype in FLOAT_TYPES and tensor.span:
        end = (tensor.offset + tensor.span) * FLOAT_TYPES[tensor.dtype].itemsize
        if end > storage.size:
            raise ValueError("the tensor is not within its storage")
    # The flags say that the stored values are still to be negated or conjugated.
    return replace(tensor, dtype="negated") if flags else tensor


def _rebuild(storage: Any, offset: Any, shape: Any, strides: Any, *rest: Any) -> Tensor:
    return _tensor(storage, offset, shape, strides, None, rest[2:3] and rest[2])


def _rebuild_with_type(storage: Any, offset: Any, shape: Any, strides: Any, *rest: Any) -> Tensor:
    if not isinstance(rest[2], Placeholder):
        raise TypeError("not a type")
    name = rest[2].name.removeprefix("torch.")
    return _tensor(storage, offset, shape, strides, TYPE_NAMES.get(name, name), rest[3:4] and rest[3])


def _rebuild_subclass(builder: Any, _kind: Any, args: Any, _state: Any) -> Any:
    if not isinstance(builder, Placeholder) or len(args) > 8:
        raise TypeError("not a call")
    return _PLAIN[builder.name](*args) if builder.name in _PLAIN else Placeholder(builder.name)


def _first(value: Any = None, *_: Any) -> Any:
    return value


_PLAIN: dict[str, Callable[..., Any]] = {
    "torch._utils._rebuild_tensor": _rebuild,
    "torch._utils._rebuild_tensor_v2": _rebuild,
    "torch._utils._rebuild_tensor_v3": _rebuild_with_type,
}
# The allow-list: what stands in for each function that a checkpoint may call.
BUILDERS: dict[str, Callable[..., Any]] = {
    **_PLAIN,
    "torch._tensor._rebuild_from_type": _rebuild_subclass,
    "torch._tensor._rebuild_from_type_v2": _rebuild_subclass,
    "torch._utils._rebuild_parameter": _first,
    "torch._utils._rebuild_parameter_with_state": _first,
    "torch.nn.parameter.Parameter": _first,
    "__builtin__.set": _first,
    "builtins.set": _first,
}


def state_dict(saved: Any) -> dict[str, Tensor | Placeholder]:
    """The weights in what was saved, with nested keys joined by dots.

    A placeholder among them is a tensor that is not stored as plain values, such as a sparse one.
    """
    found: dict[str, Tensor | Placeholder] = {}
    characters = 0

    def collect(holder: Any, prefix: str, outer: tuple[int, ...]) -> None:
        nonlocal characters
        for key, value in _members(holder):
            characters += max(_LEAST_CHARACTERS, len(prefix) + len(key))
            if characters > _MOST_CHARACTERS:
                raise TooLarge(f"over {_MOST_CHARACTERS:,} characters of names")
            if len(outer) > _DEEPEST:
                raise TooLarge(f"dicts nested over {_DEEPEST} deep")
            if _is_tensor(value):
                found[prefix + key] = value
            elif id(value) not in outer:
                collect(value, f"{prefix}{key}.", (*outer, id(value)))

    # `{"model": {"state_dict": ...}}` is as deep as scripts go.
    for holder in _candidates(saved, depth=2):
        collect(holder, "", (id(holder),))
        if found:
            break
    return found


def _candidates(saved: Any, depth: int) -> Iterator[Any]:
    """Where the weights may be, the likeliest place first."""
    items = saved.items if isinstance(saved, Placeholder) else saved
    if depth and isinstance(items, dict):
        for key in _WEIGHTS_KEYS:
            yield from _candidates(items.get(key), depth - 1)
    yield saved


def _is_tensor(value: Any) -> bool:
    return isinstance(value, Tensor) or (
        isinstance(value, Placeholder) and value.name.startswith("torch._utils._rebuild")
    )


def _members(holder: Any) -> Iterator[tuple[str, Any]]:
    """The items of a dict, or what a module that was saved whole would put in its state dict."""
    if isinstance(holder, dict):
        yield from holder.items()
    elif isinstance(holder, Placeholder):
        yield from holder.items.items()
        state = holder.state if isinstance(holder.state, dict) else {}
        # TorchScript keeps a module's tensors and children as plain attributes.
        if holder.name.startswith("__torch__."):
            yield from state.items()
        # A module's own `state_dict` leaves these out.
        transient = state.get("_non_persistent_buffers_set")
        skipped = transient if isinstance(transient, list) and len(transient) <= _MOST_TRANSIENT else []
        for group in "_parameters", "_buffers", "_modules":
            if isinstance(members := state.get(group), dict):
                yield from ((key, None if key in skipped else value) for key, value in members.items())
