import json

import pytest
import torch
import transformers

import nlpexp
from nlpexp.data.findings import Findings
from tests.support.commands import check, found, refusal, short, train, write
from tests.support.tagging import LEARN, own
from tests.support.tiny import as_sentence_encoder, tiny


def test_entity_beyond_the_limit_is_scored():
    words = [f"{word}/O" for word in ["the", "and", "in"] * 13]
    words.insert(37, "Oslo/B-LOC")
    run = train(*own(" ".join(words)), "task.max_length=16", *LEARN)
    [row] = run.predictions("dev")
    assert row["tags"] == ["O"] * 37 + ["B-LOC", "O", "O"]
    assert run.metrics["dev"]["f1"] == 1
    assert run.report["splits"]["dev"]["examples"] == 1 < run.report["splits"]["dev"]["encoded_examples"]
    assert found(run.report, "dev", "windowed")


@pytest.mark.parametrize("architecture", ["bert", "roberta"])
def test_word_without_pieces_keeps_its_place(architecture):
    run = train(*own("Mira/B-PER \u200b/O Oslo/B-LOC"), f"model.name={tiny(architecture)}", *LEARN)
    assert run.predictions("dev")[0]["tags"] == ["B-PER", "O", "B-LOC"]
    assert bool(found(run.report, "train", "empty_words")) == (architecture == "bert")


@pytest.mark.parametrize(
    "tags",
    ["B_disease I_disease O B_drug", "I-X B-X O I-Y", "I-X I-X O I-Y", "B-X E-X O S-Y", "B-X L-X O U-Y"],
)
def test_predictions_keep_the_users_spelling(tags):
    run = train(*own(" ".join(map("/".join, zip(["the", "and", "in", "of"], tags.split(), strict=True)))), *LEARN)
    assert run.predictions("dev")[0]["tags"] == tags.split()
    assert run.report["labels"] == sorted(set(tags.split()))
    assert run.metrics["dev"]["f1"] == 1


@pytest.mark.parametrize("head", ["label_words", "linear"])
def test_parts_of_speech_get_accuracy(head):
    run = train(*own("she/PRON left/VERB home/NOUN"), f"task.head={head}", *LEARN)
    assert run.metrics["dev"] == {"accuracy": 1}
    assert run.predictions("dev")[0]["tags"] == ["PRON", "VERB", "NOUN"]


def test_raw_chinese_gets_character_offsets():
    run = train(*own("青/B-ORG 松/M-ORG 社/E-ORG 在/O 北/B-LOC 京/E-LOC"), f"model.name={tiny('bert')}", *LEARN)
    [row, empty] = nlpexp.load(run.folder).predict(["  青松社 在北京", ""])
    spans = [(entity["type"], entity["text"], entity["start"], entity["end"]) for entity in row["entities"]]
    assert spans == [("ORG", "青松社", 2, 5), ("LOC", "北京", 7, 9)]
    assert all(0.9 < entity["confidence"] <= 1 for entity in row["entities"])
    assert (empty["id"], empty["tags"], empty["entities"]) == (1, [], [])


def test_label_only_in_test_is_named_and_missed():
    run = train(*own("Mira/B-PER left/O", test=["Mira/B-PER left/O", "in/O Oslo/B-LOC"]), *LEARN)
    assert found(run.report, "test", "unseen_labels")[0]["places"] == ["test.txt:5"]
    assert run.result.err.index("test.txt:5") < run.result.err.index("Training")
    assert (run.metrics["test"]["recall"], run.metrics["test"]["support/LOC"]) == (0.5, 1)
    assert "B-LOC" not in run.report["labels"]


def test_invalid_sequence_is_repaired_and_counted():
    report = check(*own("Mira/B-PER left/O", "in/O Oslo/I-PER"))
    assert found(report, "train", "repaired_tags")[0]["places"] == ["train.txt:5"]


def test_untuned_model_still_gives_valid_sequences():
    for row in train("trainer.max_steps=0", "task.head=linear").predictions():
        for before, tag in zip(["O", *row["tags"]], row["tags"], strict=False):
            assert not tag.startswith("I-") or before[2:] == tag[2:]


