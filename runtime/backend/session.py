"""ONNX Runtime sessions. No other module imports onnxruntime before this one has turned its telemetry off."""

import math
import os
import re
import weakref
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple, cast

import numpy as np

# The official wheels report usage by default, and read this only when they are imported.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

from netc.compiler.targets.base import TESTED_INPUTS
from netc.runtime.backend.devices import CPU, Device
from netc.runtime.backend.outliers import has_outliers
from netc.runtime.backend.resources import release_free_memory
from netc.spec.ir import dims
from netc.spec.ir.graph import Graph
from netc.spec.support.errors import NetcError
from netc.spec.support.files import scratch_folder
from netc.spec.support.options import option

try:
    import onnxruntime as onnxruntime

    RUNTIME_VERSION: str = onnxruntime.__version__
except (ImportError, AttributeError) as error:
    # Uninstalling one of onnxruntime and onnxruntime-gpu takes the other's files with it.
    raise NetcError(
        "ONNX Runtime is missing or incomplete",
        "pip uninstall -y onnxruntime onnxruntime-gpu, and then install one of the two",
    ) from error

# The element type and the shape of each input or output.
Arguments = dict[str, tuple[str, tuple[int | str, ...]]]
# A serialised model, and the bytes of its external data files by name.
InMemory = tuple[bytes, Mapping[str, np.ndarray]]
_TYPES = {"tensor(float)": "float32", "tensor(double)": "float64"}
_FATAL_ONLY = 4
_SPIN_MICROSECONDS = "300"
_SMALL_FLOATS = 20_000_000
# After each of its optimisers that changes anything, ONNX Runtime infers all the graph's types again.
_TIDYING = {
    "CommonSubexpressionElimination",
    "ConstantFolding",
    "ConstantSharing",
    "Level1_RuleBasedTransformer",
    "MatMulAddFusion",
    "MatMulScaleFusion",
    "ReshapeFusion",
}

_SESSIONS: weakref.WeakSet[Any] = weakref.WeakSet()


def _keep_sessions() -> None:
    """Freeing a session waits for its threads, and a forked process has none of them."""
    import ctypes

    for native in _SESSIONS:
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(native))


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_keep_sessions)


@contextmanager
def reworded(what: str) -> Iterator[None]:
    try:
        yield
    except NetcError:
        raise
    except Exception as error:
        # Its exceptions share no base class, and wrap the cause in source paths and C++ signatures.
        cause = re.split(r"Status Message: |was false\. | failed:", str(error).strip())[-1].split("\n")[0]
        if "cuDNN is unavailable" in cause:
            from netc.runtime.backend.cuda import missing_libraries

            raise missing_libraries(["cuDNN"]) from error
        if failure := re.search(r"CU\w+ failure [^;]*", cause):
            cause = failure[0].strip()
        if "out of memory" in cause or "allocat" in cause or "bad_alloc" in cause:
            raise NetcError(f"{what}: there is not enough memory", "use a smaller batch") from error
        if re.search("external (data|initializer)|cannot get file size", cause, re.IGNORECASE):
            raise NetcError(
                f"{what}: the data file with its weights is missing, cut short or outside its folder",
                "keep the data file beside the model, under the name that it was written with",
            ) from error
        raise NetcError(
            f"{what}: {re.sub(r'^.ONNXRuntimeError. : .*? : .*? : ', '', cause)[:300]}"
        ) from error


def require(device: Device) -> None:
    """Refuses a GPU that cannot be used."""
    from netc.runtime.backend.cuda import require_gpu

    require_gpu(onnxruntime, device.index)


