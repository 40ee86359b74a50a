from pathlib import Path

import pytest

from tests.support.commands import check, found, refusal, short, succeed, train, write
from tests.support.tiny import tiny


def own(rows, *more, name="a.jsonl"):
    return ("task=classification", "dataset=files", f"dataset.train={write(name, rows)}", *more)


def labelled(*pairs):
    return [{"text": text, "label": label} for text, label in pairs]


def test_repeats_conflicts_leaks_and_spellings():
    write("dev.jsonl", labelled(("new", "yes"), ("two", "no")))
    rows = labelled(("one", "yes"), ("two", "no"), ("one", "yes"), ("two", "yes"), ("three", "Yes"))
    report = check(*own(rows, "dataset.dev=dev.jsonl"))
    places = {entry["kind"]: entry["places"] for split in report["splits"].values() for entry in split["findings"]}
    assert places == {
        "duplicates": ["a.jsonl:3"],
        "conflicts": ["a.jsonl:4"],
        "label_spellings": ["a.jsonl:5"],
        "leaks": ["dev.jsonl:2"],
    }
    assert report["splits"]["train"]["label_counts"] == {"yes": 3, "Yes": 1, "no": 1}


def test_balance_and_unknown_tokens_are_shown_by_check_and_by_train():
    rows = labelled(*((f"good {n}", "a") for n in range(98)), ("龘龘龘", "b"), ("bad", "c"))
    overrides = own(rows, f"model.name={tiny('bert')}", "dataset.dev=a.jsonl")
    report = check(*overrides)
    split = report["splits"]["train"]
    assert split["unknown_token_rate"] == 3 / split["tokens"]
    assert found(report, "train", "rare_labels")[0]["places"] == ["a.jsonl:99", "a.jsonl:100"]
    for shown in (succeed("check", *short(*overrides)).err, train(*overrides).result.err):
        assert "The label 'a' is 98% of all" in shown
        assert "unknown to the tokenizer" in shown
        assert "Columns: text=text, label=label" in shown


def test_clean_samples_have_no_such_findings():
    for task in ("tagging", "classification"):
        kinds = {entry["kind"] for split in check(f"task={task}")["splits"].values() for entry in split["findings"]}
        assert not kinds & {"duplicates", "conflicts", "leaks", "imbalance", "label_spellings", "unread_columns"}


def test_second_text_that_is_not_read_is_pointed_out():
    rows = [{"remark": f"Is this the one numbered {n}?", "sentence": f"It is {n}.", "label": n % 2} for n in range(6)]
    [entry] = found(check(*own(rows)), "train", "unread_columns")
    assert "dataset.columns.text_pair=remark" in entry["message"]


def test_bad_rows_are_skipped_only_on_request_and_counted():
    content = "text,label\n" + "good,a\nbad,b\n" * 3 + "one,two,three\n" + '"open"ed,a\n' + "last,a\n"
    assert "a.csv:8" in refusal("check", *short(*own(content, name="a.csv")))
    report = check(*own(content, "dataset.skip_bad_rows=true", "dataset.dev=a.csv", name="a.csv"))
    assert report["splits"]["train"]["examples"] == 7
    assert found(report, "train", "bad_rows")[0]["places"] == ["a.csv:8", "a.csv:9"]
    mostly = own([{"text": "a", "label": 1}] + [{"text": {}, "label": 1}] * 2, "dataset.skip_bad_rows=true")
    assert "too many to skip" in refusal("check", *short(*mostly))


def test_what_spreadsheets_leave_behind():
    content = (
        "text,label\n" + "".join(f"text {n},{['0', '1.0', '1', ' 0'][n % 4]}\n" for n in range(40)) + ",1\nTotal,21\n"
    )
    report = check(*own(content, "dataset.dev=a.csv", name="a.csv"))
    assert report["splits"]["train"]["label_counts"] == {"1": 21, "0": 20, "21": 1}
    places = {entry["kind"]: entry["places"] for entry in report["splits"]["train"]["findings"]}
    assert places == {"empty_texts": ["a.csv:42"], "totals": ["a.csv:43"], "rare_labels": ["a.csv:43"]}


def test_decimal_commas():
    overrides = own("text;score\n" + "".join(f"text {n};{n},5\n" for n in range(6)), name="a.csv")
    assert "task.problem=regression" in refusal("check", *short(*overrides))
    assert "->  [0.5]" in succeed("prepare", *short(*overrides, "task.problem=regression", "dataset.dev=a.csv")).out
    assert check(*overrides, "task.label_separator=','")["problem"] == "multi_label"


def test_columns_found_by_content_are_remembered():
    content = "verdict,what they wrote\n" + "".join(f"{'ab'[n % 2]},this is text number {n}\n" for n in range(8))
    train(*own(content, name="a.csv"))
    assert '"accuracy"' in succeed("evaluate", "run=run", "input=a.csv").out


@pytest.mark.parametrize("name", ["语料/训 练.jsonl", "a,b.jsonl", "k=v.jsonl", "[x] (1).jsonl"])
def test_paths_work_as_typed(name):
    train(*own(labelled(("good", "a"), ("bad", "b")) * 2, f"run_dir=out {name}", name=name))
    succeed("predict", f"run=out {name}", f"input={name}", f"output={name}.out")
    assert Path(f"{name}.out").exists()


def test_mistyped_model_gets_the_nearest(monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    assert "Did you mean model.name=FacebookAI/roberta-base?" in refusal("check", "model.name=robrta-base")
