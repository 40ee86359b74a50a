"""A tagger's export answers as its run does, without nlpexp."""

import json
from functools import cache
from pathlib import Path

import pytest
import torch
import transformers

import nlpexp
from tests.support.cases import first_quick
from tests.support.commands import succeed, train, write
from tests.support.examples import assert_example_equals_predict, readme_code
from tests.support.tagging import own
from tests.support.tiny import BYTE_LEVEL, OWN_SETTINGS, SAMPLES, SIZES, byte_pairs, save, tiny, word_pieces

TUNE = ("optimizer.lr=1e-2", "trainer.max_steps=4", "trainer.select=last", "dataset.limit=24", "dataset.test=null")
SENTENCES = [
    [line.split()[0] for line in block.splitlines()]
    for block in (SAMPLES / "tagging/dev.txt").read_text().strip().split("\n\n")[:8]
]
LONG = " ".join(word for words in SENTENCES for word in words)
TEXTS = ["Mira's U.S.-made car left Konya'da (Oslo).", LONG, "  <mask> [SEP] 北京\u200b ระยอง ", LONG.replace(".", "")]
ROWS = [
    *({"text": text} for text in [*TEXTS, "Mira\nOkafor left Oslo"]),
    *({"tokens": words, "words_before": ["in", "Oslo"], "words_after": ["Mira"]} for words in SENTENCES),
    {"tokens": ["Oslo-based", "\u200b", "Mira's"]},
]


@cache
def roomy(architecture):
    """With a feed-forward part as wide as those of real models."""
    tokenizer = byte_pairs() if architecture in BYTE_LEVEL else word_pieces()
    settings = SIZES | OWN_SETTINGS.get(architecture, {}) | {"intermediate_size": 128, "vocab_size": len(tokenizer)}
    settings["pad_token_id"] = tokenizer.pad_token_id
    folder = save(transformers.AutoModelForMaskedLM, architecture, settings, f"roomy-{architecture}", 0, tokenizer)
    model = transformers.AutoModelForMaskedLM.from_pretrained(folder)
    for name, weight in model.named_parameters():  # or norms and biases would do nothing
        if weight.ndim == 1:
            weight.data += 0.2 * torch.randn(len(weight), generator=torch.Generator().manual_seed(len(name)))
    model.save_pretrained(folder)
    return folder


@pytest.mark.parametrize(
    ("format", "keys"),
    first_quick(
        [
            ("hf", "task.cut=pieces task.context=4 task.lexicon=train task.lexicon_input=true task.crf=true"),
            ("peft", "task.objective=restricted task.sentences=whole"),
            ("hf", "task.objective=vocabulary task.cut=parts task.span_bonus=9"),
            ("hf", "task.head=linear task.decoding=argmax task.span_bonus=7"),
            ("hf", "task.head=spans task.span_bonus=4"),
            ("hf", "task.scheme=plain task.span_bonus=auto"),
            ("peft", "task.lexicon=train task.cut=characters"),
            ("peft", "task.head=linear task.crf=true task.lexicon=train task.lexicon_input=true task.span_bonus=7"),
            ("peft", "task.head=linear task.boundaries=implied task.span_bonus=7"),
            ("onnx", "task.crf=true task.lexicon=train task.lexicon_input=true"),
            ("onnx", "task.head=spans task.span_bonus=4 adapter=prefix"),
        ],
    ),
)
def test_the_example_gives_the_rows_of_predict(format, keys):
    same = (f"model.name={roomy('roberta')}", *TUNE, "task.max_length=48", "task.span_bonus=3")
    train(*same, *keys.split(), f"export={format}", "export.output=out")
    for file in (write("a.jsonl", ROWS), write("a.txt", "\n\n".join(TEXTS))):
        rows = assert_example_equals_predict("out", file, "run")
        assert {tag for row in rows for tag in row["tags"]} - {"O"}


@pytest.mark.exhaustive
def test_the_example_tags_characters_and_empty_texts():
    keys = own("张/B-PER 三/E-PER 去/O 了/O 北/B-LOC 京/E-LOC", "他/O 在/O 上/B-LOC 海/E-LOC 。/O")
    train(*keys, f"model.name={roomy('bert')}", "task.span_bonus=7", "export=hf", "export.output=out")
    rows = [{"text": "李四在 北京。他去了Oslo 2024"}, {"text": " "}, {"tokens": list("张三是他")}]
    assert assert_example_equals_predict("out", write("a.jsonl", rows), "run")[0]["entities"]


