"""Runs a training program, one step after another: the gradients, their reduction, and the update."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial

import numpy as np

from netc.compiler.parallel.collectives import WHOLE_BATCH
from netc.compiler.parallel.data_parallel import FIRST_EXAMPLE
from netc.compiler.program.launches import Binding, Block, Launch, Schedule
from netc.compiler.program.program import TrainingProgram
from netc.compiler.program.sharding import Batch
from netc.compiler.program.update import Update
from netc.compiler.training.names import state_name
from netc.compiler.training.optimizers import AVERAGE, Optimizer
from netc.runtime.backend.engine import Engine
from netc.runtime.backend.ranks import ALONE, Ranks
from netc.runtime.backend.session import Buffer
from netc.runtime.backend.sizes import Specialiser
from netc.runtime.backend.workers import Job, Workers
from netc.runtime.step.launcher import Launcher
from netc.spec.ir.net import CheckedNet
from netc.spec.support.pauses import without_collection

Arrays = Mapping[str, np.ndarray]
# A run sees two batch sizes. Past this many, the batch stays symbolic.
_MOST_FIXED = 6


class Stepper:
    """Owns the weights and the optimizer's state, on their device. The ranks of `group` share each batch."""

    def __init__(
        self,
        net: CheckedNet,
        weights: Arrays,
        optimizer: Optimizer,
        engine: Engine,
        frozen: Collection[str] = (),
        seed: int = 0,
        group: Ranks | None = None,
    ) -> None:
        engine.require_training()
        engine.require_device()
        self.steps = 0
        self._net, self._seed, self._ranks = net, seed, group or ALONE
        self._program = program = TrainingProgram(net, optimizer, frozen, engine, self._ranks.size)
        self._constants = {name: weights[name] for name in program.constants}
        self._launcher, self._workers = Launcher(engine, self._constants), Workers(engine.thread_count)
        self._specialiser = Specialiser(net)
        self._counter = program.counts and Engine(threads=1).session(program.counts, {})
        self._schedules: dict[object, Schedule] = {}
        self._updates: dict[int, Update] = {}
        self._bound: Schedule | None = None
        self._losses = self._launcher.buffer(program.losses).read()[:: program.loss_stride]
        self._store(weights, (None, AVERAGE))

    def expect_varying_sizes(self) -> None:
        """Keeps sizes symbolic, so that a step's rounding cannot depend on which of them came first."""
        self._specialiser.varying = True
        self._schedules.clear()

    def step(self, arrays: Arrays, lr: float, first_example: int = 0, batch: int | None = None) -> float:
        """One update; the loss from before it. If that is not finite, nothing changes.

        In a group, `arrays` are this process's examples, which may be none, of a batch of `batch`.
        """
        sizes = self._specialiser.sizes(arrays)
        examples = batch or sizes.get(self._net.batch or "", 1)
        schedule = self._schedule(sizes, examples, self._specialiser.has_outliers(arrays))
        # The ranks' sum is left in the place of the first shard's results.
        count = len(schedule.shards) if self._ranks.size == 1 else 1
        update = self._bind(schedule, count)

        shared = {
            "seed": np.array((self._seed * 1_000_003 + self.steps) % 2**62, np.int64),
            "step": np.array(self.steps + 1, np.int64),
            "lr": np.array(lr, self._program.losses.dtype),
        }
        rounds = self._gradient_rounds(schedule, arrays, shared["seed"], first_example, examples)
        if self._ranks.size > 1:
            rounds.append([partial(self._sum_over_ranks, len(schedule.shards))])
        if update.clipping:
            rounds.append([partial(self._launcher.run, update.clipping, {})])

        def update_if_finite(launches: Sequence[Launch]) -> None:
            if math.isfinite(sum(self._losses[:count].tolist())):
                self._launcher.run(launches, shared)

        self._workers.run(*rounds, [partial(update_if_finite, part) for part in update.parts])
        if math.isfinite(loss := sum(self._losses[:count].tolist())):
            if (program := self._program).statistics.size:
                self._launcher.buffer(program.statistics).copy(self._added_up(program.next_statistics, count))
                self._launcher.run(program.averaging, shared)
            self.steps += 1
        return loss

    def _schedule(self, sizes: dict[str, int], examples: int, has_outliers: bool) -> Schedule:
        key = (*sizes.values(), examples, has_outliers)
        if key not in self._schedules:
            fixed = [name for name, _ in self._specialiser.fixed(sizes)]
            if self._net.batch and not self._specialiser.varying and len(self._schedules) < _MOST_FIXED:
                fixed.append(self._net.batch)
            with without_collection():
                batch = Batch(sizes, examples, fixed, has_outliers)
                self._schedules[key] = self._program.shards.schedule(batch)
        return self._schedules[key]

    def _bind(self, schedule: Schedule, count: int) -> Update:
        """Readies a schedule, and the update from `count` shards."""
        if count not in self._updates:
            self._updates[count] = self._program.optimizer.update(count)
        update = self._updates[count]
        if schedule is not self._bound:
            self._bound = None
            rounds = [launches for shard in schedule.shards for launches in shard.rounds]
            rounds += [update.clipping, *update.parts, self._program.averaging]
            self._launcher.bind([launch for launches in rounds for launch in launches])
            self._bound = schedule
        return update

    def _gradient_rounds(
        self, schedule: Schedule, arrays: Arrays, seed: np.ndarray, first_example: int, examples: int
    ) -> list[list[Job]]:
        shared = {"seed": seed, FIRST_EXAMPLE: np.array(first_example, np.int64)}
        shared |= self._counts({**arrays, **shared}, bool(schedule.shards))
        shared[WHOLE_BATCH] = np.empty(examples, bool)
        feeds = []
        for start, stop, _ in schedule.shards:
            own = {name: x[start:stop] for name, x in arrays.items()} if len(schedule.shards) > 1 else arrays
            feeds.append({**own, **shared, FIRST_EXAMPLE: np.array(first_example + start, np.int64)})
        rounds: list[list[Job]] = []
        for turn in range(schedule.rounds):
            shards = zip(schedule.shards, feeds, strict=True)
            rounds.append([partial(self._launcher.run, shard.rounds[turn], own) for shard, own in shards])
            if turn in schedule.among_ranks:
                rounds.append([partial(self._all_gather, schedule.among_ranks[turn], bool(feeds))])
        return rounds

    def _counts(self, arrays: Arrays, has_examples: bool) -> dict[str, np.ndarray]:
        """What the losses divide by over the whole batch, where that depends on the data."""
        if not self._counter:
            return {}
        counts = np.zeros(len(self._counter.outputs), self._program.losses.dtype)
        if has_examples:
            counts[:] = list(self._counter.run(arrays).values())
        self._ranks.sum(counts)
        return {name: np.array(count) for name, count in zip(self._counter.outputs, counts, strict=True)}

    def _all_gather(self, binding: Binding, has_examples: bool) -> None:
        block, offset, shape = binding
        rows = self._launcher.buffer(block).read()[offset:][: math.prod(shape)].reshape(shape[0], -1)
        self._ranks.all_gather(rows[0].copy() if has_examples else np.zeros_like(rows[0]), rows)

    def _sum_over_ranks(self, shards: int) -> None:
        """Leaves all ranks' loss, gradients and statistics in the place of the first shard's."""
        gradients = self._added_up(self._program.optimizer.gradients, shards)
        statistics = self._added_up(self._program.next_statistics, shards)
        large, small = gradients.read(), np.append(statistics.read(), self._losses[:shards].sum())
        for array in (large, small):
            if not shards:
                array.fill(0)
            self._ranks.sum(array)
        gradients.write(large)
        statistics.write(small[:-1])
        self._losses[0] = small[-1]

    def _added_up(self, block: Callable[[int], Block], shards: int) -> Buffer:
        """The first shard's block, with the others' added to it. There are several only on the CPU."""
        first = self._launcher.buffer(block(0))
        for shard in range(1, shards):
            first.read()[...] += self._launcher.buffer(block(shard)).read()
        return first

    def weights(self, average: bool = False) -> dict[str, np.ndarray]:
        """Every weight and running statistic in its documented layout, or the moving average of each."""
        found = self._constants | self._read(AVERAGE if average else None)
        return {name: found[name] for name in self._net.weights}

    def state(self) -> dict[str, np.ndarray]:
        """The weights, with the optimizer's state."""
        state = self.weights()
        for slot in self._program.optimizer.slots:
            state |= {state_name(slot, name): array for name, array in self._read(slot).items()}
        return state

    def restore(self, state: Arrays, steps: int) -> None:
        self._store(state, (None, *self._program.optimizer.slots))
        self.steps = steps

    def _read(self, slot: str | None) -> dict[str, np.ndarray]:
        arrays: dict[str, np.ndarray] = {}
        for block, layout, held in self._program.state:
            if held == slot:
                flat = self._launcher.buffer(block).read()
                arrays |= {name: layout.view(flat, name).copy() for name in layout.offsets}
        return arrays

    def _store(self, state: Arrays, slots: Collection[str | None]) -> None:
        for block, layout, slot in self._program.state:
            if slot not in slots:
                continue
            flat = (buffer := self._launcher.buffer(block)).read()
            for name in layout.offsets:
                key = name if slot is None else state_name(slot, name)
                # An average starts as what it averages. Older checkpoints have no average of the statistics.
                layout.view(flat, name)[...] = state[name if slot == AVERAGE and key not in state else key]
            buffer.write(flat)
