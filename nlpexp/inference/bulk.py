"""Plain texts through a static model, by the thousand. An example for each would cost ten times what the model does."""

from collections.abc import Sequence
from itertools import compress, filterfalse

import numpy as np
import torch

from nlpexp.data.text import SURROGATE
from nlpexp.models.small.words import WordCache, cuts_by_word
from nlpexp.models.tokens import Tokens
from nlpexp.tasks.shapes import Batch, PlainTexts, Prediction
from nlpexp.training.inference import Inference, require_numbers

TEXTS = 2048  # in a batch, which then stays in a core's cache
MOST_CHARACTERS = 5000


def are_plain_texts(inputs: object) -> bool:
    """Whether these inputs from Python are strings in which reading would find no fault."""
    if not isinstance(inputs, list | tuple) or set(map(type, inputs)) != {str}:
        return False
    return not SURROGATE.search("".join(filterfalse(str.isascii, inputs)))


class Bulk:
    def __init__(self, inference: Inference, plain: PlainTexts) -> None:
        self._run, self._plain = inference.run, plain
        self._words = WordCache(inference.task.pretrained.tokenizer, plain.before, plain.after)

    @classmethod
    def of(cls, inference: Inference) -> "Bulk | None":
        plain = inference.task.plain_texts() if inference.world.size == 1 else None
        return cls(inference, plain) if plain and cuts_by_word(inference.task.pretrained.tokenizer) else None

    @torch.no_grad()
    def rows(self, ids: Sequence[str | int], texts: Sequence[str], *, probabilities: bool) -> list[Prediction | None]:
        """None for a text that is empty or needs windows, and must go the usual way."""
        rows: list[Prediction | None] = []
        least = len(self._plain.before) + len(self._plain.after)
        for start in range(0, len(texts), TEXTS):
            some = texts[start : start + TEXTS]
            if max(map(len, some)) > MOST_CHARACTERS:
                some = [text if len(text) <= MOST_CHARACTERS else "" for text in some]
            pieces, lengths = self._words.cut(some)
            fits = (least < lengths) & (lengths <= least + self._plain.room)
            found: list[Prediction | None] = []
            if fits.any():
                flat = torch.from_numpy(pieces[np.repeat(fits, lengths)]).long()
                outputs = self._run(Batch({"tokens": Tokens(flat, torch.zeros_like(flat), lengths[fits])}))
                require_numbers(outputs)
                own = list(compress(ids[start : start + TEXTS], fits.tolist()))
                found += self._plain.rows(own, outputs.float().cpu().numpy(), probabilities)
            for at in np.flatnonzero(~fits).tolist():
                found.insert(at, None)
            rows += found
        return rows
