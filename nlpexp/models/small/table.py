"""`model=static`: the config node, which makes its table of token vectors from an encoder."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

import numpy as np
import torch
from pydantic import PositiveInt
from torch import Tensor
from torch.nn import functional as F

from nlpexp.errors import ConfigError
from nlpexp.models.pretrained import Head, Pretrained
from nlpexp.models.small.static import StaticConfig

log = logging.getLogger(__name__)

BATCH = 512
# Of a rare token's row. Long rows turn slowly, and so stay near those of words that train lacks.
LENGTH, TAUGHT_LENGTH = 4.0, 8.0
RARE = 1e-4  # the frequency at which a token counts half, as in Arora et al. (2017)


@dataclass(kw_only=True)
class Static(Pretrained):
    """`name` is the encoder, best a sentence encoder. The saved model does not need it."""

    width: PositiveInt = 112
    pair_weights: PositiveInt = 2**20
    """In the table that the pairs of neighbouring tokens are hashed into."""

    def __post_init__(self) -> None:
        for key in (key for key in ("layers", "load_in_bits", "config_overrides") if getattr(self, key)):
            raise ConfigError(f"model=static has no transformer, and so no use for model.{key}. Drop it.")
        super().__post_init__()
        self.sentence_encoder = None
        self.encoder = Pretrained(**{part.name: getattr(self, part.name) for part in fields(Pretrained)})
        self._table: Tensor | None = None

    @cached_property
    def config(self) -> Any:
        if self.parent or not self.encoder.is_text_encoder:
            raise ConfigError(f"model=static is made from a text encoder's checkpoint, which {self.name} is not.")
        sizes = {"hidden_size": min(self.width, self.encoder.config.hidden_size), "pair_weights": self.pair_weights}
        noise = {} if self.dropout is None else {"dropout": float(self.dropout)}
        return StaticConfig(vocab_size=len(self.encoder.tokenizer), pad_token_id=self.encoder.pad_id, **sizes, **noise)

    @property
    def _loaded(self) -> Any:
        return self.encoder._loaded

    def load_tokenizer(self) -> Any:
        return self.encoder.load_tokenizer()

    def trim_to(self, texts: Sequence[str]) -> None:
        self.encoder.trim_to(texts)
        self.config.vocab_size = len(self.tokenizer)

    def load(self, head: Head, **settings: Any) -> tuple[Any, set[str]]:
        model = self.blank(head, **settings)
        if self._table is None:  # a run's folds load it again
            log.info("Making a table of %s token vectors from %s", f"{self.config.vocab_size:,}", self.name)
            with torch.random.fork_rng(devices=[]):
                self._table = token_table(self.encoder, self.config.hidden_size)
        model.tables.tokens.weight.data.copy_(self._table * (TAUGHT_LENGTH if self.config.is_taught else LENGTH))
        model.tables.pairs.weight.data.zero_()
        return model, set()


@torch.no_grad()
def token_table(encoder: Pretrained, width: int) -> Tensor:
    """[tokens, width]: each token's vector as a text of its own, along the main directions, with rare tokens longer."""
    tokenizer, model = encoder.tokenizer, encoder.load("encoder")[0].eval()
    frame = tokenizer("a")
    ids = torch.tensor(frame["input_ids"]).repeat(len(tokenizer), 1)
    rows = model.get_input_embeddings().num_embeddings  # a special token that is never read may have none
    ids[:, frame.sequence_ids().index(0)] = torch.arange(len(ids)).clamp(max=rows - 1)
    vectors = F.normalize(torch.cat([model(input_ids=part).last_hidden_state.mean(1) for part in ids.split(BATCH)]))
    centred = (vectors - vectors.mean(0)).double()
    directions = torch.linalg.eigh(centred.T @ centred).eigenvectors[:, -width:]
    directions = directions * directions.sum(0).sign()  # which way an eigenvector points is otherwise left to chance
    table = F.normalize(centred @ directions).float() * _weights(len(ids))[:, None]
    table[tokenizer.all_special_ids] = 0
    return table


def _weights(tokens: int) -> Tensor:
    """A vocabulary lists its common tokens first, so Zipf's law gives their frequencies."""
    frequencies = 1 / np.arange(2, tokens + 2)
    return torch.from_numpy(RARE / (RARE + frequencies / frequencies.sum())).float()
