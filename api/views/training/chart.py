"""Line charts as SVG, for the training report."""

import math
from collections.abc import Callable, Sequence
from html import escape
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

WIDTH, HEIGHT = 520, 300
_LEFT, _RIGHT, _TOP, _BOTTOM = 54, 14, 52, 40
# More points than pixels would only make the file larger.
_MOST_POINTS = 900
BLUE, PALE_BLUE, ORANGE, GREY = "#2f6fde", "#a9c4f2", "#e07b1a", "#7d8590"


class Curve(NamedTuple):
    label: str
    x: ArrayLike
    y: ArrayLike
    color: str
    # A "noise" curve is thin, and may leave the frame; "points" marks each value.
    style: Literal["line", "noise", "points"] = "line"


def smoothed(values: ArrayLike) -> NDArray[np.float64]:
    """A centred moving average over about 2% of the values, narrower towards the start."""
    sums = np.concatenate([[0], np.cumsum(values, dtype=np.float64)])
    at = np.arange(len(sums) - 1)
    reach = np.minimum(at, max(2, len(at) // 100))
    stop = np.minimum(at + reach + 1, len(at))
    return np.asarray((sums[stop] - sums[at - reach]) / (stop - at + reach))


def chart(
    title: str,
    curves: Sequence[Curve],
    *,
    mark: float | None = None,
    percent: bool = False,
    limits: tuple[float, float] | None = None,
) -> str:
    """Curves over epochs. `mark` is an epoch to point out; `limits` fixes the vertical range."""
    points = [_finite(curve) for curve in curves]
    heights = [
        np.quantile(y, [0.01, 0.99]) if curve.style == "noise" else y
        for curve, (_, y) in zip(curves, points, strict=True)
        if len(y)
    ]
    every = np.concatenate(heights or [np.zeros(1)])
    low, high = limits or (float(every.min()), float(every.max()))
    # Over orders of magnitude, a linear axis would flatten all but the first steps.
    logarithmic = not percent and low > 0 and high > 50 * low
    y_ticks = _decades(low, high) if logarithmic else _ticks(low, high, 1 if percent else math.inf)
    last = max([float(x[-1]) for x, _ in points if len(x)], default=1)
    x_ticks = [tick for tick in _ticks(0, last) if tick <= last and (tick % 1 == 0 or last < 2)]
    across = _scale(0, last, _LEFT, WIDTH - _RIGHT, False)
    up = _scale(y_ticks[0], y_ticks[-1], HEIGHT - _BOTTOM, _TOP, logarithmic)

    parts = [f'<text x="{_LEFT}" y="18" font-size="14" font-weight="600">{escape(title)}</text>']
    for tick in y_ticks:
        label = f"{100 * tick:.4g}%" if percent else f"{tick:.4g}"
        parts.append(f'<path d="M{_LEFT} {up(tick):.1f}H{WIDTH - _RIGHT}" stroke="{GREY}" opacity=".25"/>')
        parts.append(f'<text x="{_LEFT - 6}" y="{up(tick) + 4:.1f}" text-anchor="end">{label}</text>')
    for x, y, label in [
        *[(across(tick), HEIGHT - _BOTTOM + 16, f"{tick:g}") for tick in x_ticks],
        (across(last / 2), HEIGHT - 6, "epoch"),
    ]:
        parts.append(f'<text x="{x:.1f}" y="{y}" text-anchor="middle">{label}</text>')
    if mark is not None:
        line = f"M{across(mark):.1f} {_TOP}V{HEIGHT - _BOTTOM}"
        parts.append(f'<path d="{line}" stroke="{GREY}" stroke-dasharray="3 3"/>')
    left: float = _LEFT
    for curve, (xs, ys) in zip(curves, points, strict=True):
        parts.append(_path(curve, across(xs), up(np.clip(ys, y_ticks[0], y_ticks[-1]))))
        parts.append(f'<path d="M{left} 35h14" stroke="{curve.color}" stroke-width="3"/>')
        parts.append(f'<text x="{left + 19}" y="39">{escape(curve.label)}</text>')
        left += 36 + 6.5 * len(curve.label)
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {HEIGHT}" width="{WIDTH}" '
        f'height="{HEIGHT}" role="img" aria-label="{escape(title)}" font-family="system-ui, sans-serif" '
        f'font-size="12" fill="currentColor">{"".join(parts)}</svg>'
    )


def _finite(curve: Curve) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    x, y = np.asarray(curve.x, np.float64), np.asarray(curve.y, np.float64)
    return x[np.isfinite(y)], y[np.isfinite(y)]


def _path(curve: Curve, x: NDArray[np.float64], y: NDArray[np.float64]) -> str:
    if len(x) > _MOST_POINTS:
        # Each stretch keeps its lowest and highest point, so that no spike is lost.
        stretches = np.array_split(np.arange(len(x)), _MOST_POINTS // 2)
        kept = np.unique([[at[y[at].argmin()], at[y[at].argmax()]] for at in stretches])
        x, y = x[kept], y[kept]
    places = [(f"{a:.1f}", f"{b:.1f}") for a, b in zip(x, y, strict=True)]
    line = (
        f'<polyline points="{" ".join(map(",".join, places))}" fill="none" stroke="{curve.color}" '
        f'stroke-width="{0.7 if curve.style == "noise" else 2}" stroke-linejoin="round"/>'
    )
    dots = places if len(places) == 1 or (curve.style == "points" and len(places) <= 60) else []
    return line + "".join(f'<circle cx="{a}" cy="{b}" r="3" fill="{curve.color}"/>' for a, b in dots)


def _scale(low: float, high: float, start: float, end: float, logarithmic: bool) -> Callable[[Any], Any]:
    bend: Callable[[Any], Any] = np.log if logarithmic else np.positive
    return lambda value: start + (end - start) * (bend(value) - bend(low)) / (bend(high) - bend(low))


def _ticks(low: float, high: float, most: float = math.inf) -> list[float]:
    """Round values that enclose the range, without passing `most`."""
    if high - low <= 1e-6 * abs(high):
        margin = abs(high) / 10 or 1
        low, high = low - margin if low else 0, min(high + margin, most)
    power = 10.0 ** math.floor(math.log10((high - low) / 6))
    step = next(power * factor for factor in (1, 2, 5, 10) if power * factor * 6.001 >= high - low)
    return [step * i for i in range(math.floor(low / step + 1e-9), math.ceil(high / step - 1e-9) + 1)]


def _decades(low: float, high: float) -> list[float]:
    first, last = math.floor(math.log10(low)), math.ceil(math.log10(high))
    step = math.ceil((last - first) / 6)
    return [10.0**power for power in range(first, last + step, step)]
