"""A classifier without a transformer, in transformers' form, so that it is saved and loaded as any other.

A text's vector is the sum of its tokens' rows, at unit length. Beside it stands the sum of a narrow row for each pair
of neighbours, found by a hash, which is all that the model knows of word order.
"""

from typing import Any

import torch
import transformers
from torch import Tensor, nn
from torch.nn import functional as F
from transformers.modeling_outputs import SequenceClassifierOutput

PAIR_FACTOR = 1_000_003  # a prime above any token's id
GAIN, PAIR_GAIN = 8.0, 0.5  # most pairs are met only once, and would be learned by heart
WIDEST_PAIR = 16


class StaticConfig(transformers.PreTrainedConfig):
    model_type = "nlpexp-static"

    vocab_size: int = 2
    hidden_size: int = 2
    pair_weights: int = WIDEST_PAIR
    dropout: float = 0.1
    pad_token_id: int | None = 0


class Tables(nn.Module):
    def __init__(self, config: StaticConfig) -> None:
        super().__init__()
        self.tokens = nn.Embedding(config.vocab_size, config.hidden_size)
        # Few labels need few numbers for a pair, which leaves more rows, and so fewer pairs that share one.
        width = min(WIDEST_PAIR, config.num_labels)
        self.pairs = nn.Embedding(max(1, config.pair_weights // width), width)

    def forward(self, ids: Tensor, mask: Tensor) -> Tensor:
        """[texts, length] to [texts, width]"""
        real = mask[..., None].float()
        words = F.normalize((self.tokens(ids) * real).sum(1), dim=1)
        hashes = (ids[:, :-1] * PAIR_FACTOR + ids[:, 1:]) % self.pairs.num_embeddings
        pairs = (self.pairs(hashes) * real[:, 1:]).sum(1) / real.sum(1).sqrt()
        return torch.cat([GAIN * words, PAIR_GAIN * pairs], 1)


class StaticForSequenceClassification(transformers.PreTrainedModel):
    config_class = StaticConfig
    base_model_prefix = "tables"

    def __init__(self, config: StaticConfig) -> None:
        super().__init__(config)
        self.tables = Tables(config)
        self.dropout = nn.Dropout(config.dropout)
        self.classifier = nn.Linear(config.hidden_size + self.tables.pairs.embedding_dim, config.num_labels)
        self.post_init()

    def _init_weights(self, module: nn.Module) -> None:
        """Torch's own start suits the head, and the tables are filled later."""

    def get_input_embeddings(self) -> nn.Module:
        return self.tables.tokens

    def forward(self, input_ids: Tensor, attention_mask: Tensor, **_: Any) -> SequenceClassifierOutput:
        return SequenceClassifierOutput(logits=self.classifier(self.dropout(self.tables(input_ids, attention_mask))))


transformers.AutoConfig.register(StaticConfig.model_type, StaticConfig)
transformers.AutoModelForSequenceClassification.register(StaticConfig, StaticForSequenceClassification)
