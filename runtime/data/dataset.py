"""Examples that have been checked against a model, and their batches."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Any, Literal, Protocol, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from netc.runtime.backend.workers import core_count
from netc.runtime.schema.preprocessing import Preprocessing
from netc.runtime.schema.signature import Signature
from netc.spec.support.errors import NetcError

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
    # The rows of the columns that belong to this set.
    rows: Indices
    # Gives a hash of all the columns.
    digest: Callable[[], str]
    classes: tuple[str, ...] | None = None
    preprocessing: Preprocessing | None = None
    # Each row's class, where it has just one.
    labels: NDArray[Any] | None = None
    # Where padding would change the result: a number for each row, equal for rows that can share a batch.
    groups: Indices | None = None
    # Taking a batch waits for the disk or for decoding.
    slow: bool = False

    def __len__(self) -> int:
        return len(self.rows)

    def take(self, rows: Indices) -> Batch:
        return self.signature.convert({name: column[rows] for name, column in self.columns.items()})

    def batch_size(self, batch: int | Literal["full"]) -> int:
        if batch == "full" and self.groups is not None:
            raise NetcError(
                f"the sequences of {self.origin} differ in length and cannot be padded into one batch",
                "give the net a lengths input and `cross_entropy(ignore = -1)`, or give --batch a number",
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

    def hold_out(self, fraction: float, seed: int) -> tuple[Dataset, Dataset | None]:
        """A training and a validation set. Each class with two examples or more is in both."""
        rows = np.random.default_rng([seed, len(self), 1]).permutation(self.rows)
        labels = np.zeros(len(rows)) if self.labels is None else self.labels[rows]
        order = np.argsort(labels, kind="stable")
        counts = np.unique(labels, return_counts=True)[1]
        wanted = np.minimum(np.maximum(np.round(fraction * counts), 1), counts - 1)
        place_in_class = np.arange(len(rows)) - np.repeat(np.cumsum(counts) - counts, counts)
        held = np.sort(rows[order][place_in_class < np.repeat(wanted, counts)])
        return replace(self, rows=np.setdiff1d(self.rows, held)), replace(self, rows=held) if len(
            held
        ) else None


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
