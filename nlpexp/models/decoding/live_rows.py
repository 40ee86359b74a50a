"""A fast path: greedy decoding in which a row leaves the batch once it has ended."""

from typing import Any

import torch
from torch import Tensor


def decode_live_rows(
    model: Any, input_ids: Tensor, logits_processor: Any, stopping_criteria: Any, generation_config: Any, **given: Any
) -> Tensor:
    """A `custom_generate` for embedded prompts that are padded on the left. Processors and criteria see every row."""
    written, embedded, mask = input_ids, given["inputs_embeds"], given.get("attention_mask")
    mask = written.new_ones(embedded.shape[:2]) if mask is None else mask  # transformers drops one of all ones
    inputs = {"inputs_embeds": embedded, "position_ids": (mask.cumsum(1) - 1).clamp(min=0)}
    name = "cache" if "cache" in given else "past_key_values"  # older transformers have the second
    live = torch.arange(len(written), device=written.device)
    while True:
        hidden = model.base_model(**inputs, attention_mask=mask, use_cache=True, **{name: given[name]})[0]
        logits = model.get_output_embeddings()(hidden[:, -1:])[:, 0].float()
        if len(live) < len(written):
            logits = logits.new_zeros(len(written), logits.shape[1]).index_copy_(0, live, logits)
        chosen = logits_processor(written, logits).argmax(1)[live]
        column = written.new_full((len(written),), generation_config.pad_token_id).index_copy_(0, live, chosen)
        written = torch.cat([written, column[:, None]], 1)
        going = (~stopping_criteria(written, None)[live]).nonzero()[:, 0]
        if not len(going):
            return written
        if len(going) < len(live):
            given[name].batch_select_indices(going)
            live, mask, chosen = live[going], mask[going], chosen[going]
        inputs = {"input_ids": chosen[:, None], "position_ids": mask.sum(1, keepdim=True)}
        mask = torch.cat([mask, mask.new_ones(len(mask), 1)], 1)
