"""The files that other programs read: the hooks, the action and the TextMate grammar."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from small_specs import FAULTY, GOOD, WARNED

from netc import grammars
from netc.spec.syntax.parser import lark

ROOT = Path(__file__).parents[2]


def read_yaml(name):
    return pytest.importorskip("yaml").safe_load((ROOT / name).read_text())


def test_each_hook_passes_a_good_file_and_fails_a_bad_one(cli, write):
    for hook in read_yaml(".pre-commit-hooks.yaml"):
        assert re.search(hook["files"], "nets/a.net")
        words = hook["entry"].split()[1:]
        assert (cli(*words, write("a.net", GOOD)).status, cli(*words, write("a.net", "net")).status) == (0, 1)


@pytest.mark.skipif(not shutil.which("bash"), reason="needs bash")
@pytest.mark.parametrize(
    ("text", "inputs", "status"),
    [
        (WARNED, {"paths": "my $(nets)\n"}, 0),
        (WARNED, {"strict": "true"}, 1),
        (FAULTY, {"sarif": "out.sarif"}, 1),
        (GOOD + "\n", {"check-format": "true"}, 1),
        (GOOD, {"args": "--max-macs 1k\n--max-parameters 35"}, 1),
    ],
)
def test_the_actions_script(write, text, inputs, status):
    write("my $(nets)/a.net", text)
    write("netc.py", "raise SystemExit(7)")
    action = read_yaml("action.yml")
    step = action["runs"]["steps"][-1]
    values = {
        f"inputs.{name}": inputs.get(name, entry["default"]) for name, entry in action["inputs"].items()
    }
    values["steps.python.outputs.python-path"] = sys.executable
    env = os.environ | {name: values[value.strip("${} ")] for name, value in step["env"].items()}
    command = ["bash", "--noprofile", "--norc", "-eo", "pipefail", "-c", step["run"]]
    result = subprocess.run(command, env=env | {"RUNNER_TEMP": "."}, capture_output=True, text=True)
    assert result.returncode == status
    assert "checked 1 net" in result.stderr
    if "sarif" in inputs:
        assert result.stdout.startswith("::error ")
        assert len(json.loads(Path("out.sarif").read_text())["runs"][0]["results"]) == 1


def test_the_textmate_grammar_knows_every_keyword_and_operator():
    grammar = json.loads(Path(grammars.__file__).with_name("net.tmLanguage.json").read_text())
    fixed = {terminal.pattern.value for terminal in lark().terminals if terminal.pattern.type == "str"}
    for word in fixed - set("()[]{},:"):
        rule = next(rule for rule in grammar["patterns"] if re.fullmatch(rule["match"], word))
        assert rule["name"].startswith(("keyword", "storage", "support", "constant.language")), word
