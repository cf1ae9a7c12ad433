"""Metrics in words, for the terminal and the report."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from netc.runtime.inference.scores import Scores, class_names
from netc.spec.diagnostics.render import printable

METRIC_NAMES = {
    "loss": "loss",
    "accuracy": "top-1 accuracy",
    "top5": "top-5 accuracy",
    "val_loss": "validation loss",
    "val_accuracy": "accuracy",
    "val_top5": "top-5",
    "lr": "learning rate",
    "seconds": "time",
}
LABEL_COLUMNS = ["label", "precision", "recall", "f1", "support"]
_WIDEST_MATRIX = 20
_MOST_LABELS = 100
_SPLITS = {"train": " (the model was trained on these)"}


def metric_name(key: str, scores: Scores) -> str:
    return "mean accuracy" if key == "accuracy" and scores.by_label is not None else METRIC_NAMES[key]


def show_metric(key: str, value: float | None) -> str:
    if value is None:
        return "nan"
    if key.endswith(("accuracy", "top5")):
        return f"{value:.2%}"
    if key.endswith("loss"):
        return f"{value:.4f}" if 1e-3 <= abs(value) < 1e5 else f"{value:.3g}"
    return duration(value) if key == "seconds" else f"{value:.3g}" if key == "lr" else str(value)


def duration(seconds: float) -> str:
    if seconds < 59.95:
        return f"{seconds:.1f} s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes} min {rest} s" if minutes < 60 else f"{minutes // 60} h {minutes % 60} min"


def metrics_line(metrics: Mapping[str, float | None]) -> str:
    """`loss 0.4120  val_loss 0.4478  val_accuracy 83.71%`, with the names that metrics.jsonl uses."""
    keys = [key for key in ("loss", "val_loss", "val_accuracy") if key in metrics]
    return "  ".join(f"{key} {show_metric(key, metrics[key])}" for key in keys)


def worst_confusions(
    counts: NDArray[np.int64], names: Sequence[str], most: int
) -> list[tuple[str, str, int]]:
    """The true class, the predicted one and the count of the most frequent mistakes."""
    true, predicted = np.nonzero(counts - np.diag(counts.diagonal()))
    times = counts[true, predicted]
    worst = np.argsort(-times, kind="stable")[:most]
    return [(names[true[i]], names[predicted[i]], int(times[i])) for i in worst]


def scores_text(scores: Scores) -> str:
    """What `netc eval` prints."""
    lines = [
        f"{'split':16}{scores.split}{_SPLITS.get(scores.split, '')}",
        f"{'examples':16}{scores.examples:,}",
    ]
    lines += [
        f"{metric_name(key, scores):16}{show_metric(key, value)}" for key, value in scores.figures().items()
    ]
    if scores.by_label is not None:
        lines += ["", *_label_table(scores.per_class() or [])]
    if (counts := scores.confusion) is not None:
        names = [printable(name) for name in class_names(scores.names, len(counts))]
        if len(counts) <= _WIDEST_MATRIX:
            lines += ["", "confusion matrix (rows: true class, columns: predicted)", *_matrix(counts, names)]
        elif worst := worst_confusions(counts, names, 10):
            lines += ["", "most frequent confusions"]
            lines += [f"{times:>7}  {true} taken for {predicted}" for true, predicted, times in worst]
    return "\n".join(lines)


def label_cells(row: Mapping[str, Any]) -> list[str]:
    return [row["class"], *[f"{row[key]:.1%}" for key in LABEL_COLUMNS[1:-1]], f"{row['support']:,}"]


def _label_table(rows: Sequence[Mapping[str, Any]]) -> list[str]:
    table = [LABEL_COLUMNS, *map(label_cells, rows[:_MOST_LABELS])]
    left = max(len(cells[0]) for cells in table)
    lines = [f"{printable(name):{left}}" + "".join(f"{cell:>11}" for cell in rest) for name, *rest in table]
    return lines + [f"and {len(rows) - _MOST_LABELS} more, which the JSON format lists"] * (
        len(rows) > _MOST_LABELS
    )


def _matrix(counts: NDArray[np.int64], names: Sequence[str]) -> list[str]:
    rows = [f"{i:>2}" if name == str(i) else f"{i:>2} {name[:24]}" for i, name in enumerate(names)]
    left, cell = max(map(len, rows)), len(str(max(counts.max(), 10))) + 2
    lines = [" " * left + "".join(f"{i:>{cell}}" for i in range(len(names))) + "   recall"]
    for i, row in enumerate(counts.tolist()):
        recall = f"{row[i] / sum(row):>9.1%}" if any(row) else ""
        lines.append(f"{rows[i]:{left}}" + "".join(f"{count or '.':>{cell}}" for count in row) + recall)
    return lines
