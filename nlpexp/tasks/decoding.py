"""The keys of decoding, which every task that writes has among its settings."""

from typing import Any

from nlpexp.errors import ConfigError

SEARCH_KEYS, SAMPLING_KEYS = ("num_beams", "do_sample", "repetition_penalty"), ("temperature", "top_k", "top_p")
DECODING_KEYS = ("max_new_tokens", *SEARCH_KEYS, *SAMPLING_KEYS, "sample_seed")


def check_decoding(settings: Any) -> None:
    if not settings.do_sample and (settings.temperature, settings.top_k, settings.top_p) != (1, 0, 1):
        raise ConfigError("task.temperature, .top_k and .top_p do nothing unless task.do_sample=true. Add it.")


def decoding_options(settings: Any) -> dict[str, Any]:
    """For `CausalBackbone.generate`, as JSON."""
    return {key: getattr(settings, key) for key in SEARCH_KEYS + SAMPLING_KEYS * settings.do_sample}
