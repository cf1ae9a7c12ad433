"""Writes the whole spec: the net, and after it its blocks."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from netc.compiler.importer.graph.constants import Const
from netc.compiler.importer.graph.terms import Term, Uses, in_order, rewrite
from netc.compiler.importer.inputs import symbols_of
from netc.compiler.importer.names import unused
from netc.compiler.importer.patterns import movement, spelling
from netc.compiler.importer.task import Setting, with_classes
from netc.compiler.importer.text import stored
from netc.compiler.importer.text.blocks import fold_blocks
from netc.compiler.importer.text.body import Body, literal, weights_under
from netc.compiler.importer.text.cells import extract_cells
from netc.compiler.importer.text.modules import assign_modules, freeze_tables


class Net(NamedTuple):
    name: str
    inputs: Mapping[str, Term]
    outputs: Mapping[str, Term]
    # It reads [prediction, target].
    loss: Term | None
    target: str
    is_classifier: bool
    remarks: list[str]


def write_spec(net: Net) -> tuple[str, dict[str, Const], list[str]]:
    """The text, the weights by the names that it gives them, and the paths of a classifier's heads."""
    taken = [*net.inputs, *net.outputs, net.target, *symbols_of(list(net.inputs.values())), "classes"]
    taken.append(name := unused(net.name, taken))
    results, shared = _in_final_forms([*net.outputs.values(), *filter(None, [net.loss])], taken)
    net = net._replace(outputs=dict(zip(net.outputs, results, strict=False)), loss=net.loss and results[-1])
    classes, heads = with_classes(results[-1].inputs[0]) if net.is_classifier else (None, [])
    cells = extract_cells(results, [*taken, *shared])
    assign_modules(results, heads, [*taken, *shared])
    head_paths = [".".join(head.scope or ()) for head in heads]
    blocks = fold_blocks(results, [*taken, *shared, *cells])
    statements = _statements(net, shared, [*taken, *shared, *cells, *blocks], bool(classes))
    title = f"net {name}(classes = {classes})" if classes else f"net {name}"
    definitions = [
        "\n  ".join([f"{title} {{", *statements]) + "\n}",
        *reversed(blocks.values()),
        *cells.values(),
    ]
    text = "".join(f"# {remark}\n" for remark in net.remarks) + "\n\n".join(definitions) + "\n"
    return text, weights_under((), [*shared.values(), *in_order(results)]), head_paths


def _in_final_forms(results: list[Term], taken: Sequence[str]) -> tuple[list[Term], dict[str, Term]]:
    """The terms as they are written, and the shared layers by name."""
    results = rewrite(results, spelling.recurrent_results(in_order(results)), spelling.stored_matrices)
    results, shared = stored.share_layers(results, taken)
    results = rewrite(rewrite(results, stored.own_copies), stored.constants(), stored.sizes_as_tensors)
    freeze_tables(results)
    results = rewrite(results, movement.splits(in_order(results)))
    results = rewrite(results, spelling.reshapes, spelling.numbers_in_where, spelling.settings)
    return results, {name: spelling.settings(layer, Uses()) or layer for name, layer in shared.items()}


def _statements(net: Net, shared: Mapping[str, Term], taken: Sequence[str], has_classes: bool) -> list[str]:
    lines = [f"input {name}: {_type(x)}" for name, x in net.inputs.items()]
    names = {x: name for name, x in net.inputs.items()}
    has_name = ("input", "item", "const", "param")
    wanted = {y: name for name, y in reversed(list(net.outputs.items())) if y.op not in has_name}
    if net.loss:
        logits, target = net.loss.inputs
        names[target] = net.target
        lines.append(f"target {net.target}: {_type(target, has_classes)}")
        if logits not in wanted and logits.op not in has_name:
            wanted[logits] = unused("logits", taken)
    body = Body((), names, taken, lambda _, value: literal(value))
    lines += [f"shared {name} = {body.layer(layer)}" for name, layer in shared.items()]
    results = [*net.outputs.values(), *filter(None, [net.loss])]
    body.write([term for term in in_order(results) if term.op not in ("input", "const")], results, wanted)
    bound = [re.split(r"\W", statement)[0] for statement in body.statements]
    # Outputs are declared in the file's order, which need not be the order that they are computed in.
    if [name for name in bound if name in net.outputs] == list(net.outputs):
        lines += [
            "output " * (name in net.outputs) + line
            for name, line in zip(bound, body.statements, strict=True)
        ]
    else:
        lines += body.statements
        for name, y in net.outputs.items():
            lines.append(
                f"output {name}" if wanted.get(y) == name else f"output {name} = {body.expression(y)}"
            )
    return [*lines, f"loss {body.expression(net.loss)}"] if net.loss else lines


def _type(x: Term, has_classes: bool = False) -> str:
    shape: list[object] = list(x.shape)
    if has_classes and x.dtype == "float32":
        shape[2 if x.rank == 3 else 1] = Setting("classes")
    return ("" if x.dtype == "float32" else x.dtype) + literal(shape)
