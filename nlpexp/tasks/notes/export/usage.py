"""What the example of an exported model of notes is told, and what its README says."""

from collections.abc import Iterator
from typing import Any

from nlpexp.tasks.protocols import Usage

TEXT = '"A title\\nfirst tag, second tag\\nThe body."'
SENTENCE_TRANSFORMERS = f"""```python
from sentence_transformers import SentenceTransformer

vectors = SentenceTransformer(".").encode([{TEXT}])
```"""
SESSION = f"""```python
from onnxruntime import InferenceSession
from transformers import AutoTokenizer

texts = [{{prompt}}{TEXT}]
inputs = AutoTokenizer.from_pretrained(".")(texts, padding=True, truncation=True, return_tensors="np")
[vectors] = InferenceSession("model.onnx").run(["embeddings"], dict(inputs))
```"""


def usage_of(task: Any, format: str) -> Usage:
    method, mix = task.method, task.mix
    settings = method.example_settings() | {
        "reading": {"separator": task.tag_separator, "levels": task.category_levels},
        "neighbours": task.neighbours,
        "ranker": task.fitted.ranker if any(mix) else None,
        "ranks_twice": bool(task.ranker),
        "lexical_weight": mix.lexical,
        "link_weight": mix.links,
    }
    writes = settings["writes"]
    return Usage(
        script="nlpexp.tasks.notes.export.example",
        settings=settings,
        input="a note's title",
        readme=list(_readme(task, format, writes)),
        from_train=list(_from_train(task)),
        labels=[*task.fitted.categories, *(task.fitted.tags or ())],
        tokenizer={} if writes else {"model_max_length": task.limit, "split_special_tokens": True},
    )


def _from_train(task: Any) -> Iterator[str]:
    if task.ranker:
        yield "how rare its words are, by their hashes"
    if task.ranker and task.ranker.has_links:
        yield "which of its notes are linked, by checksums of their texts"


def _readme(task: Any, format: str, writes: bool) -> Iterator[str]:
    yield "A note's fields are `title`, `body` and `tags`. Its `nearest` are among the file's other notes."
    if writes:
        yield (
            "This model writes its answers after a prompt, within the known labels, and its vector is a projection of "
            "its states. No pipeline of transformers does that. Start from `example.py`."
        )
        return
    if format == "peft":
        yield "The model that peft loads gives hidden states. `example.py` pools and projects them, and has the heads."
        return
    yield "## In other libraries"
    if format == "hf":
        yield SENTENCE_TRANSFORMERS
    else:
        yield SESSION.format(prompt=f"{task.fitted.prompt!r} + " if task.fitted.prompt else "")
    gaps = "".join(f"\n- {gap}" for gap in _gaps(task, format))
    yield (
        "These are the run's vectors. A text is a note's title, its tags with commas and its body, each on a line, if "
        f"it has them. What this lacks is in `example.py`:\n{gaps}"
    )


def _gaps(task: Any, format: str) -> Iterator[str]:
    yield (
        f"The run puts a title and a body each on one line, and cuts them to {task.title_tokens} and "
        f"{task.body_tokens} tokens. Above {task.limit} in all, the longest field gives way."
    )
    if task.fitted.categories or task.fitted.tags:
        source = "the heads in `notes_head.safetensors`" if format == "hf" else "the graph's second output, `logits`"
        yield f"The run takes a category and tags from {source}."
    if task.mix.lexical:
        yield "The run ranks by shared words too, so its nearest notes differ from those by the cosine."
    if task.mix.links:
        yield "The run ranks by the links of train too."
