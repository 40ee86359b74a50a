"""The CRF, the span head, and the scores of what they find."""

from itertools import pairwise, product
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from seqeval.metrics import classification_report

import nlpexp
from nlpexp.tasks.tagging import span_head
from nlpexp.tasks.tagging.decoding import Item, marginals
from nlpexp.tasks.tagging.models import chain_loss
from nlpexp.tasks.tagging.records import Sentence
from nlpexp.tasks.tagging.schemes import BIO
from nlpexp.tasks.tagging.scoring import errors_by_kind, score_tags
from nlpexp.tasks.tagging.spans import Span
from tests.support.cases import first_quick
from tests.support.commands import Run, check, found, refusal, short, succeed, train, write
from tests.support.dividing import assert_same_result, divided, settings
from tests.support.tagging import LEARN, own
from tests.support.tiny import tiny

TEXT = "the bank of Oslo in Bergen"
SPANS = [[4, 26, "ORG"], [4, 16, "ORG"], [12, 16, "LOC"], [12, 26, "LOC"]]
HEADS = ["task.crf=true", "task.head=spans"]


def entities(row):
    return sorted([own["start"], own["end"], own["type"]] for own in row["entities"])


def test_crf_sums_over_every_path():
    torch.manual_seed(0)
    logits, steps, labels, lengths = torch.randn(8, 3), torch.randn(3, 3), torch.randint(3, (8,)), [4, 1, 3]
    expected = 0
    for part, gold in zip(logits.split(lengths), labels.split(lengths), strict=True):
        paths = list(product(range(3), repeat=len(part)))
        scores = torch.stack(
            [part[range(len(part)), path].sum() + sum(steps[pair] for pair in pairwise(path)) for path in paths]
        )
        expected -= scores.log_softmax(0)[paths.index(tuple(gold.tolist()))]
        chances = np.einsum("p,pwl->wl", scores.softmax(0), np.eye(3)[np.array(paths)])
        np.testing.assert_allclose(marginals(part.numpy(), steps.numpy(), np.zeros(3)), chances, atol=1e-5)
    assert chain_loss(logits, steps, labels, lengths).item() == pytest.approx(expected.item(), rel=1e-5)


def test_crf_learns_the_order_of_tags_and_decodes_by_it():
    keys = (*own(" ".join(["the/A the/B the/C"] * 4)), "task.head=linear", "task.crf=true", "trainer.max_steps=20")
    steps = train(*keys, "dataset.columns.tokens=0", "dataset.columns.tags=1").weights["transitions"]
    assert steps.argmax(1).tolist() == [1, 2, 0]
    task, first_only = nlpexp.load("run").task, np.eye(5, 3) * [[9], [0], [0], [0], [0]]
    row = task.decode(
        Sentence(id=0, place="", labelled=False, tokens=["the"] * 5, tags=[]), [Item(first_only, steps.numpy())]
    )
    assert row["tags"] == list("ABCAB")


@pytest.mark.parametrize(("launcher", "head"), first_quick(product(["fsdp", "zero3", "zero2", "ddp3"], HEADS), 2))
def test_one_result_under_any_launcher(launcher, head):
    divided(launcher, *settings("tagging", "lora", head, "trainer.max_tokens=70"))
    assert_same_result("tagging", Run("run"), train(*settings("tagging", "lora", head, "run_dir=alone")))


@pytest.mark.parametrize(("format", "head"), first_quick(product(["hf", "onnx"], HEADS)))
def test_export_predicts_as_its_run(format, head):
    run = train(head, *LEARN, "task.span_bonus=3", "trainer.max_steps=30", f"export={format}")
    rows = nlpexp.load(f"run/export/{format}").predict([row["tokens"] for row in run.predictions()])
    assert [row["tags"] for row in rows] == [row["tags"] for row in run.predictions()]
    assert any(row["entities"] for row in rows)


