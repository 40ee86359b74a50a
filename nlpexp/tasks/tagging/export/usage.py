"""What an exported tagger's example is told, and what its README says."""

from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

from tokenizers.pre_tokenizers import ByteLevel

from nlpexp.tasks.label_words import SEARCH
from nlpexp.tasks.protocols import Usage

PIPELINE = """```python
from transformers import pipeline

tag = pipeline("ner", model=".", aggregation_strategy="{strategy}", ignore_labels={ignored})
[found] = tag([{words}], is_split_into_words=True)
```"""
SESSION = """```python
from onnxruntime import InferenceSession
from transformers import AutoTokenizer

inputs = AutoTokenizer.from_pretrained(".")([{words}], is_split_into_words=True, return_tensors="np")
logits = InferenceSession("model.onnx").run(None, dict(inputs))[0][0]  # their names are id2label of config.json
```"""


def usage_of(task: Any, format: str) -> Usage:
    splitter = task.pretrained.tokenizer.backend_tokenizer.pre_tokenizer
    return Usage(
        script="nlpexp.tasks.tagging.export.example",
        settings=_input_settings(task) | _answer_settings(task, format),
        input="a sentence or a document",
        readme=list(_readme(task, format)),
        from_train=list(_from_train(task)),
        labels=task.output_head.output_names(),
        # The first word too was trained with a space before it. Other tokenizers have no such switch, or need none.
        tokenizer={"add_prefix_space": True} if isinstance(splitter, ByteLevel) else {},
    )


def _input_settings(task: Any) -> dict[str, Any]:
    encoder, use = task.encoder, task.lexicon_use
    return {
        "by_character": task.tagset.by_character,
        "cut": asdict(task.cutter.cut),
        "cuts_words": task.cutter.cut.name != "words",
        "splits_sentences": task.splits_sentences,
        "specials": [encoder.opening, encoder.closing],
        "unknown_id": encoder.unknown,
        "room": encoder.room,
        "overlap": encoder.overlap,
        "context": encoder.context,
        "names": use.names and asdict(use.names),
        "lexicon": use.fed_names and len(use.fed_names.kinds),
    }


def _answer_settings(task: Any, format: str) -> dict[str, Any]:
    head = task.output_head
    settings = {
        "has_spans": task.tagset.has_spans,
        "scheme": asdict(task.tagset.scheme),
        "span_head": not head.tags_words,
        "decoder": head.decoder_settings(),
        "crf": task.crf,
        "prior": task.prior and asdict(task.prior),
    }
    if columns := head.plain_columns(format):
        settings["decoder"]["bonus"] = 0.0  # it is in the classifier's bias
        return settings | {"auto_class": "AutoModelForTokenClassification", "columns": columns}
    if not head.words or format == "onnx":  # a graph gives the labels' logits
        return settings
    settings["label_words"] = [head.words.get(label, []) for label in task.labels]
    if fit := head.calibration:
        biases = [fit.biases.get(label, 0.0) for label in task.labels]
        return settings | {"calibration": {"scale": fit.scale, "biases": biases}}
    return settings | {
        "whole_vocabulary": head.whole_vocabulary,
        "single_words": sorted({ids[0] for ids in head.words.values() if len(ids) == 1}),
        "stand_in": task.pretrained.tokenizer.mask_token_id or task.encoder.unknown,
    }


def _from_train(task: Any) -> Iterator[str]:
    if task.seen and task.seen.checksums:
        yield "checksums of its entities, for the score `f1_seen`, by which a guessed name can be confirmed"
    if (names := task.lexicon_use.names) and names.learned:
        yield "its entities as text, which the lexicon matches, with a checksum of the sentence that gave each"
    if task.output_head.words and task.label_words == SEARCH:
        yield "the label words, which are single tokens of the model and may occur in it"


def _readme(task: Any, format: str) -> Iterator[str]:
    head, has_spans = task.output_head, task.tagset.has_spans
    yield "Words that are cut already go in as `tokens`" + (
        ", and the words of the document around an input as `words_before` and `words_after`." if task.context else "."
    )
    if obstacle := _obstacle(task, format):
        yield f"This model {obstacle}, which no pipeline of transformers does. Start from `example.py`."
        return
    yield "## In other libraries"
    words = list("他在北京") if task.tagset.by_character else ["Maria", "Santos", "left", "Porto", "."]
    if format == "hf":
        strategy, ignored = ("first", ["O"]) if has_spans else ("none", [])
        yield PIPELINE.format(strategy=strategy, ignored=ignored, words=words)
        if head.words:
            yield "The folder loads as a masked LM too, whose best token at a word is that of `label_words.json`."
    elif format == "onnx":
        yield SESSION.format(words=words)
    caller = {"hf": "the pipeline", "onnx": "the graph alone", "peft": "the model that peft loads"}[format]
    gaps = "".join(f"\n- {gap}" for gap in _gaps(task, format))
    yield f"A word's tag is that of its first piece. What {caller} lacks is in `example.py`:\n{gaps}"


def _obstacle(task: Any, format: str) -> str | None:
    head = task.output_head
    if not head.tags_words:
        return "scores whole spans"
    if task.cutter.cut.name in ("pieces", "characters"):
        return f"tags the {task.cutter.cut.name} inside a word"
    if format == "onnx":
        return "has the lexicon's matches as an input" if task.lexicon_use.fed_names else None
    return None if head.plain_columns(format) else "reads its tags off a masked LM's logits for their words"


def _gaps(task: Any, format: str) -> Iterator[str]:
    head, has_spans = task.output_head, task.tagset.has_spans
    units = "characters" if task.tagset.by_character else task.cutter.cut.name
    yield (
        f"The run cuts raw text into {units}, as the `tokens` of its rows show. Give those, as other cuts change the "
        "answers: a pipeline may take a full stop for the end of the name before it."
    )
    if format == "hf":
        yield (
            "The run gives each word one tag. A pipeline takes a word for several where its tokenizer cuts it at a "
            "sign, as BERT's does in `U.S.`, or opens it with a bare space, and then reads tags that never trained."
        )
    splits = "a sentence at a time, and " if task.splits_sentences else ""
    yield f"The run reads {splits}in windows of {task.limit} tokens."
    if task.context:
        yield f"The run reads {task.context} tokens of the document on each side."
    if task.crf:
        yield "The run adds a CRF's transitions between the tags."
    elif has_spans and task.decoding == "viterbi":
        yield (
            "The run searches for the best sequence of tags. Where each word's best tag is not that, the spans differ: "
            "`task.decoding=argmax` shows them in nlpexp."
        )
    if has_spans and task.bonus and format == "onnx":
        yield f"The run takes {task.bonus} off the logit of `O`."
    if task.rules.implied and (format != "hf" or set(task.types) - set(head.shared_types())):
        yield "The run takes neighbouring words of one type for one span, and a type's chance for its confidence."
    if task.lexicon_use.names:
        yield "The run uses its lexicon's names. Without them the tags are worse."
    if has_spans and task.tagset.scheme.name != "BIO":
        yield f"The outputs are in BIO, and the run spells its tags in {task.tagset.scheme.name}."
