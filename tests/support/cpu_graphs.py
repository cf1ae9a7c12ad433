"""Runs a graph on the cpu and portable targets, and compares the two."""

import numpy as np

from netc.compiler import pipeline
from netc.runtime.backend.devices import CPU
from netc.runtime.backend.session import graph_session


def compare(graph, weights, feeds, timer=None, batch=2, threads=2):
    """Gives the cpu target's graph."""
    lowered = pipeline.lower(graph, "cpu", {"N": batch}, timer, threads)
    expected = graph_session(pipeline.lower(graph, "portable", {}), weights, CPU, 1).run(feeds)
    found = graph_session(lowered, weights, CPU, 1).run(feeds)
    # The gradient of a bias before a batch norm is zero but for rounding.
    floor = 1e-6 * max(np.abs(array).max() for array in expected.values())
    for name, array in expected.items():
        tolerance = 1e-4 * np.abs(array).max() + floor
        np.testing.assert_allclose(found[name], array, rtol=0, atol=tolerance, err_msg=name)
    return lowered