@pytest.mark.parametrize("head", HEADS)
@pytest.mark.exhaustive
def test_training_on_adds_a_type(head):
    train(*own("Mira/B-PER left/O"), head, *LEARN, "run_dir=first")
    assert train(*own("Mira/B-PER in/O Oslo/B-LOC"), head, *LEARN, "init_from=first").metrics["dev"]["f1"] == 1


def test_span_head_finds_nested_and_crossing_entities():
    keys = (
        "dataset=files",
        "dataset.train=" + write("a.jsonl", [{"text": TEXT, "spans": SPANS}]),
        "dataset.dev=a.jsonl",
    )
    assert "task.head=spans" in refusal("check", *short(*keys))
    run = train(*keys, "task.head=spans", *LEARN)
    assert run.metrics["dev"]["f1"] == run.metrics["dev"]["recall_nested"] == 1
    assert entities(nlpexp.load("run").predict([TEXT])[0]) == sorted(SPANS)
    succeed("prepare", *short(*keys, "task.head=spans"), "output=read.jsonl")
    assert nlpexp.load("run").evaluate(Path("read.jsonl"))["support/LOC"] == 4  # train's and dev's
    flat = train(*keys, "task.head=linear", "dataset.overlaps=longest", *LEARN, "run_dir=flat")
    assert entities(flat.predictions("dev")[0]) == SPANS[:1]
    assert "three spans overlap" in refusal("predict", "run=run", "input=a.jsonl", "output=a.conll", "layout=conll")


def test_span_head_reads_and_writes_a_nested_column():
    lines = "bank\tB-ORG\tO\nof\tI-ORG\tO\nOslo\tI-ORG\tB-LOC\nleft\tO\tO\n\n"
    keys = ("dataset=files", "dataset.train=" + write("a.tsv", lines * 2), "dataset.dev=a.tsv")
    assert found(check(*keys), "train", "nested_spans")
    assert train(*keys, "task.head=spans", *LEARN).metrics["dev"]["f1/LOC"] == 1
    succeed("predict", "run=run", "input=a.tsv", "output=a.conll", "layout=conll")
    assert Path("a.conll").read_text() == lines * 2


@pytest.mark.parametrize(("overlap", "kept"), [("none", 1), ("nested", 2), ("any", 3)])
def test_spans_overlap_no_more_than_in_train(overlap, kept, monkeypatch):
    chances = {Span("A", 0, 3): 0.9, Span("A", 1, 2): 0.8, Span("A", 2, 4): 0.7, Span("A", 5, 6): 0.4}
    monkeypatch.setattr(span_head.SpanDecoder, "_candidates", lambda *_: chances)
    assert list(span_head.SpanDecoder(["A"], 5, overlap).spans([])) == list(chances)[:kept]


def test_long_text_is_searched_for_spans_in_parts(monkeypatch):
    items = [Item(np.random.default_rng(0).normal(size=(40, 2 * span_head.KEY + 6)).astype(np.float32) * 1.5)]
    whole = span_head.SpanDecoder(["A", "B"], 6, "any").spans(items)
    monkeypatch.setattr(span_head, "STARTS_AT_ONCE", 7)
    assert span_head.SpanDecoder(["A", "B"], 6, "any").spans(items) == pytest.approx(whole, abs=1e-4)
    assert len(whole) > 10


@pytest.mark.parametrize("head", ["linear", "label_words"])
def test_type_with_only_single_words_in_train_can_have_two(head):
    rows = ["and/B-PER in/I-PER", "the/O bad/B-LOC", "bad/B-LOC the/O", "the/O good/B-LOC", "good/B-LOC the/O"]
    rows += ["good/B-LOC and/B-PER", "and/B-PER bad/B-LOC", "good/B-LOC", "bad/B-LOC"]
    keys = (f"model.name={tiny('bert')}", f"task.head={head}", "task.boundaries=learned")
    run = train(*own(*rows, test=["good/B-LOC bad/I-LOC"]), *keys, *LEARN)
    assert run.predictions()[0]["tags"] == ["B-LOC", "I-LOC"]
    assert not found(run.report, "test", "unseen_labels")


