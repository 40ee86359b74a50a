"""A classifier without a transformer, in transformers' form, so that it is saved and loaded as any other.

A text's vector is the sum of its tokens' rows, at unit length. Beside it stands the sum of a narrow row for each pair
of neighbours, found by a hash, which is all that the model knows of word order. Under a teacher the head also gets a
hidden layer on both, with which one word can change what another means. Labels alone are too few for that.
"""

from typing import Any

import numpy as np
import torch
import transformers
from torch import Tensor, nn
from torch.nn import functional as F
from transformers.modeling_outputs import SequenceClassifierOutput

from nlpexp.models.tokens import moved

PAIR_FACTOR = 1_000_003  # a prime above any token's id
GAIN, PAIR_GAIN = 8.0, 2.0  # the second is divided by the root of a pair's width
WIDEST_PAIR, HIDDEN = 16, 128
PAIR_DROPOUT = 2.5  # times the usual, under a teacher: its lessons come several times, and most pairs only once


class StaticConfig(transformers.PreTrainedConfig):
    model_type = "nlpexp-static"

    vocab_size: int = 2
    hidden_size: int = 2
    is_taught: bool = False
    pair_weights: int = WIDEST_PAIR
    dropout: float = 0.1
    pad_token_id: int | None = 0


class Tables(nn.Module):
    def __init__(self, config: StaticConfig) -> None:
        super().__init__()
        self.tokens = nn.EmbeddingBag(config.vocab_size, config.hidden_size, mode="sum")
        # Few labels need few numbers for a pair, which leaves more rows, and so fewer pairs that share one.
        width = min(WIDEST_PAIR, config.num_labels)
        self.pairs = nn.EmbeddingBag(max(1, config.pair_weights // width), width, mode="sum")
        self.pair_dropout = nn.Dropout(min(PAIR_DROPOUT * config.dropout * config.is_taught, 1))
        self.hidden = nn.Linear(config.hidden_size + width, HIDDEN) if config.is_taught else None
        self.width = config.hidden_size + width + HIDDEN * config.is_taught

    def forward(self, ids: Tensor, mask: Tensor | None, lengths: np.ndarray | None) -> Tensor:
        """[texts, features], from [tokens] ids and the texts' `lengths`, or else from [texts, length] and a `mask`."""
        hashes = (ids[..., :-1] * PAIR_FACTOR + ids[..., 1:]) % self.pairs.num_embeddings
        if mask is not None:  # for an exported graph, in which a bag would become a loop over the texts
            real = mask[..., None].float()
            words = (F.embedding(ids, self.tokens.weight) * real).sum(1)
            pairs, counts = (F.embedding(hashes, self.pairs.weight) * real[:, 1:]).sum(1), real.sum(1)
        else:
            counts = moved(torch.from_numpy(lengths), ids.device)[:, None]
            starts = (counts.cumsum(0) - counts).flatten()
            is_inside = self.pairs.weight.new_ones(len(ids)).index_fill(0, starts, 0)  # a pair lies within one text
            words = self.tokens(ids, starts)
            pairs = self.pairs(F.pad(hashes, (1, 0)), starts, self.pair_dropout(is_inside))
        sums = [GAIN * F.normalize(words.float(), dim=1), PAIR_GAIN * pairs / (counts * pairs.shape[1]).sqrt()]
        features = torch.cat(sums, 1)
        return torch.cat([features, self.hidden(features).relu()], 1) if self.hidden else features


class StaticForSequenceClassification(transformers.PreTrainedModel):
    config_class = StaticConfig
    base_model_prefix = "tables"

    def __init__(self, config: StaticConfig) -> None:
        super().__init__(config)
        self.tables = Tables(config)
        self.dropout = nn.Dropout(config.dropout)
        self.classifier = nn.Linear(self.tables.width, config.num_labels)
        self.post_init()

    def _init_weights(self, module: nn.Module) -> None:
        """Torch's own start suits the head, and the tables are filled later."""

    def get_input_embeddings(self) -> nn.Module:
        return self.tables.tokens

    def forward(
        self, input_ids: Tensor, attention_mask: Tensor | None = None, lengths: np.ndarray | None = None, **_: Any
    ) -> SequenceClassifierOutput:
        features = self.tables(input_ids, attention_mask, lengths)
        return SequenceClassifierOutput(logits=self.classifier(self.dropout(features)))


transformers.AutoConfig.register(StaticConfig.model_type, StaticConfig)
transformers.AutoModelForSequenceClassification.register(StaticConfig, StaticForSequenceClassification)
