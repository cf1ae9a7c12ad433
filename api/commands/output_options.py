"""The `-o` option of the commands that write one file, and what commands say on standard error."""

import argparse
import os
import sys

from netc.spec.diagnostics.render import printable
from netc.spec.support.options import OptionError

# A slip of the shell's completion after `-o` must not replace a spec, or a model with its outputs.
_KINDS = {
    ".net": "a spec",
    ".onnx": "a model",
    ".safetensors": "weights",
    ".npz": "arrays",
    ".npy": "an array",
}


def add_output(
    parser: argparse.ArgumentParser, metavar: str, required: bool = False, long: str = "--output"
) -> None:
    parser.add_argument(
        "-o", long, dest="output", metavar=metavar, required=required, help="the file to write"
    )


def spare_inputs(output: str, suffix: str, *inputs: str | None) -> None:
    """Refuses an output that is named like another kind of file than `suffix`, or is one of the inputs."""
    named = os.path.splitext(output)[1].lower()
    if named != suffix and named in _KINDS:
        raise OptionError(f"-o {output} is a name for {_KINDS[named]}; this command writes {suffix}")
    for path in inputs:
        if path and os.path.exists(path) and os.path.exists(output) and os.path.samefile(path, output):
            raise OptionError(f"-o {output} would overwrite an input")


def note(text: str) -> None:
    print("note:", printable(text), file=sys.stderr)


def say_written(output: str, what: str = "") -> None:
    print(printable(f"wrote {output}{what and f': {what}'}"), file=sys.stderr)
