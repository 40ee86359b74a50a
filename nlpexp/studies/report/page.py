"""The report as one HTML page, with its charts inside it and no script."""

import io
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jinja2
import matplotlib
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator

from nlpexp.studies.report import tables

# Safe for the colour-blind.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#555555", "#882255")
STYLE: Any = {
    "svg.fonttype": "none",
    "svg.hashsalt": "nlpexp",
    "text.parse_math": False,
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "grid.color": "#e8e8e8",
    "axes.axisbelow": True,
}


# After each round of the colours: matplotlib's marker, the same as a character, and a line.
SHAPES = (("o", "●", "-"), ("s", "■", "--"), ("^", "▲", ":"), ("D", "◆", "-."))


def colour(index: int) -> str:
    return COLOURS[index % len(COLOURS)]


def shape(index: int) -> tuple[str, str, str]:
    return SHAPES[index // len(COLOURS) % len(SHAPES)]


def _style(index: int) -> dict[str, Any]:
    return {"color": colour(index), "marker": shape(index)[0], "linestyle": shape(index)[2]}


def _charts(table: tables.Table) -> Iterator[tuple[str, str]]:
    score = f"{table['split']} {table['metric']}"
    for key, title, across, up in (
        ("loss_curve", "Training loss", "update", "loss"),
        ("dev_curve", "Dev score in training", "update", f"dev {table['metric']}"),
        ("trainable_parameters", "Score against size", "trainable parameters", score),
        ("seconds", "Score against time", "seconds of training", score),
    ):
        if not key.endswith("_curve") and len(table["systems"]) == 1:  # one point shows no trade-off
            continue
        figure = Figure(figsize=(3.6, 2.6), layout="constrained")
        axes = figure.subplots()
        for index, system in enumerate(table["systems"]):
            if not key.endswith("_curve"):
                axes.errorbar(system[key], system["mean"], system["std"], capsize=3, **_style(index))
            elif system[key]:
                axes.plot(*zip(*system[key], strict=True), ms=3 if key == "dev_curve" else 0, lw=1.2, **_style(index))
        if not axes.has_data():  # no updates, or no dev
            continue
        axes.set(xlabel=across, ylabel=up)
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.set_xlim(0, 1.06 * max(1, axes.dataLim.xmax))  # room for the last marker
        yield title, _svg(figure)
    if tables.coverage_cells(table):
        figure = Figure(figsize=(3.6, 2.6), layout="constrained")
        axes = figure.subplots()
        for index, system in enumerate(table["systems"]):
            axes.plot(*zip(*system["coverage_curve"], strict=True), ms=3, lw=1.2, **_style(index))
        axes.set(xlabel="share of rows answered", ylabel=f"{table['split']} accuracy")
        yield "Accuracy against coverage", _svg(figure)


def _svg(figure: Figure) -> str:
    drawn = io.StringIO()
    figure.savefig(drawn, format="svg", metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"]))
    return drawn.getvalue()[drawn.getvalue().index("<svg") :]


def page(report: dict[str, Any]) -> str:
    source = Path(__file__).with_name("page.html").read_text(encoding="utf-8")
    template = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined).from_string(source)
    with matplotlib.rc_context(STYLE):
        return template.render(report=report, tables=tables, charts=_charts, colour=colour, shape=shape)
