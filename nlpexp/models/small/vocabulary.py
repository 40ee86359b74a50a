"""A multilingual vocabulary, cut down to one language. Every character stays, so any text can still be cut."""

import base64
import json
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import transformers
from tokenizers import Tokenizer

KEY = "kept_tokens"
"""In a config: which of the checkpoint's tokens the model has, as bits."""
MANY_TOKENS = 100_000
MORE_TOKENS = 20_000  # that the texts lack, but whose letters they have
WORD_MARKS = ("##", "▁")


def can_trim(tokenizer: Any) -> bool:
    """Byte pairs are built from one another, so none can be left out alone."""
    return type(tokenizer.backend_tokenizer.model).__name__ in ("WordPiece", "Unigram")


def tokens_for(tokenizer: Any, texts: Sequence[str]) -> np.ndarray:
    """[tokens]: whether each is kept. Both kinds of vocabulary list their common tokens first."""
    spelt = tokenizer.convert_ids_to_tokens(range(len(tokenizer)))
    bare = [token.removeprefix(WORD_MARKS[0]).removeprefix(WORD_MARKS[1]) for token in spelt]
    is_kept = np.zeros(len(bare), bool)
    for encoded in tokenizer.backend_tokenizer.encode_batch_fast(texts, add_special_tokens=False):
        is_kept[encoded.ids] = True
    is_kept[tokenizer.all_special_ids] = False
    letters = {letter for id in np.flatnonzero(is_kept).tolist() for letter in bare[id]}
    likely = [id for id, token in enumerate(bare) if not is_kept[id] and len(token) > 1 and letters.issuperset(token)]
    is_kept[likely[:MORE_TOKENS]] = True
    is_kept |= np.array([len(token) <= 1 for token in bare])
    is_kept[list(tokenizer.added_tokens_decoder)] = True
    # The tokenizer's template and the model's config know these by their numbers, which therefore stay.
    fixed = [*tokenizer.backend_tokenizer.encode("", "").ids, tokenizer.pad_token_id or 0, tokenizer.unk_token_id or 0]
    is_kept[: max(fixed) + 1] = True
    return is_kept


def packed(is_kept: np.ndarray) -> dict[str, Any]:
    return {"bits": base64.b64encode(np.packbits(is_kept).tobytes()).decode()}


def kept_ids(stored: dict[str, Any]) -> np.ndarray:
    return np.flatnonzero(np.unpackbits(np.frombuffer(base64.b64decode(stored["bits"]), np.uint8)))


def trimmed(tokenizer: Any, ids: np.ndarray) -> Any:
    """Of the general class, since an architecture's own may count on the numbers of its tokens."""
    parts = json.loads(tokenizer.backend_tokenizer.to_str())
    new_id, entries = {old: new for new, old in enumerate(ids.tolist())}, parts["model"]["vocab"]
    if isinstance(entries, dict):
        parts["model"]["vocab"] = {token: new_id[id] for token, id in entries.items() if id in new_id}
    else:
        parts["model"]["vocab"] = [entry for id, entry in enumerate(entries) if id in new_id]
    for token in parts["added_tokens"]:
        token["id"] = new_id[token["id"]]
    kept = {key: getattr(tokenizer, key) for key in ("model_input_names", "model_max_length", "padding_side")}
    backend = Tokenizer.from_str(json.dumps(parts))
    return transformers.PreTrainedTokenizerFast(tokenizer_object=backend, **kept, **tokenizer.special_tokens_map)


def keep_rows(model: Any, ids: np.ndarray) -> None:
    table = model.get_input_embeddings()
    table.weight = torch.nn.Parameter(table.weight.detach()[torch.from_numpy(ids)])
    table.num_embeddings = model.config.vocab_size = len(ids)
