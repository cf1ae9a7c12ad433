"""A net as a tree of blocks, with each one's shape and cost."""

import html
from collections.abc import Iterator
from functools import cached_property
from typing import Any

from netc.runtime.backend.resources import show_bytes
from netc.spec.ir.net import CheckedNet, Step
from netc.views.costs import Costs
from netc.views.receptive_fields import receptive_fields
from netc.views.steps import call_text, fitting_depth, local_name, shortened, types_text, with_ancestors
from netc.views.text import Table, rounded

_MOST_ROWS = 60
_HEADER = ("name", "step", "output", "parameters", "mult-adds", "field", "memory")


class Summary:
    """Prints as a table, also in a notebook. Without `depth`, it is as deep as fits a page."""

    def __init__(self, net: CheckedNet, depth: int | None = None) -> None:
        self._net = net
        self._depth = depth
        self._costs = Costs(net)
        trained = {name for name in net.weights if not net.weight(name).statistic}
        self._weighted = with_ancestors(
            step for step in net.root.walk() if trained.intersection(step.weights)
        )
        self._needed = set(self._costs.steps)

    @property
    def parameters(self) -> int:
        """The trainable values of the inference graph."""
        return self._costs.parameters[self._net.root]

    @property
    def macs(self) -> int:
        """The multiply-adds of convolutions and matrix products, for one example."""
        return self._costs.macs[self._net.root]

    def as_dict(self) -> dict[str, Any]:
        costs, net = self._costs, self._net
        return {
            "net": net.name,
            "parameters": self.parameters,
            "macs": self.macs,
            "loss_only_parameters": costs.loss_only_parameters,
            "activation_bytes": costs.memory[net.root],
            "peak_activation_bytes": costs.peak_memory,
            "assumed_sizes": costs.assumed,
            "inputs": {name: _shape(value.shape) for name, value in net.inputs.items()},
            "outputs": {name: _shape(value.shape) for name, value in net.outputs.items()},
            "steps": self._entries(net.root, self._depth),
        }

    def text(self, color: bool = False) -> str:
        totals = [f"{name:15}{figure}" for name, figure in self._totals()]
        return "\n".join([self._table().text(color), "", *totals])

    def markdown(self) -> str:
        totals = [f"- {name}: {figure}" for name, figure in self._totals()]
        return "\n".join([self._table().markdown(), "", *totals])

    def __repr__(self) -> str:
        return self.text()

    def _repr_html_(self) -> str:
        totals = [f"<b>{name}</b> {html.escape(figure)}" for name, figure in self._totals()]
        return f"{self._table().html()}<p>{'<br>'.join(totals)}</p>"

    @cached_property
    def _fields(self) -> dict[Any, Any]:
        return receptive_fields(self._costs.nodes)

    def _field(self, step: Step) -> Any:
        return self._fields.get(step.outputs[0]) if step.outputs else None

    def _inside(self, step: Step) -> list[Step]:
        return [child for child in step.children if child in self._needed and child.kind != "input"]

    def _entries(self, step: Step, depth: int | None) -> list[dict[str, Any]]:
        return [
            {
                "path": child.path,
                "kind": child.kind,
                "step": call_text(child),
                "shapes": [_shape(value.shape) for value in child.outputs],
                "parameters": self._costs.parameters[child],
                "macs": self._costs.macs[child],
                "receptive_field": self._field(child),
                "activation_bytes": self._costs.memory[child],
                "steps": self._entries(child, depth and depth - 1),
            }
            for child in (self._inside(step) if depth != 0 else ())
        ]

    def _table(self) -> Table:
        net = self._net
        depth = self._depth or fitting_depth(net.root, _MOST_ROWS, self._inside)
        inputs = [
            (step.path, "input", types_text(step.outputs), "", "", "", show_bytes(self._costs.memory[step]))
            for step in self._costs.steps
            if step.kind == "input"
        ]
        table = Table(_HEADER, [*inputs, *self._rows(net.root, depth, "")], _HEADER[3:])
        return table.without_empty_columns()

    def _rows(self, parent: Step, depth: int, indent: str) -> Iterator[tuple[str, ...]]:
        costs = self._costs
        for step in self._inside(parent) if depth else ():
            parameters, macs, memory = costs.parameters[step], costs.macs[step], costs.memory[step]
            shared = not parameters and step in self._weighted
            field = self._field(step) or ""
            yield (
                indent + (local_name(step) or step.title),
                shortened(call_text(step), 48),
                types_text(step.outputs),
                "shared" if shared else f"{parameters:,}" if parameters else "",
                rounded(macs) if macs else "",
                field if isinstance(field, str) else "x".join(map(str, field)),
                show_bytes(memory) if memory else "",
            )
            yield from self._rows(step, depth - 1, indent + "  ")

    def _totals(self) -> list[tuple[str, str]]:
        costs = self._costs
        parameters = f"{self.parameters:,} ({show_bytes(4 * self.parameters)})"
        if costs.loss_only_parameters:
            parameters += f", and {costs.loss_only_parameters:,} more that only the loss uses"
        memory = (
            f"{show_bytes(costs.memory[self._net.root])} in all, "
            f"at most {show_bytes(costs.peak_memory)} at once"
        )
        return [
            ("parameters", parameters),
            ("multiply-adds", f"{self.macs:,} ({rounded(self.macs)}) for {costs.assumption()}"),
            ("activations", memory),
        ]


def _shape(shape: tuple[Any, ...]) -> list[int | str]:
    return [size if isinstance(size, int) else str(size) for size in shape]
