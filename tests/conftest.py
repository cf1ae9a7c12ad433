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
