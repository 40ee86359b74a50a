"""An export's `README.md`. It holds no time and no folder."""

from pathlib import Path

import yaml

from nlpexp.inference.export.one_file import libraries_of
from nlpexp.inference.export.request import Export
from nlpexp.inference.saved import SavedModel
from nlpexp.io.escaping import markdown_text
from nlpexp.tasks.protocols import Usage

FILE = "README.md"
LIBRARIES = {"hf": "transformers", "onnx": "onnx", "peft": "peft"}
CONTENTS = {
    "hf": "The adapter is merged into the weights, so plain transformers loads this folder.",
    "onnx": "`model.onnx` is the whole model, for ONNX Runtime. Its batch and length are free.",
    "peft": (
        "This is the adapter with its head, for peft. `adapter_config.json` names the base model, and "
        "`base_config.json` is the config to load that with; `load_network` in `example.py` shows how. "
        "`model/` is the same adapter as nlpexp reads it."
    ),
}
STATIC = "`model.safetensors` is the whole model: a table of token vectors under a small head, with no transformer."
INT8 = (
    "Its products are in 8 bits. Each token has its own scale, so the other rows of a batch have no say in a row's "
    "answer. Padding changes how sums are rounded, which 8 bits magnify: for the very same numbers, batch only rows of "
    "one length, as nlpexp does."
)
NO_EXAMPLE = "This task supplies no `example.py`, so only nlpexp turns the model's outputs into the rows of `predict`."


def readme(saved: SavedModel, request: Export, usage: Usage | None, script: str) -> str:
    task, format = saved.task, str(request.format)
    is_local = Path(name := task.pretrained.name).is_dir()
    base = Path(name).resolve().name if is_local else name
    front = {"library_name": LIBRARIES[format], "tags": [task.name]} | ({} if is_local else {"base_model": base})
    parts = [
        f"---\n{yaml.safe_dump(front, allow_unicode=True)}---",
        f"# {markdown_text(base)} for {task.name}",
        f"Trained by nlpexp with adapter={saved.adapter.name}. The licences of the base model and of the data apply.",
        STATIC if format == "hf" and task.pretrained.is_static else CONTENTS[format],
        *([INT8] if request.quantize else []),
        "## Use",
    ]
    if usage:
        rows = "a row for each" if usage.own_row else "the rows of `nlpexp predict`"
        parts += [
            f"```sh\npip install {' '.join(libraries_of(script))}\npython example.py inputs.txt\n```",
            f"Each line of the file is {usage.input}; in a `.jsonl` file it is an object of the task's fields. The "
            f"example prints {rows} as JSON Lines, and needs no nlpexp. Its settings are in `example.json`.",
            *usage.readme,
        ]
    parts += [
        *([] if usage else [NO_EXAMPLE]),
        "`nlpexp predict` and `nlpexp evaluate` take this folder as `run=`. `export_check.json` tells how it compared "
        "with its run.",
    ]
    if usage:
        held = "; ".join(["its labels"] * bool(usage.labels) + usage.from_train) or "nothing"
        parts += ["## Training data", f"Beside the weights, this is all that the folder holds of that data: {held}."]
    return "\n\n".join(parts) + "\n"
