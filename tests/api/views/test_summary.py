import json

import pytest
from small_specs import net

from netc.spec.loader import load, load_text
from netc.views.summary import Summary


def summary(*statements, input="[N, 8]"):
    return Summary(load_text(net(*statements, input=input)))


def steps(summary):
    return {step["path"]: step for step in summary.as_dict()["steps"]}


def test_a_reduction_saves_nine_tenths():
    direct = summary("output y = x -> conv(32, 5, pad = 2)", input="[N, 192, 28, 28]")
    reduced = summary("output y = x -> conv(16, 1) -> conv(32, 5, pad = 2)", input="[N, 192, 28, 28]")
    assert "120,422,400 (120.4M)" in str(direct)
    assert "12,443,648 (12.4M)" in str(reduced)


# The parameters and giga-multiply-adds that torchvision lists for these nets.
@pytest.mark.parametrize(
    ("name", "parameters", "giga"),
    [("resnet18", 11_689_512, 1.81), ("resnet50", 25_557_032, 4.09), ("vgg16", 138_357_544, 15.47)],
)
def test_published_figures(cli, name, parameters, giga):
    figures = json.loads(cli("summary", f"zoo:{name}", "--format", "json").out)
    assert figures["parameters"] == sum(step["parameters"] for step in figures["steps"]) == parameters
    assert round(figures["macs"] / 1e9, 2) == giga


def test_multiply_adds_agree_with_pytorch():
    torch = pytest.importorskip("torch")
    from torch.utils.flop_counter import FlopCounterMode

    nn = torch.nn
    layers = [nn.Conv2d(4, 6, 3, 2, groups=2), nn.ConvTranspose2d(6, 5, 3, 2), nn.AdaptiveAvgPool2d(4)]
    with FlopCounterMode(display=False) as counter:
        nn.Sequential(*layers, nn.Flatten(), nn.Linear(80, 7))(torch.zeros(1, 4, 11, 13))
    chain = (
        "conv(6, 3, 2, groups = 2) -> conv_transpose(5, 3, 2) -> adaptive_avgpool(4) -> flatten -> dense(7)"
    )
    for batch in ("N", 3):
        assert (
            2 * summary(f"output y = x -> {chain}", input=f"[{batch}, 4, 11, 13]").macs
            == counter.get_total_flops()
        )


def test_symbolic_sizes_stay_in_shapes_and_the_assumption_is_stated():
    result = summary("output y = x -> conv(8, 2, stride = 2, bias = false)", input="[N, 3, 16 * H, 16 * W]")
    assert "[N, 8, 8 * H, 8 * W]" in str(result)
    assert "for one example with H = 14, W = 14" in str(result)
    assert result.macs == 112 * 112 * 8 * 12


def test_shared_weights_count_once_and_their_work_twice():
    result = summary("shared tower = dense(8)", "output y = x -> tower -> tower")
    assert (result.parameters, result.macs) == (72, 128)
    assert "shared" in str(result)


def test_what_only_the_loss_uses_is_apart():
    result = summary("target t: [N, 3]", "output y = x -> dense(4)", "loss [y -> aux: dense(3), t] -> mse")
    assert (result.parameters, result.macs, list(steps(result))) == (36, 32, ["dense1"])
    assert "15 more that only the loss uses" in str(result)


def test_a_cell_costs_once_for_each_step():
    cell = "block cell { input x input a h = [a, x] -> concat -> dense(4) output h output h }\n"
    result = Summary(load_text(cell + net("output y = x -> scan(cell, state = [4])", input="[N, 10, 6]")))
    assert (result.parameters, result.macs) == (44, 10 * 40)
    assert summary("output y = x -> lstm(4)", input="[N, 10, 6]").macs == 10 * 4 * 4 * (6 + 4)


def test_memory():
    result = summary("h = x -> dense(100) -> relu", "output y = h -> dense(2)").as_dict()
    assert result["activation_bytes"] == 4 * (8 + 100 + 100 + 2)
    assert result["peak_activation_bytes"] == 4 * (100 + 100)


def test_the_receptive_field_is_where_the_gradient_reaches():
    torch = pytest.importorskip("torch")
    f = torch.nn.functional
    x = torch.ones(1, 1, 90, 90, requires_grad=True)
    h = f.avg_pool2d(f.conv2d(x, torch.ones(1, 1, 5, 3), stride=(2, 1)), 3, 2)
    (h + f.conv2d(h, torch.ones(1, 1, 3, 3), dilation=2, padding=2))[0, 0, 10, 10].backward()
    reached = x.grad[0, 0].nonzero()
    expected = (reached.max(0).values - reached.min(0).values + 1).tolist()
    result = summary(
        "h = x -> conv(1, [5, 3], stride = [2, 1]) -> groupnorm(1) -> avgpool(3, 2)",
        "output y = (h + (h -> conv(1, 3, dilation = 2, pad = 2))) -> last: relu -> head: global_avgpool",
        input="[N, 1, 90, 90]",
    )
    assert [steps(result)[name]["receptive_field"] for name in ("last", "head")] == [expected, "all"]


def test_depth(cli):
    def names(depth):
        table = cli("summary", "zoo:resnet18", "--depth", depth).out.partition("\n\n")[0]
        return [line[: line.index("  ", 6)].rstrip() for line in table.splitlines()]

    assert "layer4" in names(1)
    assert not any(name.startswith(" ") for name in names(1))
    assert "    conv2" in names("all")
    assert cli("summary", "zoo:resnet18", "--depth", "0").status == 2


def test_a_pipe_gets_no_color_and_a_notebook_gets_a_table(cli):
    assert "\x1b" not in cli("summary", "zoo:lenet5").out
    assert ">48,120</td>" in Summary(load("zoo:lenet5"))._repr_html_()


def test_strings_stay_text():
    spec = "block b(note) = dense(2)\n" + net('output y = x -> b("<b>|`x")')
    result = Summary(load_text(spec))
    assert "&lt;b&gt;|`x" in result._repr_html_()
    assert '`` b("<b>\\|`x") ``' in result.markdown()
