from pathlib import Path
from typing import Any

import nlpexp
from experiments.compare.trained import Trained
from experiments.defaults.works import Rows


def defaults(rows: Rows, base: str, folder: Path, *overrides: str) -> Trained:
    """With an empty cache. The time includes the estimate, the baselines and the report, which no peer gives."""
    is_tagger = "tags" in rows[0]
    task = "tagging" if is_tagger else "classification"
    places = (f"run_dir={folder / 'run'}", f"cache_dir={folder / 'cache'}")
    run = nlpexp.train(f"task={task}", *places, *overrides, train=rows)

    def predict(inputs: list[Any]) -> list[Any]:
        if is_tagger:
            return [row["tags"] for row in run.predict([{"tokens": words} for words in inputs])]
        return [row["label"] for row in run.predict(inputs)]

    def size() -> int:
        return 4 * sum(weight.numel() for weight in nlpexp.load(run.folder).model.parameters())

    return Trained(predict, size)


def model_alone(rows: Rows, base: str, folder: Path) -> Trained:
    """Only what the peers do."""
    return defaults(rows, base, folder, "dataset.dev_share=0", "baselines=false")
