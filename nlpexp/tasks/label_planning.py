"""What the plans of tagging and classification share. A rule is a function that returns a `Choice`."""

from typing import Any

from nlpexp.config.plan import Decision

Choice = tuple[Any, str]
"""A value, and the reason for it."""

AUTO = "auto"
INHERITED = "as in the run of init_from"
SEARCHED: Choice = ("searched", "the untuned model finds words that suit train, before the first update")


class Planner:
    """Collects the decisions on the keys that the user left open."""

    def __init__(self, settings: Any) -> None:
        self.settings = settings
        self.decisions: list[Decision] = []

    def choose(self, key: str, choice: Choice, *, unset: str | None = AUTO) -> Any:
        """The value that holds, for later rules to go by: the user's, or else this one."""
        if (given := getattr(self.settings, key)) != unset:
            return given
        self.decisions.append(Decision(f"task.{key}", *choice))
        return choice[0]

    def note(self, name: str, choice: Choice) -> None:
        """A decision that has no key of its own."""
        self.decisions.append(Decision(name, *choice))


def lexicon_choice(has_graph: bool) -> Choice:
    if has_graph:
        return "graph", "model.name is a knowledge run, so the model is told of its graph's names"
    return None, "you gave no list of names"
