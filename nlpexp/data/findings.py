"""What was cut, skipped, repaired or looks wrong, gathered into one entry per kind."""

from dataclasses import asdict, dataclass, field
from typing import Any

PLACES_KEPT = 5


@dataclass
class Finding:
    kind: str
    message: str
    count: int = 0
    places: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        return f"{self.message} ({self.count:,} in all; first at {self.places[0]})"


class Findings:
    """The findings of one split."""

    def __init__(self) -> None:
        self._entries: dict[tuple[str, str], Finding] = {}

    def add(self, kind: str, place: str, message: str, count: int = 1, *, example: str = "") -> None:
        """The first `example` is shown after the message."""
        if (entry := self._entries.get((kind, message))) is None:
            entry = self._entries[kind, message] = Finding(kind, f"{message}, as in {example}" if example else message)
        entry.count += count
        if len(entry.places) < PLACES_KEPT and place not in entry.places:
            entry.places.append(place)

    def absorb(self, other: "Findings") -> None:
        for key, entry in other._entries.items():
            joined = self._entries.setdefault(key, Finding(entry.kind, entry.message))
            joined.count += entry.count
            joined.places = list(dict.fromkeys([*joined.places, *entry.places]))[:PLACES_KEPT]

    def entries(self) -> list[Finding]:
        return list(self._entries.values())

    def count(self, kind: str) -> int:
        return sum(entry.count for entry in self._entries.values() if entry.kind == kind)

    def to_json(self) -> list[dict[str, Any]]:
        return [asdict(entry) for entry in self._entries.values()]

    def extend(self, stored: list[dict[str, Any]]) -> None:
        """Take over entries that `to_json` wrote."""
        for entry in stored:
            self._entries[entry["kind"], entry["message"]] = Finding(**entry)
