"""Types for numeric options, which refuse a bad value in plain words."""

import argparse
import math
from collections.abc import Callable
from typing import TypeVar

N = TypeVar("N", int, float)


def _number(kind: type[N], wanted: str, accepts: Callable[[N], bool]) -> Callable[[str], N]:
    def parse(text: str) -> N:
        try:
            value = kind(text)
            if math.isfinite(value) and accepts(value):
                return value
        except (ValueError, OverflowError):
            pass
        raise argparse.ArgumentTypeError(f"{text!r} is not {wanted}")

    return parse


count = _number(int, "a whole number above 0", lambda n: 0 < n < 2**63)
whole = _number(int, "a whole number, 0 or more", lambda n: 0 <= n < 2**63)
positive = _number(float, "a number above 0", lambda x: x > 0)
not_negative = _number(float, "a number, 0 or more", lambda x: x >= 0)
fraction = _number(float, "a number between 0 and 1", lambda x: 0 < x < 1)
