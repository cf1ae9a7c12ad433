"""Tensors that are alive together never share memory."""

from itertools import combinations

import numpy as np

from netc.compiler.parallel.memory_planning import Lifetime, plan_memory


def test_only_tensors_that_never_meet_overlap():
    rng = np.random.default_rng(0)
    needs = {i: Lifetime(rng.integers(1, 50), *sorted(rng.integers(0, 30, 2))) for i in range(80)}
    offsets, floats = plan_memory(needs)
    cells = {i: set(range(offsets[i], offsets[i] + need.size)) for i, need in needs.items()}
    for a, b in combinations(needs, 2):
        meet = max(needs[a].first, needs[b].first) <= min(needs[a].last, needs[b].last)
        assert not (meet and cells[a] & cells[b])
    assert max(map(max, cells.values())) < floats < sum(need.size for need in needs.values())
