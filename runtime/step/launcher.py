"""Allocates a training program's blocks, loads its executables, and runs its launches."""

from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from netc.compiler.parallel.memory_planning import line_length
from netc.compiler.program.launches import Block, Executable, Launch
from netc.runtime.backend.devices import CPU
from netc.runtime.backend.engine import Engine
from netc.runtime.backend.session import Buffer, Call, Session
from netc.spec.support.pauses import without_collection


class Launcher:
    """`constants` holds the weights that the graphs do not take as inputs."""

    def __init__(self, engine: Engine, constants: Mapping[str, np.ndarray]) -> None:
        self._engine, self._constants = engine, constants
        self._buffers: dict[tuple[str, int], Buffer] = {}
        self._sessions: dict[Executable, Session] = {}
        self._calls: dict[tuple[Executable, int], Call] = {}
        self._bound: dict[Call, Launch] = {}

    def buffer(self, block: Block) -> Buffer:
        """A block's memory. It moves, and loses its content, only if a later block is larger."""
        key = block.name, block.shard
        if key not in self._buffers or self._buffers[key].size < block.size:
            line = line_length(block.dtype)
            memory = np.zeros(block.size + 2 * line, block.dtype)
            start = -memory.ctypes.data // memory.itemsize % line
            if key in self._buffers:
                self._bound.clear()
            device = CPU if block.on_host else self._engine.device
            self._buffers[key] = Buffer(memory[start:][: block.size or 1], device)
        return self._buffers[key]

    def bind(self, launches: Sequence[Launch]) -> None:
        """Readies launches to run, until others are bound."""
        for block in {binding.block for launch in launches for binding in launch.bindings.values()}:
            self.buffer(block)
        self._load([launch.executable for launch in launches if launch.executable not in self._sessions])
        for launch in launches:
            executable, key = launch.executable, (launch.executable, launch.number)
            if key not in self._calls:
                self._calls[key] = _new_call(self._sessions[executable], launch)
            if self._bound.get(call := self._calls[key]) != launch:
                for name, (block, offset, shape) in launch.bindings.items():
                    call.bind(name, self.buffer(block), offset, shape)
                self._bound[call] = launch

    def _load(self, executables: Sequence[Executable]) -> None:
        """Side by side, since ONNX Runtime takes seconds to load a deep net's gradient graph."""
        engine = self._engine

        def load(each: Executable) -> None:
            self._sessions[each] = engine.load(
                each.graph, self._constants, each.threads, each.gives_gradients
            )

        if executables:
            with (
                without_collection(),
                ThreadPoolExecutor(engine.thread_count if engine.device.is_host else 1) as pool,
            ):
                list(pool.map(load, dict.fromkeys(executables)))

    def run(self, launches: Sequence[Launch], arrays: Mapping[str, np.ndarray]) -> None:
        for executable, number, _, feeds, _ in launches:
            self._calls[executable, number].run({name: arrays[name] for name in feeds})


def _new_call(session: Session, launch: Launch) -> Call:
    """A session wants all its inputs, so those that the launch does not read get blanks."""
    call = Call(session)
    blanks = {
        name: np.empty([size if isinstance(size, int) else 1 for size in shape], dtype)
        for name, (dtype, shape) in session.inputs.items()
        if name not in launch.bindings and name not in launch.feeds
    }
    call.feed(blanks | {name: np.array(number, np.int64) for name, number in launch.constants.items()})
    return call
