import json
import os
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import pytest
from small_specs import FAULTY, GOOD, WARNED, net

from netc.commands.spec_files import find_specs


def findings(cli, *words):
    return json.loads(cli("check", "--format", "json", *words).out)


def test_a_clean_spec_prints_no_finding(cli, write):
    assert cli("check", write("a.net", GOOD)) == (0, "", "checked 1 net in 1 file: no problems\n")
    assert findings(cli, "a.net") == []


def test_each_format_gives_the_place(cli, write):
    write("a.net", FAULTY)
    assert "--> a.net:3:19" in cli("check", "a.net").out
    assert cli("check", "a.net", "--format", "concise").out.startswith("a.net:3:19: error[unknown-name]: ")
    [found] = findings(cli, "a.net")
    place = [found[key] for key in ("code", "severity", "file", "line", "column", "end_column")]
    assert place == ["unknown-name", "error", "a.net", 3, 19, 25]
    status, out, _ = cli("check", "a.net", "--format", "github")
    assert status == 1
    assert out.startswith(
        "::error title=netc (unknown-name),file=a.net,line=3,endLine=3,col=19,endColumn=25::"
    )
    assert out.endswith("%0Ahelp: did you mean `dense`?\n")


def test_annotations_keep_names_and_messages_as_text(cli, write):
    write("a,b\n::error::c%.net", net('assert false, "100%0A::set-output name=x::y"', "output y = x -> relu"))
    [line] = cli("check", ".", "--format", "github").out.splitlines()
    assert ",file=a%2Cb%0A%3A%3Aerror%3A%3Ac%25.net," in line
    assert "100%250A::set-output" in line


def test_annotations_name_files_from_the_repository_root(cli, write, monkeypatch, tmp_path):
    write("nets/a.net", FAULTY)
    monkeypatch.setenv("GITHUB_WORKSPACE", str(tmp_path))
    monkeypatch.chdir("nets")
    assert ",file=nets/a.net," in cli("check", "--format", "github").out


def test_sarif_links_results_to_rules(cli, write):
    write("my nets/a.net", FAULTY)
    write("b.net", WARNED)
    log = json.loads(cli("check", "--format", "sarif").out)
    [run] = log["runs"]
    assert log["version"] == "2.1.0"
    assert [(r["ruleId"], r["level"]) for r in run["results"]] == [
        ("unused-result", "warning"),
        ("unknown-name", "error"),
    ]
    assert all(run["tool"]["driver"]["rules"][r["ruleIndex"]]["id"] == r["ruleId"] for r in run["results"])
    assert run["results"][1]["locations"][0]["physicalLocation"] == {
        "artifactLocation": {"uri": "my%20nets/a.net"},
        "region": {"startLine": 3, "startColumn": 19, "endLine": 3, "endColumn": 25},
    }


def test_warnings_fail_only_when_strict(cli, write):
    write("a.net", WARNED)
    assert cli("check", "a.net").status == 0
    assert cli("check", "a.net", "--strict").status == 1


@pytest.mark.parametrize(
    ("ending", "silenced"),
    [
        ("  # netc: ignore[unused-result]", True),
        ("  # kept for later; netc: ignore[double-softmax, unused-result]", True),
        ("  # netc: ignore[double-softmax]", False),
        ("\n  # netc: ignore[unused-result]", False),
        (' assert true, "# netc: ignore[unused-result]"', False),
    ],
)
def test_a_comment_silences_one_warning_on_one_line(cli, write, ending, silenced):
    write("a.net", WARNED.replace("dense(2)", f"dense(2){ending}"))
    assert cli("check", "--strict").status == (not silenced)
    assert ("unused-result" not in cli("summary", "a.net").err) == silenced


def test_no_comment_silences_an_error(cli, write):
    write("a.net", FAULTY.replace("(4)", "(4)  # netc: ignore[unknown-name]"))
    assert cli("check").status == 1


def test_one_net_and_its_settings_can_be_chosen(cli, write):
    write(
        "a.net",
        FAULTY.replace("linear(4)", "maxpool(2)")
        + "net other(n = 0) { input x: [N, 8] output y = x -> dense(n) }",
    )
    assert [found["code"] for found in findings(cli, "a.net:other")] == ["bad-setting"]
    assert cli("check", "a.net:other", "--set", "n=3").status == 0
    assert cli("check", "zoo:lenet5").status == 0


def test_a_missing_file_does_not_hide_the_others(cli, write):
    found = findings(cli, "absent.net", write("b.net", FAULTY))
    assert [(f["file"], f["code"]) for f in found] == [
        ("absent.net", "unreadable-file"),
        ("b.net", "unknown-name"),
    ]


def test_finding_no_spec_is_an_error(cli, write):
    write("nets/readme.txt", "")
    status, _, err = cli("check", "nets")
    assert status == 1
    assert "found no .net file in nets" in err


