"""Runs a graph on the cpu and portable targets, and compares the two."""

import numpy as np

from netc.compiler import pipeline
from netc.compiler.targets.cpu.target import Cpu
from netc.runtime.backend.engine import Engine


def compare(graph, weights, feeds, timer=None, batch=2, threads=2):
    """Gives the cpu target's graph."""
    lowered = pipeline.lower(graph, Cpu(timer=timer), {"N": batch}, threads)
    assert_portable_result(graph, [lowered], weights, feeds)
    return lowered


def assert_portable_result(graph, lowerings, weights, feeds):
    expected = Engine().load(pipeline.lower(graph, "portable", {}), weights, 1).run(feeds)
    # The gradient of a bias before a batch norm is zero but for rounding.
    floor = 1e-6 * max(np.abs(array).max() for array in expected.values())
    for lowered in lowerings:
        found = Engine().load(lowered, weights, 1).run(feeds)
        for name, array in expected.items():
            tolerance = 1e-4 * np.abs(array).max() + floor
            np.testing.assert_allclose(found[name], array, rtol=0, atol=tolerance, err_msg=name)
