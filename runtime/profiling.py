"""Measures where a net's time goes, with ONNX Runtime's profiler, on the path that `run` and `train` take."""

import json
import re
import time
import uuid
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, fields
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from netc.compiler.targets.base import Lowered
from netc.compiler.training.optimizers import Optimizer
from netc.runtime.backend.autotuner import median_time
from netc.runtime.backend.engine import Engine
from netc.runtime.backend.executor import Executor
from netc.runtime.backend.resources import need_memory
from netc.runtime.backend.session import Session
from netc.runtime.step.stepper import Stepper
from netc.runtime.weights.loading import load_weights, weight_bytes
from netc.spec.ir import dims
from netc.spec.ir.net import CheckedNet
from netc.spec.support.files import scratch_folder

_SECONDS = 1.0
# The profiler keeps every event in memory.
_PROFILED_RUNS = 3


@dataclass
class Profile:
    # The median time of a run, without the profiler.
    milliseconds: float
    # Each operator's milliseconds per run under the profiler, added over threads, by block and kind.
    operators: Counter[tuple[str, str]]
    # How each convolution is computed, by block.
    methods: dict[str, str]


@dataclass(frozen=True)
class _Recorder(Engine):
    """An engine that profiles its sessions into a folder, and keeps them and the lowerings' decisions."""

    folder: Path = Path()
    loaded: list[Session] = field(default_factory=list)
    lowered: list[Lowered] = field(default_factory=list)

    def lower(self, *arguments: Any, **named: Any) -> Lowered:
        self.lowered.append(super().lower(*arguments, **named))
        return self.lowered[-1]

    def load(self, *arguments: Any, **named: Any) -> Session:
        # Several threads may load at once.
        named["profile"] = self.folder / uuid.uuid4().hex
        self.loaded.append(session := super().load(*arguments, **named))
        return session


def profile_net(net: CheckedNet, sizes: Mapping[str, int], training: bool, engine: Engine) -> Profile:
    """With initial weights, on random arrays of these sizes."""
    need_memory(weight_bytes(net, net.weights) * (5 if training else 3), f"the weights of {net.name}")
    weights, arrays = dict(load_weights(net, None)), _random_arrays(net, sizes)

    def subject(engine: Engine) -> Callable[[], object]:
        if not training:
            executor = Executor(net, weights, engine)
            return partial(executor.run, {name: arrays[name] for name in net.inputs})
        # With a rate of 0, every step does the same work.
        return partial(Stepper(net, weights, Optimizer(), engine).step, arrays, 0)

    return _profile(subject, engine)


def _random_arrays(net: CheckedNet, sizes: Mapping[str, int]) -> dict[str, np.ndarray]:
    random, arrays = np.random.default_rng(0), {}
    for name, value in (net.inputs | net.targets).items():
        shape = [dims.evaluate(size, sizes) for size in value.shape]
        # Integers are the largest that they may be, so that no sequence is cut short.
        highs = [dims.evaluate(limit.high, sizes) for limit in net.ranges if limit.name == name]
        whole = np.full(shape, min(highs, default=1), value.dtype)
        arrays[name] = random.random(shape, np.float32) if value.dtype == "float32" else whole
    return arrays


def _profile(subject: Callable[[Engine], Callable[[], object]], engine: Engine) -> Profile:
    """`subject` makes a function that does one run or one training step."""
    milliseconds = median_time(subject(engine), _SECONDS) * 1000
    operators: Counter[tuple[str, str]] = Counter()
    with scratch_folder() as folder:
        recorder = _Recorder(
            **{each.name: getattr(engine, each.name) for each in fields(Engine)}, folder=folder
        )
        run = subject(recorder)
        # The first runs allocate memory.
        run(), run()
        start = time.time_ns()
        for _ in range(_PROFILED_RUNS):
            run()
        for session in recorder.loaded:
            since = (start - session.native.get_profiling_start_time_ns()) / 1000
            events = json.loads(Path(session.native.end_profiling()).read_bytes())
            for block, kind, microseconds in _own_times(
                [e for e in events if e["cat"] == "Node" and e["ts"] >= since]
            ):
                operators[block, kind] += microseconds / 1000 / _PROFILED_RUNS  # type: ignore[assignment]
    methods = {path: name for each in reversed(recorder.lowered) for path, name in each.methods.items()}
    return Profile(milliseconds, operators, methods)


def _own_times(events: list[dict[str, Any]]) -> Iterator[tuple[str, str, float]]:
    for event in events:
        kind = event["args"]["op_name"]
        # The time of these is that of their bodies, whose nodes have events of their own.
        if kind not in ("Scan", "If"):
            block = re.match(r"(?:fused )?([\w.]*)/", event["name"])
            yield block[1] if block else "", kind, event["dur"]
