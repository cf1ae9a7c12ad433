"""The training report: one HTML page that needs no script and no other file."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from html import escape
from pathlib import Path
from string import Template

import numpy as np
from numpy.typing import NDArray

from netc.runtime.inference.scores import Scores, class_names
from netc.runtime.training.storage.progress import Progress
from netc.views.training.chart import BLUE, GREY, ORANGE, PALE_BLUE, Curve, chart, smoothed
from netc.views.training.metrics_text import (
    LABEL_COLUMNS,
    METRIC_NAMES,
    duration,
    label_cells,
    metric_name,
    show_metric,
    worst_confusions,
)

_WIDEST_MATRIX = 40
_MOST_ROWS = 200


@dataclass
class Report:
    title: str
    # A sentence on how the run ended.
    outcome: str
    progress: Progress
    per_epoch: int
    options: Mapping[str, object]
    # The epoch whose weights were saved, and their scores on the data that `scored_on` names.
    kept: int | None = None
    scores: Scores | None = None
    scored_on: str = "validation"
    classes: Sequence[str] | None = None

    def html(self) -> str:
        body = [
            f"<p>{escape(self.outcome)}</p>",
            f'<div class="tiles">{"".join(self._tiles())}</div>',
            f'<div class="charts">{"".join(self._charts())}</div>',
            self._confusion(),
            self._epochs(),
            "<h2>Options</h2>" + _table([], [_row(option) for option in self.options.items()], "words"),
        ]
        page = Template(Path(__file__).with_suffix(".html").read_text("utf-8"))
        return page.substitute(title=escape(self.title), body="\n".join(body))

    def _tiles(self) -> Iterable[str]:
        history = self.progress.history
        tiles = {}
        if scores := self.scores:
            tiles = {
                f"{self.scored_on} {metric_name(k, scores)}": show_metric(k, v)
                for k, v in scores.figures().items()
            }
        if self.kept:
            tiles["epoch kept"] = f"{self.kept} of {len(history)}"
        tiles["steps"] = f"{len(self.progress.losses):,}"
        tiles["time"] = duration(sum(line["seconds"] for line in history) + self.progress.seconds)
        return [f"<div><b>{value}</b>{escape(name)}</div>" for name, value in tiles.items()]

    def _by_epoch(self, key: str, label: str, color: str) -> list[Curve]:
        lines = [line for line in self.progress.history if line.get(key) is not None]
        curve = Curve(
            label, [line["epoch"] for line in lines], [line[key] for line in lines], color, "points"
        )
        return [curve] if lines else []

    def _charts(self) -> Iterable[str]:
        losses = np.array(self.progress.losses)
        at = np.arange(1, len(losses) + 1) / self.per_epoch
        training = [
            Curve("each step", at, losses, PALE_BLUE, "noise"),
            Curve("smoothed", at, smoothed(losses), BLUE),
        ]
        yield chart("Loss", training + self._by_epoch("val_loss", "validation", ORANGE), mark=self.kept)
        if top1 := self._by_epoch("val_accuracy", "accuracy", ORANGE):
            top5 = self._by_epoch("val_top5", "top-5", GREY)
            yield chart("Validation accuracy", top1 + top5, mark=self.kept, percent=True)
        if len(rates := {line["lr"] for line in self.progress.history}) > 1:
            curves = self._by_epoch("lr", "at the epoch's last step", BLUE)
            yield chart("Learning rate", curves, limits=(0, max(rates)))

    def _confusion(self) -> str:
        if self.scores and self.scores.by_label is not None:
            rows = [_row(label_cells(row)) for row in (self.scores.per_class() or [])[:_MOST_ROWS]]
            return f"<h2>Labels</h2>{_table(LABEL_COLUMNS, rows)}"
        if self.scores is None or self.scores.confusion is None:
            return ""
        counts = self.scores.confusion
        names = class_names(self.classes, len(counts))
        source = f"The kept weights on {self.scores.examples:,} {self.scored_on} examples."
        if len(counts) <= _WIDEST_MATRIX:
            legend = "Rows are the true classes, and columns the predicted ones."
            return f"<h2>Confusion matrix</h2><p>{source} {legend}</p>{_matrix(counts, names)}"
        rows = [_row(confusion) for confusion in worst_confusions(counts, names, 30)]
        table = _table(["true class", "taken for", "times"], rows, "words")
        return f"<h2>Most frequent confusions</h2><p>{source}</p>{table}"

    def _epochs(self) -> str:
        history = self.progress.history
        if not history:
            return ""
        every = -(-len(history) // _MOST_ROWS)
        rows = [
            _row([show_metric(key, line.get(key)) for key in history[0]], line["epoch"] == self.kept)
            for line in history
            if line["epoch"] % every == 0 or line["epoch"] in (self.kept, len(history))
        ]
        note = f"<p>One epoch in {every}; metrics.jsonl has them all.</p>" if every > 1 else ""
        return f"<h2>Epochs</h2>{note}" + _table([METRIC_NAMES.get(key, key) for key in history[0]], rows)


def _row(cells: Iterable[object], kept: bool = False) -> str:
    start = '<tr class="kept">' if kept else "<tr>"
    return start + "".join(f"<td>{escape(str(cell))}</td>" for cell in cells) + "</tr>"


def _table(heads: Sequence[str], rows: Sequence[str], style: str = "") -> str:
    head = "".join(f"<th><span>{escape(text)}</span></th>" for text in heads)
    return (
        f'<div class="wide"><table class="{style}"><thead><tr>{head}</tr></thead>'
        f"<tbody>{''.join(rows)}</tbody></table></div>"
    )


def _matrix(counts: NDArray[np.int64], names: Sequence[str]) -> str:
    rows = []
    for true, row in enumerate(counts.tolist()):
        total, cells = sum(row), ""
        for predicted, count in enumerate(row):
            # The root keeps rare mistakes visible.
            shade = round(170 * (count / max(total, 1)) ** 0.5)
            color = BLUE if predicted == true else ORANGE
            cells += f'<td style="background:{color}{shade:02x}">{count or ""}</td>'
        recall = f"{row[true] / total:.1%}" if total else ""
        rows.append(f"<tr><th>{escape(names[true])}</th>{cells}<th>{recall}</th></tr>")
    return _table(["", *names, "recall"], rows, "matrix long" if max(map(len, names)) > 4 else "matrix")
