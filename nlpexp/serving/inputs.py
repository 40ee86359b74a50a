"""A request's body to a task's inputs. Nothing in it can name a file."""

import base64
import binascii
import io
import json
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np
from pydantic import PositiveFloat, PositiveInt

from nlpexp.errors import DataError

AUDIO_ENDINGS = (".wav", ".flac", ".ogg", ".opus", ".mp3")
MAX_SAMPLES_A_SECOND = 2 * 192_000  # over all channels


@dataclass(kw_only=True)
class Limits:
    max_megabytes: PositiveFloat = 16
    max_inputs: PositiveInt = 256
    max_characters: PositiveInt = 200_000
    max_audio_seconds: PositiveFloat = 600
    max_queue: PositiveInt = 256


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not JSON")


def is_blank(value: Any) -> bool:
    if isinstance(value, dict):
        value = [item for key, item in value.items() if key != "id"]
    parts = value if isinstance(value, list | tuple) else [value]
    return all(part in (None, [], (), {}) or (isinstance(part, str) and not part.strip()) for part in parts)


def parse_json(body: bytes) -> tuple[Any, int]:
    """The value, and its size in characters."""
    try:
        request = json.loads(body, parse_constant=_refuse_constant)
        spelt = json.dumps(request, ensure_ascii=False, allow_nan=False)
        spelt.encode()  # half of a surrogate pair is JSON, but no text
    except (ValueError, RecursionError) as error:
        raise DataError(f"The body is not valid JSON in UTF-8: {str(error)[:200]}") from error
    return request, len(spelt)


def parse_inputs(body: bytes, limits: Limits, *, audio: bool) -> list[Any]:
    request, size = parse_json(body)
    has_hotwords = audio and isinstance(request, dict) and "hotwords" in request
    shared = {"hotwords": request.pop("hotwords")} if has_hotwords else {}
    if not isinstance(request, dict) or set(request) != {"inputs"} or not isinstance(request["inputs"], list):
        raise DataError('The body must be {"inputs": [...]}, with a text or an object of fields for each input.')
    inputs = request["inputs"]
    if len(inputs) > limits.max_inputs:
        raise DataError(f"There are {len(inputs)} inputs, and the limit is {limits.max_inputs}. Send several requests.")
    if not audio:
        if size > limits.max_characters:
            raise DataError(
                f"The inputs are above the limit of {limits.max_characters:,} characters. Send less at once."
            )
        for number in (number for number, value in enumerate(inputs) if is_blank(value)):
            raise DataError(f"input:{number}: it is empty. Type a text, or leave this input out.")
        return inputs
    seconds, clips = limits.max_audio_seconds, []
    for number, value in enumerate(inputs):
        clips.append({"audio": (clip := _clip(value, f"input:{number}", seconds, limits))})
        clips[-1] |= shared | {key: value[key] for key in ("id", "text", "hotwords") if key in value}
        seconds -= len(clip["array"]) / clip["sampling_rate"]
    if len(json.dumps([{**clip, "audio": None} for clip in clips], ensure_ascii=False)) > limits.max_characters:
        raise DataError(f"The texts are above the limit of {limits.max_characters:,} characters. Send less at once.")
    return clips


def _clip(value: Any, place: str, seconds_left: float, limits: Limits) -> dict[str, Any]:
    encoded = value.get("audio") if isinstance(value, dict) else None
    if not isinstance(encoded, dict) or not isinstance(encoded.get("base64"), str):
        raise DataError(f'{place}: send audio as {{"audio": {{"base64": "<the file>"}}}}. The server reads no paths.')
    import soundfile

    try:
        with soundfile.SoundFile(io.BytesIO(base64.b64decode(encoded["base64"], validate=True))) as file:
            # Checked before decoding: a small file can hold hours of silence.
            if file.frames > seconds_left * file.samplerate:
                raise DataError(
                    f"{place}: the audio is too long. It lasts {file.frames / file.samplerate:,.1f} seconds, and the "
                    f"limit is {limits.max_audio_seconds:g} seconds for one request. Cut it into parts."
                )
            if file.samplerate * file.channels > MAX_SAMPLES_A_SECOND:
                raise DataError(f"{place}: the audio has too many channels, or too high a rate. Save it as mono.")
            samples: np.ndarray = file.read(dtype="float32", always_2d=True)
            return {"array": samples, "sampling_rate": file.samplerate}
    except (binascii.Error, ValueError, soundfile.SoundFileError) as error:
        raise DataError(f"{place}: this is no WAV, FLAC, OGG or MP3 file, or not the base64 of one.") from error
