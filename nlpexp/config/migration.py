"""Stored settings lack the keys that came after them, and get the behaviour from before each key existed.

Configs and saved models carry their `config_version`. One without it is of version 1.
"""

from collections.abc import Mapping
from typing import Any

KEY = "config_version"
VERSION = 2

# For each version, by class: the keys that settings of that version may lack, and what they meant.
IMPLIED: dict[int, dict[str, dict[str, Any]]] = {
    1: {
        "Source": {
            "least_dev": None,
            "header": None,
            "offsets": "characters",
            "cross_fit_below": 0,
            "draw_by": "position",
            "read_by": "layout",
        },
        "Pretrained": {"any_language": True, "recipe": "pooling"},
        "None_": {"rests": False},
        "Prefix": {"length": 16, "key_gain": 1.0},
        "TrainerSettings": {"derive": [], "least_updates": 0},
        "Classification": {
            "lexicon": None,
            "label_separator": None,
            "empty_lists": "negative",
            "checks_numbers": False,
            "threshold": 0.5,
            "calibrated": False,
            "unknown_share": 0,
            "pooling": "head",
            "encoder_prompt": "",
            "head_start": "random",
            "start_rows": 4000,
            "long_text_bytes": None,
            "learn_names": False,
            "use_unlabelled": False,
            "margin": 0,
            "frozen_margin": 4.0,
            "word_counts": False,
        },
        "Tagging": {
            "head": "label_words",
            "empty_lists": "negative",
            "lexicon": None,
            "objective": "restricted",
            "words_per_label": 1,
            "search_by": "both",
            "boundaries": "learned",
            "span_bonus": 0.0,
            "use_unlabelled": False,
            "sentences": "whole",
            "cut": "words",
            "head_start": "random",
        },
        "Speech": {"orthography": "folded"},
        "KnowledgePretraining": {"common_masks": False, "tag_weight": 0.0},
        "Notes": {
            "body_tokens": 80,
            "own_pairs": False,
            "pooling": "last",
            "dimensions": 128,
            "fitted_start": False,
            "keep_popularity": False,
            "generation_weight": 0.01,
            "constrain_tags": False,
            "correct_prior": False,
            "lexical_weight": 0.0,
            "link_weight": 0.0,
        },
    },
}


def version_of(stored: Mapping[str, Any]) -> int:
    """Of a config, or of a saved model's manifest."""
    return stored.get(KEY) or 1


def migrated(settings: Mapping[str, Any], target: Any, version: int) -> dict[str, Any]:
    """The keyword arguments that make today's `target` behave as these settings did. A subclass follows its bases."""
    names = [base.__name__ for base in getattr(target, "__mro__", ()) if base.__module__.startswith("nlpexp.")]
    result = dict(settings)
    for later in range(version, VERSION):
        for name in names:
            result = IMPLIED[later].get(name, {}) | result
    return result
