"""Curves and points in the coordinates of an SVG, which `parts.html` draws."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from nlpexp.runs.report.tables import Table

LEFT, RIGHT, TOP, BOTTOM = 52, 308, 10, 170

Point = Sequence[float]


@dataclass
class Chart:
    title: str
    across: str
    up: str
    lines: list[list[Point]]
    """For each system."""
    columns: list[tuple[float, str]]
    rows: list[tuple[float, str]]


def _short(value: float) -> str:
    size, suffix = next(((size, s) for size, s in ((1e9, "G"), (1e6, "M"), (1e3, "k")) if abs(value) >= size), (1, ""))
    return f"{round(value / size, 10):z.5g}{suffix}"


def _axis(values: Sequence[float], start: int, end: int) -> tuple[Callable[[float], float], list[tuple[float, str]]]:
    """Where a value lies, and the round ones to mark."""
    rough = max(values) - min(values)
    rough = (rough if rough > 1e-9 else abs(values[0]) or 1) / 4
    unit = 10.0 ** math.floor(math.log10(rough))
    step = unit * next(factor for factor in (1, 2, 5, 10, 20) if factor * unit >= rough)
    first = math.floor(min(values) / step)
    last = max(first + 1, math.ceil(max(values) / step))

    def place(value: float) -> float:
        return round(start + (value / step - first) / (last - first) * (end - start), 1)

    return place, [(place(n * step), _short(n * step)) for n in range(first, last + 1)]


def charts(table: Table) -> Iterator[Chart]:
    systems, score = table["systems"], f"{table['split']} {table['metric']}"
    watched = systems[0]["dev_curve_of"]
    kinds = [
        ("Training loss", "update", "loss", [system["loss_curve"] for system in systems]),
        ("Dev score in training", "update", f"dev {watched}", [system["dev_curve"] for system in systems]),
        (
            "Score against size",
            "trainable parameters",
            score,
            [[(s["trainable_parameters"], s["mean"])] for s in systems],
        ),
        ("Score against time", "seconds of training", score, [[(s["seconds"], s["mean"])] for s in systems]),
    ]
    for title, across, up, lines in kinds:
        lines = [[point for point in line if math.isfinite(point[1])] for line in lines]
        if len(points := [point for line in lines for point in line]) > 1:
            x, columns = _axis([0, 4, *(point[0] for point in points)], LEFT, RIGHT)
            y, rows = _axis([point[1] for point in points], BOTTOM, TOP)
            yield Chart(title, across, up, [[(x(a), y(b)) for a, b in line] for line in lines], columns, rows)
