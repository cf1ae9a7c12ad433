"""The table of cases: a piece of a spec, its inputs, and its counterpart in PyTorch.

A piece that reads no input by name is a layer: it gets the label `f`, and all the inputs.
"""

import re
from typing import NamedTuple

from torch_layers import (
    F,
    Fn,
    attend,
    bert_attention,
    binary_focal,
    ctc,
    dice,
    dot_attend,
    focal_terms,
    masked_mean,
    nn,
    pad_pairs,
    padded,
    param,
    real_steps,
    recur,
    rotary,
    scan,
    sinusoids,
    torch,
    transposed,
    uncounted,
)

# All sizes differ. A graph with symbolic sizes also runs on the second set, whose remainders differ.
SIZES = [
    {"N": 2, "H": 7, "W": 10, "L": 11, "T": 5, "S": 8},
    {"N": 3, "H": 12, "W": 9, "L": 16, "T": 1, "S": 2},
]
# An input is its type, then perhaps where its values lie: `low..high`, both included.
IMAGE, WIDE, SIGNAL = "[N, 3, H, W]", "[N, 6, H, W]", "[N, 3, L]"
ROWS, SEQUENCE, TOKENS = "[N, 7]", "[N, T, 4]", "int64[N, T] 0..8"
LENGTHS, POSITIVE = "int64[N] 1..T", "[N, 7] 0.2..3"
VOLUME, MASK = "[N, 2, 4, H, W]", "int64[N, T] 0..1"
# ONNX Runtime's blocked layout, and the cpu target's products, start with this many channels.
DEEP = "[N, 16, H, W]"

BLOCKS = """
block elman(units) { input x  input h  y = [h, x] -> concat -> a: dense(units) -> tanh  output y  output y }
block through(f) { input x  input h  y = ((x -> f) + h) -> tanh  output y  output y * 0.5 }
block twice { input x  input h  shared a = dense(4)  y = ((x -> a) * (h -> a)) -> tanh  output y  output y }
block two { input x  input h  input c  output c * 2  output (x -> a: dense(3)) + h  output [h, x] -> concat -> b: dense(6) }
block delay { input x  input h  output h  output x }
block still { input x  input h  output x * h  output h }
block forget(v) { input x  input h  output x + h  output v }
block reads(v) { input x  input h  y = (x * v + h) -> tanh  output y  output y }
block product(m) { input x  input h  y = (x + h @ m) -> tanh  output y  output y }
block stateless(f) { input x  output x -> f }
block count { input x  input h  output x  output h + 1 }
"""


class Case(NamedTuple):
    text: str
    inputs: dict[str, str]
    module: object
    # Sizes that cannot be symbolic.
    fixed: str

    def spec(self, outputs):
        declared = "".join(
            f"  input {name}: {type.partition(']')[0]}]\n" for name, type in self.inputs.items()
        )
        *statements, last = self.text.split("; ")
        names = [f"out{i}" for i in range(outputs)]
        lines = [*statements, f"{', '.join(names)} = {last}", *[f"output {name}" for name in names]]
        return f"{BLOCKS}net case {{\n{declared}  " + "\n  ".join(lines) + "\n}\n"


CASES = []


def case(text, inputs, counterpart, fixed="", **parts):
    """Several inputs are called x, y, z, u. `parts` are the counterpart's modules and parameters."""
    inputs = dict(zip("xyzu", [inputs] if isinstance(inputs, str) else inputs, strict=False))
    module = counterpart if isinstance(counterpart, nn.Module) else Fn(counterpart, **parts)
    if not re.search(r"\bx\b", text):
        text = f"{'x' if len(inputs) == 1 else '[' + ', '.join(inputs) + ']'} -> f: ({text})"
        module = module if parts else Fn(lambda m, *tensors: m.f(*tensors), f=module)
    CASES.append(Case(text, inputs, module, fixed))


def chain(*modules):
    return nn.Sequential(*[m if isinstance(m, nn.Module) else Fn(m) for m in modules])


def elman(m, x, h):
    return [m.a(torch.cat([h, x], 1)).tanh()] * 2


def through(f):
    return lambda x, h: [y := (f(x) + h).tanh(), y * 0.5]


def holding(**parts):
    return Fn(None, **parts)


def cell(width=4, units=6):
    return holding(a=nn.Linear(width + units, units))


def run(m, x, state=(6,), **options):
    return scan(lambda x, h: elman(m.f, x, h), x, state, **options)


