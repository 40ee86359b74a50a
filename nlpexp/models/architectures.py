"""What nlpexp knows of particular architectures. Everything else is found by looking at the modules."""

import re
from dataclasses import dataclass
from typing import Any

from torch import nn
from transformers.pytorch_utils import Conv1D


@dataclass(frozen=True)
class Architecture:
    packed: bool = False
    """Tokens meet only inside the shared attention function, so many sequences can run as one row."""
    prefix: bool = False
    """Each layer calls the shared attention function once, and passes keyword arguments down to it."""
    plain_decoder: bool = False
    """A language model's logits are exactly what the output embedding module returns."""
    positions_after_padding: bool = False
    """Position ids start at the padding id plus one, as in RoBERTa."""
    causal: bool = False


_BERT = Architecture(packed=True, prefix=True, plain_decoder=True)
_ROBERTA = Architecture(packed=True, prefix=True, plain_decoder=True, positions_after_padding=True)
_LLAMA = Architecture(packed=True, prefix=True, plain_decoder=True, causal=True)

ARCHITECTURES = {
    "bert": _BERT,
    "ernie": _BERT,
    "electra": _BERT,
    "modernbert": _BERT,
    "roberta": _ROBERTA,
    "xlm-roberta": _ROBERTA,
    "camembert": _ROBERTA,
    **dict.fromkeys(("llama", "mistral", "qwen2", "qwen3", "gpt2"), _LLAMA),
    "wav2vec2": Architecture(packed=True, prefix=True),
    "hubert": Architecture(packed=True, prefix=True),
    "distilbert": Architecture(prefix=True, plain_decoder=True),
    "albert": Architecture(plain_decoder=True),
    "mpnet": Architecture(plain_decoder=True, positions_after_padding=True),
    "longformer": Architecture(positions_after_padding=True),
}

# The names that linear layers go by. Where query, key and value are one matrix, it plays all three roles.
_FUSED = "Wqkv|c_attn|query_key_value|qkv_proj|qkv|in_proj"
ROLES = {
    "query": f"query|q_proj|linear_q|q_lin|query_proj|q|{_FUSED}",
    "key": f"key|k_proj|linear_k|k_lin|key_proj|k|{_FUSED}",
    "value": f"value|v_proj|linear_v|v_lin|value_proj|v|{_FUSED}",
    "attention_out": r"attention(\.output)?\.dense|o_proj|out_proj|out_lin|linear_out|attn\.(Wo|c_proj|o)",
    "ffn_in": r"intermediate\.dense|intermediate_dense|lin1|fc1|Wi|up_proj|gate_proj|c_fc|dense_h_to_4h|ffn",
    "ffn_out": r"\d+\.output\.dense|output_dense|lin2|fc2|down_proj|mlp\.(Wo|c_proj)|dense_4h_to_h|ffn_output",
}


def architecture(config: Any) -> Architecture:
    return ARCHITECTURES.get(config.model_type, Architecture())


def first_position(config: Any) -> int:
    return config.pad_token_id + 1 if architecture(config).positions_after_padding else 0


def find_linears(model: Any, role: str) -> list[str]:
    """Names of the base model's linear layers that play a role, or whose name ends in `role`. Heads are left out."""
    pattern = re.compile(rf"(^|\.)({ROLES.get(role, re.escape(role))})$")
    inside = set(model.base_model.modules())
    return [
        name
        for name, module in model.named_modules()
        if isinstance(module, nn.Linear | Conv1D) and module in inside and pattern.search(name)
    ]
