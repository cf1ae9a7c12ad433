"""Writes the whole spec: the net, and after it its blocks."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from netc.compiler.importer.graph.constants import Const
from netc.compiler.importer.graph.terms import Term, in_order
from netc.compiler.importer.task import Setting
from netc.compiler.importer.text.blocks import fold_blocks
from netc.compiler.importer.text.body import Body, literal, weights_under
from netc.compiler.importer.text.names import unused
from netc.spec.ir import dims


class Net(NamedTuple):
    name: str
    classes: int | None
    inputs: Mapping[str, Term]
    outputs: Mapping[str, Term]
    # It reads [prediction, target].
    loss: Term | None
    target: str
    shared: Mapping[str, Term]
    # The definitions of the scans' cells, by name.
    cells: Mapping[str, str]


def write_spec(net: Net, remarks: Sequence[str]) -> tuple[str, dict[str, Const]]:
    """The text, and the weights by the names that it gives them."""
    results = [*net.outputs.values(), *([net.loss] if net.loss else [])]
    symbols = [name for x in net.inputs.values() for size in x.shape for name in dims.names(size)]
    taken = [*net.inputs, *net.outputs, net.target, *net.shared, *net.cells, *symbols, "classes"]
    taken.append(name := unused(net.name, taken))
    _, blocks = fold_blocks(results, taken)
    terms = in_order(results)
    weights = weights_under((), [*net.shared.values(), *terms])
    lines = [f"input {name}: {_type(x)}" for name, x in net.inputs.items()]
    names = {x: name for name, x in net.inputs.items()}
    wanted = {
        y: name
        for name, y in reversed(list(net.outputs.items()))
        if y.op not in ("input", "item", "const", "param")
    }
    if net.loss:
        logits, target = net.loss.inputs
        names[target] = net.target
        lines.append(f"target {net.target}: {_type(target, net.classes)}")
        if logits not in wanted and logits.op not in ("input", "item"):
            wanted[logits] = unused("logits", taken)
    body = Body((), names, [*taken, *blocks], lambda _, value: literal(value))
    lines += [f"shared {name} = {body.layer(layer)}" for name, layer in net.shared.items()]
    body.write([term for term in terms if term.op not in ("input", "const")], results, wanted)
    # The outputs must be declared in the file's order, which need not be the order that they are computed in.
    bound = [match[0] for line in body.statements if (match := re.match(r"\w+(?= =)", line))]
    in_place = [name for name in bound if name in net.outputs] == list(net.outputs)
    lines += [
        f"output {line}" if in_place and line.partition(" ")[0] in net.outputs else line
        for line in body.statements
    ]
    if not in_place:
        lines += [
            f"output {name}" + ("" if wanted.get(y) == name else f" = {body.expression(y)}")
            for name, y in net.outputs.items()
        ]
    if net.loss:
        lines.append(f"loss {body.expression(net.loss)}")
    title = f"net {name}" + (f"(classes = {net.classes})" if net.classes else "")
    comments = "".join(f"# {remark}\n" for remark in remarks)
    definitions = [
        "\n  ".join([f"{title} {{", *lines]) + "\n}",
        *reversed(blocks.values()),
        *net.cells.values(),
    ]
    return comments + "\n\n".join(definitions) + "\n", weights


def _type(x: Term, classes: int | None = None) -> str:
    shape: list[object] = list(x.shape)
    if classes and x.dtype == "float32":
        shape[2 if x.rank == 3 else 1] = Setting("classes")
    return ("" if x.dtype == "float32" else x.dtype) + literal(shape)