# One case a line.
# fmt: off
# ruff: noqa: E501
case("conv(4, 3)", IMAGE, nn.Conv2d(3, 4, 3))
case("conv(4, [2, 5], stride = [3, 2], pad = [1, 2], bias = false)", IMAGE, nn.Conv2d(3, 4, (2, 5), (3, 2), (1, 2), bias=False))
case('conv(4, 3, stride = 2, pad = "valid", dilation = [2, 3])', IMAGE, nn.Conv2d(3, 4, 3, 2, 0, (2, 3)))
case("conv(4, [3, 2], stride = 2, pad = 1, groups = 2)", WIDE, nn.Conv2d(6, 4, (3, 2), 2, 1, groups=2))
case("conv(12, 3, pad = 2, dilation = 2, groups = 6)", WIDE, nn.Conv2d(6, 12, 3, 1, 2, 2, 6))
case("conv(5, 1, stride = 3, pad = 2)", IMAGE, nn.Conv2d(3, 5, 1, 3, 2))
case("conv(4, 3, pad = [[2, 0], [1, 3]])", IMAGE, padded(nn.Conv2d(3, 4, 3), [(2, 0), (1, 3)]))
case("conv(4, 3, stride = 2, pad = [[0, 3], [1, 0]])", IMAGE, padded(nn.Conv2d(3, 4, 3, 2), [(0, 3), (1, 0)]))
case('conv(4, [4, 3], pad = "same", dilation = [1, 2])', IMAGE, padded(nn.Conv2d(3, 4, (4, 3), dilation=(1, 2))))
case('conv(4, [3, 4], stride = [2, 3], pad = "same")', IMAGE, padded(nn.Conv2d(3, 4, (3, 4), (2, 3))))
case('conv(4, [2, 1], stride = [4, 2], pad = "same")', IMAGE, padded(nn.Conv2d(3, 4, (2, 1), (4, 2))))
case("conv(4, [7, 10])", IMAGE, nn.Conv2d(3, 4, (7, 10)), fixed="HW")
case("conv(24, 3, pad = 1)", DEEP, nn.Conv2d(16, 24, 3, 1, 1))
case("conv(24, 3, stride = 2, pad = 1) -> relu", DEEP, chain(nn.Conv2d(16, 24, 3, 2, 1), F.relu))
case("conv(24, 1) -> conv(8, 5, pad = 2)", DEEP, chain(nn.Conv2d(16, 24, 1), nn.Conv2d(24, 8, 5, 1, 2)))
case("conv(16, 3, pad = 1, groups = 16)", DEEP, nn.Conv2d(16, 16, 3, 1, 1, groups=16))
case("conv(4, 3)", SIGNAL, nn.Conv1d(3, 4, 3))
case("conv(6, 4, stride = 3, pad = 2, dilation = 2, groups = 3)", SIGNAL, nn.Conv1d(3, 6, 4, 3, 2, 2, 3))
case('conv(4, 4, stride = 2, pad = "same")', SIGNAL, padded(nn.Conv1d(3, 4, 4, 2)))
case("pad([[2, 0]]) -> conv(4, 3)", SIGNAL, chain(nn.ZeroPad1d((2, 0)), nn.Conv1d(3, 4, 3)))
case("pad(1, value = -2) -> conv(4, 3)", IMAGE, chain(nn.ConstantPad2d(1, -2), nn.Conv2d(3, 4, 3)))
case("conv_transpose(4, 3)", IMAGE, nn.ConvTranspose2d(3, 4, 3))
case("conv_transpose(4, [3, 4], [2, 3], pad = [1, 2], output_pad = [1, 2])", IMAGE, nn.ConvTranspose2d(3, 4, (3, 4), (2, 3), (1, 2), (1, 2)))
case("conv_transpose(4, 2, stride = 3, pad = 3, bias = false)", IMAGE, nn.ConvTranspose2d(3, 4, 2, 3, 3, bias=False))
case("conv_transpose(5, 4, stride = 2, pad = 1, output_pad = 1)", SIGNAL, nn.ConvTranspose1d(3, 5, 4, 2, 1, 1))
case("conv_transpose(4, 3, 2, pad = 1, dilation = [2, 1], groups = 2)", WIDE, nn.ConvTranspose2d(6, 4, 3, 2, 1, groups=2, dilation=(2, 1)))
case("conv(4, [2, 3, 3], stride = [1, 2, 3], pad = 1) -> batchnorm -> relu", VOLUME, chain(nn.Conv3d(2, 4, (2, 3, 3), (1, 2, 3), 1), nn.BatchNorm3d(4), F.relu))
case('conv(16, 2, pad = "same", groups = 2) -> conv(16, 1)', VOLUME, chain(padded(nn.Conv3d(2, 16, 2, groups=2)), nn.Conv3d(16, 16, 1)))
case("conv_transpose(3, 2, stride = 2)", VOLUME, nn.ConvTranspose3d(2, 3, 2, 2))
case("dense(5)", ROWS, nn.Linear(7, 5))
case("dense(5, axis = -1)", "[N, H, W, 3]", nn.Linear(3, 5))
case("dense(5, axis = 1)", DEEP, lambda m, x: m.f(x.movedim(1, -1)).movedim(-1, 1), f=nn.Linear(16, 5))
case("dense(5, axis = 1)", SIGNAL, lambda m, x: m.f(x.mT).mT, f=nn.Linear(3, 5))
case("dense(5, transposed = true)", SEQUENCE, lambda m, x: x @ m.f.weight + m.f.bias, f=transposed(4, 5))
case("embedding(9, 6, padding = 2)", "int64[N, T] 1..3", nn.Embedding(9, 6, 2))
case("shared w = embedding(9, 6, padding = 1, reversible = true); x -> w -> tanh -> w", "int64[N, T] 0..3", lambda m, x: m.w(x).tanh() @ m.w.weight.T, w=nn.Embedding(9, 6, 1))
case("dense(1, bias = false)", SEQUENCE, nn.Linear(4, 1, bias=False))
case("dense(5)", "[7]", nn.Linear(7, 5))
case("dense(5)", "[N, T, 1, S, 3]", nn.Linear(3, 5))
case("embedding(9, 6)", TOKENS, nn.Embedding(9, 6))
case("embedding(9, 6)", "int64[] 0..8", nn.Embedding(9, 6))
case("one_hot(9)", TOKENS, lambda x: F.one_hot(x, 9) * 1.0)
case("one_hot(9) -> dense(3)", TOKENS, chain(lambda x: F.one_hot(x, 9) * 1.0, nn.Linear(9, 3)))
case("w = param([9, 6]); x -> embedding(9, 6, weight = w) -> dense(9, bias = false, weight = w)", TOKENS, lambda m, x: m.w[x] @ m.w.T, w=param(9, 6))
case("w = param([1, 1, 4]); x * w + w", SEQUENCE, lambda m, x: x * m.w + m.w, w=param(1, 1, 4))
case("w = param([1, 7]); [w -> repeat(0, N), x] -> concat", ROWS, lambda m, x: torch.cat([m.w.expand(len(x), 7), x], 1), w=param(1, 7))
case("w = param([4, 3]); [x @ (w @ (w -> transpose([1, 0]))), w -> tanh]", SEQUENCE, lambda m, x: [x @ m.w @ m.w.T, m.w.tanh()], w=param(4, 3))

