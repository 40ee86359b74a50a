"""The report's table as cells, sentences, Markdown and CSV. Names are the user's text, and each format escapes them."""

import csv
import io
from typing import Any

from nlpexp.io.escaping import csv_cell, markdown_table, markdown_text
from nlpexp.runs.report.results import STOPPED

Table = dict[str, Any]
TESTED = ("difference", "p", "verdict")
SYSTEM_COLUMNS = ("chosen", "n", "mean", "std", "dev", "trainable_parameters", "seconds")


def _spread(row: dict[str, Any]) -> str:
    return f"{row['mean']:.4f}" + ("" if row["std"] is None else f" ± {row['std']:.4f}")


def test_of(table: Table, row: dict[str, Any]) -> dict[str, Any] | None:
    """A system's or a baseline's `difference` from the table's reference, with its `p` and `verdict`."""
    is_system = "comparison" in row
    if method := table.get("against"):
        tests = (test for one in table["baselines"] if one["method"] == method for test in one["comparisons"])
        return next((test for test in tests if test["system"] == row["name"]), None)
    if is_system:
        return row["comparison"]
    test = row["comparisons"][0]
    turned = {"better": "worse", "worse": "better"}.get(test["verdict"], test["verdict"])
    return {"difference": -test["difference"], "p": test["p"], "verdict": turned}


def reference(table: Table) -> str:
    return f"the baseline {table['against']}" if table["against"] else table["systems"][0]["label"]


def cells(table: Table) -> list[list[str]]:
    """The header, then a row for each system, and one for each baseline."""

    def tested(row: dict[str, Any], is_reference: bool) -> list[str]:
        if test := test_of(table, row):
            return [f"{test['difference']:+z.4f}", "" if test["p"] is None else f"{test['p']:.2g}"]
        return ["reference" if is_reference and len(table["systems"]) + len(table["baselines"]) > 1 else "", ""]

    score = f"{table['split']} {table['metric']}"
    rows = [["System", "Chosen on dev", score, "95% interval", "n", "Difference", "p", "Trainable", "Seconds"]]
    for system in table["systems"]:
        rows.append(
            [
                system["label"],
                system["chosen"],
                _spread(system),
                "{:.4f} to {:.4f}".format(*system["interval"]) if system["interval"] else "",
                str(system["n"]),
                *tested(system, not table["against"]),
                f"{system['trainable_parameters']:,}",
                f"{system['seconds']:,.{int(system['seconds'] < 9.95)}f}",
            ]
        )
    for row in table["baselines"]:
        value = ("" if row["metric"] == table["metric"] else f"{row['metric']} ") + _spread(row)
        rows.append(
            [row["label"], "", value, "", str(row["n"]), *tested(row, row["method"] == table["against"]), "", ""]
        )
    return _filled(rows)


def _filled(rows: list[list[str]]) -> list[list[str]]:
    """Without its empty columns."""
    filled = [index for index in range(len(rows[0])) if any(row[index] for row in rows[1:])]
    return [[row[index] for index in filled] for row in rows]


def reading_aid(table: Table) -> str:
    """What the columns of `cells` mean."""
    if max(system["n"] for system in table["systems"]) > 1:
        said = [f"A score is the mean ± the standard deviation of n {runs_word(table)}."]
    else:
        said = ["n counts the runs. The interval of one run leaves out the luck of its seed."]
    if table["baselines"]:
        said.append("A baseline is a cheap method that the runs had to beat.")
    if len(table["systems"]) + len(table["baselines"]) > 1:
        said.append(
            f"Differences are from the reference, {reference(table)}. One is beyond chance if p is under 0.05; p is "
            "corrected for the number of tests. The test pairs the rows, so it can part scores whose intervals overlap."
        )
    return " ".join(said)


def tried_cells(table: Table) -> list[list[str]]:
    """Each system's hyper-parameters, the chosen ones first. Empty if none had a choice."""
    if all(len(system["tried"]) == 1 for system in table["systems"]):
        return []
    rows = [["System", "Settings", f"dev {table['metric']}", "n", "Outcome"]]
    for system in table["systems"]:
        for number, one in enumerate(system["tried"]):
            dev = system["dev"] if one["dev"] is None else one["dev"]
            name, score = system["label"] * (len(table["systems"]) > 1), "" if dev is None else f"{dev:.4f}"
            rows.append([name, one["settings"], score, str(one["n"]), "" if number else "chosen"])
    return _filled(rows)


def against_baselines(table: Table, system: str) -> dict[str, Any] | None:
    """Its verdict against the baseline that the user named, or else the one that comes off best beside it."""
    tests = [
        (row["metric"] != table["metric"], test["difference"] * (1 if row["higher_is_better"] else -1), test)
        for row in table["baselines"]
        for test in row["comparisons"]
        if test["system"] == system and table["against"] in (None, row["method"])
    ]
    return min(tests, key=lambda item: (item[1] >= 0, *item[:2]))[2] if tests else None


