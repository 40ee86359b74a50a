from pathlib import Path

from model2vec.distill import distill
from model2vec.train import StaticModelForClassification
from sklearn.linear_model import LogisticRegressionCV

from experiments.compare.trained import Trained, bytes_in
from experiments.defaults.works import Rows


def own_head(rows: Rows, base: str, folder: Path) -> Trained:
    classifier = StaticModelForClassification.from_static_model(model=distill(base))
    pipeline = classifier.fit([row["text"] for row in rows], [str(row["label"]) for row in rows]).to_pipeline()
    pipeline.save_pretrained(str(folder / "model"))
    return Trained(lambda texts: pipeline.predict(texts).tolist(), lambda: bytes_in(folder / "model"))


def linear_head(rows: Rows, base: str, folder: Path) -> Trained:
    """Its own head holds out a tenth of the rows to stop on, which is too few in a small file."""
    table = distill(base)
    head = LogisticRegressionCV(cv=3, max_iter=1000)
    head.fit(table.encode([row["text"] for row in rows]), [row["label"] for row in rows])
    table.save_pretrained(folder / "model")
    return Trained(lambda texts: head.predict(table.encode(texts)).tolist(), lambda: bytes_in(folder / "model"))