case("maxpool(3, stride = 2, pad = 1, ceil = true)", VOLUME, nn.MaxPool3d(3, 2, 1, ceil_mode=True))
case("avgpool([2, 3, 2], pad = [0, 1, 1], count_pad = false)", VOLUME, nn.AvgPool3d((2, 3, 2), padding=(0, 1, 1), count_include_pad=False))
case("[x -> global_avgpool, x -> global_maxpool]", VOLUME, lambda x: [x.mean((2, 3, 4)), x.amax((2, 3, 4))])
case("adaptive_avgpool([2, 3, 4])", VOLUME, nn.AdaptiveAvgPool3d((2, 3, 4)), fixed="HW")
case("maxpool(2)", IMAGE, nn.MaxPool2d(2))
case("maxpool([3, 2], stride = [2, 1], pad = [1, 0])", IMAGE, nn.MaxPool2d((3, 2), (2, 1), (1, 0)))
case("maxpool(3, stride = 2, pad = 1, ceil = true)", IMAGE, nn.MaxPool2d(3, 2, 1, ceil_mode=True))
case("maxpool(2, stride = 3, pad = 1, ceil = true)", DEEP, nn.MaxPool2d(2, 3, 1, ceil_mode=True))
case("maxpool(3, stride = 1, pad = [[2, 0], [0, 1]])", DEEP, padded(nn.MaxPool2d(3, 1), [(2, 0), (0, 1)]))
case('maxpool([4, 2], stride = 3, pad = "same")', IMAGE, padded(nn.MaxPool2d((4, 2), 3)))
case("maxpool(4, stride = 3, ceil = true)", SIGNAL, nn.MaxPool1d(4, 3, ceil_mode=True))
case("relu -> maxpool(3, stride = 2)", IMAGE, chain(F.relu, nn.MaxPool2d(3, 2)))
case("pad(1) -> maxpool(3, stride = 2)", "[N, 3, H, W] -3..-1", chain(nn.ZeroPad2d(1), nn.MaxPool2d(3, 2)))
case("[x -> pad(1) -> maxpool(2), x -> relu6]", "[N, 3, H, W] -3..-1", lambda x: [F.max_pool2d(F.pad(x, [1] * 4), 2), F.relu6(x)])
case("avgpool(2)", IMAGE, nn.AvgPool2d(2))
case("avgpool([3, 2], stride = [2, 1], pad = 1)", DEEP, nn.AvgPool2d((3, 2), (2, 1), 1))
case("avgpool(3, stride = 2, pad = 1, count_pad = false)", IMAGE, nn.AvgPool2d(3, 2, 1, count_include_pad=False))
case("avgpool(4, stride = 3, pad = 1, ceil = true)", DEEP, nn.AvgPool2d(4, 3, 1, ceil_mode=True))
case("avgpool(4, stride = 3, pad = 2, ceil = true, count_pad = false)", IMAGE, nn.AvgPool2d(4, 3, 2, True, False))
case("avgpool(3, stride = 2, pad = [[2, 0], [0, 1]])", DEEP, padded(nn.AvgPool2d(3, 2), [(2, 0), (0, 1)]))
case('avgpool([4, 2], stride = 3, pad = "same")', IMAGE, padded(nn.AvgPool2d((4, 2), 3)))
case('avgpool([4, 2], stride = 3, pad = "same", count_pad = false)', IMAGE, uncounted(padded(nn.AvgPool2d((4, 2), 3))))
case("avgpool(4, stride = 3, pad = 1, ceil = true)", SIGNAL, nn.AvgPool1d(4, 3, 1, True))
case("global_avgpool", DEEP, lambda x: x.mean((2, 3)))
case("global_avgpool", SIGNAL, lambda x: x.mean(2))
case("global_maxpool", IMAGE, lambda x: x.amax((2, 3)))
case("global_maxpool", SIGNAL, lambda x: x.amax(2))
case("adaptive_avgpool([3, 4])", IMAGE, nn.AdaptiveAvgPool2d((3, 4)), fixed="HW")
case("adaptive_avgpool([1, 5])", IMAGE, nn.AdaptiveAvgPool2d((1, 5)), fixed="HW")
case("adaptive_avgpool(13)", SIGNAL, nn.AdaptiveAvgPool1d(13), fixed="L")
case("upsample([2, 3])", DEEP, nn.Upsample(scale_factor=(2, 3)))
case("upsample(7)", SIGNAL, nn.Upsample(scale_factor=7))
case('upsample([3, 2], mode = "bilinear")', DEEP, nn.Upsample(scale_factor=(3, 2), mode="bilinear"))
case('upsample([1, 4], mode = "bilinear")', IMAGE, nn.Upsample(scale_factor=(1, 4), mode="bilinear"))
case('upsample(3, mode = "bilinear")', SIGNAL, nn.Upsample(scale_factor=3, mode="linear"))
case("pad([[1, 2], [3, 0]], value = 1.5)", IMAGE, lambda x: pad_pairs(x, [(1, 2), (3, 0)], 1.5))
case("pad([2, 1])", IMAGE, nn.ZeroPad2d((1, 1, 2, 2)))
for mode in ("reflect", "replicate", "circular"):
    case(f'pad([[1, 3], [2, 0]], mode = "{mode}") -> conv(4, 3)', IMAGE, chain(lambda x, mode=mode: F.pad(x, [2, 0, 1, 3], mode), nn.Conv2d(3, 4, 3)))
case("pad([[2, 0]], value = 1, axes = 1)", SEQUENCE, lambda x: F.pad(x, [0, 0, 2, 0], value=1))
case('[x -> upsample(2), x -> upsample([1, 2, 3], "bilinear")]', VOLUME, lambda x: [F.interpolate(x, scale_factor=2), F.interpolate(x, scale_factor=(1, 2, 3), mode="trilinear")])
case("resize([9, 4])", IMAGE, lambda x: F.interpolate(x, (9, 4), mode="bilinear"))
case("resize([1, 2 * W], align_corners = true)", IMAGE, lambda x: F.interpolate(x, (1, 2 * x.shape[3]), mode="bilinear", align_corners=True))
case('resize([11, 6], "bicubic")', IMAGE, lambda x: F.interpolate(x, (11, 6), mode="bicubic"))
case('resize([H, 13], "bicubic", true)', IMAGE, lambda x: F.interpolate(x, (x.shape[2], 13), mode="bicubic", align_corners=True))
case('resize([5, 23], "nearest")', IMAGE, lambda x: F.interpolate(x, (5, 23)))
case('resize([2 * H, 3 * W], "nearest")', IMAGE, lambda x: F.interpolate(x, scale_factor=(2, 3)))
case("resize(7)", SIGNAL, lambda x: F.interpolate(x, 7, mode="linear"))
case("resize([3, 8, 5])", VOLUME, lambda x: F.interpolate(x, (3, 8, 5), mode="trilinear"))
case("resize", ["[N, 3, T, S]", IMAGE], lambda x, y: F.interpolate(x, y.shape[2:], mode="bilinear"))
case("pixel_shuffle(2)", DEEP, nn.PixelShuffle(2))
case("pixel_unshuffle(3)", "[N, 2, 6, 9]", nn.PixelUnshuffle(3))

