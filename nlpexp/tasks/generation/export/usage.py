"""What the example of an exported language model is told, and what its README says."""

from typing import Any

from nlpexp.tasks.decoding import decoding_options
from nlpexp.tasks.protocols import Usage

CHAT = """```python
from transformers import pipeline

[reply] = pipeline("text-generation", model=".")([{"role": "user", "content": "A question"}], do_sample=False)
text = reply["generated_text"][-1]["content"].strip()
```"""
CONTINUE = """```python
from transformers import pipeline

[reply] = pipeline("text-generation", model=".")("The first words", do_sample=False)
```"""
FILES = "The tokenizer holds the run's chat template, and `generation_config.json` the tokens that end an answer."
NO_LOSS = "The example writes, and leaves out the `loss` that `nlpexp predict` adds to a row with a reference."


def usage_of(task: Any, format: str) -> Usage:
    encoder = task.encoder
    settings = {"template": task.prompts.template, "limit": encoder.limit, "window": encoder.window}
    settings |= {"new_tokens": encoder.new_tokens, "options": decoding_options(task)}
    others = ["## In other libraries", *([CONTINUE] if task.is_plain_text else [FILES, CHAT])]
    return Usage(
        script="nlpexp.tasks.generation.export.example",
        settings=settings | {"samples": task.do_sample, "sample_seed": task.sample_seed},
        input="a text to continue" if task.is_plain_text else "an input to answer",
        readme=[NO_LOSS, *(others if format == "hf" else [])],
    )
