"""What an exported classifier's example is told, and what its README says."""

from collections.abc import Iterator
from typing import Any

from nlpexp.tasks.classification.encoding import WINDOW_OVERLAP
from nlpexp.tasks.classification.labels import MANY_CLASSES, TOP_CLASSES
from nlpexp.tasks.protocols import Usage

PIPELINE = """```python
from transformers import pipeline

classify = pipeline("text-classification", model=".")
rows = classify([{text}], truncation=True, top_k=None{more})
```"""
FLOOR = """```python
import numpy as np

rows = classify([{text}], truncation=True, top_k=None, function_to_apply="none")
odds = np.exp([entry["score"] for entry in rows[0]]) + np.exp({floor})
confidences = dict(zip([entry["label"] for entry in rows[0]], odds / odds.sum()))
```"""
SESSION = """```python
from onnxruntime import InferenceSession
from transformers import AutoTokenizer

inputs = AutoTokenizer.from_pretrained(".")({text}, padding=True, truncation=True, return_tensors="np")
[logits] = InferenceSession("model.onnx").run(None, dict(inputs))  # their names are id2label of config.json
```"""


def usage_of(task: Any, format: str) -> Usage:
    words = task.output_head.words
    given = "two texts with a tab between them" if task.paired else "a text"
    return Usage(
        script="nlpexp.tasks.classification.export.example",
        settings=_input_settings(task) | _answer_settings(task, format),
        input="an object of `text` and `spans`, so the file must be a `.jsonl`" if task.mark_spans else given,
        readme=list(_readme(task, format)),
        from_train=["digests of the words and word pairs that it counts, by which a guessed word can be confirmed"]
        * bool(task.calibration.word_weight),
        labels=task.labels,
        # A template's mask must stay a token.
        tokenizer={"model_max_length": task.limit} | ({} if words else {"split_special_tokens": True}),
    )


def _input_settings(task: Any) -> dict[str, Any]:
    encoder, names = task.encoder, task.lexicon_use.names
    template, segments = encoder.template.fill([[-1], [-2]])
    return {
        "paired": task.paired,
        "mark_spans": task.mark_spans,
        "template": template,
        "segments": segments,
        "spaces": encoder.template.spaces,
        "empty_id": encoder.tokenizer.eos_token_id or 0,
        "room": encoder.room,
        "windows": encoder.long_inputs == "window",
        "overlap": WINDOW_OVERLAP,
        "lexicon": names and {"kinds": names.kinds, "listed": names.listed},
    }


def _answer_settings(task: Any, format: str) -> dict[str, Any]:
    space, fit, words = task.space, task.calibration, task.output_head.words
    settings = {
        "regression": space.problem == "regression",
        "multi_label": space.problem == "multi_label",
        "names": task.labels,
        "labels": [space.spellings[name] for name in task.labels],
        "top_classes": TOP_CLASSES if len(task.labels) > MANY_CLASSES else None,
        "thresholds": (fit.thresholds or 0.5) if task.threshold == "auto" else task.threshold,
        "has_floor": fit.floor is not None,
        "floor": fit.floor,
        "abstains": task.abstain_below is not None,
        "abstain_below": task.abstain_below,
        "word_weight": fit.word_weight / fit.temperature,
        "model_weight": 1 - fit.word_weight if space.problem == "regression" else 1,
    }
    if words and format != "onnx":  # a graph gives the labels' logits
        mask = {"mask_id": task.pretrained.tokenizer.mask_token_id, "temperature": fit.temperature}
        settings |= mask | {"label_words": [words[name] for name in task.labels]}
    return settings


def _readme(task: Any, format: str) -> Iterator[str]:
    space, floor, is_masked = task.space, task.calibration.floor, bool(task.output_head.words)
    text = '{"text": "A text", "text_pair": "Another"}' if task.paired else '"A text"'
    if is_masked or (format == "onnx" and task.lexicon_use.names):
        needs = "reads its labels at the mask of a template" if is_masked else "has the lexicon's matches as an input"
        yield f"This model {needs}, which no pipeline of transformers does. Start from `example.py`."
        return
    if format == "hf" and task.pretrained.is_static:
        yield "transformers has no class for this model. Start from `example.py`, or export to ONNX."
        return
    yield "## In other libraries"
    if format == "hf":
        yield PIPELINE.format(text=text, more=', function_to_apply="none"' * (space.problem == "regression"))
    elif format == "onnx":
        yield SESSION.format(text='["A text"], ["Another"]' if task.paired else '["A text"]')
    caller = {"hf": "The pipeline", "onnx": "The graph alone", "peft": "The model that peft loads"}[format]
    gaps = "".join(f"\n- {gap}" for gap in _gaps(task))
    yield f"{caller} has the run's pooling and temperature. What it lacks is in `example.py`:\n{gaps}"
    if floor is not None and format == "hf":
        yield "This gives the confidences with the floor:"
        yield FLOOR.format(text=text, floor=floor)


def _gaps(task: Any) -> Iterator[str]:
    fit = task.calibration
    yield "The run strips white space from the ends of a text."
    if task.long_inputs == "window":
        yield f"The run reads an input of over {task.limit} tokens in windows, where truncation reads its start."
    if prompt := task.output_head.setup.prompt:
        yield f"The run puts the prompt {prompt!r} before each text. Do so too."
    if task.mark_spans:
        yield "The run marks two spans in the text, as `_noun_` and `[pronoun]`."
    if task.lexicon_use.names:
        yield "The run tells the model of its lexicon's names. Without them the labels are worse."
    if fit.word_weight:
        yield (
            "The run adds a linear model on word counts, so labels and confidences differ without it. "
            "A run with `task.word_counts=false` has none."
        )
    if fit.floor is not None:
        yield (
            f"The run raises each logit to `logaddexp(logit, {fit.floor})`, so that a text of no class gets a low "
            "confidence. Labels are the same without this floor, and confidences are higher. A run with "
            "`task.unknown_share=0` has none."
        )
    if task.space.problem == "multi_label":
        yield "A label applies where its score reaches `thresholds` of `example.json`."
    elif task.abstain_below is not None:
        yield f"The run gives no label below a confidence of {task.abstain_below}."
