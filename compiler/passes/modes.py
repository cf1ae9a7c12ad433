"""Turns the nodes that differ between training and inference, such as dropout, into one of their forms."""

from collections.abc import Collection

from netc.compiler.passes.rewrite import Results, rewrite
from netc.compiler.passes.scans import prune_scans
from netc.spec.ir.graph import Graph, Node, Value
from netc.spec.ir.net import CheckedNet
from netc.spec.ir.primitives.elementwise import ByMode
from netc.spec.ir.primitives.leaves import Weight
from netc.spec.ir.primitives.normalization import BatchNorm, StoredNorm


def resolve(graph: Graph, training: bool, frozen: Collection[str] = ()) -> Graph:
    """The graph in one mode. A batch norm whose statistics are frozen uses them in training too."""

    def rule(node: Node, inputs: list[Value]) -> Results:
        if isinstance(node.op, ByMode):
            return inputs[0 if training else 1]
        if not isinstance(node.op, BatchNorm):
            return None
        weight = inputs[1].op
        assert isinstance(weight, Weight)
        if training and weight.name.removesuffix("weight") + "running_mean" not in frozen:
            return node.op.training(*inputs)
        return [StoredNorm(node.op.eps)(*inputs[:5]), *inputs[3:5]]

    return prune_scans(rewrite(graph, rule))


def with_statistics(net: CheckedNet, frozen: Collection[str]) -> set[str]:
    """The frozen names, with both statistics of each batch norm that has one frozen, or both its weights."""
    names = set(frozen)
    for layer in {name.rpartition(".")[0] for name in net.updates}:
        statistics = {f"{layer}.running_mean", f"{layer}.running_var"}
        if statistics & names or {f"{layer}.weight", f"{layer}.bias"} <= names:
            names |= statistics
    return names
