"""What `netc run` prints."""

from collections.abc import Iterable, Mapping
from typing import Any

from netc.runtime.inference.predictions import Predictions
from netc.spec.diagnostics.render import printable
from netc.spec.ir.dims import show


def classes_text(examples: Iterable[Mapping[str, Any]]) -> str:
    lines = []
    for example in examples:
        lines.append(printable(example["file"]) if "file" in example else f"example {example['example']}")
        for guess in example["top"]:
            label = printable(guess["label"] or f"class {guess['index']}")
            lines.append(f"  {guess['probability']:6.1%}  {label}")
    return "\n".join(lines)


def outputs_text(results: Predictions, without_classes: bool) -> str:
    lines = []
    for name, rows in results.outputs.items():
        if isinstance(rows, list):
            for file, row in zip(results.files or (), rows, strict=True):
                lines.append(f"{printable(f'{name} of {file}')} {show(row.shape)}\n{row}")
        elif not (without_classes and name == results.task.output):
            lines.append(f"{printable(name)} {show(rows.shape)}\n{rows}")
    return "\n".join(lines)


def shapes_text(results: Predictions) -> str:
    return ", ".join(
        f"{name} of {len(rows)} photos" if isinstance(rows, list) else f"{name} {show(rows.shape)}"
        for name, rows in results.outputs.items()
    )