@pytest.mark.parametrize(
    ("architecture", "keys"),
    first_quick(
        [
            ("roberta", "task.boundaries=learned"),
            ("bert", "task.head=linear task.boundaries=learned"),
            ("roberta", "task.head=linear task.boundaries=implied"),
            ("bert", "task.boundaries=learned"),
            ("modernbert", "task.boundaries=learned"),
            ("roberta", "task.boundaries=implied"),
        ]
    ),
)
def test_a_pipeline_gives_the_spans_and_confidences_of_each_words_best_tag(architecture, keys):
    train(
        f"model.name={roomy(architecture)}",
        *TUNE,
        "trainer.max_steps=1",
        "task.span_bonus=3",
        *keys.split(),
        "export=hf",
    )
    tag = readme_code("run/export/hf")["tag"]
    # The README tells of the words that a pipeline takes for several.
    sentences = [[x for x in words if x.isalnum() and tag.tokenizer.tokenize(x)[0] != "Ġ"] for words in SENTENCES]
    rows = nlpexp.load("run", task={"decoding": "argmax"}).predict(sentences)
    expected = [(e["type"], e["start"], e["end"], e["confidence"]) for row in rows for e in row["entities"]]
    assert len(expected) > 5
    for answers in (tag(sentences, is_split_into_words=True), tag([" ".join(words) for words in sentences])):
        found = [(e["entity_group"], e["start"], e["end"], e["score"]) for row in answers for e in row]
        assert found == [(*span, pytest.approx(confidence, abs=1e-3)) for *span, confidence in expected]


@pytest.mark.exhaustive
def test_label_words_that_have_become_a_classifier_are_still_a_masked_lm():
    train(f"model.name={roomy('roberta')}", *TUNE, "task.boundaries=learned", "export=hf", "export.output=out")
    [row] = nlpexp.load("run", task={"decoding": "argmax", "span_bonus": 0}).predict(SENTENCES[:1])
    tokenizer = transformers.AutoTokenizer.from_pretrained("out")
    inputs = tokenizer(row["tokens"], is_split_into_words=True, return_tensors="pt")
    best = transformers.AutoModelForMaskedLM.from_pretrained("out")(**inputs).logits[0].argmax(1)
    labels = {token: label for label, [token] in json.loads(Path("out/label_words.json").read_text()).items()}
    firsts = [int(best[inputs.word_to_tokens(word).start]) for word in range(len(row["tokens"]))]
    assert [labels[token][2:] for token in tokenizer.convert_ids_to_tokens(firsts)] == [tag[2:] for tag in row["tags"]]


@pytest.mark.exhaustive
def test_the_readme_runs_a_graph():
    train(*TUNE, "export=onnx", "export.output=out")
    variables = readme_code("out")
    labels = transformers.AutoConfig.from_pretrained("out").id2label
    [row] = nlpexp.load("run", task={"decoding": "argmax", "span_bonus": 0}).predict(
        [["Maria", "Santos", "left", "Porto", "."]]
    )
    best = [variables["logits"][variables["inputs"].word_to_tokens(word).start].argmax() for word in range(5)]
    assert [labels[index][2:] for index in best] == [tag[2:] for tag in row["tags"]]


@pytest.mark.exhaustive
def test_an_export_spells_out_trains_names_only_for_its_lexicon_and_says_so():
    keys = (*own("Zbigniew/B-PER squelched/O Quixote/B-PER"), f"model.name={tiny()}", "task.head=linear")

    def files_with(word, run):
        succeed("export", f"run={run.folder}", "format=peft", f"output={run.folder}/out")
        return [file for file in Path(run.folder, "out").rglob("*.*") if word.encode() in file.read_bytes()]

    assert not files_with("Zbigniew", train(*keys))
    listed = train(*keys, "task.lexicon=train", "run_dir=listed")
    assert files_with("Zbigniew", listed) and not files_with("squelched", listed)
    assert "its entities as text" in Path("listed/out/README.md").read_text()
