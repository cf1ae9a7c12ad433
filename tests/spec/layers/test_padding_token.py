"""The vector of an embedding's padding token starts as zeros."""

import numpy as np
import pytest
from marked_specs import build

from netc.runtime.weights.initial import BLOCK, draw

WIDTH = 1000


@pytest.mark.parametrize("init", ["default", "ones"])
@pytest.mark.parametrize("token", [0, BLOCK // WIDTH, 4999], ids=["first", "across two blocks", "last"])
def test_only_its_row_is_zero(token, init):
    net = build(
        f'input x: int64[N]\noutput y = x -> e: embedding(5000, {WIDTH}, "{init}", padding = {token})'
    )
    parts = [draw(net.weight("e.weight"), 0, *ends) for ends in [(0, BLOCK), (BLOCK, 5000 * WIDTH)]]
    table = np.concatenate(parts).reshape(5000, WIDTH)
    assert not table[token].any()
    assert np.count_nonzero(table, axis=1)[np.arange(5000) != token].min() >= WIDTH - 1
