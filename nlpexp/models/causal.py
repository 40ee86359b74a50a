"""Causal language models: hidden states, the loss of chosen tokens, and generation."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
import transformers
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from nlpexp.models.backbone import Backbone, rewriting
from nlpexp.models.decoding.live_rows import decode_live_rows
from nlpexp.models.decoding.sampling import sampling_by_row
from nlpexp.models.heads.vocabulary import log_partition
from nlpexp.models.pretrained import Pretrained
from nlpexp.models.tokens import Tokens


class CausalBackbone(Backbone):
    def __init__(self, model: Any, pretrained: Pretrained, missing: set[str]) -> None:
        super().__init__(model, pretrained, "causal_lm", missing)
        self.width: int = model.get_output_embeddings().in_features
        # Decoding follows the run's settings alone, not those that came with the checkpoint.
        model.generation_config = transformers.GenerationConfig()

    def _call_model(self, ids: Tensor, inputs: dict[str, Any]) -> Tensor:
        """The last hidden states. Where logits are more than a product with them, the logits follow in each row."""
        if self.architecture.plain_decoder:
            return self.model.base_model(input_ids=ids, use_cache=False, **inputs).last_hidden_state
        kept: list[Tensor] = []
        with self.model.get_output_embeddings().register_forward_pre_hook(lambda _, given: kept.append(given[0])):
            logits = self.model(input_ids=ids, use_cache=False, **inputs).logits
        return torch.cat([kept[0].float(), logits.float()], -1)

    def token_losses(self, rows: Tensor, targets: Tensor, vocabulary: int) -> Tensor:
        """The cross-entropy of each of `targets`, from what `forward` gave, among the first `vocabulary` tokens."""
        if not self.architecture.plain_decoder:
            return nn.functional.cross_entropy(rows[:, self.width :][:, :vocabulary], targets, reduction="none")
        head = self.model.get_output_embeddings()
        if not isinstance(head, nn.Linear):  # tensor parallelism has left this process a part of its weight
            return nn.functional.cross_entropy(head(rows[None])[0, :, :vocabulary].float(), targets, reduction="none")
        weight = head.weight[:vocabulary]
        bias = weight.new_zeros(vocabulary) if head.bias is None else head.bias[:vocabulary]
        logits = (rows.float() * nn.functional.embedding(targets, weight)).sum(-1) + bias.index_select(0, targets)
        return log_partition(rows, weight, bias) - logits

    @contextmanager
    def standing_in(self, id: int, row: Tensor) -> Iterator[None]:
        """While active, the token `id`, which may lie beyond the embedding table, is embedded as `row`."""
        embeddings, places = self.model.get_input_embeddings(), []

        def hide(_module: nn.Module, given: tuple[Tensor]) -> tuple[Tensor]:
            places.append(given[0] == id)
            return (given[0].masked_fill(places[-1], 0),)

        def write(embedded: Tensor) -> Tensor:
            return torch.where(places.pop()[..., None], row.to(embedded), embedded)

        with embeddings.register_forward_pre_hook(hide), rewriting(embeddings, write):
            yield

    def generate(self, tokens: Tokens, *, seed: int = 0, **options: Any) -> Tensor:
        """[sequences, new tokens], with a key-value cache. The options are those of transformers' `generate`.

        The prompts go in as embeddings, so a repetition penalty sees only what has been generated. A row's
        draws follow from the `seed` and its own prompt.
        """
        options = sampling_by_row(options, np.split(tokens.ids.cpu().numpy(), tokens.starts[1:]), seed)
        # Sharded processes keep in step through transformers' own loop.
        if self.fast_paths and self.architecture.causal and not self.in_step and options.get("num_beams", 1) == 1:
            options["custom_generate"] = decode_live_rows
        rows = list(self.model.get_input_embeddings()(tokens.ids[None])[0].split(tokens.lengths.tolist()))
        if self.prompt is not None:
            front = self.prompt().to(rows[0].dtype)
            rows = [torch.cat([front, row]) for row in rows]
        embedded = pad_sequence(rows, batch_first=True, padding_side="left")
        lengths = torch.tensor([len(row) for row in rows], device=embedded.device)
        mask = torch.arange(embedded.shape[1], 0, -1, device=embedded.device) <= lengths[:, None]
        more, packed = self._prefixes(), self.packed
        self.set_packed(False)
        try:
            with self.model.base_model.register_forward_pre_hook(lambda _, a, k: (a, k | more), with_kwargs=True):
                return self.model.generate(
                    inputs_embeds=embedded,
                    attention_mask=mask.long(),
                    use_cache=True,
                    synced_gpus=self.in_step,
                    **options,
                )
        finally:
            self.set_packed(packed)
