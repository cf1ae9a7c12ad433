"""Takes a node, and gives its rule: which of its axes run together, and how it is masked along them."""

from netc.spec.ir.graph import Node
from netc.spec.ir.primitives import (
    elementwise,
    indexing,
    movement,
    normalization,
    products,
    random,
    recurrent,
    scan,
    strides,
)
from netc.spec.ir.primitives import reductions as reducing
from netc.spec.ir.primitives.spatial import convolution, pooling
from netc.spec.layers import Layer, weighted
from netc.spec.layers.indexing import Select, Slice
from netc.spec.layers.spatial import pools
from netc.spec.padding.rules import recurrences, reductions, resizing, stepwise, windows
from netc.spec.padding.rules.base import Facts, LayerRule, Rule

_OF_LAYERS: dict[type, type[LayerRule]] = {
    weighted.Conv: windows.Sliding,
    pools.MaxPool: windows.Sliding,
    pools.AvgPool: windows.Sliding,
    Slice: resizing.Cut,
    Select: resizing.Cut,
}
# A primitive has the rule of its nearest base class here, and else the one that refuses.
_OF_PRIMITIVES: dict[type, type[Rule]] = {
    elementwise.Elementwise: stepwise.Elementwise,
    elementwise.ByMode: stepwise.Elementwise,
    movement.Broadcast: stepwise.Elementwise,
    movement.Transpose: stepwise.Transpose,
    movement.Reshape: stepwise.Reshape,
    movement.Slice: stepwise.Crop,
    indexing.Gather: stepwise.Gather,
    indexing.Pick: stepwise.Pick,
    random.Uniform: stepwise.Uniform,
    reducing.Reduce: reductions.Reduce,
    reducing.ArgMax: reductions.Reduce,
    reducing.Average: reductions.Average,
    reducing.Softmax: reductions.Softmax,
    reducing.CumSum: reductions.CumSum,
    products.MatMul: reductions.MatMul,
    products.Linear: reductions.Linear,
    normalization.Standardize: reductions.Standardize,
    normalization.BatchNorm: reductions.BatchNorm,
    normalization.LocalResponse: stepwise.ChannelMixing,
    movement.Pad: resizing.Pad,
    strides.EdgePad: resizing.EdgePad,
    strides.Flip: resizing.Flip,
    movement.Concat: resizing.Concat,
    convolution.Conv: stepwise.ChannelMixing,
    convolution.ConvTranspose: resizing.ConvTranspose,
    pooling.Upsample: resizing.Upsample,
    recurrent.Recurrent: recurrences.Recurrent,
    scan.Scan: recurrences.Scan,
}


def rule_of(node: Node, facts: Facts) -> Rule | None:
    """None for a node that the rule of a later one covers, or that belongs to no step."""
    step = node.origin
    if step is None:
        return None
    layer = step.settings
    masks_itself = isinstance(layer, Layer) and layer.masks_padding
    if whole := recurrences.SelfMasking if masks_itself else _OF_LAYERS.get(type(layer)):
        return whole(node, facts) if node is step.outputs[0].node else None
    if not node.inputs:
        return stepwise.Leaf(node, facts)
    found = next((_OF_PRIMITIVES[kind] for kind in type(node.op).__mro__ if kind in _OF_PRIMITIVES), Rule)
    return found(node, facts)
