"""Chooses the session for each batch at inference, and compiles those that are worth their time and memory.

- A specialised session has sizes built in, and is the fastest. A model's first shape gets one at once, and so
  do the next three while there is room. Any other must first have lost as much time as compiling it takes.
- The general session runs every shape that has none. Where there is room, a second one runs chunks.
- A brief session runs the portable graph on the weights as they are, for jobs too short to pay for either.

From the fifth shape on, all stay within the budget of a SessionPool. Times are estimates from sizes, so the
same calls always get the same sessions.
"""

import math
import threading
from collections.abc import Callable, Mapping
from functools import partial
from typing import NamedTuple

import numpy as np

from netc.compiler import pipeline
from netc.compiler.parallel import data_parallel
from netc.compiler.passes.rewrite import fix_sizes
from netc.compiler.targets.base import Lowered, Sizes
from netc.compiler.targets.cpu.costs import expected_size
from netc.runtime.backend.engine import Engine
from netc.runtime.backend.resources import release_free_memory
from netc.runtime.backend.session import Session
from netc.runtime.backend.session_pool import SessionPool, footprint
from netc.runtime.backend.sizes import Fixed
from netc.spec.ir.net import CheckedNet

_FEW_SHAPES = 4
_FEW_WEIGHTS = 1_000_000
# A session may stand in for one that is tuned for this many times more or fewer examples.
_NEAR = 4
# Nanoseconds to lower and load a graph: for each node, and for each weight.
_COMPILED_NODE, _COMPILED_WEIGHT = 2e6, 30
# Nanoseconds that a specialised session saves on one thread: for each multiply-add, and for each node.
_SAVED_MULTIPLY_ADD, _SAVED_NODE = 0.008, 2000
# The share of that which comes from running in chunks.
_SAVED_BY_CHUNKS = 0.25


class _Form(NamedTuple):
    """What a session is specialised on."""

    # Symbolic sizes, the batch aside.
    fixed: Fixed
    # The examples of one run, or 0 for a general session. Unless `any_batch`, it takes no other number.
    examples: int
    any_batch: bool
    # Whether each thread runs chunks of the batch by itself.
    in_chunks: bool
    # Whether it is for inputs with outliers.
    exact: bool = False

    @property
    def is_general(self) -> bool:
        return not self.examples


_GENERAL = _Form((), 0, any_batch=True, in_chunks=False, exact=True)


class _Plan(NamedTuple):
    """The best way to run one shape, and the nanoseconds that it saves each time."""

    form: _Form
    batch: int
    chunks: int
    saving: float


class _Compiled(NamedTuple):
    # One for all threads, or one for each.
    sessions: list[Session]
    tiled: bool