class Settings(NamedTuple):
    """How ONNX Runtime is to run one session."""

    device: Device = CPU
    threads: int = 1
    # Whether float32 products on a GPU may round their factors to 10 bits.
    tf32: bool = False
    profile: Path | None = None
    # CUDA graph capture. The session is then run through one Call, whose first run may compute several times.
    capture: bool = False
    # Freeing each tensor after its last use, in the order written, halves a training step's peak memory.
    frees_early: bool = False
    # One block for all tensors makes each node faster, but comes on top of the first run's memory.
    one_block: bool = True
    # Whether ONNX Runtime looks for what netc's passes have mostly done already. In a graph of many stages,
    # that takes a third of the loading and makes no step faster.
    tidies: bool = True

    def for_training(self, graph: Graph) -> "Settings":
        """The settings for this gradient graph. An update works in place, so it cannot be captured."""
        from netc.compiler.parallel.stages import STAGE
        from netc.compiler.targets.graph_capture import can_capture

        if not self.device.is_host:
            return self._replace(capture=self.profile is None and can_capture(graph))
        floats = sum(dims.product(y.shape) for node in graph.nodes() for y in node.outputs)
        is_small = isinstance(floats, int) and floats <= _SMALL_FLOATS
        return self._replace(frees_early=True, one_block=is_small, tidies=STAGE not in graph.inputs)


