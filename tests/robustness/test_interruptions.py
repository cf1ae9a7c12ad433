"""Kills, Ctrl-C and closed pipes. tests/training has those that a training run must resume from."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from fault_samples import NETC, TRAIN, contents, netc

from netc.spec.support.files import atomic, scratch_folder

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs signals and locks")
# Sends a signal to itself at the first audit event with this name whose arguments hold this text.
SIGNALLED = """
import os, signal, sys
number, name, text, *words = sys.argv[1:]
signal.signal(signal.SIGINT, signal.default_int_handler)
def watch(event, arguments):
    global name
    if event == name and text in str(arguments[0]):
        name = None
        os.kill(os.getpid(), int(number))
sys.addaudithook(watch)
from netc.cli import main
from netc.compiler.onnx import files
files.LARGEST_FILE = int(os.environ.get("LARGEST_FILE", files.LARGEST_FILE))
sys.exit(main(words))
"""


def signalled(number, event, text, command, **environment):
    words = [sys.executable, "-c", SIGNALLED, str(int(number)), event, text, *command.split()]
    return subprocess.run(words, capture_output=True, text=True, env=os.environ | environment)


@pytest.mark.parametrize("largest", ["100000", "2000"], ids=["one file", "with a data file"])
def test_a_killed_compile_leaves_the_earlier_model_and_the_next_tidies_up(cli, samples, largest):
    command = "compile small.net -o out/m.onnx --seed {}"
    assert signalled(0, "", "", command.format(1), LARGEST_FILE=largest).returncode == 0
    before = contents(Path("out"))
    assert len(before) == 1 + (largest == "2000")
    for partial in {"/.m.onnx.netc", "m.onnx"} if len(before) == 2 else {"m.onnx"}:
        killed = signalled(signal.SIGKILL, "os.rename", partial, command.format(2), LARGEST_FILE=largest)
        assert killed.returncode == -signal.SIGKILL
        assert before.items() < contents(Path("out")).items()
        assert cli("run", "out/m.onnx", "images.npy").status == 0
    signalled(0, "", "", command.format(1), LARGEST_FILE=largest)
    assert contents(Path("out")) == before


def test_the_temporary_files_of_a_killed_run_are_removed_by_the_next(samples):
    (folder := samples / "temporary").mkdir()
    (folder / "netc-main").mkdir()
    (folder / "netc-main" / "mine.net").touch()
    command = "run small.net images.npy"
    signalled(signal.SIGKILL, "shutil.rmtree", "netc-scratch", command, TMPDIR=str(folder))
    assert len(contents(folder)) == 2
    assert netc(command, env=os.environ | {"TMPDIR": str(folder)}).returncode == 0
    assert [path.name for path in contents(folder)] == ["mine.net"]


def test_files_that_another_process_is_writing_are_left_alone(samples):
    with atomic("m.onnx") as partial, scratch_folder() as folder:
        partial.write_text("later")
        (folder / "file").write_text("in use")
        assert netc("compile small.net run/model.onnx -o m.onnx").returncode == 0
        assert (folder / "file").exists()
    assert Path("m.onnx").read_text() == "later"


@pytest.mark.parametrize(
    ("event", "text", "command"),
    [
        ("import", "netc.commands.spec_options", "summary small.net"),
        ("os.rename", "model.onnx", "compile small.net -o run/model.onnx"),
        ("os.rename", "out.npz", "run small.net images.npy -o out.npz"),
        ("open", "data.npz", f"{TRAIN} --overwrite"),
    ],
)
def test_ctrl_c_ends_a_command_quietly_and_changes_no_file(samples, event, text, command):
    before = contents(samples)
    done = signalled(signal.SIGINT, event, text, command)
    assert done.returncode == 130 and "Traceback" not in done.stderr
    assert contents(samples) == before


def test_ctrl_c_ends_the_language_server():
    pytest.importorskip("pygls")
    request = b'{"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": {"capabilities": {}}}'
    with subprocess.Popen([*NETC, "lsp"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as server:
        server.stdin.write(b"Content-Length: %d\r\n\r\n%s" % (len(request), request))
        server.stdout.read(1)
        server.send_signal(signal.SIGINT)
        assert server.wait(30) == -signal.SIGINT


@pytest.mark.parametrize("command", ["summary small.net", "draw small.net --format dot", f"{TRAIN} --resume"])
def test_a_reader_that_has_gone_ends_a_command_quietly(samples, command):
    reading, writing = os.pipe()
    os.close(reading)
    done = netc(command, capture_output=False, stdout=writing, stderr=subprocess.PIPE)
    os.close(writing)
    assert done.returncode == 141 and "rror" not in done.stderr


def test_a_closed_output_is_no_error():
    done = netc("zoo", "sh", "-c", '"$@" >&-', "sh")
    assert (done.returncode, done.stderr) == (0, "")
