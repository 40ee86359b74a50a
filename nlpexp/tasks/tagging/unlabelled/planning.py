"""Whether a tagger uses its unlabelled sentences."""

from typing import Any

from nlpexp.errors import ConfigError
from nlpexp.tasks.label_planning import Choice
from nlpexp.tasks.tagging.planning import FEW_SPANS, own_loss


def use_unlabelled(settings: Any, head: str, spans: int | None, *, has_rows: bool, is_asked: bool) -> Choice:
    """`spans` of train, or None for tags that mark none. `is_asked`: the user has named unlabelled texts."""
    given = settings.use_unlabelled
    if obstacle := own_loss(settings, head):
        if not has_rows:
            raise ConfigError(f"{obstacle} needs every word's tag, and a lexicon leaves some unknown. Drop it.")
        if given is True or (is_asked and given is not False):
            raise ConfigError(
                f"Unlabelled texts are guessed word by word, and {obstacle} has a loss of its own. "
                "Drop it, or add task.use_unlabelled=false."
            )
        return False, f"unlabelled texts cannot be used with {obstacle}"
    if given is False:
        return False, "you turned it off"
    how = "a first model guesses their tags, and a second learns from those too, and then needs no span bonus"
    if given is True or not has_rows:
        return True, f"{'you asked for it' if has_rows else 'no row has tags'}: {how}"
    if spans is None or spans > FEW_SPANS:
        return False, f"guesses take long, and are for a tagger with up to {FEW_SPANS} spans"
    return True, f"{spans} spans are few: {how}"
