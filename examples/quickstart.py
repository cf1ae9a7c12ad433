"""Draws a small data set of shapes into class folders, to have something to train on.

python examples/quickstart.py
netc train examples/shapes.net --data shapes -o run
netc run run/model.onnx shapes/new.png
"""

import math
import random
import sys
from pathlib import Path

from PIL import Image, ImageDraw

# Each outline as its corners' distances from the centre.
SHAPES = {"circle": [1.0] * 40, "square": [1.0] * 4, "star": [1.0, 0.4] * 5, "triangle": [1.0] * 3}


def draw(shape: str, chance: random.Random) -> Image.Image:
    radius, turn = chance.uniform(18, 28), chance.uniform(0, math.tau)
    x, y = (chance.uniform(radius, 64 - radius) for _ in range(2))
    step = math.tau / len(SHAPES[shape])
    corners = [
        (x + radius * reach * math.cos(turn + i * step), y + radius * reach * math.sin(turn + i * step))
        for i, reach in enumerate(SHAPES[shape])
    ]
    image = Image.new("L", (64, 64), chance.randrange(60))
    ImageDraw.Draw(image).polygon(corners, fill=chance.randrange(160, 256))
    return image.reduce(2)


def main(folder: Path) -> None:
    if folder.exists():
        sys.exit(f"{folder} already exists; remove it, or name another folder")
    chance = random.Random(0)
    for part, count in (("train", 750), ("val", 100)):
        for shape in SHAPES:
            (folder / part / shape).mkdir(parents=True)
            for number in range(count):
                draw(shape, chance).save(folder / part / shape / f"{number}.png")
    draw("star", chance).save(folder / "new.png")
    print(f"wrote 3,400 drawings to {folder}/, and one more star to {folder / 'new.png'}")


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else "shapes"))
