"""Writes docs/layers.md from the layer classes: `python docs/generate.py`."""

import inspect
from importlib import import_module
from pathlib import Path

from netc.spec.layers import FAMILIES, Layer, defined_in

PAGE = Path(__file__).with_name("layers.md")
_INTRODUCTION = """\
# Layers

<!-- Written by docs/generate.py from the classes in spec/layers. Edit those. -->

Settings are given in the order shown, or by name. The width of a layer's input is never a setting. A size
such as `kernel`, `stride`, `pad` or `dilation` is one number, or a list with one for each spatial axis.
Unless its entry says otherwise, a layer computes what PyTorch's layer of the same purpose does, and its
weights have PyTorch's names and layouts. The [language guide](language.md) explains how layers combine.

An axis may be negative, counting from the end. Layers that act on the last axis by default need `axis` for an
image: any 4-D tensor, or a volume `[N, C, D, H, W]` that comes from a convolution or pool.

| `init` | Matrix or kernel | Bias |
|---|---|---|
| `"default"` | as in PyTorch | as in PyTorch |
| `"he"` | normal, with deviation `sqrt(2 / fan_in)` | 0 |
| `"xavier"` | uniform within `sqrt(6 / (fan_in + fan_out))` of 0 | 0 |
| `"normal"` | normal, with deviation 0.02 | 0 |
| `"zeros"`, `"ones"` | all 0, all 1 | 0 |"""


def _title(family: str) -> str:
    """The first sentence of its module's docstring."""
    module = import_module(f"netc.spec.layers.{family}")
    return (inspect.getdoc(module) or "").partition("\n")[0].partition(". ")[0].rstrip(".")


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
    families = [(_title(family), defined_in(family).values()) for family in FAMILIES]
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
