import shutil
from pathlib import Path
from xml.etree import ElementTree

import pytest
from small_specs import net

from netc.spec.loader import load, load_text
from netc.views import drawing
from netc.views.diagram import Diagram

needs_dot = pytest.mark.skipif(not shutil.which("dot"), reason="needs Graphviz")
RESIDUAL = "block unit { input x output (x + (x -> dense(8))) -> relu }\n" + net(
    "output y = x -> unit -> dense(2)"
)
CELL = "block cell { input x input a h = [a, x] -> concat -> dense(4) output h output h }\n"


def arrows(text, *options, **named):
    diagram = Diagram(load_text(text), *options, **named)
    return {(tail.lines[-1], head.lines[-1], label) for tail, head, label, _ in diagram.arrows}


def texts(svg):
    return [element.text for element in ElementTree.fromstring(svg).iter("{http://www.w3.org/2000/svg}text")]


def test_blocks_fold_to_the_depth():
    end = {("dense(2)", "y", "[N, 2]")}
    assert arrows(RESIDUAL, 1) == {("x", "unit", "[N, 8]"), ("unit", "dense(2)", "[N, 8]")} | end
    inner = [("x", "dense(8)"), ("x", "+"), ("dense(8)", "+"), ("+", "relu"), ("relu", "dense(2)")]
    assert arrows(RESIDUAL, 2) == {(*pair, "[N, 8]") for pair in inner} | end


def test_one_block_can_be_drawn_alone(cli):
    ends = {arrow[:2] for arrow in arrows(RESIDUAL, block="unit1")}
    assert ends == {
        ("input", "dense(8)"),
        ("input", "+"),
        ("dense(8)", "+"),
        ("+", "relu"),
        ("relu", "output"),
    }
    assert "did you mean `layer2.0`?" in cli("draw", "zoo:resnet18", "--block", "layer2_0").err


def test_the_loss_is_drawn_on_request():
    spec = net("target t: [N, 8]", "output y = x -> dropout", "loss [y, t] -> mse")
    assert arrows(spec) == {("x", "dropout", "[N, 8]"), ("dropout", "y", "[N, 8]")}
    assert {("t", "mse", "[N, 8]"), ("mse", "loss", "scalar")} < arrows(spec, loss=True)


@pytest.mark.parametrize("layer", ["rnn(4, unroll = true)", "scan(cell, state = [4], unroll = true)"])
def test_an_unrolled_layer_shows_its_steps(layer):
    found = arrows(CELL + net(f"output y = x -> {layer}", input="[N, 3, 6]"))
    each = {arrow for t in range(3) for arrow in [("x", f"t = {t}", "[N, 6]"), (f"t = {t}", "y", "[N, 4]")]}
    assert found == each | {("t = 0", "t = 1", "[N, 4]"), ("t = 1", "t = 2", "[N, 4]")}


def test_a_scan_shows_its_state_going_round():
    found = arrows(CELL + net("output y = x -> scan(cell, state = [4])", input="[N, T, 6]"))
    assert {("x", "concat", "[N, 6]"), ("state", "concat", "[N, 4]"), ("dense(4)", "state", "[N, 4]")} < found
    assert ("dense(4)", "y", "[N, T, 4]") in found


@needs_dot
def test_svg_has_names_and_shapes():
    shown = [text.strip() for text in texts(drawing.svg(load("zoo:lenet5")))]
    assert {"image", "conv1", "conv(16, 5)", "[N, 16, 10, 10]", "logits"} < set(shown)


NOTE = r"</text><a>&lt;\N`%%]\\"
NOTED = "block b(note) = dense(2)\n" + net(f'output y = x -> b("{NOTE}")')


@needs_dot
def test_strings_stay_text_in_svg():
    assert f'b("{NOTE}")' in texts(drawing.svg(load_text(NOTED), depth=1))


def test_strings_stay_text_in_mermaid():
    [line] = [line for line in drawing.mermaid(Diagram(load_text(NOTED), 1)).splitlines() if "text" in line]
    assert not set('"<>`%&\\') & set(line.partition("<br>")[2].removesuffix('"]]:::block'))


def test_the_format_follows_the_file_name(cli, write):
    assert cli("draw", "zoo:lenet5", "-o", "a.DOT").status == 0
    assert Path("a.DOT").read_text().startswith('digraph "lenet5"')
    assert cli("draw", "zoo:lenet5", "--format", "mermaid").out.startswith("flowchart TB")
    assert cli("draw", "zoo:lenet5", "-o", "a.docx").status == 2


def test_without_graphviz_the_message_says_how_to_get_it(cli, write, monkeypatch):
    monkeypatch.setenv("PATH", "")
    status, _, err = cli("draw", "zoo:lenet5", "-o", "a.svg")
    assert status == 1
    assert "apt install graphviz" in err
    assert not Path("a.svg").exists()


@needs_dot
def test_time_runs_from_left_to_right_in_both_directions():
    spec = net("output y = x -> gru(3, bidirectional = true, unroll = true) -> relu", input="[N, 4, 2]")
    labels = ElementTree.fromstring(drawing.svg(load_text(spec))).iter("{http://www.w3.org/2000/svg}text")
    times = sorted((float(label.get("x")), label.text) for label in labels if label.text.startswith("t = "))
    assert [text for _, text in times] == [f"t = {t}" for t in range(4)] * 2
