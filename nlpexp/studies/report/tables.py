"""The report's table as Markdown, CSV and LaTeX. Names are the user's text, and each format escapes them."""

import csv
import io
from typing import Any

from nlpexp.data.escaping import csv_cell, markdown_table, markdown_text

Table = dict[str, Any]

_LATEX = {char: f"\\{char}" for char in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",  # after a line break it would open an argument
    "]": "{]}",
    "*": "{*}",
    "±": r"$\pm$",
    "\n": " ",
}


def cells(table: Table) -> list[list[str]]:
    """The header, then a row for each system."""
    rows = [
        [
            "System",
            "Chosen on dev",
            f"{table['split']} {table['metric']}",
            "95% interval",
            "n",
            "Difference",
            "p",
            "Trainable",
            "Seconds",
        ]
    ]
    for system in table["systems"]:
        against = system["comparison"] or {}
        rows.append(
            [
                system["name"],
                system["chosen"],
                f"{system['mean']:.4f}" + ("" if system["std"] is None else f" ± {system['std']:.4f}"),
                "{:.4f} to {:.4f}".format(*system["interval"]) if system["interval"] else "",
                str(system["n"]),
                f"{against['difference']:+.4f}" if against else "baseline" * (len(table["systems"]) > 1),
                "" if against.get("p") is None else f"{against['p']:.2g}",
                f"{system['trainable_parameters']:,}",
                f"{system['seconds']:,.0f}",
            ]
        )
    filled = [index for index in range(len(rows[0])) if any(row[index] for row in rows[1:])]
    return [[row[index] for index in filled] for row in rows]


def sentences(table: Table) -> list[str]:
    said = [system["comparison"]["sentence"] for system in table["systems"][1:]]
    if table["split"] == "dev":
        said.append(
            "There is no labelled test set, so these scores come from the dev set that also chose the checkpoints."
        )
    if len(table["systems"]) > 1 and not table["resamples_examples"]:
        said.append("These runs have no tallies for single examples, so the test reflects the seeds alone.")
    return said


def left_out(report: dict[str, Any]) -> list[str]:
    names = ", ".join(f"{name} ({fate})" for name, fate in report["left_out"].items())
    return [f"Left out: {names}."] if names else []


def markdown(report: dict[str, Any]) -> str:
    parts = []
    for table in report["tables"]:
        parts += [f"## {markdown_text(table['title'])}"] * bool(table["title"])
        parts += [markdown_table(cells(table)), *map(markdown_text, sentences(table))]
    return "\n\n".join([*parts, *map(markdown_text, left_out(report))]) + "\n"


def spreadsheet(report: dict[str, Any]) -> str:
    text, rows = io.StringIO(), []
    for table in report["tables"]:
        for system in table["systems"]:
            row = {
                "table": table["title"],
                "system": system["name"],
                "metric": table["metric"],
                "split": table["split"],
            }
            row |= {
                key: system[key] for key in ("chosen", "n", "mean", "std", "dev", "trainable_parameters", "seconds")
            }
            row |= dict(zip(("low", "high"), system["interval"] or (None, None), strict=True))
            rows.append(row | {key: (system["comparison"] or {}).get(key) for key in ("difference", "p", "verdict")})
    csv.writer(text).writerows([list(rows[0]), *(map(csv_cell, row.values()) for row in rows)])
    return text.getvalue()


def latex(report: dict[str, Any]) -> str:
    def plain(text: str) -> str:
        return "".join(_LATEX.get(char, char) for char in text)

    lines = [r"% Needs \usepackage{booktabs}."]
    for table in report["tables"]:
        header, *rows = (" & ".join(map(plain, row)) + r" \\" for row in cells(table))
        columns = "".join("l" if name in ("System", "Chosen on dev") else "r" for name in cells(table)[0])
        caption = f"{table['title']}: " * bool(table["title"]) + "Mean and standard deviation over n seeds."
        lines += [
            r"\begin{table}",
            r"\centering\small",
            rf"\begin{{tabular}}{{{columns}}}",
            r"\toprule",
            header,
            r"\midrule",
        ]
        lines += [*rows, r"\bottomrule", r"\end{tabular}", rf"\caption{{{plain(caption)}}}", r"\end{table}"]
    return "\n".join(lines) + "\n"
