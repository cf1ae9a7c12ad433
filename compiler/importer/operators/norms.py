"""Normalising operators."""

from netc.compiler.importer.graph.building import elementwise, reduce, reshape
from netc.compiler.importer.graph.terms import Term, Unsupported, call
from netc.compiler.importer.operators.table import Operands, operator


def _affine(node: Operands, y: Term, along_channels: bool) -> Term:
    """The scale and shift as arithmetic, which a pattern turns into the layer's own weights."""
    for op, index in (("*", 1), ("+", 2)):
        if operand := node.optional(index):
            shape = operand.shape + (1,) * (y.rank - 2) * along_channels
            y = elementwise(op, y, reshape(operand, shape))
    return y


def _standardized(x: Term, axes: list[int], eps: float) -> Term:
    centred = call("-", x, reduce("mean", x, axes, True))
    variance = reduce("mean", elementwise("**", centred, 2.0), axes, True)
    return call("/", centred, call("sqrt", elementwise("+", variance, eps)))


@operator("BatchNormalization")
def batch_norm(node: Operands) -> Term:
    x, eps = node[0], node.get("epsilon", 1e-5)
    if node.get("training_mode") or any(node.node.outputs[1:]):
        # Nets with standardised kernels use it so on their weights.
        if not x.static:
            raise Unsupported("in training mode")
        return _affine(node, _standardized(x, [0, *range(2, x.rank)], eps), True)
    if not all(operand.static for operand in node.all()[1:]):
        # Keras's layer norm computes the statistics first, and then hands them to this operator.
        mean, variance = (reshape(node[index], node[index].shape + (1,) * (x.rank - 2)) for index in (3, 4))
        y = elementwise("/", elementwise("-", x, mean), call("sqrt", elementwise("+", variance, eps)))
        return _affine(node, y, True)
    names = ("weight", "bias", "running_mean", "running_var")
    weights = {name: node.weight(index) for index, name in enumerate(names, 1)}
    return call("batchnorm", x, weights=weights, eps=eps, momentum=round(1 - node.get("momentum", 0.9), 6))


@operator("LayerNormalization", "RMSNormalization")
def layer_norm(node: Operands) -> Term:
    x, op = node[0], "layernorm" if node.op == "LayerNormalization" else "rmsnorm"
    axes = list(range(node.axis(-1), x.rank))
    return _affine(node, call(op, x, eps=node.get("epsilon", 1e-5), axis=axes, affine=False), False)


@operator("InstanceNormalization")
def instance_norm(node: Operands) -> Term:
    return _affine(node, call("instancenorm", node[0], eps=node.get("epsilon", 1e-5), affine=False), True)


@operator("GroupNormalization")
def group_norm(node: Operands) -> Term:
    weights = {"weight": node.weight(1), "bias": node.weight(2)}
    return call(
        "groupnorm", node[0], weights=weights, groups=node.get("num_groups"), eps=node.get("epsilon", 1e-5)
    )


@operator("LpNormalization")
def lp_norm(node: Operands) -> Term:
    x, axis = node[0], node.axis(-1)
    if node.get("p", 2) == 2:
        return call("l2_normalize", x, axis=axis)
    return call("/", x, reduce("sum", call("abs", x), [axis], True))


@operator("LRN")
def lrn(node: Operands) -> Term:
    settings = {"alpha": node.get("alpha", 1e-4), "beta": node.get("beta", 0.75), "k": node.get("bias", 1.0)}
    return call("lrn", node[0], size=node.get("size"), **settings)
