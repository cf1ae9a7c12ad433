"""Writes docs/layers.md from the layer classes: `python docs/generate.py`."""

import inspect
from pathlib import Path
from types import ModuleType

from netc.spec.layers import FAMILIES, LAYERS, Layer
from netc.spec.layers.tensors import Param

PAGE = Path(__file__).with_name("layers.md")
_INTRODUCTION = """\
# Layers

<!-- Written by docs/generate.py from the classes in spec/layers. Edit those. -->

Settings are given in the order shown, or by name. The width of a layer's input is never a setting. A size
such as `kernel`, `stride`, `pad` or `dilation` is one number, or a list with one for each spatial axis.
Unless its entry says otherwise, a layer computes what PyTorch's layer of the same purpose does, and its
weights have PyTorch's names and layouts. The [language guide](language.md) explains how layers combine.

| `init` | Matrix or kernel | Bias |
|---|---|---|
| `"default"` | as in PyTorch | as in PyTorch |
| `"he"` | normal, with deviation `sqrt(2 / fan_in)` | 0 |
| `"xavier"` | uniform within `sqrt(6 / (fan_in + fan_out))` of 0 | 0 |
| `"normal"` | normal, with deviation 0.02 | 0 |
| `"zeros"`, `"ones"` | all 0, all 1 | 0 |"""


def _title(family: ModuleType) -> str:
    """The first sentence of its docstring."""
    return (inspect.getdoc(family) or "").partition("\n")[0].partition(". ")[0].rstrip(".")


def _entry(layer: type[Layer]) -> str:
    parts = [f"### {layer.name}", f"`{layer.signature()}`", inspect.getdoc(layer) or ""]
    by_kind: dict[str | None, list[str]] = {}
    for name in layer.setting_names():
        if name != "init":
            by_kind.setdefault(layer.model_fields[name].description, []).append(f"`{name}`")
    if by_kind:
        parts.append("\n".join(f"- {', '.join(names)}: {kind}" for kind, names in by_kind.items()))
    return "\n\n".join(parts)


def page() -> str:
    layers = [Param, *LAYERS.values()]
    families = [
        (_title(family), [layer for layer in layers if layer.__module__ == family.__name__])
        for family in FAMILIES
    ]
    index = [
        f"| {title} | {', '.join(f'[{layer.name}](#{layer.name})' for layer in members)} |"
        for title, members in families
    ]
    parts = [_INTRODUCTION, "\n".join(["| Family | Layers |", "|---|---|", *index])]
    for title, members in families:
        parts += [f"## {title}", *map(_entry, members)]
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