class Dispatcher:
    def __init__(
        self, net: CheckedNet, weights: Mapping[str, np.ndarray], engine: Engine, with_loss: bool
    ) -> None:
        self._net, self._weights, self._engine = net, weights, engine
        self._target, self._threads = engine.session_target, engine.thread_count
        self._graph = pipeline.forward_graph(net, with_loss)
        self._splits = (
            self._target.splits_batches and engine.device.is_host and data_parallel.outputs_split(net)
        )
        if "loss" in self._graph.outputs:
            self._splits = self._splits and data_parallel.is_one_mean(net)
        self._nodes = self._graph.nodes()
        self._weight_count = sum(math.prod(net.weight(name).shape) for name in net.inference_weights)
        self._compiling = _COMPILED_NODE * len(self._nodes) + _COMPILED_WEIGHT * self._weight_count

        self._plans: dict[tuple[Fixed, int], _Plan] = {}
        self._pool: SessionPool[_Form, _Compiled] = SessionPool(4 * self._weight_count)
        self._pool.credits[_GENERAL] = math.inf
        # The announced examples that are still to come, and the nanoseconds lost to the brief session so far.
        self._announced, self._lost = 0, 0.0
        self._brief: Session | None = None
        self._lock = threading.Lock()

    def expect(self, examples: int) -> None:
        # A target or a tuning that was asked for is used whatever it costs.
        if self._target.chooses_by_size and self._engine.target is None and not self._engine.tune:
            with self._lock:
                self._announced = examples

    def choose(
        self, sizes: Sizes, fixed: Fixed, has_outliers: Callable[[], bool]
    ) -> tuple[list[Session], int]:
        """The sessions for a batch, and the number of chunks to run it in."""
        batch = sizes.get(self._net.batch or "", 1)
        with self._lock:
            if not self._pool.kept and self._stays_brief(sizes, batch):
                self._brief = self._brief or self._engine.brief_session(self._graph, self._weights)
                return [self._brief], 1
            self._brief = None
            if (fixed, batch) not in self._plans:
                self._plans[fixed, batch] = self._plan(sizes, fixed, batch)
                if len(self._plans) == _FEW_SHAPES + 1:
                    self._pool.make_room()
            plan = self._plans[fixed, batch]
            compiled, chunks = self._sessions(plan, sizes)
        if compiled.tiled and has_outliers():
            with self._lock:
                compiled, chunks = self._sessions(plan._replace(form=plan.form._replace(exact=True)), sizes)
        return compiled.sessions, chunks

    def _stays_brief(self, sizes: Sizes, batch: int) -> bool:
        """Whether announced jobs, with what is left of this one, would save less than compiling costs."""
        coming, self._announced = self._announced, max(0, self._announced - batch)
        if not coming:
            return False
        saving = self._saving(sizes)
        self._lost += saving
        return self._lost + saving * self._announced / max(1, batch) < self._compiling

    def _saving(self, sizes: Sizes) -> float:
        products = sum(expected_size(node.op.macs(node), sizes) for node in self._nodes)
        return _SAVED_MULTIPLY_ADD * products / self._threads + _SAVED_NODE * len(self._nodes)

    def _plan(self, sizes: Sizes, fixed: Fixed, batch: int) -> _Plan:
        chunks = 1
        if self._splits:
            chunks = self._target.inference_chunks(self._graph, sizes, self._net.batch or "", self._threads)
        if not self._target.chooses_by_size:
            examples, any_batch = 1, True
        elif batch % chunks:
            examples, any_batch = pipeline.nearby(batch // chunks), True
        else:
            examples, any_batch = batch // chunks, False
        return _Plan(_Form(fixed, examples, any_batch, chunks > 1), batch, chunks, self._saving(sizes))

    def _sessions(self, plan: _Plan, sizes: Sizes) -> tuple[_Compiled, int]:
        pool, form = self._pool, plan.form
        if form in pool.footprints and form not in pool.kept and not pool.fit([form]):
            # Methods for single examples transform the weights less.
            single = form._replace(examples=1, any_batch=False)
            form = single if _stands_in(single, plan) else form
        pool.credits[form] += plan.saving
        if form not in pool.kept:
            self._specialise(form, sizes)
        if form not in pool.kept:
            form = self._substitute(plan, sizes)
        if form not in pool.kept:
            self._load(form, self._lower(form, sizes))
        return pool.kept[form], _chunks(form, plan)

    def _substitute(self, plan: _Plan, sizes: Sizes) -> _Form:
        """The session for a batch that has none of its own."""
        pool = self._pool
        if others := [other for other in pool.kept if _stands_in(other, plan)]:
            form = min(others, key=lambda other: abs(other.examples - plan.form.examples))
            pool.credits[form] += plan.saving
            return form
        if plan.chunks == 1:
            return _GENERAL
        form = _GENERAL._replace(in_chunks=True)
        pool.credits[form] += _SAVED_BY_CHUNKS * plan.saving
        if form not in pool.kept:
            chunk = {**sizes, **pipeline.tuning_sizes(self._net, plan.form.examples)}
            self._load_if(form, chunk, lambda: len(self._plans) <= _FEW_SHAPES or pool.admits(form))
        return form if form in pool.kept else _GENERAL

    def _specialise(self, form: _Form, sizes: Sizes) -> None:
        """Loads the session if it is worth that."""
        pool, shapes = self._pool, len(self._plans)
        is_earned = shapes == 1 or pool.credits[form] >= self._compiling
        if shapes <= _FEW_SHAPES:
            self._load_if(form, sizes, lambda: is_earned or pool.fit([*pool.kept, form]))
        elif is_earned:
            self._load_if(form, sizes, lambda: pool.admits(form))

    def _load_if(self, form: _Form, sizes: Sizes, has_room: Callable[[], bool]) -> None:
        # Only the lowered graph shows how much memory a session takes.
        lowered = None if form in self._pool.footprints else self._lower(form, sizes)
        if has_room():
            self._load(form, lowered or self._lower(form, sizes))

    def _lower(self, form: _Form, sizes: Sizes) -> Lowered:
        batch = {} if form.is_general else pipeline.tuning_sizes(self._net, form.examples)
        graph = fix_sizes(self._graph, dict(form.fixed) | ({} if form.any_batch else batch))
        expected, (threads, copies) = {**sizes, **batch}, self._threads_and_copies(form)
        lowered = self._engine.lower(graph, expected, threads, exact=form.exact)
        self._pool.footprints[form] = footprint(lowered.graph, expected, copies, self._threads // threads)
        return lowered

    def _load(self, form: _Form, lowered: Lowered) -> None:
        if len(self._plans) > _FEW_SHAPES:
            self._pool.make_room(form)
            release_free_memory()
        threads, copies = self._threads_and_copies(form)
        load = partial(self._engine.load, lowered.graph, self._weights, threads, many_shapes=form.is_general)
        sessions = [load() for _ in range(copies)]
        self._pool.kept[form] = _Compiled(sessions, lowered.tiled)

    def _threads_and_copies(self, form: _Form) -> tuple[int, int]:
        """The threads inside a session's operators, and how many such sessions there are."""
        if not form.in_chunks:
            return self._threads, 1
        # Threads that share a session also share its memory, which slows a small net.
        return 1, self._threads if self._weight_count < _FEW_WEIGHTS else 1


def _chunks(form: _Form, plan: _Plan) -> int:
    """How many parts this session runs the plan's batch in."""
    if not form.in_chunks:
        return 1
    if form.is_general and plan.form.fixed:
        # It keeps the activations of the largest image that it has met, so it takes fewer at a time.
        return min(plan.batch, 2 * plan.chunks)
    return plan.chunks if form.any_batch else plan.batch // form.examples


def _stands_in(form: _Form, plan: _Plan) -> bool:
    """Whether a session can run the plan's batch, and about as fast as the plan's own."""
    best = plan.form
    if (form.fixed, form.in_chunks) != (best.fixed, best.in_chunks) or (best.exact and not form.exact):
        return False
    if not (best.examples <= _NEAR * form.examples and form.examples <= _NEAR * best.examples):
        return False
    if form.any_batch:
        return True
    chunks, rest = divmod(plan.batch, form.examples)
    return form.in_chunks and rest == 0 and chunks >= plan.chunks