def test_span_bonus_trades_precision_for_recall():
    assert train("trainer.max_steps=0").json("model/nlpexp.json")["task"]["state"]["span_bonus"] > 1
    found = [nlpexp.load("run", task={"span_bonus": own}).predict(["Mira left Oslo"])[0]["tags"] for own in (-20, 20)]
    assert [tags.count("O") for tags in found] == [3, 0]


def test_test_data_decides_nothing():
    first = train("run_dir=a")
    second = train("run_dir=b", "dataset.test=" + write("other.txt", "Zed B-NEW\nwent O\n"))
    card = {"model/README.md": None}  # which states the test scores
    assert first.model_bytes | card == second.model_bytes | card


class TestLabelWords:
    MAP = "task.label_words={B-PER:good,B-LOC:bad}"

    def data(self):
        return own("Mira/B-PER left/O the/O harbour/B-LOC")

    def words(self, run):
        return run.json("model/nlpexp.json")["task"]["state"]["label_words"]

    @pytest.mark.parametrize("objective", ["restricted", "vocabulary"])
    def test_loss_is_the_formula(self, objective):
        run = train(*self.data(), self.MAP, f"task.objective={objective}", "model.dropout=0")
        tokenizer, model = (
            transformers.AutoTokenizer.from_pretrained(tiny()),
            transformers.AutoModelForMaskedLM.from_pretrained(tiny()),
        )
        words = {label: tokenizer.convert_tokens_to_ids(tokens[0]) for label, tokens in self.words(run).items()}
        encoded = tokenizer(" Mira left the harbour")
        ids, owners, losses = encoded["input_ids"], encoded.word_ids(), []
        logits = model(torch.tensor([ids])).logits[0]
        for position in range(1, len(ids) - 1):
            target = [words["B-PER"], ids[position], ids[position], words["B-LOC"]][owners[position]]
            if objective == "vocabulary":
                losses.append(logits[position].logsumexp(0) - logits[position, target])
            elif owners[position] != owners[position - 1]:
                losses.append(
                    logits[position, [*words.values(), ids[position]]].logsumexp(0) - logits[position, target]
                )
        assert len(ids) > 6  # some words have several pieces
        assert run.column("loss")[0] == pytest.approx(torch.stack(losses).mean().item(), abs=1e-4)

    @pytest.mark.parametrize(
        "more",
        [
            ("task.objective=vocabulary", "trainer.max_steps=100"),
            ("task.label_words={PER:good,LOC:[bad,and]}",),
            ("task.label_words={B-PER:the,B-LOC:bad}",),  # an O word is a label word
        ],
    )
    @pytest.mark.exhaustive
    def test_variants_learn(self, more):
        assert train(*self.data(), self.MAP, f"model.name={tiny('bert')}", *LEARN, *more).metrics["dev"]["f1"] == 1

    def test_calibrated_run_starts_near_the_loss_of_guessing(self):
        losses = [train(f"task.objective={own}", f"run_dir={own}").column("loss")[0] for own in ("auto", "restricted")]
        assert losses[0] < 1 < losses[1] / 2  # guessing by the tags' shares has 0.8

    @pytest.mark.parametrize("architecture", ["roberta", "bert", "modernbert"])
    @pytest.mark.exhaustive
    def test_calibrated_export_is_a_masked_lm_with_a_token_for_each_label(self, architecture):
        run = train(f"model.name={tiny(architecture)}", "optimizer.lr=1e-2", "export=hf", "export.output=plain")
        tokenizer, words = transformers.AutoTokenizer.from_pretrained("plain"), run.json("../plain/label_words.json")
        ids = tokenizer.convert_tokens_to_ids([token for [token] in words.values()])
        inputs, model = tokenizer(" the and", return_tensors="pt"), nlpexp.load("run")
        logits = transformers.AutoModelForMaskedLM.from_pretrained("plain")(**inputs).logits[0, 1:-1]
        records = list(model.read(model.tables_of([["the", "and"]]), Findings()))
        expected = model.run(model.task.collate(list(model.task.encode(records, Findings())), None))
        assert list(words) == model.task.labels
        assert set(logits.argmax(1).tolist()) <= set(ids)
        torch.testing.assert_close(logits[:, ids] - logits[:, ids[:1]], expected, atol=1e-3, rtol=0)

    def test_search_of_the_vocabulary_starts_with_the_labels_name(self):
        run = train(*own("Mira/B-good left/O Oslo/B-LOC"), f"model.name={tiny('bert')}", "task.words_per_label=3")
        words = self.words(run)
        assert words["B-good"][0] == "good"
        assert len({*words["B-good"], *words["B-LOC"]}) == 6

    def test_only_the_adapter_and_the_asked_rows_train(self):
        assert all("lora_" in name for name in train().weights)
        rows = train("run_dir=rows", "task.train_label_words=true", "task.boundaries=learned").weights[
            "head.row_changes"
        ]
        assert rows.shape == (6, 32)
        assert rows.any()

    def test_search_takes_frequent_pure_words(self):
        rows = ["good/B-X the/B-X and/O"] * 3 + ["bad/B-X the/O in/B-Y", "the/O of/B-Y the/O of/B-Y"]
        more = (f"model.name={tiny('bert')}", "task.search_by=data")
        assert self.words(train(*own(*rows), *more)) == {"B-X": ["good"], "B-Y": ["of"]}
        virtual = self.words(train(*own(*rows), *more, "task.words_per_label=2", "run_dir=virtual"))
        assert virtual == {"B-X": ["good", "bad"], "B-Y": ["of", "in"]}

    def test_map_from_a_file(self):
        path = write("words.json", json.dumps({"B-PER": "good", "B-LOC": ["bad", "and"], "B-UNUSED": "of"}))
        run = train(*self.data(), f"task.label_words={path}", f"model.name={tiny('bert')}")
        assert self.words(run) == {"B-LOC": ["bad", "and"], "B-PER": ["good"]}

    @pytest.mark.parametrize(
        ("override", "message"),
        [
            ("task.label_words={B-PER:good}", "no word for B-LOC"),
            ("task.label_words={B-PER:good,B-LOC:good}", "the same word"),
            ("task.label_words={B-PER:good,B-LOC:makeupword0}", "not one ordinary token"),
            ("task.label_words=conll2033", "Did you mean 'conll2003'"),
        ],
    )
    def test_bad_maps_are_refused(self, override, message):
        assert message in refusal("check", *short(*self.data(), override))

    def test_model_without_a_vocabulary_head_is_refused_or_gets_the_linear_head(self):
        assert "task.head=linear" in refusal("check", *short(f"model.name={tiny('gpt2')}", "task.head=label_words"))
        run = train(as_sentence_encoder(tiny()))
        assert run.json("model/nlpexp.json")["task"]["state"]["head"] == "linear"
        assert nlpexp.load("run").predict([["Mira"]])[0]["tags"]
        assert train("init_from=run", "model.name=encoder", "run_dir=next").report["labels"] == run.report["labels"]

    @pytest.mark.parametrize("architecture", ["modernbert", "electra", "distilbert", "deberta-v2", "albert"])
    @pytest.mark.exhaustive
    def test_any_masked_lm(self, architecture):
        assert train(*self.data(), f"model.name={tiny(architecture)}", *LEARN).metrics["dev"]["f1"] == 1


def test_few_spans_that_never_touch_imply_their_boundaries():
    rows = [{"tokens": ["Oslo", "Oslo", "good"], "tags": ["B-LOC", "I-LOC", "O"]}] * 4
    data = ["task.head=linear", "dataset=files", f"dataset.train={write('d.jsonl', rows)}"]
    assert train(*data, "trainer.max_steps=20", "optimizer.lr=1e-2").column("loss")[-1] < 0.1
    assert nlpexp.load("run").predict([rows[0]["tokens"]])[0]["tags"] == rows[0]["tags"]
    write("d.jsonl", [*rows, {"tokens": ["Oslo", "Oslo"], "tags": ["B-LOC", "B-LOC"]}])
    assert not train(*data, "run_dir=touching").json("model/nlpexp.json")["task"]["state"]["implied_boundaries"]
