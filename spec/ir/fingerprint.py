"""A hash of a net's structure: two nets with the same fingerprint compute the same results.

The nodes are numbered in the order that a walk from the results first meets them. Each is written down as its
primitive, that primitive's fields and the numbers of its inputs, and the text is hashed. For `y = x - 1`:

    %0 = Binary(name="Sub") %1 %2
    %1 = Input(name="x", ...)
    %2 = Constant(data=1.0, ...)

Values in a primitive's fields, such as a scan's body, join the same walk. Nothing is read from the spec's
text, so comments, layout, paths and the names of local bindings play no part.
"""

import hashlib
from collections.abc import Mapping, Set
from dataclasses import is_dataclass

from netc.spec.ir.dims import Symbolic
from netc.spec.ir.graph import Node, Primitive, Value
from netc.spec.ir.net import CheckedNet


def fingerprint(net: CheckedNet) -> str:
    """The same in every process. The numbers in the weights are not part of a net."""
    walk = _Walk()
    interface = [net.inputs, net.targets, net.outputs, net.ranges, net.task]
    digest = hashlib.sha256(walk.text([*interface, net.loss, net.weights, net.updates]).encode())
    # Writing a node down appends those of its inputs that are new.
    for node in walk.nodes:
        digest.update(f"\n{walk.text(node.op)}{walk.text(node.inputs)}".encode())
    return digest.hexdigest()


class _Walk:
    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self._numbers: dict[Value, str] = {}

    def text(self, item: object) -> str:
        """An exact description. It refuses what it cannot look into, rather than leave that out."""
        if item is None or isinstance(item, int | float | str | bytes | Symbolic):
            return repr(item)
        if isinstance(item, Value):
            return self._number(item)
        if isinstance(item, Node):
            return self._number(item.output)
        if isinstance(item, list | tuple | range):
            return f"[{','.join(map(self.text, item))}]"
        if isinstance(item, Mapping):
            return self.text(list(item.items()))
        if isinstance(item, Set):
            return f"{{{','.join(sorted(map(self.text, item)))}}}"
        if isinstance(item, Primitive) or is_dataclass(item):
            return type(item).__name__ + self.text(vars(item))
        if hasattr(item, "dtype") and hasattr(item, "shape") and hasattr(item, "tobytes"):
            return f"{item.dtype}{item.shape}{hashlib.sha256(item.tobytes()).hexdigest()}"
        raise TypeError(f"a fingerprint cannot cover a {type(item).__name__}")

    def _number(self, value: Value) -> str:
        if value not in self._numbers:
            for index, output in enumerate(value.node.outputs):
                self._numbers[output] = f"%{len(self.nodes)}.{index}"
            self.nodes.append(value.node)
        return self._numbers[value]
