import os
from typing import NamedTuple

import pytest

os.environ["ORT_DISABLE_TELEMETRY"] = "1"


class Result(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def cli(capsys):
    """Runs the command line in this process: cli("check", path) gives its status, out and err."""
    from netc.cli import main

    def run(*words):
        capsys.readouterr()
        try:
            status = main([str(word) for word in words])
        except SystemExit as stop:
            status = stop.code
        return Result(status, *capsys.readouterr())

    return run


@pytest.fixture(autouse=True)
def features(tmp_path, monkeypatch):
    """The folder of cached features: a new one for each test, on a disk that need not have much room."""
    monkeypatch.setattr("netc.runtime.training.feature_cache.cache_folder", lambda: tmp_path / "cache")
    monkeypatch.setattr("netc.runtime.training.feature_cache.SPARE_BYTES", 0)
    return tmp_path / "cache" / "features"


@pytest.fixture
def user(cli, tmp_path, monkeypatch):
    """Gives commands in a new working folder."""
    from user_runs import User

    monkeypatch.chdir(tmp_path)
    return User(cli)
