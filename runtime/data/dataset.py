"""Examples that have been checked against a model, and their batches."""

from __future__ import annotations

import hashlib
from collections import deque
from collections.abc import Callable, Generator, Iterable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from netc.runtime.backend.resources import core_count
from netc.runtime.data.scales import chunks
from netc.runtime.data.sequences import Sequences
from netc.runtime.schema.preprocessing import Preprocessing
from netc.runtime.schema.scaling import Scaling
from netc.runtime.schema.signature import Signature
from netc.spec.support.errors import NetcError
from netc.spec.support.options import option

Indices: TypeAlias = NDArray[np.int64]
Batch: TypeAlias = dict[str, NDArray[Any]]
T = TypeVar("T")
U = TypeVar("U")


class Column(Protocol):
    """One input or target of all the examples. An array is one."""

    def __getitem__(self, rows: Indices, /) -> NDArray[Any]: ...


@dataclass
class Dataset:
    """Any examples can be taken in any order, so a worker reads just its own share of a batch."""

    origin: str
    signature: Signature
    columns: dict[str, Column]
    # How many rows the columns have, and those that belong to this set.
    count: int
    rows: Indices
    # Gives a hash of all the columns.
    digest: Callable[[], str]
    classes: tuple[str, ...] | None = None
    preprocessing: Preprocessing | None = None
    # What was decided for each float array, for the model to keep.
    scaling: Mapping[str, Scaling] = field(default_factory=dict)
    # A number for each row, such as its class. A split gives both sides the same share of each.
    strata: NDArray[Any] | None = None
    # For photos: a hash of each file.
    keys: NDArray[np.uint64] | None = None
    # Where padding would change the result: a number for each row, equal for rows that can share a batch.
    groups: Indices | None = None
    # Taking a batch waits for the disk or for decoding.
    slow: bool = False

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def sequences(self) -> list[Sequences]:
        """The columns whose examples have lengths."""
        return [column for column in self.columns.values() if isinstance(column, Sequences)]

    def take(self, rows: Indices) -> Batch:
        return self.signature.convert({name: column[rows] for name, column in self.columns.items()})

    def batch_size(self, batch: int | Literal["full"]) -> int:
        if batch == "full" and self.groups is not None:
            raise NetcError(
                f"the sequences of {self.origin} differ in length and cannot be padded into one batch",
                f"give the net a lengths input, or give {option('batch')} a number",
            )
        return len(self) if batch == "full" else min(batch, len(self))

    def split(self, size: int, random: np.random.Generator | None = None) -> list[Indices]:
        """The rows of each batch of an epoch, shuffled by `random`. Every epoch has as many batches."""
        rows = self.rows if random is None else random.permutation(self.rows)
        parts = [rows]
        if self.groups is not None:
            rows = rows[np.argsort(self.groups[rows], kind="stable")]
            parts = np.split(rows, np.flatnonzero(np.diff(self.groups[rows])) + 1)
        batches = [part[start : start + size] for part in parts for start in range(0, len(part), size)]
        if random is not None and len(parts) > 1:
            return [batches[i] for i in random.permutation(len(batches))]
        return batches

    def batches(self, split: Iterable[Indices]) -> Generator[Batch, None, None]:
        # For arrays in memory, handing a batch over from a thread would cost more than making it.
        return ahead(self.take, split) if self.slow else (self.take(rows) for rows in split)


def digest_of(arrays: Mapping[str, NDArray[Any]]) -> str:
    digest = hashlib.sha256()
    for name in sorted(arrays):
        array = np.atleast_1d(arrays[name])
        digest.update(f"{name} {array.dtype} {array.shape}".encode())
        for rows in chunks(len(array), array.nbytes):
            digest.update(np.ascontiguousarray(array[rows]).data)
    return digest.hexdigest()


def ahead(work: Callable[[T], U], items: Iterable[T], workers: int | None = None) -> Generator[U, None, None]:
    """`work` of each item, in order, made on threads a few items before it is needed."""
    workers = workers or min(core_count(), 8)
    pending: deque[Future[U]] = deque()
    pool = ThreadPoolExecutor(workers)
    try:
        for item in items:
            pending.append(pool.submit(work, item))
            if len(pending) > workers:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
