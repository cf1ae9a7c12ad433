"""Reads a pickle without running it.

A pickle is a program for a stack machine, and one of its instructions calls any function that the file names.
This module is that machine without imports or calls. It builds numbers, text, lists, tuples and dicts.
A name and a call each become a `Placeholder`, which only records what the file asked for:

    GLOBAL os system, "ls", TUPLE1, REDUCE   gives   Placeholder("os.system", ("ls",))

`pickle.Unpickler` with a `find_class` would still allocate any length that a file claims, and hash any key.
"""

import pickletools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, BinaryIO

# A checkpoint takes about 40 instructions for each tensor, and one for each number in a list.
MOST_INSTRUCTIONS = 2_000_000

_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False}
# These push their own argument.
_LITERALS = {
    *("INT", "BININT", "BININT1", "BININT2", "LONG", "LONG1", "LONG4", "FLOAT", "BINFLOAT"),
    *("STRING", "BINSTRING", "SHORT_BINSTRING", "UNICODE", "BINUNICODE", "SHORT_BINUNICODE", "BINUNICODE8"),
    *("BINBYTES", "SHORT_BINBYTES", "BINBYTES8", "BYTEARRAY8"),
}
_LONGEST_NAME = 1000


class TooLarge(ValueError):
    """The pickle is past a limit, which the message names."""


@dataclass(eq=False, repr=False)
class Placeholder:
    """A class, a function or an object that a pickle asked for, and did not get."""

    name: str
    args: Any = ()
    # Its attributes, and its items if it is a kind of dict.
    state: Any = None
    items: dict[str, Any] = field(default_factory=dict)


def read_pickle(
    stream: BinaryIO,
    builders: Mapping[str, Callable[..., Any]],
    persistent: Callable[[Any], Any] = lambda reference: None,
) -> Any:
    """The next pickle of the stream. Dicts keep only the keys that are text, and sets become lists.

    `builders` is the allow-list: by full name, what to call in place of a function that the file names.
    `persistent` resolves references to data outside the pickle.
    Damage raises ValueError, TypeError or LookupError.
    """
    machine = _Machine(builders, persistent)
    for instruction, argument, _ in pickletools.genops(stream):
        machine.step(instruction.name, argument)
    return machine.stack.pop()


class _Machine:
    def __init__(self, builders: Mapping[str, Callable[..., Any]], persistent: Callable[[Any], Any]) -> None:
        self.stack: list[Any] = []
        self._builders = builders
        self._persistent = persistent
        # The stacks that MARK has set aside.
        self._marked: list[list[Any]] = []
        self._memo: dict[int, Any] = {}
        self._work = 0

    def step(self, instruction: str, argument: Any) -> None:
        self._spend(1)
        if instruction in _LITERALS:
            self.stack.append(argument)
            return
        match instruction:
            case "BINPUT" | "LONG_BINPUT" | "PUT":
                # Larger numbers could be chosen to collide in the dict.
                self._memo[argument % 2**32] = self.stack[-1]
            case "MEMOIZE":
                self._memo[len(self._memo)] = self.stack[-1]
            case "BINGET" | "LONG_BINGET" | "GET":
                self.stack.append(self._memo[argument])
            case "MARK":
                self._marked.append(self.stack)
                self.stack = []
            case "POP" if self.stack:
                self.stack.pop()
            case "POP" | "POP_MARK":
                self._since_mark()
            case "APPEND" | "APPENDS" | "ADDITEMS":
                items = self._top(1) if instruction == "APPEND" else self._since_mark()
                if isinstance(self.stack[-1], list):
                    self.stack[-1] += items
            case "SETITEM" | "SETITEMS":
                items = self._top(2) if instruction == "SETITEM" else self._since_mark()
                _set_items(self.stack[-1], items)
            case "BUILD":
                state = self.stack.pop()
                if isinstance(self.stack[-1], Placeholder):
                    self.stack[-1].state = state
            case "PROTO" | "FRAME" | "STOP":
                pass
            case _:
                made = self._make(instruction, argument)
                self.stack.append(made)

    def _make(self, instruction: str, argument: Any) -> Any:
        """The result of an instruction that pushes a new value."""
        match instruction:
            case "NONE" | "NEWTRUE" | "NEWFALSE":
                return _CONSTANTS[instruction]
            case "EMPTY_LIST" | "EMPTY_SET":
                return []
            case "EMPTY_DICT":
                return {}
            case "EMPTY_TUPLE":
                return ()
            case "TUPLE1" | "TUPLE2" | "TUPLE3":
                return tuple(self._top(int(instruction[-1])))
            case "TUPLE":
                return tuple(self._since_mark())
            case "LIST" | "FROZENSET":
                return self._since_mark()
            case "DICT":
                return _set_items({}, self._since_mark())
            case "DUP":
                return self.stack[-1]
            case "GLOBAL":
                return _named(*argument.split(" "))
            case "STACK_GLOBAL":
                return _named(*self._top(2))
            case "REDUCE" | "NEWOBJ":
                return self._call(*self._top(2))
            case "NEWOBJ_EX":
                return self._call(*self._top(3)[:2])
            case "INST":
                return self._call(_named(*argument.split(" ")), self._since_mark())
            case "OBJ":
                called, *args = self._since_mark()
                return self._call(called, args)
            case "EXT1" | "EXT2" | "EXT4":
                return Placeholder("")
            case "BINPERSID":
                return self._persistent(self.stack.pop())
        raise ValueError(f"{instruction} is in no checkpoint")

    def _call(self, called: Any, args: Any) -> Any:
        if not isinstance(called, Placeholder) or not isinstance(args, tuple | list):
            raise TypeError("not a call")
        self._spend(len(args))
        if called.name == "collections.OrderedDict":
            # Python 2 passed the items as a list of pairs.
            pairs = args[0] if args else []
            self._spend(len(pairs))
            return {key: value for key, value in pairs if isinstance(key, str)}
        if called.name in self._builders:
            return self._builders[called.name](*args)
        return Placeholder(called.name, args)

    def _top(self, count: int) -> list[Any]:
        return [self.stack.pop() for _ in range(count)][::-1]

    def _since_mark(self) -> list[Any]:
        items, self.stack = self.stack, self._marked.pop()
        return items

    def _spend(self, work: int) -> None:
        self._work += work
        if self._work > MOST_INSTRUCTIONS:
            raise TooLarge(f"a pickle of over {MOST_INSTRUCTIONS:,} instructions")


def _named(module: Any, name: Any) -> Placeholder:
    if not (isinstance(module, str) and isinstance(name, str)) or len(module) + len(name) > _LONGEST_NAME:
        raise ValueError("not a name")
    return Placeholder(f"{module}.{name}")


def _set_items(target: Any, items: list[Any]) -> Any:
    """`items` holds keys and values in turn."""
    held = target.items if isinstance(target, Placeholder) else target
    if not isinstance(held, dict):
        raise TypeError("not a dict")
    held.update(
        {key: value for key, value in zip(items[::2], items[1::2], strict=True) if isinstance(key, str)}
    )
    return target
