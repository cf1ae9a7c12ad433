"""Diagrams as DOT, Mermaid, and the pictures that Graphviz makes of DOT."""

import itertools
import re
import shutil
import subprocess
from collections.abc import Iterator

from netc.spec.diagnostics.render import printable
from netc.spec.ir.net import CheckedNet
from netc.spec.support.errors import NetcError
from netc.spec.support.options import option
from netc.views.diagram import Box, Diagram, Frame, Kind

# Graphviz's layout takes minutes beyond this.
_MOST_ARROWS = 3_000
_INK, _LINE = "#1f2937", "#6b7280"
_FILLS: dict[Kind, str] = {
    "tensor": "#dcfce7",
    "block": "#ede9fe",
    "weights": "#dbeafe",
    "plain": "#f9fafb",
    "operator": "#fef3c7",
    "state": "#fef3c7",
    "gap": "#ffffff",
}
_DOT_SHAPES: dict[Kind, str] = {
    "tensor": "shape=ellipse",
    "block": "penwidth=1.6",
    "operator": "shape=circle, width=0.3, margin=0",
    "state": "shape=ellipse",
    "gap": 'shape=plaintext, style="", width=0.3',
}
_MERMAID_SHAPES: dict[Kind, str] = {
    "tensor": "([{}])",
    "block": "[[{}]]",
    "operator": "(({}))",
    "state": "([{}])",
}


def svg(net: CheckedNet, depth: int | None = None) -> str:
    """An `<svg>` element. Raises NetcError without Graphviz."""
    document = picture(Diagram(net, depth), "svg").decode()
    return document[document.index("<svg") :]


def picture(diagram: Diagram, format: str, horizontal: bool = False) -> bytes:
    program = shutil.which("dot")
    if program is None:
        raise NetcError(
            "drawing a picture needs Graphviz's `dot`, which is not on the PATH",
            "install it (`apt install graphviz`, `brew install graphviz` or `winget install graphviz`), "
            f"or use {option('format', 'mermaid')} or {option('format', 'dot')}, which need nothing",
        )
    if len(diagram.arrows) > _MOST_ARROWS:
        raise NetcError(
            f"the drawing has {len(diagram.arrows):,} arrows, past the limit of {_MOST_ARROWS:,}",
            f"lower {option('depth')}, choose a {option('block')}, or use {option('format', 'dot')}",
        )
    result = subprocess.run(
        [program, f"-T{format}"], input=dot(diagram, horizontal).encode(), capture_output=True
    )
    if result.returncode:
        raise NetcError(
            f"Graphviz could not draw this net as {format.upper()}",
            f"try another {option('depth')}, or run `dot` on the result of {option('format', 'dot')}",
        )
    return result.stdout


def dot(diagram: Diagram, horizontal: bool = False) -> str:
    font = 'fontname="Helvetica,Arial,sans-serif"'
    lines = [
        f"digraph {_quoted(diagram.name)} {{",
        f"  graph [{font}, fontsize=11, rankdir={'LR' if horizontal else 'TB'}, ranksep=0.2, nodesep=0.3,"
        ' newrank=true, labeljust=l, style=rounded, color="#9ca3af"]',
        f'  node [{font}, fontsize=11, fontcolor="{_INK}", shape=box, style="rounded,filled",'
        f' color="{_LINE}", height=0.28, margin="0.12,0.04"]',
        f'  edge [{font}, fontsize=9, fontcolor="#4b5563", color="{_LINE}", arrowsize=0.6]',
        *_dot_frame(diagram.frame, "  ", itertools.count()),
    ]
    if any(arrow.kind == "side" for arrow in diagram.arrows):
        # Graphviz's second pass against crossings would shuffle the time steps.
        lines.append("  remincross=false")
    for tail, head, label, kind in diagram.arrows:
        style = ", style=dashed, constraint=false" if kind == "back" else ""
        # Time runs from left to right, whichever way the state goes.
        if kind == "side" and tail.number > head.number:
            tail, head, style = head, tail, ", dir=back"
        lines.append(f"  n{tail.number} -> n{head.number} [label={_quoted(f'  {label} ')}{style}]")
    return "\n".join([*lines, "}", ""])


def _dot_frame(frame: Frame, indent: str, numbers: Iterator[int]) -> Iterator[str]:
    for box in frame.boxes:
        shape = f", {_DOT_SHAPES[box.kind]}" if box.kind in _DOT_SHAPES else ""
        yield f'{indent}n{box.number} [label={_quoted(*box.lines)}, fillcolor="{_FILLS[box.kind]}"{shape}]'
    if frame.row:
        yield f"{indent}{{ rank=same; {'; '.join(f'n{box.number}' for box in frame.boxes)} }}"
    for inner in frame.frames:
        yield f"{indent}subgraph cluster{next(numbers)} {{"
        yield f"{indent}  label={_quoted(inner.title)}; {'peripheries=0' if inner.row else 'margin=16'}"
        yield from _dot_frame(inner, indent + "  ", numbers)
        yield f"{indent}}}"


def _quoted(*lines: str) -> str:
    # Graphviz expands both backslash escapes and HTML entities in a label.
    escaped = [
        printable(line).replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;") for line in lines
    ]
    return '"' + "\\n".join(escaped) + '"'


def mermaid(diagram: Diagram, horizontal: bool = False) -> str:
    lines = [
        f"flowchart {'LR' if horizontal else 'TB'}",
        *_mermaid_frame(diagram.frame, "  ", itertools.count()),
    ]
    for tail, head, label, kind in diagram.arrows:
        arrow = ("-.->" if kind == "back" else "-->") + (f"|{_mermaid_text(label)}|" if label else "")
        lines.append(f"  n{tail.number} {arrow} n{head.number}")
    lines += [f"  classDef {kind} fill:{fill},stroke:{_LINE},color:{_INK}" for kind, fill in _FILLS.items()]
    return "\n".join([*lines, ""])


def _mermaid_frame(frame: Frame, indent: str, numbers: Iterator[int]) -> Iterator[str]:
    yield from (indent + _mermaid_box(box) for box in frame.boxes)
    for inner in frame.frames:
        yield f"{indent}subgraph frame{next(numbers)} [{_mermaid_text(inner.title or ' ')}]"
        yield from _mermaid_frame(inner, indent + "  ", numbers)
        yield f"{indent}end"


def _mermaid_box(box: Box) -> str:
    return (
        f"n{box.number}{_MERMAID_SHAPES.get(box.kind, '({})').format(_mermaid_text(*box.lines))}:::{box.kind}"
    )


def _mermaid_text(*lines: str) -> str:
    # Mermaid reads labels as Markdown and HTML, so all but plain characters are written by number.
    special = re.compile(r"[^A-Za-z0-9 ,.=/()\[\]]")
    return '"' + "<br>".join(special.sub(lambda c: f"#{ord(c[0])};", printable(line)) for line in lines) + '"'
