"""The keys of decoding, which every task that writes has among its settings."""

from dataclasses import dataclass
from typing import Any

from pydantic import NonNegativeInt, PositiveFloat, PositiveInt

from nlpexp.errors import ConfigError
from nlpexp.tasks.shapes import Share

SEARCH_KEYS, SAMPLING_KEYS = ("num_beams", "do_sample", "repetition_penalty"), ("temperature", "top_k", "top_p")
DECODING_KEYS = ("max_new_tokens", *SEARCH_KEYS, *SAMPLING_KEYS, "sample_seed")


@dataclass(kw_only=True)
class DecodingSettings:
    """Each task adds `max_new_tokens`, with a default of its own."""

    num_beams: PositiveInt = 1
    do_sample: bool = False
    temperature: PositiveFloat = 1.0
    top_k: NonNegativeInt = 0
    top_p: Share = 1.0
    repetition_penalty: PositiveFloat = 1.0
    sample_seed: NonNegativeInt = 0


def check_decoding(settings: DecodingSettings) -> None:
    if not settings.do_sample and (settings.temperature, settings.top_k, settings.top_p) != (1, 0, 1):
        raise ConfigError("task.temperature, .top_k and .top_p do nothing unless task.do_sample=true. Add it.")


def decoding_options(settings: DecodingSettings) -> dict[str, Any]:
    """For `CausalBackbone.generate`, as JSON."""
    return {key: getattr(settings, key) for key in SEARCH_KEYS + SAMPLING_KEYS * settings.do_sample}
