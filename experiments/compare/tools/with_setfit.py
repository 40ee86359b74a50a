from pathlib import Path

from datasets import Dataset
from setfit import SetFitModel, Trainer, TrainingArguments

from experiments.compare.trained import Trained, bytes_in
from experiments.defaults.works import Rows


def contrastive(rows: Rows, base: str, folder: Path) -> Trained:
    """One epoch of 20 iterations, as in its paper. Its default of all pairs grows with the square of the rows."""
    # Its default penalty, C=1, underfits on vectors of unit length.
    model = SetFitModel.from_pretrained(base, head_params={"C": 100, "max_iter": 1000})
    options = TrainingArguments(
        output_dir=str(folder / "work"), num_iterations=20, save_strategy="no", report_to="none"
    )
    Trainer(model=model, args=options, train_dataset=Dataset.from_list(rows)).train()
    model.save_pretrained(folder / "model")
    return Trained(lambda texts: model.predict(texts, as_numpy=True).tolist(), lambda: bytes_in(folder / "model"))
