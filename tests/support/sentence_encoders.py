"""Tiny sentence encoders, saved by the sentence-transformers library itself."""

import json
from pathlib import Path

import torch
import transformers
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer import modules

from tests.support.tiny import DECODER, SIZES, byte_pairs, save, tiny

PROMPTS = {"query": "my ", "document": "the good text: "}


def _base(architecture):
    if architecture != "gemma3_text":
        return tiny(architecture)
    settings = SIZES | DECODER | {"vocab_size": len(byte_pairs()), "use_bidirectional_attention": True}
    return save(transformers.AutoModel, architecture, settings | {"pad_token_id": 1}, architecture, 0, byte_pairs())


def sentence_encoder(architecture="bert", pooling="mean", *, dense=(), prompts=None, include_prompt=True, **inputs):
    """Writes the folder `encoder`, and returns it as the library loads it. `dense` has widths and activations."""
    torch.manual_seed(0)
    width = SIZES["hidden_size"]
    stages = [modules.Transformer(_base(architecture)), modules.Pooling(width, pooling, include_prompt)]
    for outputs, activation in dense:
        stages.append(modules.Dense(width, width := outputs, bias=bool(activation), activation_function=activation))
    model = SentenceTransformer(modules=[*stages, modules.Normalize()], prompts=prompts, device="cpu")
    model.save("encoder", create_model_card=False)
    if inputs:
        Path("encoder/sentence_bert_config.json").write_text(json.dumps(inputs))
    return SentenceTransformer("encoder", device="cpu")
