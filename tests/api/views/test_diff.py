import json

import pytest
from small_specs import net


@pytest.fixture
def diff(cli, write):
    def run(old, new, *options):
        files = [write(name, net(*text.split(";"))) for name, text in (("a.net", old), ("b.net", new))]
        return json.loads(cli("diff", *files, "--format", "json", *options).out)

    return run


def changes(result):
    return [(row["change"], row["path"]) for row in result["changes"]]


def test_deeper_nets_add_blocks(cli):
    result = json.loads(cli("diff", "zoo:resnet18", "zoo:resnet34", "--format", "json").out)
    added = [path for change, path in changes(result) if change == "added"]
    assert added == ["layer1.2", "layer2.2", "layer2.3", *[f"layer3.{i}" for i in range(2, 6)], "layer4.2"]
    assert result["parameters"] == {"old": 11_689_512, "new": 21_797_672}
    assert sum(row["parameters"] for row in result["changes"] if row["change"] == "added") == 10_108_160
    assert not result["checkpoints"]["load"]


def test_a_net_equals_itself(cli):
    status, out, _ = cli("diff", "zoo:googlenet", "zoo:googlenet", "--exit-code")
    assert status == 0
    assert out.startswith("no step differs")
    assert cli("diff", "zoo:resnet18", "zoo:resnet34", "--exit-code").status == 1


@pytest.mark.parametrize(
    ("new", "expected"),
    [
        ("dense(8) -> relu -> dropout -> dense(4)", [("added", "dropout1")]),
        ("dense(8) -> dense(4)", [("removed", "relu1")]),
        ("dense(8) -> tanh -> dense(4)", [("changed", "tanh1")]),
        (
            "dense(6) -> relu -> dense(4)",
            [("reshaped", "dense1"), ("reshaped", "relu1"), ("reshaped", "dense2")],
        ),
        ("dense(8) -> relu -> dense(5)", [("reshaped", "output y"), ("reshaped", "dense2")]),
        ("dense(8) -> relu -> fc: dense(4)", [("renamed", "fc")]),
        ("dense(8) -> relu -> dense(8) -> dense(4)", [("added", "dense2"), ("renamed", "dense3")]),
    ],
)
def test_changes_and_the_verdict_on_checkpoints(cli, diff, new, expected):
    result = diff("output y = x -> dense(8) -> relu -> dense(4)", f"output y = x -> {new}")
    assert changes(result) == expected
    cli("init", "a.net", "-o", "a.safetensors")
    assert result["checkpoints"]["load"] == (cli("check", "b.net", "--weights", "a.safetensors").status == 0)


@pytest.mark.parametrize(
    ("old", "new", "kind"),
    [("g + h", "g + x", "rewired"), ("g * 2", "g * 3", "changed"), ("g - h", "h - g", "rewired")],
)
def test_changes_that_leave_all_shapes_alone(diff, old, new, kind):
    start = "h = x -> dense(8);g = h -> dense(8);output y = "
    assert [change for change, _ in changes(diff(start + old, start + new))] == [kind]


def test_a_new_auxiliary_head_matters_only_in_training(diff):
    old = "target t: [N, 4];output y = x -> dense(4);loss [y, t] -> mse"
    result = diff(old, old + ";loss [x -> aux: dense(4), t] -> mse")
    assert ("added", "aux") in changes(result)
    assert (result["checkpoints"]["load_for_inference"], result["checkpoints"]["load"]) == (True, False)


def test_markdown_keeps_names_as_text(cli, write):
    block = "block b(note) = dense(2)\n"
    old = write("@team`<b>.net", block + net('output y = x -> b("a")'))
    out = cli(
        "diff", old, write("b.net", block + net('output y = x -> b("|<img>")')), "--format", "markdown"
    ).out
    assert out.startswith("### `` @team`<b>.net `` \u2192 `b.net`\n")
    assert '| `changed` | `b1` |  |  | `b("a") -> b("\\|<img>")` |' in out
