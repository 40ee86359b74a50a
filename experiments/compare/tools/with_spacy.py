from pathlib import Path
from typing import Any

import spacy
from spacy.cli.init_config import init_config
from spacy.cli.train import train
from spacy.tokens import Doc, DocBin
from spacy.training import biluo_tags_to_spans, iob_to_biluo

from experiments.compare.trained import Trained, bytes_in
from experiments.defaults.works import Rows

UPDATES = 300


def _trained(rows: Rows, folder: Path, overrides: dict[str, Any], *, has_transformer: bool) -> Trained:
    """It needs a dev set to choose a checkpoint, and gets a tenth of the rows."""
    vocabulary, cut = spacy.blank("xx").vocab, len(rows) // 10
    for split, part in (("dev", rows[:cut]), ("train", rows[cut:])):
        documents = DocBin()
        for row in part:
            document = Doc(vocabulary, words=row["tokens"])
            document.ents = biluo_tags_to_spans(document, iob_to_biluo(row["tags"]))
            documents.add(document)
        documents.to_disk(file := folder / f"{split}.spacy")
        overrides = overrides | {f"paths.{split}": str(file)}
    init_config(lang="xx", pipeline=["ner"], gpu=has_transformer).to_disk(folder / "config.cfg")
    train(folder / "config.cfg", folder / "work", overrides=overrides)
    nlp = spacy.load(best := folder / "work/model-best")

    def predict(sentences: list[list[str]]) -> list[list[str]]:
        documents = nlp.pipe(Doc(nlp.vocab, words=words) for words in sentences)
        return [[f"{word.ent_iob_}-{word.ent_type_}" if word.ent_type_ else "O" for word in one] for one in documents]

    return Trained(predict, lambda: bytes_in(best))


def for_a_cpu(rows: Rows, base: str, folder: Path) -> Trained:
    """What `spacy init config` writes: a small network that has no base model."""
    return _trained(rows, folder, {}, has_transformer=False)


def on_a_transformer(rows: Rows, base: str, folder: Path) -> Trained:
    """Its config for a GPU, with a short schedule. As written it takes 1,800 large updates or more: hours on a CPU."""
    overrides = {
        "components.transformer.model.name": base,
        "system.gpu_allocator": None,
        "training.max_steps": UPDATES,
        "training.eval_frequency": UPDATES // 6,
        "training.accumulate_gradient": 1,
        "training.batcher.size": 200,
        "training.optimizer.learn_rate.warmup_steps": UPDATES // 10,
        "training.optimizer.learn_rate.total_steps": UPDATES,
    }
    return _trained(rows, folder, overrides, has_transformer=True)
