"""The plan: everything that nlpexp decides for the user, each with its reason."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from nlpexp.errors import RunError
from nlpexp.io.files import read_json

FILE = "plan.json"


@dataclass(frozen=True)
class Decision:
    key: str
    """The override that would set it, such as `task.pooling`. A name without a dot has no override of its own."""
    value: Any
    """As JSON."""
    reason: str
    """In plain words, for someone who has not read the code."""


@dataclass(frozen=True)
class Plan:
    decisions: tuple[Decision, ...] = ()

    @classmethod
    def read(cls, run: Path) -> "Plan":
        """Empty for a run that kept none."""
        if not (run / FILE).exists():
            return cls()
        try:
            return cls(tuple(Decision(**entry) for entry in read_json(run / FILE)))
        except TypeError as error:
            raise RunError(f"{run / FILE} is damaged. Restore it, or set another run_dir.") from error

    def extended(self, decisions: Iterable[Decision]) -> "Plan":
        """What is decided already stands, so that a resumed run keeps its plan under later rules."""
        by_key: dict[str, Decision] = {}
        for decision in (*self.decisions, *decisions):
            by_key.setdefault(decision.key, decision)
        return Plan(tuple(by_key.values()))

    def __contains__(self, key: str) -> bool:
        return any(decision.key == key for decision in self.decisions)

    def get(self, key: str, default: Any = None) -> Any:
        return next((decision.value for decision in self.decisions if decision.key == key), default)

    def to_json(self) -> list[dict[str, Any]]:
        return [asdict(decision) for decision in self.decisions]