@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
@pytest.mark.parametrize("top", [".", "nets", "nets/deep"])
def test_folders_are_searched_as_git_does(write, top):
    subprocess.run(["git", "init", "-q"], check=True)
    write(".gitignore", "\ufeffbuild/\r\n*.old.net\r\n/top.net\r\nnets/deep/x*\r\n!\r\nodd\\\r\n")
    write("nets/.gitignore", "!keep.old.net\ndraft*\n")
    write(".git/info/exclude", "mine.net\n")
    write("config/git/ignore", "everywhere.net\n")
    names = ["a", "top", "a.old", "keep.old", "draft1", "mine", "everywhere", "x1", "r\u00e9seau"]
    for folder in (".", "build", "nets", "nets/build", "nets/deep", ".hidden"):
        for name in names:
            write(f"{folder}/{name}.net", "")
    command = ["git", "ls-files", "-z", "--others", "--exclude-standard", top]
    listed = subprocess.run(command, capture_output=True, text=True, check=True).stdout.split("\0")
    assert find_specs([top]) == sorted(name for name in listed if name.endswith(".net"))


def test_ignored_paths_are_checked_when_named_and_strays_never(write):
    write(".git/HEAD", "")
    write(".gitignore", "build/\n")
    for name in ("build/a.net", "B.NET", "._B.net", "env/pyvenv.cfg", "env/zoo/c.net"):
        write(name, "")
    os.symlink(".", "loop")
    assert find_specs(["."]) == ["B.NET"]
    assert find_specs(["build", "build/a.net"]) == ["build/a.net"]


def test_many_files_give_the_findings_of_each_once(write):
    write("blocks.net", "block wrong = linear(4)\n")
    for number in range(60):
        write(
            f"n{number:02}.net",
            'import "blocks.net"\n' * (number % 2) + (FAULTY if number in (8, 58) else GOOD),
        )
    result = subprocess.run([sys.executable, "-m", "netc", "check", "--format", "json"], capture_output=True)
    assert [found["file"] for found in json.loads(result.stdout)] == ["blocks.net", "n08.net", "n58.net"]


@pytest.mark.parametrize(
    ("option", "budget", "status"),
    [
        ("--max-parameters", "61,706", 0),
        ("--max-parameters", "61705", 1),
        ("--max-parameters", "0.06M", 1),
        ("--max-macs", "416.52k", 0),
        ("--max-macs", "416519", 1),
        ("--max-macs", "1,5", 2),
    ],
)
def test_budgets(cli, option, budget, status):
    result = cli("check", "zoo:lenet5", option, budget)
    assert result.status == status
    assert ("error[over-budget]" in result.out) == (status == 1)


def test_a_checkpoint_is_checked_against_one_net(cli, write):
    assert cli("init", "zoo:lenet5", "-o", "w.safetensors").status == 0
    options = ["zoo:lenet5", "--weights", "w.safetensors", "--set", "classes=5"]
    [found] = findings(cli, *options)
    assert found["code"] == "weights-mismatch"
    assert "dense3.weight is [10, 84] in the checkpoint and [5, 84] in the net" in found["notes"]
    assert cli("check", *options, "--fresh", "dense3").status == 0
    assert cli("check", *options, write("a.net", GOOD)).status == 2


def test_watch_follows_imports_and_new_files(write):
    write("lib/blocks.net", "block head = dense(4)\n")
    write("nets/a.net", 'import "../lib/blocks.net"\n' + net("output y = x -> head"))
    command = [sys.executable, "-m", "netc", "check", "nets", "--watch", "--format", "concise"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as process:
        watchdog = threading.Timer(30, process.kill)
        watchdog.start()
        try:
            assert "checked 1 net in 1 file: no problems\n" in process.stdout
            Path(write("next", "block head = dense(0)\n")).replace("lib/blocks.net")
            assert "checked 1 net in 1 file: 1 error\n" in process.stdout
            Path(write("next", FAULTY)).replace("nets/b.net")
            assert any(line.endswith("in 2 files: 2 errors\n") for line in process.stdout)
        finally:
            watchdog.cancel()
            process.terminate()


@pytest.mark.parametrize(
    "words",
    [
        "check zoo:resnet50",
        "summary zoo:lenet5",
        "fmt --check",
        "explain syntax",
        "draw zoo:lenet5 --format dot",
    ],
)
def test_commands_import_nothing_heavy(write, words):
    write("a.net", GOOD)
    code = f"import sys, netc.cli; assert netc.cli.main({words.split()}) == 0; print(*sys.modules)"
    out = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    heavy = {"numpy", "onnx", "onnxruntime", "rich", "pygls", "PIL", "multiprocessing", "pathspec"}
    assert not heavy & set(out.splitlines()[-1].split())


@pytest.mark.parametrize("command", ["check", "summary", "draw", "diff", "fmt", "explain", "lsp"])
def test_help_has_an_example(cli, command):
    status, out, _ = cli(command, "--help")
    assert status == 0
    assert "example" in out
