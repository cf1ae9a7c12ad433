"""A mutation fuzzer for the parser and the checker.

The tests run a few thousand seeds; `python tests/support/mutations.py FIRST COUNT` runs any others.
"""

import random
import re
import sys
import time
import traceback
from collections import Counter
from functools import cache
from pathlib import Path

from marked_specs import cases, whole

from netc.spec.diagnostics.diagnostic import SpecError
from netc.spec.diagnostics.render import render_full
from netc.spec.layers import LAYERS
from netc.spec.loader import check
from netc.spec.modules import Library, decode_source

_TOKEN = re.compile(r'"[^"\n]*"|\d+\.\d+|[\w.]+|->|\*\*|//|[<>=!]=|\S|\n')
_VALUES = [
    *[
        "0",
        "1",
        "2",
        "3",
        "-1",
        "-9",
        "0.5",
        "1e38",
        "1e-320",
        "1e308",
        "(2 ** 62)",
        str(2**63 - 1),
        "(0 - N)",
    ],
    *[
        "true",
        "false",
        "none",
        '"same"',
        '""',
        "[]",
        "[[]]",
        "[1]",
        "[2, 2]",
        "[[1, 0]]",
        "[N, -1]",
        "[0, 2, 1]",
    ],
    *[
        "N",
        "T",
        "H",
        "_",
        "(N // 2)",
        "(T - 1)",
        "(N % T)",
        "(1 // N)",
        "x",
        "[x]",
        "[x, x]",
        "[x, 1]",
        "[x, [x]]",
    ],
    *[
        "[relu, x]",
        "[x, relu]",
        "relu",
        "dense",
        "range",
        "param",
        "expect",
        "(if false { 1 })",
        "(x -> sum(1))",
    ],
]
_SIZES = ["0", "1", "2", "3", "5", "64", "99999", "(2 ** 31)", "(2 ** 62)", "N", "(N // 2)", "(N - 1)"]
_SIGNS = ["->", "+", "-", "*", "/", "//", "%", "@", "**", "==", "<", "and", "or"]
_NOISE = [
    *"()[]{},:=.\"'#\\\0\t\r\u2192\u00e9\u00a7",
    "for",
    "if",
    "else",
    "not",
    "output",
    "net",
    "shared",
    "loss",
]


@cache
def _corpus():
    texts = [
        *cases("mistakes").values(),
        *list(cases("rules").values()) * 2,
        *list(cases("sound").values()) * 60,
    ]
    return [_TOKEN.findall(re.sub("#.*", "", whole(text))) for text in texts]


def _layer(rng):
    name, layer = rng.choice(list(LAYERS.items()))
    settings = [
        f"{setting} = {rng.choice(rng.choice([_SIZES[1:4], _SIZES, _VALUES]))}"
        for setting, field in layer.model_fields.items()
        if field.is_required() or rng.random() < 0.1
    ]
    return f"{name}({', '.join(settings)})"


def _keep_grammar(tokens, rng):
    """Swaps like for like, so that the damage reaches the checker."""
    for _ in range(20):
        at = rng.randrange(1, len(tokens) - 1)
        token, after = tokens[at], tokens[at + 1]
        if token == "->" and rng.random() < 0.8:
            tokens[at] = f"-> {_layer(rng)} ->"
        elif token.isdigit() and rng.random() < 0.7:
            tokens[at] = rng.choice(_SIZES)
        elif token in _SIGNS:
            tokens[at] = rng.choice(_SIGNS)
        elif token in ("int64", "bool"):
            tokens[at] = rng.choice(["int64", "bool", "float32"])
        elif token in LAYERS:
            tokens[at] = rng.choice(list(LAYERS)) if after == "(" else _layer(rng)
        elif re.fullmatch(r'[\w."]+', token) and tokens[at - 1] in (*_SIGNS, *"([,=") and after not in "=:":
            tokens[at] = rng.choice(
                [rng.choice(_VALUES), f"({token} {rng.choice(_SIGNS)} {rng.choice(_VALUES)})"]
            )
        else:
            continue
        return


def _break_grammar(tokens, rng):
    at, other = rng.randrange(len(tokens)), rng.choice(_corpus())
    start = rng.randrange(len(other))
    pieces = [
        [],
        [rng.choice(_NOISE)],
        [rng.choice(_NOISE), tokens[at]],
        other[start : start + rng.randint(1, 12)],
    ]
    tokens[at : at + rng.choice([1, 1, 1, 4])] = rng.choice(pieces)


def damaged(seed):
    rng = random.Random(seed)
    tokens = list(rng.choice(_corpus()))
    for _ in range(rng.choice([1, 1, 2, 3])):
        if len(tokens) > 2:
            (_keep_grammar if rng.random() < 0.8 else _break_grammar)(tokens, rng)
    data = bytearray(" ".join(tokens).encode())
    if data and rng.random() < 0.05:
        at = rng.randrange(len(data))
        data[at:] = rng.choice([b"", bytes([rng.randrange(256)]) + data[at + 1 :]])
    return bytes(data)


def outcome(data):
    """The first diagnostic's code, or "passed". Anything that this raises is a fault."""
    try:
        diagnostics = check(Library().add(decode_source(data, "spec.net"), Path.cwd())).diagnostics
    except SpecError as error:
        diagnostics = error.diagnostics
    leak = re.search(r"object at 0x|<class |Failed\.|\$END", render_full(diagnostics))
    assert not leak, f"Python's text in a message: {leak[0]}"
    assert all(0 <= d.span.start <= d.span.end <= len(d.span.source.text) for d in diagnostics)
    return diagnostics[0].code if diagnostics else "passed"


def _run(first, count):
    outcomes, slowest = Counter(), (0.0, first)
    for seed in range(first, first + count):
        started = time.process_time()
        try:
            outcomes[outcome(damaged(seed))] += 1
        except Exception as error:
            frame = traceback.extract_tb(error.__traceback__)[-1]
            fault = f"FAULT {type(error).__name__} at {Path(frame.filename).name}:{frame.lineno}"
            outcomes[fault] += 1
            if outcomes[fault] == 1:
                print(f"{fault}, seed {seed}: {error}\n{damaged(seed).decode(errors='replace')}", flush=True)
        slowest = max(slowest, (time.process_time() - started, seed))
    print(dict(outcomes.most_common()), f"slowest: {slowest[0]:.2f} s, seed {slowest[1]}")


if __name__ == "__main__":
    _run(*map(int, sys.argv[1:]))
