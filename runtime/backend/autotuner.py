"""`--tune`: times each convolution's methods on this machine, in place of the cost model."""

import hashlib
import platform
from contextlib import suppress
from pathlib import Path

import numpy as np

from netc.compiler.targets.cpu.conv.methods import Convolution, Method, candidates
from netc.compiler.targets.cpu.conv.trials import trial_graph
from netc.compiler.targets.cpu.hwnc import fixed
from netc.runtime.backend.devices import CPU
from netc.runtime.backend.session import RUNTIME_VERSION, graph_session
from netc.runtime.profiling import median_time
from netc.spec.support.errors import NetcError
from netc.spec.support.files import atomic
from netc.spec.support.folders import cache_folder

_SECONDS = 0.03
# A method that the cost model puts this many times behind the best is not worth timing.
_HOPELESS = 2.0


class Autotuner:
    """A Timer. It keeps each time in the user's cache, so that a second run chooses as the first did."""

    def __init__(self) -> None:
        processor = platform.processor()
        with suppress(OSError):
            processor += "".join(
                sorted(
                    {
                        line
                        for line in Path("/proc/cpuinfo").read_text().splitlines()
                        if line.startswith(("model name", "flags"))
                    }
                )
            )
        self._machine = f"{platform.machine()} {processor} {RUNTIME_VERSION}"

    def __call__(self, conv: Convolution, method: Method | None, estimate: float) -> float:
        estimates = dict(candidates(conv))
        if method is not None and estimates[method] > _HOPELESS * min(estimates.values()):
            return float("inf")
        path = (
            cache_folder()
            / "tuning"
            / hashlib.sha256(repr((self._machine, conv, method)).encode()).hexdigest()[:32]
        )
        with suppress(OSError, ValueError):
            return float(path.read_text())
        nanoseconds = _measure(conv, method)
        with suppress(NetcError), atomic(path) as partial:
            partial.write_text(repr(nanoseconds))
        return nanoseconds


def _measure(conv: Convolution, method: Method | None) -> float:
    graph, kernels, overhead = trial_graph(conv, method)
    random = np.random.default_rng(0)
    arrays = {name: random.random(fixed(x.shape), np.float32) for name, x in (graph.inputs | kernels).items()}
    session = graph_session(graph, arrays, CPU, conv.threads)
    return median_time(lambda: session.run(arrays), _SECONDS) * 1e9 * conv.threads - overhead
