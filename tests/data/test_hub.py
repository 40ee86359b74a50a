from datasets import ClassLabel, Dataset, Features, List, Value

from tests.support.commands import check, found, refusal, short, train


def publish(features, **splits):
    """A data set folder as the hub stores one."""
    for name, columns in splits.items():
        Dataset.from_dict(columns, Features(features)).to_parquet(f"hub/data/{name}-00000-of-00001.parquet")


def test_lists_of_class_labels_get_their_names():
    rows = {"tokens": [["Mira", "left"], ["Oslo"]], "ner_tags": [[1, 0], [2]]}
    features = {"tokens": List(Value("string")), "ner_tags": List(ClassLabel(names=["O", "B-PER", "B-LOC"]))}
    publish(features, train=rows, validation=rows)
    run = train("dataset=hub", "dataset.name=hub")
    assert run.report["labels"] == ["B-LOC", "B-PER", "O"]
    assert run.metrics["dev"]["support/PER"] == 1


def test_withheld_test_labels_give_predictions_and_no_score():
    rows = {"sentence": ["good", "bad"], "label": [1, 0]}
    features = {"sentence": Value("string"), "label": ClassLabel(names=["negative", "positive"])}
    publish(features, train=rows, validation=rows, test=rows | {"label": [-1, -1]})
    run = train("task=classification", "dataset=hub", "dataset.name=hub")
    assert list(run.metrics) == ["dev"]
    assert [row["label"] in ("negative", "positive") for row in run.predictions()] == [True, True]
    message = refusal(
        "check", *short("task=classification", "dataset=hub", "dataset.name=hub", "dataset.dev=validaton")
    )
    assert "Did you mean 'validation'" in message


def test_glue_as_the_hub_has_it():
    rows = {"question": ["who left", "when"], "sentence": ["Mira left", "in Oslo"], "label": [0, 1]}
    features = {"question": Value("string"), "sentence": Value("string"), "label": ClassLabel(names=["yes", "no"])}
    publish(features, train=rows, validation_matched=rows, validation_mismatched=rows, test_matched=rows)
    report = check("task=classification", "dataset=hub", "dataset.name=hub")
    assert report["columns"] == {"text": "question", "text_pair": "sentence", "label": "label"}
    assert list(report["splits"]) == ["train", "dev", "test"]
    assert "validation_matched is read, and validation_mismatched not" in found(report, "dev", "layout")[0]["message"]
