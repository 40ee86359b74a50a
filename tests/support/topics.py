"""Texts in four topics that share no word, and a tiny sentence encoder to which that is enough."""

import json
import random
from functools import cache
from pathlib import Path

import transformers

from tests.support.tiny import SIZES, save, word_pieces

_WORDS = [word for word in sorted(word_pieces().get_vocab()) if word.isalpha() and word.islower() and len(word) > 4]
TOPICS = {name: _WORDS[number::4][:12] for number, name in enumerate(["north", "south", "east", "west"])}


def rows_of(count, seed):
    """So many of each topic."""
    rng = random.Random(seed)
    return [{"text": " ".join(rng.sample(TOPICS[name], 5)), "label": name} for _ in range(count) for name in TOPICS]


@cache
def encoder(layers=SIZES["num_hidden_layers"]):
    """Its weights are small, so a text's vector is about the mean of its words'."""
    settings = SIZES | {"vocab_size": len(word_pieces()), "initializer_range": 0.02, "num_hidden_layers": layers}
    folder = Path(save(transformers.AutoModel, "bert", settings, f"topics-{layers}", 0, word_pieces()))
    stages = [("", "Transformer"), ("1_Pooling", "Pooling")]
    modules = [{"path": path, "type": f"sentence_transformers.models.{kind}"} for path, kind in stages]
    (folder / "modules.json").write_text(json.dumps(modules))
    (folder / "1_Pooling").mkdir(exist_ok=True)
    (folder / "1_Pooling/config.json").write_text(json.dumps({"pooling_mode_mean_tokens": True}))
    return str(folder)
