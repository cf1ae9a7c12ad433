"""Forces the blocked layout, and computes its kernels with standard operators, at any block width."""

import random
from unittest import mock

from netc.compiler.passes.finish import finish
from netc.compiler.passes.rewrite import rewrite
from netc.compiler.targets.cpu.blocked import assignment, kernels
from netc.compiler.targets.cpu.target import Cpu
from netc.spec.ir.primitives.activations import Clamp, HardSigmoid, HardSwish
from netc.spec.ir.primitives.elementwise import LeakyRelu, Unary
from netc.spec.ir.primitives.movement import along, crop, reshape, transpose
from netc.spec.ir.primitives.spatial.convolution import Conv
from netc.spec.ir.primitives.spatial.pooling import AvgPool, MaxPool, Upsample

_ACTIVATIONS = {
    "Clip": Clamp,
    "LeakyRelu": LeakyRelu,
    "HardSigmoid": HardSigmoid,
    "HardSwish": lambda *_: HardSwish(),
}


def forced(graph, block, share=1.0, seed=0, threads=1):
    """The graph with this share of the nodes that have a blocked form in it. Its sizes must be fixed."""
    draw = random.Random(seed).random
    with mock.patch.object(assignment, "best_choice", lambda gains, _: {n for n in gains if draw() < share}):
        return Cpu(block=block).lower(graph, {}, threads).graph


def _plain(x, block):
    n, c, h, w = x.shape
    return reshape(transpose(reshape(x, (n, c // block, h, w, block)), [0, 1, 4, 2, 3]), x.shape)


def _blocked(x, block):
    n, c, h, w = x.shape
    return reshape(transpose(reshape(x, (n, c // block, block, h, w)), [0, 1, 3, 4, 2]), x.shape)


def _convolved(op, x, filters, *others):
    block, (count, depth, *kernel) = op.block, filters.shape
    groups = x.shape[1] // depth
    assert x.shape[1] % block == 0 or (x.shape[1] < block and groups == 1)
    assert groups in (1, count) and count % block == 0
    inner = block if depth >= block else 1
    weights = reshape(filters, (count // block, depth // inner, *kernel, inner, block))
    weights = reshape(transpose(weights, [0, 5, 1, 4, 2, 3]), filters.shape)
    y = Conv(op.window, groups)(_plain(x, block) if depth >= block or groups == count else x, weights)
    y = y + along(others[0], 1, 4) if op.has_bias else y
    y = sum(others[op.has_bias :], _blocked(y, block))
    if op.activation is None:
        return y
    name, parameters = op.activation
    return (_ACTIVATIONS[name](*parameters) if parameters else Unary(name))(y)


def emulated(graph):
    def rule(node, inputs):
        op = node.op
        if not isinstance(op, kernels.Kernel):
            return None
        x = inputs[0]
        match op:
            case kernels.BlockedConv():
                return _convolved(op, *inputs)
            case kernels.BlockedPool(block, kind, window):
                return _blocked((MaxPool if kind == "Max" else AvgPool)(window)(_plain(x, block)), block)
            case kernels.BlockedUpsample(block, factors):
                return _blocked(Upsample(factors, False)(_plain(x, block)), block)
            case kernels.ReorderInput(block, last):
                return _blocked(transpose(x, [0, 3, 1, 2]) if last else x, block)
            case kernels.ReorderOutput(block, channels, last):
                assert 0 <= x.shape[1] - channels < block
                y = crop(_plain(x, block), {1: (0, channels)})
                return transpose(y, [0, 2, 3, 1]) if last else y

    return finish(rewrite(graph, rule))
