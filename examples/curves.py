"""Draws the training curves of several runs side by side, on one scale.

python examples/curves.py plain residual > curves.svg
"""

import json
import sys
from pathlib import Path

from netc.views.training.chart import BLUE, HEIGHT, ORANGE, WIDTH, Curve, chart

KEYS = {"loss": ("training", BLUE), "val_loss": ("held out", ORANGE)}

runs = {
    Path(run).name: [json.loads(line) for line in Path(run, "metrics.jsonl").read_text().splitlines()]
    for run in sys.argv[1:]
}
highest = max(line.get(key) or 0 for lines in runs.values() for line in lines for key in KEYS)
print(f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH * len(runs)}" height="{HEIGHT}" color="#222">')
print('<rect width="100%" height="100%" fill="white"/>')
for place, (name, lines) in enumerate(runs.items()):
    curves = [
        Curve(label, [line["epoch"] for line in lines], [line[key] for line in lines], color, "points")
        for key, (label, color) in KEYS.items()
        if key in lines[0]
    ]
    print(
        f'<g transform="translate({WIDTH * place})">{chart(f"{name}: loss", curves, limits=(0, highest))}</g>'
    )
print("</svg>")
