"""The autotuner: times each convolution's methods on this machine, in place of the cost model."""

import hashlib
import statistics
import time
from collections.abc import Callable
from contextlib import suppress

import numpy as np

from netc.compiler.targets.cpu.conv.methods import Convolution, Method, candidates
from netc.compiler.targets.cpu.conv.trials import trial_graph
from netc.compiler.targets.cpu.hwnc import fixed
from netc.runtime.backend.resources import processor_identity
from netc.runtime.backend.session import RUNTIME_VERSION, Settings, graph_session
from netc.spec.support.errors import NetcError
from netc.spec.support.files import atomic
from netc.spec.support.folders import cache_folder

_SECONDS = 0.03
# A method that the cost model puts this many times behind the best is not worth timing.
_HOPELESS = 2.0


class Autotuner:
    """A Timer. It keeps each time in the user's cache, so that a second run chooses as the first did."""

    def __init__(self) -> None:
        self._machine = f"{processor_identity()} {RUNTIME_VERSION}"

    def __call__(self, conv: Convolution, method: Method | None, estimate: float) -> float:
        estimates = dict(candidates(conv))
        if method is not None and estimates[method] > _HOPELESS * min(estimates.values()):
            return float("inf")
        # A time does not depend on the cost model, which is the convolution's first field.
        key = repr((self._machine, conv[1:], method))
        path = cache_folder() / "tuning" / hashlib.sha256(key.encode()).hexdigest()[:32]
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
    session = graph_session(graph, arrays, Settings(threads=conv.threads))
    return median_time(lambda: session.run(arrays), _SECONDS) * 1e9 * conv.threads - overhead


def median_time(run: Callable[[], object], seconds: float) -> float:
    """Of three runs or more, after two that warm up."""
    run(), run()
    times: list[float] = []
    while len(times) < 3 or sum(times) < seconds:
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return statistics.median(times)
