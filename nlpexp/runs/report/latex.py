"""The report's tables for a paper."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any

from annotated_types import Interval

from nlpexp.errors import ConfigError, suggest
from nlpexp.runs.report import ranges
from nlpexp.runs.report.tables import Table, reference, runs_word, test_of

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
FACTS = {"difference": "Difference", "p": "$p$", "n": "Runs", "trainable": "Trainable", "seconds": "Seconds"}
CAPITALS = ("f1", "wer", "cer", "mrr", "mse", "mae", "ece")
LAST_LATIN = 0x17F  # beyond it, pdfLaTeX needs more packages

Row = dict[str, Any]


def _plain(text: str) -> str:
    return "".join(_LATEX.get(char, char) for char in text)


def _scores(row: Row) -> dict[str, float]:
    return row["other_scores"] | {f"f1/{label}": f1 for label, f1 in row.get("f1_by_label", {}).items()}


def _title(score: str) -> str:
    name, _, label = score.partition("/")
    words = " ".join(word.upper() if word in CAPITALS else word for word in name.split("_"))
    return _plain(f"{words[:1].upper()}{words[1:]} {label}".strip())


@dataclass(kw_only=True)
class Paper:
    scores: list[str] = field(default_factory=list)
    """The columns: scores, and any of FACTS. By default the main score, with its difference and p."""
    digits: Annotated[int, Interval(ge=0, le=10)] | None = None
    percent: bool = True
    """For shares, error rates and correlations. A loss stays as it is."""
    caption: str | None = None

    def render(self, report: dict[str, Any]) -> str:
        known = {name for table in report["tables"] for row in table["systems"] for name in _scores(row)} | set(FACTS)
        for name in (name for name in self.scores if name not in known):
            raise ConfigError(f"scores: the runs have no {name}. {suggest(name, known)}")
        text = "\n".join(line for table in report["tables"] for line in self._table(table))
        needs = r"% Needs \usepackage{booktabs}."
        if ord(max(text)) > LAST_LATIN:
            needs += r" For its names, XeLaTeX with \usepackage{xeCJK} or fontspec."
        return f"{needs}\n{text}\n"

    def _table(self, table: Table) -> Iterator[str]:
        systems, rows = table["systems"], [*table["systems"], *table["baselines"]]
        names = self.scores or [table["metric"], "difference", "p"]
        columns = [("System", [_plain(row["label"]) for row in rows])]
        columns += [(FACTS.get(name) or _title(name), self._column(table, rows, name)) for name in names]
        titles, cells = zip(*(column for column in columns if any(column[1])), strict=True)
        lines = [" & ".join(row) + r" \\" for row in zip(*cells, strict=True)]
        yield from (r"\begin{table}", r"\centering\small", rf"\begin{{tabular}}{{l{'r' * (len(titles) - 1)}}}")
        yield from (r"\toprule", " & ".join(titles) + r" \\", r"\midrule", *lines[: len(systems)])
        if table["baselines"]:
            yield from (r"\midrule", *lines[len(systems) :])
        caption = _plain(self._caption(table, names))
        yield from (r"\bottomrule", r"\end{tabular}", rf"\caption{{{caption}}}", r"\end{table}")

    def _in_percent(self, score: str) -> bool:
        return self.percent and (ranges.by_name(score).high == 1 or score in ("wer", "cer"))

    def _number(self, score: str, value: float, sign: str = "") -> str:
        scale, digits = (100, 1) if self._in_percent(score) else (1, 3)
        return f"{scale * value:{sign}.{digits if self.digits is None else self.digits}f}".replace("-", "$-$")

    def _column(self, table: Table, rows: Sequence[Row], name: str) -> list[str]:
        if name in FACTS:
            return [self._fact(table, row, name) for row in rows]
        values = [_scores(row).get(name) for row in rows]
        present = [value for value in values if value is not None]
        higher = table["directions"].get(name, _is_higher_better(name))
        best = self._number(name, (max if higher else min)(present)) if higher is not None and len(present) > 1 else ""
        cells = []
        for row, value in zip(rows, values, strict=True):
            text = "" if value is None else self._number(name, value)
            spread = row["std"] if name == row.get("metric") else row.get("spreads", {}).get(name)
            text = rf"\textbf{{{text}}}" if text and text == best else text  # all that print the same
            cells.append(text + ("" if spread is None else rf" $\pm$ {self._number(name, spread)}"))
        return cells

    def _fact(self, table: Table, row: Row, name: str) -> str:
        test = test_of(table, row) or {}
        other = next((one for one in table["baselines"] if one["method"] == table["against"]), row)
        if name in ("difference", "p") and (not test or other.get("metric", table["metric"]) != table["metric"]):
            return ""
        if name == "difference":
            return self._number(table["metric"], test["difference"], "+")
        if name == "p":
            return "" if test["p"] is None else "$<$0.001" if test["p"] < 0.001 else f"{test['p']:.3f}"
        value = row.get("trainable_parameters" if name == "trainable" else name)
        return "" if value is None else f"{value:,.0f}"

    def _caption(self, table: Table, names: Sequence[str]) -> str:
        front = f"{table['title']}: " if table["title"] else ""
        if self.caption is not None:
            return front + self.caption
        counts = sorted({row["n"] for row in table["systems"]})
        text = f"Scores on {table['split']}" + (", in percent" if any(map(self._in_percent, names)) else "")
        if counts[-1] > 1:
            runs = " to ".join(map(str, dict.fromkeys([counts[0], counts[-1]])))
            text += f": mean and standard deviation over {runs} {runs_word(table)}"
        text += ". The best is in bold."
        if {"difference", "p"} & set(names) and (len(table["systems"]) > 1 or table["against"]):
            text += f" Differences are from {reference(table)}, and p is corrected by Holm's method."
        return front + text


def _is_higher_better(score: str) -> bool | None:
    return {ranges.SHARE: True, ranges.CORRELATION: True, ranges.POSITIVE: False}.get(ranges.by_name(score))
