"""Which sessions a model loads and keeps, and that its results do not depend on them."""

import itertools
import weakref
from unittest import mock

import numpy as np
import pytest

import netc
from netc.runtime.backend import dispatch, session, session_pool
from netc.runtime.backend.engine import Engine

NET = """net n {
  input x: [N, 8, H, W]
  output y = x -> conv(64, 3, pad = 1) -> relu -> conv(64, 3, pad = 1) -> relu -> global_avgpool -> dense(300)
}"""


def images(batch, side):
    return np.random.default_rng(side).random((batch, 8, side, side), np.float32)


@pytest.fixture
def sessions(monkeypatch):
    """A weak reference to each session that is loaded from now on, the brief ones aside."""
    loaded, load = [], Engine.load

    def recording(*arguments, **named):
        loaded.append(weakref.ref(made := load(*arguments, **named)))
        return made

    monkeypatch.setattr(Engine, "load", recording)
    return loaded


@pytest.fixture
def tight(monkeypatch):
    """Gives a small net the budget of a large one."""
    monkeypatch.setattr(session_pool, "_LEAST_BUDGET", 0)
    monkeypatch.setattr(session_pool, "_NODE_BYTES", 0)
    monkeypatch.setattr(session_pool, "_LIVE_TENSORS", 0)
    monkeypatch.setattr(dispatch, "_FEW_WEIGHTS", 0)


def alive(sessions):
    return sum(each() is not None for each in sessions)


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("compiling", [0, 30, 10_000])
def test_many_shapes_share_few_sessions_and_give_the_same_results(
    threads, compiling, tight, monkeypatch, request
):
    net, shapes = netc.parse(NET), list(itertools.product((9, 12, 16, 24), (1, 2, 5, 8)))
    portable = net.compile(target="portable", threads=1)
    expected = {shape: portable.run(images(*shape[::-1]))["y"] for shape in shapes}
    monkeypatch.setattr(dispatch, "_COMPILED_NODE", 0)
    monkeypatch.setattr(dispatch, "_COMPILED_WEIGHT", compiling)
    sessions, model = request.getfixturevalue("sessions"), net.compile(threads=threads)
    for turn, (side, batch) in enumerate(shapes * 2):
        np.testing.assert_allclose(model.run(images(batch, side))["y"], expected[side, batch], atol=1e-5)
        assert turn < 4 or alive(sessions) <= 3
    assert compiling < 10_000 or len(sessions) <= 6


def test_a_frequent_shape_earns_a_session_among_many(sessions):
    model = netc.parse(NET).compile(threads=1)
    for side in range(8, 20):
        model.run(images(1, side))
    before = len(sessions)
    for _ in range(3):
        model.run(images(1, 90))
    assert len(sessions) == before
    for _ in range(20):
        model.run(images(1, 90))
    assert len(sessions) == before + 1


def test_outliers_do_not_spread_in_any_session(tight):
    text = "net n { input x: [N, 32, H, W]  output y = x -> conv(32, 3, pad = 1) }"
    model, portable = netc.parse(text).compile(threads=2), netc.parse(text).compile(target="portable")
    for side, batch in itertools.product((24, 28, 32), (8, 4)):
        x = np.random.default_rng(0).random((batch, 32, side, side), np.float32)
        model.run(x)
        x[0, 0, 0, 0] = 1e9
        np.testing.assert_allclose(model.run(x)["y"][..., 2:, :], portable.run(x)["y"][..., 2:, :], atol=1e-4)


def test_a_short_job_compiles_nothing_and_writes_no_file(sessions):
    model, x = netc.parse(NET).compile(), images(2, 16)
    with mock.patch.object(session, "scratch_folder", side_effect=AssertionError):
        brief = model.predict(x).outputs["y"]
    assert not sessions
    np.testing.assert_allclose(brief, model.run(x)["y"], atol=1e-5)
    assert sessions


def test_a_long_job_or_many_short_ones_are_compiled_for(sessions):
    netc.parse(NET).compile(threads=1).predict(images(200, 32))
    assert len(sessions) == 1
    model = netc.parse(NET).compile(threads=1)
    model.predict(images(10, 32))
    assert len(sessions) == 1
    for _ in range(20):
        model.predict(images(10, 32))
    assert len(sessions) == 2


def test_a_target_that_was_asked_for_also_runs_a_short_job(sessions):
    netc.parse(NET).compile(target="cpu").predict(images(1, 16))
    assert sessions
