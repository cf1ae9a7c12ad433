"""Starts `netc train` under a real mpiexec. NETC_TEST_MPIEXEC names another than the one beside Python."""

import importlib.util
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

_SEARCH = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", "")])
MPIEXEC = os.environ.get("NETC_TEST_MPIEXEC") or shutil.which("mpiexec", path=_SEARCH)
needs_mpi = pytest.mark.skipif(
    not (MPIEXEC and importlib.util.find_spec("mpi4py")), reason="needs mpiexec and mpi4py"
)

# Without these, Open MPI refuses to run in a container, or more ranks than there are cores.
_OPEN_MPI = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
}


def start(ranks, *words, before="pass"):
    """Each rank runs the Python statements `before`, and then the command."""
    program = f"import os, sys\n{before}\nfrom netc.cli import main\nsys.exit(main())"
    command = [
        *shlex.split(MPIEXEC),
        "-n",
        str(ranks),
        sys.executable,
        "-c",
        program,
        "train",
        *map(str, words),
    ]
    pipe = subprocess.PIPE
    return subprocess.Popen(
        command, stdin=subprocess.DEVNULL, stdout=pipe, stderr=pipe, text=True, env=os.environ | _OPEN_MPI
    )


def finish(job):
    """The job's status, output and errors. One that hangs fails the test."""
    try:
        out, err = job.communicate(timeout=120)
    finally:
        job.terminate()
    return job.returncode, out, err


def at_step(rank, step, action):
    """Statements for `before` that have one rank do something just before a step."""
    return f"""
import signal
from mpi4py import MPI
from netc.runtime.step.stepper import Stepper
from netc.spec.support.errors import NetcError
step = Stepper.step
def sabotaged(self, *arguments):
    if (MPI.COMM_WORLD.rank, self.steps) == ({rank}, {step}):
        {action}
    return step(self, *arguments)
Stepper.step = sabotaged
"""
