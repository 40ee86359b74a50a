"""A tiny language model that knows a few answers by heart."""

from functools import cache

from tests.support.commands import train, write
from tests.support.tiny import SCRATCH, tiny

ANSWERS = {"Hello": "good day", "Where is my parcel?": "It is late, 青 and bad", "?": "No", "Count": "one two\nthree"}
CHATML = (
    "{% for m in messages %}<s>{{ m.role }}\n{{ m.content }}<mask>\n{% endfor %}"
    "{% if add_generation_prompt %}<s>assistant\n{% endif %}"
)


def on_rows(rows, *more, name="rows.jsonl"):
    return ("task=generation", f"model.name={tiny('llama')}", f"dataset.train={write(name, rows)}", *more)


@cache
def learned():
    rows = [{"input": question, "output": answer} for question, answer in ANSWERS.items()]
    test = write(SCRATCH / "asked.jsonl", [rows[0], rows[1] | {"output": "It is early, 青 and <b>"}])
    keys = (f"dataset.test={test}", "dataset.dev_share=0", "adapter=full", "optimizer.lr=1e-2", "trainer.max_steps=60")
    return train(*on_rows(rows, *keys, f"run_dir={SCRATCH}/learned", name=SCRATCH / "learned.jsonl"))
