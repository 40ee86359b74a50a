"""What an exported recogniser's example is told, and what its README says."""

from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

from nlpexp.tasks.protocols import Usage
from nlpexp.tasks.speech.language_model import FILE
from nlpexp.tasks.speech.settings import FROM_TRAIN

PIPELINE = """```python
import numpy as np
from transformers import pipeline

samples = np.zeros({rate}, np.float32)  # mono, at {rate} Hz
text = pipeline("automatic-speech-recognition", model=".")(samples)["text"]
```"""


def usage_of(task: Any, format: str) -> Usage:
    transcriber = task.transcriber
    settings = {
        "rate": task.rate,
        "normalises": getattr(task.extractor, "do_normalize", False),
        "framing": asdict(task.framing),
        "chunks": task.chunker.sizes,
        "vocabulary": asdict(task.symbols),
        "searches": task.beam_size > 1,
        "beam_size": task.beam_size,
        "guided": transcriber.is_guided,
    }
    if transcriber.is_guided:
        settings |= {
            "decoder": transcriber.decoder_settings(),
            "language_model": bool(transcriber.model_source),
            "weights": transcriber.weights(task.calibration),
            "hotwords": transcriber.hotwords,
            "normalises_text": task.normalize,
        }
    from_train = ["the symbols that it writes"]
    if task.language_model == FROM_TRAIN:
        from_train.append(f"its transcripts' runs of a few words or characters, as text, in `{FILE}`")
    return Usage(
        script="nlpexp.tasks.speech.export.example",
        settings=settings,
        input="the path of a recording",
        readme=list(_readme(task, format)),
        from_train=from_train,
    )


def _readme(task: Any, format: str) -> Iterator[str]:
    more = ", `duration` and `hotwords`" if task.transcriber.is_guided else " and `duration`"
    yield f"It reads `audio`, `offset`{more}. It reads no transcript, so `reference` is null."
    if format == "onnx":
        yield (
            "The graph takes `input_values`, clips of one length that are prepared as `model_inputs` of `example.py` "
            "shows. It gives `logits`: batch, frames, symbols."
        )
        return
    yield "## In other libraries"
    if format == "hf":
        yield PIPELINE.format(rate=task.rate)
    caller = "The pipeline gives the best symbol" if format == "hf" else "The model that peft loads gives the logits"
    gaps = "".join(f"\n- {gap}" for gap in _gaps(task, format))
    yield f"{caller} of each frame. What it lacks is in `example.py`:\n{gaps}"


def _gaps(task: Any, format: str) -> Iterator[str]:
    yield f"The run reads a recording of over {task.chunk_seconds:g} s in overlapping chunks."
    yield "The run gives each word a confidence, and times that last as long as its sound."
    if task.transcriber.model_source:
        yield f"The run decodes with the language model `{FILE}`, so its words differ."
    if task.transcriber.hotwords:
        yield "The run favours its hotwords."
    if task.beam_size > 1:
        yield f"The run searches with a beam of {task.beam_size}."
    if format == "peft":
        yield "The example merges the adapter. WavLM's attention would pass it by otherwise."