def test_the_linear_head_starts_from_how_common_each_label_is():
    keys = (*own("Mira/B-PER Okafor/I-PER " + " ".join(["the/O"] * 29)), "task.head=linear", "optimizer.lr=1e-9")
    for boundaries, odds in (("learned", [1, 2 / 30, 2 / 30]), ("implied", [1, 1 / 30, 3 / 30])):
        weights = train(*keys, f"task.boundaries={boundaries}", f"run_dir={boundaries}").weights
        assert weights["backbone.model.classifier.bias"].exp().tolist() == pytest.approx(odds, abs=1e-4)


def test_a_head_with_one_output_a_type_can_be_trained_on_to_tell_where_spans_start():
    train(*own("Mira/B-PER Okafor/I-PER left/O Oslo/B-LOC"), "task.head=linear", *LEARN, "run_dir=first")
    more = (*own("Mira/B-PER Okafor/I-PER left/O Oslo/B-LOC", "New/B-LOC York/I-LOC"), "task.head=linear")
    for boundaries in ("implied", "learned"):
        still = ("optimizer.lr=1e-9", "adapter=full", "init_from=first", f"task.boundaries={boundaries}")
        [row, _] = train(*more, *still, f"run_dir={boundaries}").predictions("dev")
        assert [tag[2:] for tag in row["tags"]] == ["PER", "PER", "", "LOC"]


@pytest.mark.parametrize(
    "keys", [HEADS, ["task.crf=true", "task.boundaries=implied"], ["task.crf=true", "task.objective=vocabulary"]]
)
def test_what_cannot_work_together_is_refused(keys):
    assert all(key in refusal("check", *short(*keys)) for key in keys)


TAGS = st.sampled_from(["O", "B-X", "I-X", "B-Y", "I-Y"])


@pytest.mark.filterwarnings("ignore")
@given(st.lists(st.lists(st.tuples(TAGS, TAGS), min_size=1, max_size=9), min_size=1, max_size=4))
def test_scores_are_seqevals(pairs):
    gold, guess = ([[pair[side] for pair in row] for row in pairs] for side in (0, 1))
    scores = score_tags(BIO, gold, guess)
    for kind, entry in classification_report(gold, guess, output_dict=True, zero_division=0).items():
        if kind in ("X", "Y", "micro avg"):
            ending = "" if kind == "micro avg" else f"/{kind}"
            assert [scores[name + ending] for name in ("f1", "precision", "recall")] == pytest.approx(
                [entry[name] for name in ("f1-score", "precision", "recall")]
            )


def test_errors_by_kind():
    true = [Span("A", 0, 1), Span("A", 2, 4), Span("A", 5, 7), Span("A", 8, 9), Span("B", 10, 11)]
    guessed = [Span("A", 0, 1), Span("B", 2, 4), Span("A", 5, 6), Span("A", 6, 7), Span("A", 12, 13)]
    assert errors_by_kind(true, guessed) == {"type": 1, "boundary": 1, "missed": 2, "spurious": 1}


def test_report_has_errors_and_seen_entities():
    run = train(*own("Mira/B-PER left/O", test=["Mira/B-PER left/B-PER"]), *LEARN)
    assert [run.metrics["test"][name] for name in ("f1_seen", "f1_unseen", "errors/missed")] == [1, 0, 1]
    assert nlpexp.load("run").evaluate(Path("test.txt")) == run.metrics["test"]
    succeed("report", "sweep=run")
    assert "| 0 | 0 | 1 | 0 | 1.0000 | 0.0000 |" in Path("run/report.md").read_text()
    assert "Errors by kind" in Path("run/report.html").read_text()