case("batchnorm", IMAGE, nn.BatchNorm2d(3))
case("batchnorm(eps = 0.1, momentum = 0.3)", SIGNAL, nn.BatchNorm1d(3, 0.1, 0.3))
case("batchnorm(0.1)", ROWS, nn.BatchNorm1d(7, 0.1))
case("conv(4, 3, groups = 2) -> batchnorm -> relu", WIDE, chain(nn.Conv2d(6, 4, 3, groups=2), nn.BatchNorm2d(4), F.relu))
case("conv_transpose(4, 3, 2, bias = false) -> batchnorm", IMAGE, chain(nn.ConvTranspose2d(3, 4, 3, 2, bias=False), nn.BatchNorm2d(4)))
case("dense(5) -> batchnorm(0.1)", ROWS, chain(nn.Linear(7, 5), nn.BatchNorm1d(5, 0.1)))
case("dense(3) -> batchnorm", "[N, 3, 4]", chain(nn.Linear(4, 3), nn.BatchNorm1d(3)))
case("layernorm", ROWS, nn.LayerNorm(7))
case("layernorm(0.1)", SEQUENCE, nn.LayerNorm(4, 0.1))
case("layernorm(axis = 1)", WIDE, lambda m, x: m.f(x.movedim(1, -1)).movedim(-1, 1), f=nn.LayerNorm(6))
case("layernorm(axis = -1, bias = false)", "[N, H, W, 5]", nn.LayerNorm(5, bias=False))
case("layernorm(axis = [-2, -1])", "[N, T, 3, 4]", nn.LayerNorm((3, 4)))
case("layernorm(axis = [1, 2, 3], affine = false)", IMAGE, lambda x: F.layer_norm(x, x.shape[1:]))
case("rmsnorm", SEQUENCE, nn.RMSNorm(4, 1e-6))
case("rmsnorm(axis = 1)", WIDE, lambda m, x: m.f(x.movedim(1, -1)).movedim(-1, 1), f=nn.RMSNorm(6, 1e-6))
case("rmsnorm(0.1, affine = false)", ROWS, nn.RMSNorm(7, 0.1, False))
case("instancenorm", IMAGE, nn.InstanceNorm2d(3))
case("instancenorm(0.1, affine = true)", VOLUME, nn.InstanceNorm3d(2, 0.1, affine=True))
case("l2_normalize", ROWS, F.normalize)
case("relu -> l2_normalize(1, eps = 0.5)", IMAGE, chain(F.relu, lambda x: F.normalize(x, eps=0.5)))
case("groupnorm(1)", VOLUME, nn.GroupNorm(1, 2))
case("groupnorm(2)", WIDE, nn.GroupNorm(2, 6))
case("groupnorm(3, eps = 0.1)", SIGNAL, nn.GroupNorm(3, 3, 0.1))
case("groupnorm(1)", ROWS, nn.GroupNorm(1, 7))
case("lrn", WIDE, nn.LocalResponseNorm(5))
case("lrn(3, alpha = 0.7, beta = 0.6, k = 2)", WIDE, nn.LocalResponseNorm(3, 0.7, 0.6, 2))
case("lrn(17, alpha = 2, beta = 1)", IMAGE, nn.LocalResponseNorm(17, 2, 1))
case("lrn(3, alpha = 0.7)", SIGNAL, nn.LocalResponseNorm(3, 0.7))
case("lrn(5, alpha = 0.7)", "[N, L, 3]", nn.LocalResponseNorm(5, 0.7))
case("normalize(0.5, 2)", ROWS, lambda x: (x - 0.5) / 2)
case("normalize([1, 2, 3], [4, 5, 6]) -> conv(4, 3, pad = 1)", IMAGE, chain(lambda x: (x - (c := torch.arange(1, 4)[:, None, None])) / (c + 3), nn.Conv2d(3, 4, 3, 1, 1)))
case("drop_path(1)", IMAGE, nn.Dropout(1))
case("dropout(0)", ROWS, nn.Dropout(0))
case("dropout(1)", IMAGE, nn.Dropout(1))
case("x + (x -> random_normal) * 0", ROWS, lambda x: x)

case("relu", IMAGE, F.relu)
case("relu6", "[N, 17] -3..9", F.relu6)
case("leaky_relu", ROWS, F.leaky_relu)
case("leaky_relu(-1.5)", ROWS, nn.LeakyReLU(-1.5))
case("sigmoid", "[N, 17] -20..20", torch.sigmoid)
case("tanh", "[N, 17] -9..9", torch.tanh)
case("gelu", "[N, 17] -6..6", F.gelu)
case("silu", "[N, 17] -9..9", F.silu)
case('gelu(approximate = "tanh")', "[N, 17] -6..6", nn.GELU("tanh"))
case("hardswish", "[N, 17] -5..5", F.hardswish)
case("conv(16, 3) -> hardswish -> maxpool(2) -> prelu(true) -> conv(8, 1) -> clamp(max = 0.3)", DEEP, chain(nn.Conv2d(16, 16, 3), F.hardswish, nn.MaxPool2d(2), nn.PReLU(16), nn.Conv2d(16, 8, 1), lambda x: x.clamp(max=0.3)))
case("hardsigmoid", "[N, 17] -5..5", F.hardsigmoid)
case("hardsigmoid(slope = 0.2, offset = 0.4)", "[N, 17] -5..5", lambda x: (0.2 * x + 0.4).clamp(0, 1))
case("[x -> elu, x -> elu(-0.5), x -> selu]", "[N, 17] -5..5", lambda x: [F.elu(x), F.elu(x, -0.5), F.selu(x)])
case("prelu", SEQUENCE, nn.PReLU())
case("prelu(per_channel = true)", ROWS, nn.PReLU(7))
case("[x -> softplus, x -> mish]", "[N, 17] -100..100", lambda x: [F.softplus(x), F.mish(x)])
case("[x -> softplus, x -> mish, x -> sin, x -> cos, x -> erf]", "[N, 17] -4..4", lambda x: [F.softplus(x), F.mish(x), x.sin(), x.cos(), x.erf()])
case("[x * (x -> floor), x * (x -> sign)]", ROWS, lambda x: [x * x.floor(), x * x.sign()])
case("[x -> clamp(-0.5, 1), x -> clamp(min = 0.2), (x - (x -> detach)) -> clamp(0)]", ROWS, lambda x: [x.clamp(-0.5, 1), x.clamp(0.2), (x - x.detach()).clamp(0)])
case("[x -> clamp(2, 6), x -> clamp(max = 2.5), y]", [TOKENS, ROWS], lambda x, y: [x.clamp(2, 6), x.clamp(max=2.5), y])
case("x * (x -> tanh -> detach)", ROWS, lambda x: x * x.tanh().detach())
case("exp", ROWS, torch.exp)
case("log", POSITIVE, torch.log)
case("sqrt", POSITIVE, torch.sqrt)
case("abs", ROWS, torch.abs)
case("identity", ROWS, nn.Identity())
case("softmax", SEQUENCE, nn.Softmax(-1))
case("softmax(1)", IMAGE, nn.Softmax(1))
case("log_softmax", "[N, 7] -90..90", nn.LogSoftmax(-1))
case("log_softmax(0)", SEQUENCE, nn.LogSoftmax(0))

