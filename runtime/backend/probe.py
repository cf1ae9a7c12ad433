"""Finds out whether this ONNX Runtime has the blocked kernels, which are internal to it, and their width.

Their layout differs by processor, is absent on some, and may change. So a tiny case with each kind of use
is computed with them, for each known width, and compared with what standard operators give.
"""

from functools import cache

import numpy as np

from netc.compiler.passes.finish import finish
from netc.compiler.targets.cpu.blocked.trial import blocked_trial, trial
from netc.runtime.backend.session import Settings, graph_session
from netc.spec.ir import dims
from netc.spec.support.errors import NetcError

_WIDTHS = (16, 8)


@cache
def block_width() -> int:
    """The floats to a block, or 0."""
    graph, random = trial(), np.random.default_rng(0)
    arrays = {
        name: random.standard_normal([dims.evaluate(n, {}) for n in x.shape], np.float32)
        for name, x in graph.inputs.items()
    }
    expected = graph_session(finish(graph), {}, Settings()).run(arrays)
    for width in _WIDTHS:
        try:
            found = graph_session(blocked_trial(graph, width), {}, Settings()).run(arrays)
        except NetcError:
            continue
        if all(np.abs(found[name] - y).max() <= 1e-4 * np.abs(y).max() for name, y in expected.items()):
            return width
    return 0
