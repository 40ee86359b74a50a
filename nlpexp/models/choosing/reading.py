"""Whether a model's vocabulary has words for a text, or only letters and bytes."""

from collections.abc import Sequence

import regex

from nlpexp.data.language import UNSPACED, count
from nlpexp.models.pretrained import Pretrained

CHARACTERS_READ = 300  # of each text
SMALL_VOCABULARY = 10_000  # such a model is meant to read letter by letter
MOST_UNKNOWN = 0.15
# A vocabulary that knows a script takes under half a token for a letter, and up to one for a syllable.
MOST_FOR_A_LETTER, MOST_FOR_A_SYLLABLE = 0.65, 1.2

_SYLLABLES = rf"{UNSPACED}|[\p{{Hangul}}\p{{Ethiopic}}\p{{Lao}}\p{{Khmer}}\p{{Myanmar}}]"
_NOT_LATIN = regex.compile(r"(?:(?!\p{Latin})\p{L}\p{M}*)+")


def why_unreadable(pretrained: Pretrained, texts: Sequence[str]) -> str | None:
    """Every vocabulary has pieces for Latin letters, so only text that is mostly in another script is judged."""
    opening = " ".join(text[:CHARACTERS_READ] for text in texts)
    words = _NOT_LATIN.findall(opening)
    letters = sum(map(len, words))
    if letters <= count(r"\p{Latin}", opening) or len(tokenizer := pretrained.tokenizer) < SMALL_VOCABULARY:
        return None
    ids = tokenizer(" ".join(words), add_special_tokens=False, verbose=False)["input_ids"]
    if (unknown := ids.count(tokenizer.unk_token_id) / max(1, len(ids))) > MOST_UNKNOWN:
        return f"{unknown:.0%} of its tokens are unknown"
    syllables = count(_SYLLABLES, opening)
    if len(ids) > MOST_FOR_A_LETTER * (letters - syllables) + MOST_FOR_A_SYLLABLE * syllables:
        return f"it takes {len(ids) / letters:.1f} tokens for each character"
    return None
