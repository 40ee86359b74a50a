"""The model card, `model/README.md`. It holds no time and no folder, so equal runs have equal cards."""

import json
from pathlib import Path

import yaml

from nlpexp.io.escaping import markdown_table, markdown_text
from nlpexp.runs.preparation.prepared import Prepared
from nlpexp.tasks.shapes import Scores


def model_card(prepared: Prepared, metrics: dict[str, Scores]) -> str:
    pretrained, task = prepared.pretrained, prepared.task
    is_local = Path(pretrained.name).is_dir()
    base = Path(pretrained.name).resolve().name if is_local else pretrained.name
    front: dict[str, object] = {"library_name": "nlpexp", "tags": [task.name, prepared.adapter.name]}
    front |= {} if is_local else {"base_model": base}
    data = [["Split", "From", "Examples", "SHA-256 of the records"]]
    for name, split in prepared.all_data.items():
        source = Path(split.records[0].place.rpartition(":")[0]).name
        data.append([name, source, f"{split.size:,}", split.digest[:16]])
    names = dict.fromkeys(name for scores in metrics.values() for name in scores if "/" not in name)
    scores = [
        ["", *metrics],
        *([n, *(f"{split[n]:.4f}" if n in split else "" for split in metrics.values())] for n in names),
    ]
    settings = [
        [key, json.dumps(int(value) if isinstance(value, float) and value.is_integer() else value, ensure_ascii=False)]
        for key, value in prepared.spec.essentials.items()
        if key not in ("model.name", "model.tokenizer_name", *prepared.data_keys)
    ]
    revision = f", at revision {commit}" if (commit := pretrained.commit()) else ""
    selected = f" Dev {prepared.selector} chose the checkpoint." if prepared.planned.select == "best" else ""
    if prepared.folds:
        selected = " Dev and the estimate are of models that each left out a fold of the training rows."
    parts = [
        f"---\n{yaml.safe_dump(front, allow_unicode=True)}---",
        f"# {markdown_text(base)} for {task.name}",
        f"Trained by nlpexp with adapter={prepared.adapter.name}, from {markdown_text(base)}{revision}. "
        "The licences of that model and of the data apply to it.",
        '```python\nimport nlpexp\n\nnlpexp.load("path/to/this/folder").predict([...])\n```',
        "## Scores",
        markdown_table(scores) if metrics else "There were no labelled rows beside the training rows.",
        f"From one seed.{selected}",
        "## Data",
        markdown_table(data),
        "## Settings",
        markdown_table([["Key", "Value"], *settings]),
    ]
    return "\n\n".join(parts) + "\n"
