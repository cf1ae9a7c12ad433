"""Makes sentences for tagger.net, in which some words can be tagged only by what follows them.

Words 0 to 9 always have tag 0. Any other is like "Teddy", a name before "Roosevelt" but not before "bears":
it has tag 1 if the next word is even, tag 2 if that is odd, and tag 0 at the end of a sentence.
"""

import sys
from pathlib import Path

import numpy as np

folder = Path(sys.argv[1] if len(sys.argv) > 1 else "sentences")
folder.mkdir()
random = np.random.default_rng(0)
for part, count in (("train", 5000), ("val", 1000)):
    sentences = [random.integers(30, size=length) for length in random.integers(3, 20, count)]
    tags = [np.append(np.where(words[:-1] < 10, 0, 1 + words[1:] % 2), 0) for words in sentences]
    np.savez(
        folder / f"{part}.npz",
        words=np.concatenate(sentences),
        tags=np.concatenate(tags),
        lengths=[len(words) for words in sentences],
    )