case("sum(1)", SEQUENCE, lambda x: x.sum(1))
case("sum([0, -1], keep = true)", IMAGE, lambda x: x.sum((0, 3), True))
case("sum([0, 1])", TOKENS, lambda x: x.sum() * 1.0)
case("mean(0)", ROWS, lambda x: x.mean(0))
case("mean([2, 3], keep = true)", IMAGE, lambda x: x.mean((2, 3), True))
case("mean([1, 3])", IMAGE, lambda x: x.mean((1, 3)))
case("mean(1)", [SEQUENCE, LENGTHS], masked_mean)
case("padded(axis = -2)", [SEQUENCE, LENGTHS], lambda x, n: x * real_steps(x, n))
case("mean(1, keep = true)", ["[N, T]", LENGTHS], lambda x, n: masked_mean(x, n)[:, None])
case("mean(1)", [SEQUENCE, MASK], lambda x, y: (x * y[..., None]).sum(1) / y.sum(1, True).clamp(1))
case("[x -> amax(1), x -> amin([-1, 2], keep = true), x -> amax([0, 2], true)]", IMAGE, lambda x: [x.amax(1), x.amin((2, 3), True), x.amax((0, 2), True)])
case("[x -> argmax(1), x -> argmin(-1, keep = true), x -> argmax(0, true), x]", SEQUENCE, lambda x: [x.argmax(1), x.argmin(-1, True), x.argmax(0, True), x])
case("[x -> amax(1), x -> argmax(1), y -> amin(1), y -> cumsum(1), x * 1.0]", [TOKENS, "bool[N, T] 0..1"], lambda x, y: [x.amax(1), x.argmax(1), y.amin(1), y.cumsum(1), x * 1.0])
case("cumsum(1)", SEQUENCE, lambda x: x.cumsum(1))
case("[[x, y, z] -> maximum, [x, y] -> minimum]", [SEQUENCE, "[N, 1, 4]", "[1, T, 1]"], lambda x, y, z: [x.maximum(y).maximum(z), x.minimum(y)])
case("[x < y, x <= y, x > 2, 2 >= x, x == y, x != 3, x < 2.5, x >= T, z * (z > y)]", ["int64[N, T] 0..5", "int64[1, T] 0..5", "[N, T] 0..5"], lambda x, y, z: [x < y, x <= y, x > 2, x <= 2, x == y, x != 3, x < 2.5, x >= x.shape[1], z * (z > y)])
case('[x * constant([[1, -2.5, true]]), [constant([[true, false, true]], type = "bool"), x] -> where(0), [x, constant([2, 0], "int64")] -> gather(1), constant(4)]', "[N, 3]", lambda x: [x * torch.tensor([1, -2.5, 1]), x * torch.tensor([0, 1, 0]), x[:, [2, 0]], torch.tensor(4.0)])
case("x * (arange(T) -> reshape([1, T, 1]))", SEQUENCE, lambda x: x * torch.arange(x.shape[1])[:, None])
case("w = param([1, 7], trainable = false); x * w", ROWS, lambda m, x: x * m.w, w=nn.Buffer(torch.empty(1, 7)))
case("where", ["bool[N, 1] 0..1", ROWS, "[1, 7]"], torch.where)
case("[[x, y] -> where(otherwise = -2), [x, y] -> where(then = 0.5), x -> where(3, 0), [x, x, x -> logical_not] -> where]", ["bool[N, 7] 0..1", ROWS], lambda x, y: [y.where(x, -2), torch.where(x, 0.5, y), x * 3.0, x | True])
case("[[x, y] -> logical_and, [x, y] -> logical_or, x * 1]", ["bool[N, 7] 0..1", "bool[1, 7] 0..1"], lambda x, y: [x & y, x | y, x * 1.0])
case('[x -> cast("int64"), x -> relu -> cast("bool") -> cast("float32"), x]', "[N, 7] -4..4", lambda x: [x.long(), (x > 0) * 1.0, x])
case("stack(-1)", [SEQUENCE, SEQUENCE], lambda *parts: torch.stack(parts, -1))
case("unsqueeze(-1) -> unsqueeze(0) -> squeeze(-1) -> flatten(start = 2)", SEQUENCE, chain(lambda x: x[None].flatten(2)))
case("[x -> slice(2, 1, step = 2), x -> slice(3, 2, -1, 3)]", IMAGE, lambda x: [x[:, :, 1::2], x[..., 2:-1:3]])
case("flip([1, -1])", IMAGE, lambda x: x.flip(1, 3))
case("[x -> roll([-3, 12], [2, 3]), x -> roll(1, 1)]", IMAGE, lambda x: [x.roll((-3, 12), (2, 3)), x.roll(1, 1)])
case("gather(2)", [SEQUENCE, "int64[3, 2] 0..3"], lambda x, y: x[:, :, y])
case("take_along(2)", [SEQUENCE, "int64[N, 1, 6] 0..3"], lambda x, y: x.take_along_dim(y, 2))
case("add", [SEQUENCE, "[N, 1, 4]", "[1, T, 1]"], lambda x, y, z: x + y + z)
case("multiply", ["[N, 1, 4]", "[1, T, 4]", "[N, T, 1]"], lambda x, y, z: x * y * z)
case("average", [ROWS, ROWS, "[1, 1]"], lambda x, y, z: (x + y + z) / 3)
case("concat", [IMAGE, WIDE, IMAGE], lambda *parts: torch.cat(parts, 1))
case("concat(1)", [SEQUENCE, "[N, S, 4]"], lambda *parts: torch.cat(parts, 1))
case("[x, x] -> concat(0)", ROWS, lambda x: torch.cat([x, x]))
case("flatten", IMAGE, nn.Flatten())
case("flatten", "[N]", lambda x: x[:, None])
case("reshape([N, -1, W])", IMAGE, lambda x: x.flatten(1, 2))
case("reshape([N * T, 2, 2])", SEQUENCE, lambda x: x.reshape(-1, 2, 2))
case("reshape([N, W, 3, H])", IMAGE, lambda x: x.reshape(len(x), x.shape[3], 3, -1))
case("transpose([2, 0, -1, 1])", IMAGE, lambda x: x.permute(2, 0, 3, 1))
case("split(3)", WIDE, lambda x: x.chunk(3, 1))
case("split([2, H - 3, 1], axis = 2)", IMAGE, lambda x: x.split([2, x.shape[2] - 3, 1], 2))
case("(x -> split([1, 4, 2]))[1]", ROWS, lambda x: x[:, 1:5])
case("slice(2, 1, -2)", IMAGE, lambda x: x[:, :, 1:-2])
case("slice(-1, -4)", SIGNAL, lambda x: x[..., -4:])
case("slice(2, L // 3, L // 2)", SIGNAL, lambda x: x[..., x.shape[2] // 3 : x.shape[2] // 2])
case("select(1, -1)", SEQUENCE, lambda x: x[:, -1])
case("select(3, 2)", IMAGE, lambda x: x[..., 2])
case("select(1, 0) -> embedding(9, 3)", TOKENS, chain(lambda x: x[:, 0], nn.Embedding(9, 3)))
case("repeat(1, 3)", "[N, 1, 4]", lambda x: x.expand(-1, 3, -1))
case("(x -> repeat(1, T)) * y", ["[N, 1, 4]", SEQUENCE], lambda x, y: x * y)
case("expect([N, _, 4])", SEQUENCE, nn.Identity())

case("2 - x * 3 + -x / 4", ROWS, lambda x: 2 - x * 3 - x / 4)
case("x / y + 3 / y", ["[N, 1]", POSITIVE], lambda x, y: x / y + 3 / y)
case("[x ** 2, x ** 3, x ** 1, x ** 0]", ROWS, lambda x: [x**2, x**3, x**1, x**0])
case("[x ** -0.5, 2 ** x]", POSITIVE, lambda x: [x**-0.5, 2**x])
case("x ** y", [POSITIVE, "[1, 7]"], torch.pow)
case("(x -> relu) ** y", [ROWS, "[N, 1] 1.5..3"], lambda x, y: x.relu() ** y)
case("r = x -> relu; [r -> sqrt, r ** 0.7, r ** y]", ["[N, 17] -2..2", "[N, 1] 0.6..0.9"], lambda x, y: [x.relu().sqrt(), x.relu() ** 0.7, x.relu() ** y])
case("x * T / N", SEQUENCE, lambda x: x * x.shape[1] / len(x))
case("[x * 2 - 1 + T, x / 2, x * y]", [TOKENS, "[N, T]"], lambda x, y: [x * 2 - 1 + x.shape[1], x / 2, x * y])
case("[x * y, 1 - y, y -> transpose([1, 0])]", [ROWS, "bool[N, 7] 0..1"], lambda x, y: [x * y, 1 - y * 1.0, y.T])
case("x @ y", [SEQUENCE, "[N, 4, S]"], torch.matmul)
case("x @ y", ["[N, 1, T, 4]", "[1, 3, 4, S]"], torch.matmul)
case("x @ y", [SEQUENCE, "[4, 3]"], torch.matmul)
case("x @ (x -> transpose([1, 0]))", ROWS, lambda x: x @ x.T)

for name, kind, units in [("rnn", nn.RNN, 3), ("gru", nn.GRU, 6), ("lstm", nn.LSTM, 7)]:
    states, both = ["y", "z"][: 1 + (name == "lstm")], {"bidirectional": True}
    given, wide = [f"[N, {units}]"] * len(states), [f"[N, {2 * units}]"] * len(states)
    initial, lengths = f"initial = [{', '.join(states)}]", "zu"[len(states) - 1]
    case(f"{name}({units})", SEQUENCE, lambda m, x: recur(m.f, x)[0], f=kind(4, units))
    case(f"{name}({units}, last = true, bidirectional = true)", SEQUENCE, lambda m, x: recur(m.f, x)[1], f=kind(4, units, **both))
    case(f"{name}({units}, states = true)", [SEQUENCE, LENGTHS], lambda m, x, n: recur(m.f, x, n), f=kind(4, units))
    case(f"x -> f: {name}({units}, states = true, {initial})", [SEQUENCE, *given], lambda m, x, *h: recur(m.f, x, None, h), f=kind(4, units))
    for unroll, fixed in [("false", ""), ("true", "T")]:
        options = f"bidirectional = true, states = true, unroll = {unroll}, {initial}"
        case(f"[x, {lengths}] -> f: {name}({units}, {options})", [SEQUENCE, *wide, LENGTHS], lambda m, x, *r: recur(m.f, x, r[-1], r[:-1]), fixed, f=kind(4, units, **both))
    case(f"{name}({units}, unroll = true, last = true)", SEQUENCE, lambda m, x: recur(m.f, x)[1], fixed="T", f=kind(4, units))
case('rnn(3, "relu", bidirectional = true, states = true)', [SEQUENCE, LENGTHS], lambda m, x, n: recur(m.f, x, n), f=nn.RNN(4, 3, nonlinearity="relu", bidirectional=True))
case("_, h, c = x -> a: lstm(3, states = true); y -> b: lstm(3, initial = [h, c])", [SEQUENCE, "[N, S, 6]"], lambda m, x, y: recur(m.b, y, None, recur(m.a, x)[1:])[0], a=nn.LSTM(4, 3), b=nn.LSTM(6, 3))
case("w = param([1, 3]); x -> f: gru(3, initial = [w -> repeat(0, N)])", SEQUENCE, lambda m, x: recur(m.f, x, None, [m.w.expand(len(x), 3)])[0], f=nn.GRU(4, 3), w=param(1, 3))

case("scan(elman(6), [6])", SEQUENCE, lambda m, x: run(m, x)[0], f=cell())
case("scan(elman(6), [6], reverse = true, states = true)", [SEQUENCE, LENGTHS], lambda m, x, n: run(m, x, lengths=n, reverse=True), f=cell())
case("scan(elman(6), [6], reverse = true, unroll = true, states = true)", [SEQUENCE, LENGTHS], lambda m, x, n: run(m, x, lengths=n, reverse=True), fixed="T", f=cell())
case("x -> f: scan(elman(6), [6], unroll = true) -> select(1, -1)", SEQUENCE, lambda m, x: run(m, x)[1], fixed="T", f=cell())
case("(x -> f: scan(elman(6), [6], states = true, initial = [y]))[1]", [SEQUENCE, "[N, 6]"], lambda m, x, h: run(m, x, [h])[1], f=cell())
case("x -> one_hot(9) -> f: scan(elman(6), [6])", TOKENS, lambda m, x: run(m, F.one_hot(x, 9) * 1.0)[0], f=cell(9))
case("scan(two, [3, 6], states = true)", SEQUENCE, lambda m, x: scan(lambda x, h, c: [c * 2, m.f.a(x) + h, m.f.b(torch.cat([h, x], 1))], x, [3, 6]), f=holding(a=nn.Linear(4, 3), b=nn.Linear(7, 6)))
case("scan(twice, [4])", SEQUENCE, lambda m, x: scan(lambda x, h: [(m.f.a(x) * m.f.a(h)).tanh()] * 2, x, [4])[0], f=holding(a=nn.Linear(4, 4)))
case("scan(delay, [4], states = true)", SEQUENCE, lambda x: scan(lambda x, h: [h, x], x, [4]))
case("scan(delay, [[]], states = true, unroll = true)", "[N, T]", lambda x: scan(lambda x, h: [h, x], x, [torch.zeros(len(x))]), fixed="T")
case("scan(count, [1], states = true)", TOKENS, lambda x: scan(lambda x, h: [x, h + 1], x, [1]))
case("x -> scan(still, [4], states = true, initial = [y])", [SEQUENCE, "[N, 4]"], lambda x, y: [x * y[:, None], y])
case("x -> scan(forget(y), [4], states = true)", [SEQUENCE, "[N, 4]"], lambda x, y: scan(lambda x, h: [x + h, y], x, [4]))
case("x -> scan(reads(y), [4])", [SEQUENCE, "[N, 1]"], lambda x, y: scan(lambda x, h: [(x * y + h).tanh()] * 2, x, [4])[0])
case("w = param([4, 4]); x -> scan(product(w), [4])", SEQUENCE, lambda m, x: scan(lambda x, h: [(x + h @ m.w).tanh()] * 2, x, [4])[0], w=param(4, 4))
case("scan(stateless(dense(3)), [])", SEQUENCE, lambda m, x: m.f.dense1(x), f=holding(dense1=nn.Linear(4, 3)))
case("scan(through(embedding(9, 3)), [3])", TOKENS, lambda m, x: scan(through(m.f.embedding1), x, [3])[0], f=holding(embedding1=nn.Embedding(9, 3)))
case("scan(through(batchnorm(0.1)), [4], reverse = true)", SEQUENCE, lambda m, x: scan(through(m.f.batchnorm1), x, [4], reverse=True)[0], f=holding(batchnorm1=nn.BatchNorm1d(4, 0.1)))
case("scan(through(layernorm -> dropout(1)), [4])", SEQUENCE, lambda m, x: scan(through(lambda x: F.dropout(m.f.layernorm1(x), 1, m.training)), x, [4])[0], f=holding(layernorm1=nn.LayerNorm(4)))
case("scan(through(conv(4, 3, 2) -> maxpool(2)), [[4, (L - 1) // 4]])", "[N, T, 3, L]", lambda m, x: scan(through(lambda x: F.max_pool1d(m.f.conv1(x), 2)), x, [(4, (x.shape[3] - 1) // 4)])[0], f=holding(conv1=nn.Conv1d(3, 4, 3, 2)))
case("shared a = dense(4); x -> a -> scan(through(a), [4]) -> a", SEQUENCE, lambda m, x: m.a(scan(through(m.a), m.a(x), [4])[0]), a=nn.Linear(4, 4))
case("shared a = batchnorm(0.1); [x -> scan(through(a), [4]), y -> a]", [SEQUENCE, "[N, 4]"], lambda m, x, y: [scan(through(m.a), x, [4])[0], m.a(y)], a=nn.BatchNorm1d(4, 0.1))
case("scan(through(g: gru(3, last = true)), [3])", "[N, T, S, 4]", lambda m, x: scan(through(lambda x: recur(m.f.g, x)[1]), x, [3])[0], f=holding(g=nn.GRU(4, 3)))
for outer, inner in [("false", "false"), ("true", "false"), ("false", "true")]:
    text = f"scan(through(f: scan(elman(6), [6], reverse = true, unroll = {inner})), [[S, 6]], unroll = {outer})"
    case(text, "[N, T, S, 4]", lambda m, x: scan(through(lambda x: run(m.f, x, reverse=True)[0]), x, [(x.shape[2], 6)])[0], "T" * (outer == "true") + "S" * (inner == "true"), f=holding(f=cell()))
case("scan(stateless(g: scan(stateless(batchnorm(0.1)), [])), [])", "[N, T, S, 4]", lambda m, x: scan(lambda x: scan(lambda x: [m.f.g.batchnorm1(x)], x, []), x, []), f=holding(g=holding(batchnorm1=nn.BatchNorm1d(4, 0.1))))

case("attention(1)", SEQUENCE, lambda m, x: attend(m.f, x), f=nn.MultiheadAttention(4, 1))
case("attention(3, causal = true)", "[N, T, 12]", lambda m, x: attend(m.f, x, causal=True), f=nn.MultiheadAttention(12, 3))
case("attention(4, causal = true)", [SEQUENCE, LENGTHS], lambda m, x, n: attend(m.f, x, None, n, True) * real_steps(x, n), f=nn.MultiheadAttention(4, 4))
case("attention(2, causal = true)", ["[N, S, 4]", SEQUENCE], lambda m, x, y: attend(m.f, x, y, causal=True), f=nn.MultiheadAttention(4, 2))
case("attention(2)", ["[N, S, 4]", SEQUENCE, LENGTHS], lambda m, x, y, n: attend(m.f, x, y, n), f=nn.MultiheadAttention(4, 2))
case("attention(2, dropout = 1, bias = false, out_bias = false)", SEQUENCE, lambda m, x: attend(m.f, x), f=nn.MultiheadAttention(4, 2, 1.0, False))
case('attention(2, layout = "timm")', SEQUENCE, lambda m, x: m.f.proj(dot_attend(*m.f.qkv(x).chunk(3, -1), 2)), f=holding(qkv=nn.Linear(4, 12), proj=nn.Linear(4, 4)))
case('attention(2, causal = true, layout = "gpt2")', SEQUENCE, lambda m, x: m.f.c_proj(dot_attend(*m.f.c_attn(x).chunk(3, -1), 2, is_causal=True)), f=holding(c_attn=transposed(4, 12), c_proj=transposed(4, 4)))
case('x -> f: attention(2, layout = "bert", mask = y)', [SEQUENCE, MASK], lambda m, x, y: m.f.output.dense(dot_attend(*[f(x) for f in m.f.self.children()], 2, attn_mask=y[:, None, None] > 0)), f=bert_attention(4))
case('x -> f: attention(2, layout = "timm", rotary = true, score_bias = y)', ["[N, T, 8]", "[1, 2, T, T]"], lambda m, x, y: m.f.proj(dot_attend(*m.f.qkv(x).chunk(3, -1), 2, rotary, attn_mask=y)), f=holding(qkv=nn.Linear(8, 24), proj=nn.Linear(8, 8)))
case("[x, y, z] -> dot_attention(2, causal = true, mask = u)", [SEQUENCE, "[N, S, 4]", "[N, S, 6]", "bool[N, T, S] 0..1"], lambda x, y, z, u: dot_attend(x, y, z, 2, attn_mask=u.tril()[:, None]))
case("[x, x, y] -> dot_attention(scale = 0.3, score_bias = z, dropout = 0)", ["[N, 2, T, 4]", "[N, 2, T, 3]", "[N, T]"], lambda x, y, z: F.scaled_dot_product_attention(x, x, y, z[:, None, None], scale=0.3))
case("[x, x, x, y] -> dot_attention -> select(1, 0)", [SEQUENCE, LENGTHS], lambda x, n: dot_attend(x, x, x, 1, attn_mask=real_steps(x, n).mT[:, None])[:, 0])
case("learned_positions(6)", SEQUENCE, lambda m, x: x + m.f(torch.arange(x.shape[1])), f=nn.Embedding(6, 4))
case("sinusoidal_positions", "[N, T, 7]", lambda x: x + sinusoids(*x.shape[1:], 10000))
case("sinusoidal_positions(base = 50)", SEQUENCE, lambda x: x + sinusoids(*x.shape[1:], 50))
case("rotary_positions(heads = 2, base = 30, interleaved = true)", "[N, T, 12]", lambda x: rotary(x.unflatten(2, (2, 6)).transpose(1, 2), 30, True).transpose(1, 2).flatten(2))
case("rotary_positions", "[N, 3, T, 6]", rotary)

case("cross_entropy", [ROWS, "int64[N] 0..6"], F.cross_entropy)
case("cross_entropy(smoothing = 0.2, ignore = -1)", [SEQUENCE, "int64[N, T] -1..3"], lambda x, y: F.cross_entropy(x.mT, y, ignore_index=-1, label_smoothing=0.2))
case("cross_entropy(0.1, ignore = 2)", [IMAGE, "int64[N, H, W] 0..2"], nn.CrossEntropyLoss(ignore_index=2, label_smoothing=0.1))
case("cross_entropy(ignore = 255)", [ROWS, "int64[N] 255..255"], lambda x, y: x.sum() * 0)
case("binary_cross_entropy", ["[N, 17] -120..120", "[N, 17] 0..1"], F.binary_cross_entropy_with_logits)
case("binary_cross_entropy", ["[N]", "int64[N] 0..1"], lambda x, y: F.binary_cross_entropy_with_logits(x, y * 1.0))
case("cross_entropy(weights = [1, 0, 2.5])", [IMAGE, "int64[N, H, W] 0..2"], lambda x, y: F.cross_entropy(x, y, torch.tensor([1, 0, 2.5])))
case("cross_entropy(0.2, 1, weights = [0.5, 3])", [VOLUME, "int64[N, 4, H, W] 0..1"], lambda x, y: F.cross_entropy(x, y, torch.tensor([0.5, 3]), ignore_index=1, label_smoothing=0.2))
case("focal", [ROWS, "int64[N] 0..6"], lambda x, y: focal_terms(x, y, 2).mean())
case("focal(gamma = 0.5, ignore = 1, weights = [2, 1, 0.5])", ["[N, 3, H, W] -12..12", "int64[N, H, W] 0..2"], lambda x, y: (focal_terms(x, y, 0.5) * (w := torch.tensor([2, 0, 0.5])[y])).sum() / w.sum())
case("dice", [SEQUENCE, "int64[N, T] 0..3"], lambda x, y: dice(x.softmax(2).mT, F.one_hot(y, 4).mT))
case("dice(smooth = 0.1, ignore = 3)", [IMAGE, "int64[N, H, W] 0..3"], lambda x, y: dice(x.softmax(1) * (y != 3)[:, None], F.one_hot(y, 4)[..., :3].movedim(3, 1), 0.1))
case("[x, y -> softmax(1)] -> kl_divergence", [IMAGE, IMAGE], lambda x, y: F.kl_div(x.log_softmax(1), y.softmax(1), reduction="none").sum(1).mean())
case("[x, y -> one_hot(7)] -> kl_divergence", [ROWS, "int64[N] 0..6"], F.cross_entropy)
case("binary_cross_entropy(pos_weight = [3, 0.5, 1])", [IMAGE, "[N, 3, H, W] 0..1"], lambda x, y: F.binary_cross_entropy_with_logits(x, y, pos_weight=torch.tensor([3, 0.5, 1])[:, None, None]))
case("binary_cross_entropy(2, ignore = -1)", ["[N, 17] -120..120", "int64[N, 17] -1..1"], lambda x, y: F.binary_cross_entropy_with_logits(x[y >= 0], y[y >= 0] * 1.0, pos_weight=torch.tensor(2)))
case("binary_focal", [ROWS, "[N, 7] 0..1"], binary_focal)
case("binary_focal(gamma = 1.5, alpha = 0.25, ignore = 2)", ["[N, 17] -9..9", "int64[N, 17] 0..2"], lambda x, y: binary_focal(x[y < 2], y[y < 2] * 1.0, 1.5, 0.25))
case("binary_dice", [IMAGE, "[N, 3, H, W] 0..1"], lambda x, y: dice(x.sigmoid(), y))
case("binary_dice(smooth = 0.5, ignore = 2)", ["[N, H, W]", "int64[N, H, W] 0..2"], lambda x, y: dice((x.sigmoid() * (y < 2))[:, None], (y == 1)[:, None], 0.5))
case("ctc", ["[N, L, 4]", "int64[N, T] 1..3"], ctc)
case("ctc(blank = 2)", ["[N, L, 4]", "int64[N, 4] -1..3"], lambda x, y: ctc(x, y, blank=2))
case("ctc(zero_infinity = true)", ["[N, L, 3]", "int64[N, S] 1..2", "int64[N] 1..L", "int64[N] 0..S"], lambda *inputs: ctc(*inputs, zero_infinity=True))
case("[[x, y] -> huber, [x, y] -> huber(delta = 0.3)]", [IMAGE, IMAGE], lambda x, y: [F.huber_loss(x, y), F.huber_loss(x, y, delta=0.3)])
case("mse", [IMAGE, IMAGE], F.mse_loss)
case("mae", [SEQUENCE, SEQUENCE], F.l1_loss)
case("mae", ["[]", "[]"], F.l1_loss)
# fmt: on