class Session:
    """A loaded model. `run` may be called from several threads at once."""

    def __init__(self, source: Path | InMemory, settings: Settings) -> None:
        options = onnxruntime.SessionOptions()
        options.log_severity_level = _FATAL_ONLY
        options.intra_op_num_threads = settings.threads
        # Idle workers spin, which slows down whatever runs next. `session.force_spinning_stop` is no cure:
        # it puts them to sleep after every step of a Scan, and halves the speed.
        options.add_session_config_entry("session.intra_op.spin_duration_us", _SPIN_MICROSECONDS)
        options.enable_mem_pattern = settings.one_block
        if settings.frees_early:
            options.enable_mem_reuse = False
            options.execution_order = onnxruntime.ExecutionOrder.PRIORITY_BASED
        if settings.profile is not None:
            options.enable_profiling, options.profile_file_prefix = True, str(settings.profile)
        self.device, self.bound = settings.device, False
        if not self.device.is_host:
            from netc.runtime.backend.cuda import open_on_gpu

            assert isinstance(source, Path)
            self.native, self.captured = open_on_gpu(onnxruntime, source, options, settings)
        else:
            providers, self.captured = ["CPUExecutionProvider"], False
            model = str(source) if isinstance(source, Path) else _in_place(source, options)
            self.native = onnxruntime.InferenceSession(
                model,
                options,
                providers,
                enable_fallback=0,
                disabled_optimizers=None if settings.tidies else _TIDYING,
            )
            # It reads these arrays for as long as it lives.
            self.native.source = source
        _SESSIONS.add(self.native)
        self.inputs = _arguments(self.native.get_inputs())
        self.outputs = _arguments(self.native.get_outputs())
        self.metadata: dict[str, str] = dict(self.native.get_modelmeta().custom_metadata_map)
        self._tested = self.inputs.keys() & self.metadata.get(TESTED_INPUTS, "").split()

    def run(self, arrays: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        assert not self.captured
        for name in self._tested:
            if has_outliers(arrays[name]):
                raise NetcError(
                    f"`{name}` has values far above the rest, which this file's convolutions would spread",
                    f"run the spec with its weights, or compile it with {option('target', 'portable')}",
                )
        with reworded("the model cannot run on this input"):
            results = self.native.run(None, {name: arrays[name] for name in self.inputs})
        return dict(zip(self.outputs, results, strict=True))


def _in_place(source: InMemory, options: Any) -> bytes:
    """Has the session read its weights where they are, with no copy and no packing. Gives the model."""
    model, files = source
    options.add_session_config_entry("session.use_external_initializer_file_buffers_directly", "1")
    options.add_session_config_entry("session.disable_prepacking", "1")
    if files:
        arrays = list(files.values())
        options.add_external_initializers_from_files_in_memory(list(files), arrays, list(map(len, arrays)))
    return model


def _arguments(arguments: Any) -> Arguments:
    return {
        a.name: (
            _TYPES.get(a.type, a.type.removeprefix("tensor(").removesuffix(")")),
            tuple(size or "" for size in a.shape),
        )
        for a in arguments
    }


def file_session(path: str | os.PathLike[str], settings: Settings) -> Session:
    if not os.path.isfile(path):
        raise NetcError(f"cannot read {path}: there is no such file")
    if not os.access(path, os.R_OK):
        raise NetcError(f"cannot read {path}: permission denied")
    with reworded(f"{path} is damaged, or no ONNX model that this ONNX Runtime can load"):
        return Session(Path(path), settings)


def graph_session(graph: Graph, weights: Mapping[str, np.ndarray], settings: Settings) -> Session:
    from netc.compiler.onnx.files import write_model

    # Through a file, so that the weights are in memory only once, and may pass 2 GiB.
    with scratch_folder() as folder:
        write_model(graph, weights, path := folder / "model.onnx")
        with reworded(f"ONNX Runtime cannot load `{graph.name}`"):
            session = Session(path, settings)
    release_free_memory()
    return session


def brief_session(graph: Graph, weights: Mapping[str, np.ndarray], threads: int) -> Session:
    """A session on the CPU that starts sooner than `graph_session`'s, but runs products more slowly."""
    from netc.compiler.onnx.in_memory import model_in_memory

    model = model_in_memory(graph, weights)
    with reworded(f"ONNX Runtime cannot load `{graph.name}`"):
        return Session(model, Settings(threads=threads))


class Buffer:
    """An array on a device, which sessions read and write in place."""

    def __init__(self, data: np.ndarray, device: Device) -> None:
        self.device, self.dtype, self.size = device, data.dtype, data.size
        # On the CPU this shares the array's memory.
        self._value = onnxruntime.OrtValue.ortvalue_from_numpy(data, device.kind, device.index)
        self._data = data if device.is_host else None
        self.address: int = self._value.data_ptr()

    def read(self) -> np.ndarray:
        """The content; on the CPU, the memory itself."""
        return self._value.numpy() if self._data is None else self._data

    def write(self, data: np.ndarray) -> None:
        if self._data is None:
            self._value.update_inplace(data)
        elif data is not self._data:
            self._data[...] = data

    def copy(self, source: "Buffer") -> None:
        """Takes the content of another buffer on the same device, without leaving it."""
        if self._data is None:
            self._value.update_inplace(source._value)
        else:
            self.write(source.read())


class Call:
    """A session with its inputs and outputs bound to memory, so that running it copies nothing."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._binding = session.native.io_binding()
        # A captured graph touches only the GPU memory that it was captured with. So each batch is copied into
        # the same place, and each output for the host is fetched from a place of its own.
        self._staged: dict[str, Any] = {}
        self._fetched: list[tuple[Buffer, np.ndarray]] = []
        if session.captured:
            assert not session.bound, "a captured graph would ignore these bindings"
        session.bound = True

    def bind(self, name: str, buffer: Buffer, offset: int = 0, shape: tuple[int, ...] | None = None) -> None:
        """Binds an input or output to the part of a buffer that starts `offset` values in."""
        session = self._session
        bind = self._binding.bind_input if name in session.inputs else self._binding.bind_output
        if shape is None:
            shape = cast(tuple[int, ...], (session.inputs.get(name) or session.outputs[name])[1])
        if session.captured and buffer.device.is_host:
            assert name in session.outputs
            host = buffer.read()[offset : offset + math.prod(shape)]
            buffer, offset = Buffer(host, session.device), 0
            self._fetched.append((buffer, host))
        address = buffer.address + offset * buffer.dtype.itemsize
        bind(name, buffer.device.kind, buffer.device.index, buffer.dtype, shape, address)

    def feed(self, arrays: Mapping[str, np.ndarray]) -> None:
        """Gives inputs that are not bound to a buffer. They stay until they are given again."""
        if self._session.captured:
            self._stage(arrays)
        else:
            for name, array in arrays.items():
                self._binding.bind_cpu_input(name, array)

    def run(self, arrays: Mapping[str, np.ndarray]) -> None:
        with reworded("the model cannot run on this batch"):
            self.feed(arrays)
            self._session.native.run_with_iobinding(self._binding)
            for buffer, host in self._fetched:
                host[...] = buffer.read()

    def _stage(self, arrays: Mapping[str, np.ndarray]) -> None:
        for name, array in arrays.items():
            if name in self._staged:
                self._staged[name].update_inplace(array)
            else:
                kind, index = self._session.device
                self._staged[name] = onnxruntime.OrtValue.ortvalue_from_numpy(array, kind, index)
                self._binding.bind_ortvalue_input(name, self._staged[name])
        self._binding.synchronize_inputs()
