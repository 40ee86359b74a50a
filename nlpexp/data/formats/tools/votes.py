"""One answer from those of several annotators."""

import json
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

from nlpexp.data.findings import Findings


def _key(item: Any) -> str:
    """A span is the same, whatever id, score or quote it carries."""
    if isinstance(item, dict) and "start" in item:
        item = [item["start"], item.get("end"), item.get("labels", item.get("label", item.get("text")))]
    return json.dumps(item, sort_keys=True)


class Votes:
    def __init__(self) -> None:
        self._findings: dict[str, Findings] = defaultdict(Findings)
        self._places: dict[str, list[str]] = defaultdict(list)
        self._agreed: Counter[str] = Counter()

    def decide(self, column: str, answers: Sequence[Any], place: str) -> Any:
        """The commonest answer; failing that, the labels or spans that most have; and None for a tie."""
        if len(answers) < 2:
            return answers[0] if answers else None
        items = [{_key(item): item for item in (vote if isinstance(vote, list) else [vote])} for vote in answers]
        (top, most), *others = Counter(map(frozenset, items)).most_common()
        self._places[column].append(place)
        self._agreed[column] += not others
        if not others or most > others[0][1]:
            return answers[list(map(frozenset, items)).index(top)]
        counts = Counter(key for by_key in items for key in by_key)
        kept = {key: item for by_key in items for key, item in by_key.items() if 2 * counts[key] > len(answers)}
        if kept and len(answers) / 2 not in counts.values():
            return list(kept.values())
        message = f"The annotators tie on {column}, so these rows have no answer; add a vote, or mark a ground truth"
        self._findings[column].add("ties", place, message)
        return None

    def report(self, findings: Findings, columns: Sequence[str]) -> None:
        for column in (column for column in columns if self._places[column]):
            places = self._places[column]
            share = self._agreed[column] / len(places)
            message = f"Rows have several answers for {column}, which all agree in {share:.0%}; the majority is taken"
            findings.add("agreement", places[0], message, len(places))
            findings.absorb(self._findings[column])
