"""Full and read-only disks. Each fault is real, so each runs in a process of its own."""

import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from fault_samples import NETC, TRAIN, contents, netc

from netc.spec.support.files import atomic

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's mounts and limits")
WRITERS = [
    "compile small.net -o run/model.onnx",
    "init small.net -o run/weights.safetensors",
    "run run/model.onnx images.npy -o run/out.npz",
    "draw small.net -o run/net.dot",
    f"{TRAIN} --epochs 3 --resume",
]
# Runs each command, and prints its status.
ALL = "import sys; from netc.cli import main; print(*[main(c.split()) for c in sys.argv[1:]])"


def works(*words):
    return shutil.which(words[0]) and not subprocess.run(words, capture_output=True).returncode


def assert_refusals(done, *reasons):
    errors = [line for line in done.stderr.splitlines() if line.startswith("error: ")]
    assert done.stdout.split() == ["1"] * len(WRITERS) and len(errors) == len(WRITERS), done.stderr
    assert all("run" in error and any(reason in error for reason in reasons) for error in errors), errors


@pytest.fixture
def on_small_disk(samples):
    """Runs a script in a mount namespace, where `disk` is a file system of 64 kB."""
    Path("disk").mkdir()
    start = ["unshare", "--mount", *["--map-root-user"] * (os.geteuid() != 0), "sh", "-c"]
    mount = "mount -t tmpfs -o size=64k none disk"
    if not works(*start, mount):
        pytest.skip("cannot mount a file system here")
    return lambda script: subprocess.run([*start, f"{mount}; {script}"], capture_output=True, text=True)


def test_a_full_disk_leaves_earlier_files_whole(on_small_disk):
    commands = shlex.join([sys.executable, "-c", ALL, *WRITERS])
    done = on_small_disk(
        "cp -r run small.net images.npy data.npz disk; cd disk; cat /dev/zero > filler 2> /dev/null; "
        f"XDG_CACHE_HOME=$PWD/cache {commands}; cp -r run ../after"
    )
    assert_refusals(done, "no space left", "bytes is free")
    assert not subprocess.run(["diff", "-r", "run", "after"]).returncode


def test_a_full_temporary_folder_is_named(on_small_disk):
    command = shlex.join([*NETC, "profile", "small.net", "--set", "hidden=2000"])
    done = on_small_disk(f"TMPDIR=$PWD/disk {command}; echo $?; ls -A disk")
    assert done.stdout == "1\n" and "disk has no room" in done.stderr and "set TMPDIR" in done.stderr


def test_a_write_that_fails_halfway_leaves_earlier_files_whole(samples):
    before = contents(samples)
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100)); "
    done = subprocess.run([sys.executable, "-B", "-c", limit + ALL, *WRITERS], capture_output=True, text=True)
    assert_refusals(done, "file too large")
    assert contents(samples) == before


@pytest.mark.parametrize("protected", ["folder", "files"])
def test_what_is_read_only_stays_as_it_is(samples, protected):
    # Root writes anywhere, until it gives up this right.
    plain = ["setpriv", "--bounding-set=-dac_override", "--inh-caps=-dac_override"] * (os.geteuid() == 0)
    if not works(*plain, "true"):
        pytest.skip("cannot give up root's rights")
    for name in ("out.npz", "net.dot"):
        Path("run", name).write_text("earlier")
    before = contents(samples)
    for path in [Path("run")] if protected == "folder" else Path("run").iterdir():
        path.chmod(0o555)
    done = subprocess.run([*plain, sys.executable, "-c", ALL, *WRITERS], capture_output=True, text=True)
    Path("run").chmod(0o755)
    assert_refusals(done, "permission denied", "read-only")
    assert contents(samples) == before


@pytest.mark.parametrize("unbuffered", ["", "1"])
def test_results_that_cannot_be_printed(unbuffered, monkeypatch):
    monkeypatch.setenv("PYTHONUNBUFFERED", unbuffered)
    with open("/dev/full", "w") as full:
        done = netc("zoo", capture_output=False, stdout=full, stderr=subprocess.PIPE)
    assert (done.returncode, done.stderr) == (1, "error: no space left on device\n")


def test_the_longest_name_can_be_written(tmp_path):
    with atomic(path := tmp_path / ("模" * 85)) as partial:
        partial.write_text("whole")
    assert contents(tmp_path) == {path: b"whole"}