def verdicts(table: Table) -> list[dict[str, Any]]:
    """Among the systems, and then of each against the baselines."""
    best, systems = table["best"], table["systems"]
    found = [] if systems[0]["name"] in (best["name"], best["second"]) else [best["comparison"]]
    found += [system["comparison"] for system in systems[1:]]
    return found + list(filter(None, (against_baselines(table, system["name"]) for system in systems)))


def legend(table: Table) -> list[list[str]]:
    """The settings behind the short names. Empty if no system has one."""
    rows = [[system["label"], system["name"]] for system in table["systems"] if system["label"] != system["name"]]
    return [["System", "Settings"], *rows] if rows else []


def sentences(table: Table) -> list[str]:
    said = [table["best"]["sentence"], *(verdict["sentence"] for verdict in verdicts(table)), *remarks(table)]
    return list(filter(None, said))


def remarks(table: Table) -> list[str]:
    said = [*filter(None, [table.get("caveat")])]
    if table["folds"]:
        said.append(f"Each run is scored on the one of {table['folds']} folds that it did not train on.")
    if table["split"] == "dev" and table["dev_selected"]:
        said.append(
            "There is no labelled test set, so these scores come from the dev set that also chose the checkpoints."
            if not table["folds"]
            else "That fold also chose its checkpoint, which flatters the score."
        )
    if len(table["systems"]) > 1 and not table["resamples_examples"] and not table["folds"]:
        said.append(
            "These runs have no tallies of this score for single examples, so the test reflects the seeds alone."
        )
    if table["baselines"] and any(system["n"] == 1 for system in table["systems"]):
        said.append("With one seed, the test against a baseline reflects the examples alone.")
    return said


def coverage_cells(table: Table) -> list[list[str]]:
    """Accuracy on the most confident share of the rows. Empty for a task that has no such scores."""
    curves = {system["label"]: system["coverage_curve"] for system in table["systems"] if system["coverage_curve"]}
    if not curves:
        return []
    header = ["Accuracy at coverage", *(f"{share:.0%}" for share, _ in next(iter(curves.values())))]
    return [header, *([name, *(f"{value:.3f}" for _, value in curve)] for name, curve in curves.items())]


def error_cells(table: Table) -> list[list[str]]:
    """Empty for a task that does not count its errors by kind."""
    systems = [system for system in table["systems"] if system["errors_by_kind"]]
    if not systems:
        return []
    kinds = list(systems[0]["errors_by_kind"])
    parts = [name for name in ("f1_seen", "f1_unseen") if all(name in system["other_scores"] for system in systems)]
    rows = [["Errors in a run", *kinds, *parts]]
    for system in systems:
        counts = [f"{system['errors_by_kind'][kind]:,.0f}" for kind in kinds]
        rows.append([system["label"], *counts, *(f"{system['other_scores'][name]:.4f}" for name in parts)])
    return rows


def runs_word(table: Table) -> str:
    return "folds and seeds" if table["folds"] else "seeds"


def left_out(report: dict[str, Any]) -> list[str]:
    fates = report["left_out"].items()
    stopped = [f"{name} {fate}." for name, fate in fates if fate.startswith(STOPPED)]
    names = ", ".join(f"{name} ({fate})" for name, fate in fates if not fate.startswith(STOPPED))
    return stopped + ([f"Left out: {names}."] if names else [])


def markdown(report: dict[str, Any]) -> str:
    parts = []
    for table in report["tables"]:
        if table["title"]:
            parts.append(f"## {markdown_text(table['title'])}")
        parts += [markdown_table(cells(table)), *map(markdown_text, sentences(table))]
        more = tried_cells(table), legend(table), coverage_cells(table), error_cells(table)
        parts += [markdown_table(rows) for rows in more if rows]
    return "\n\n".join([*parts, *map(markdown_text, left_out(report))]) + "\n"


def flat_rows(report: dict[str, Any]) -> list[dict[str, Any]]:
    """One for each system and each baseline."""
    rows: list[dict[str, Any]] = []
    for table in report["tables"]:
        for system in table["systems"]:
            row = {"table": table["title"], "system": system["name"]} | {key: table[key] for key in ("metric", "split")}
            row |= {key: system[key] for key in SYSTEM_COLUMNS}
            row |= dict(zip(("low", "high"), system["interval"] or (None, None), strict=True))
            row |= {key: (test_of(table, system) or {}).get(key) for key in TESTED}
            rows.append(row | {"label": system.get("label", system["name"])})
        for baseline in table.get("baselines", ()):  # release 1 stored neither these nor labels
            row = dict.fromkeys(rows[0]) | {key: baseline[key] for key in ("metric", "n", "mean", "std")}
            row |= {"table": table["title"], "system": baseline["name"], "split": table["split"]}
            row["label"] = baseline.get("label", baseline["name"])
            rows.append(row | {key: (test_of(table, baseline) or {}).get(key) for key in TESTED})
    return rows


def spreadsheet(report: dict[str, Any]) -> str:
    text, rows = io.StringIO(), flat_rows(report)
    csv.writer(text).writerows([list(rows[0]), *(map(csv_cell, row.values()) for row in rows)])
    return text.getvalue()
