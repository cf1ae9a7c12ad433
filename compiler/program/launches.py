"""What a training program is made of: blocks of memory, and launches of graphs that are bound to them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from netc.compiler.targets.base import Lowered, Sizes, Target
from netc.spec.ir.graph import DType, Graph


class Backend(Protocol):
    """What a program is compiled for. The runtime's Engine is one."""

    @property
    def session_target(self) -> Target: ...

    @property
    def thread_count(self) -> int: ...

    def lower(
        self, graph: Graph, sizes: Sizes, threads: int, training: bool = False, exact: bool = False
    ) -> Lowered: ...


class Block(NamedTuple):
    """A flat buffer, at first all zeros. Blocks with one name and shard are the same memory."""

    name: str
    dtype: DType
    size: int
    shard: int = 0
    # Whether it lies in the host's memory even if the graphs run on a GPU.
    on_host: bool = False


class Binding(NamedTuple):
    """A tensor within a block. The offset counts elements."""

    block: Block
    offset: int
    shape: tuple[int, ...]


@dataclass(eq=False)
class Executable:
    """A lowered graph that gets a session of its own."""

    graph: Graph
    threads: int = 1
    gives_gradients: bool = False


class Launch(NamedTuple):
    """One run of an executable. Inputs that are named nowhere here are not read by this run."""

    executable: Executable
    # Tells the launches of one executable apart.
    number: int
    bindings: Mapping[str, Binding]
    # The inputs that are given at every step, and int64 scalars that never change.
    feeds: Sequence[str] = ()
    constants: Mapping[str, int] = {}


class Shard(NamedTuple):
    """The examples that one thread takes, and what it launches in each round."""

    start: int
    stop: int
    rounds: Sequence[Sequence[Launch]]


@dataclass(eq=False)
class Schedule:
    """How one batch's gradients are computed. All shards finish a round before any starts the next."""

    shards: Sequence[Shard]
    rounds: int
    # By the round that each follows: [ranks, ...] arrays to all-gather. The first row holds this rank's part.
    among_ranks: Mapping[int, Binding]
