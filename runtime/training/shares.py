"""A rank's share of a batch."""

import numpy as np

from netc.compiler.parallel.data_parallel import even_parts
from netc.runtime.backend.ranks import Ranks
from netc.runtime.data.dataset import Batch, Dataset, Indices
from netc.runtime.data.sequences import Sequences


class Share:
    def __init__(self, batch: Indices, ranks: Ranks) -> None:
        self.batch = batch
        self.start, self.stop = even_parts(len(batch), ranks.size)[ranks.rank]

    @property
    def rows(self) -> Indices:
        """The rows to read. A rank that has none reads one all the same, to learn the arrays' shapes."""
        return self.batch[self.start : self.stop] if self.stop > self.start else self.batch[:1]

    def cut(self, arrays: Batch, data: Dataset) -> Batch:
        """The arrays read for `rows`, as they stand in the whole batch: padded to its longest example."""
        if self.stop - self.start == len(self.batch):
            return arrays
        arrays = {name: array[: self.stop - self.start] for name, array in arrays.items()}
        for name, column in data.columns.items():
            if isinstance(column, Sequences):
                amounts = [(0, 0)] * arrays[name].ndim
                amounts[1] = (0, max(1, column.widths[self.batch].max()) - arrays[name].shape[1])
                arrays[name] = np.pad(arrays[name], amounts, constant_values=column.fill)
        return arrays
