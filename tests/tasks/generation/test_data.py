"""From rows to prompts, and to the tokens that the loss reads."""

import json
import shutil
from dataclasses import asdict

import pytest
import transformers

from nlpexp.config.stored import resolve
from nlpexp.data.findings import Findings
from nlpexp.errors import DataError
from nlpexp.models.profile import ModelProfile
from nlpexp.runs.preparation.steps import prepare
from nlpexp.tasks.generation import Generation
from nlpexp.tasks.generation.encoding import Encoder
from nlpexp.tasks.generation.planning import AnswerProfile, GenerationSettings, plan_generation
from nlpexp.tasks.generation.prompts import Prompts, plain_template
from nlpexp.tasks.generation.records import Exchange, read_exchange
from tests.support.commands import check, found, refusal, short, write
from tests.support.generation import CHATML, on_rows
from tests.support.tiny import byte_pairs, tiny

slow = pytest.mark.exhaustive


def turns(*texts):
    return [{"role": ("user", "assistant")[number % 2], "content": text} for number, text in enumerate(texts)]


def prepared(rows, *more, name="rows.jsonl"):
    return prepare(resolve(short(*on_rows(rows, "dataset.dev_share=0", *more, name=name))))


def encoded(template, *texts, limit=200):
    record = Exchange(id=0, place="a:1", labelled=True, turns=turns(*texts[:-1]), answers=[texts[-1]])
    prompts = Prompts(byte_pairs(), template or plain_template(byte_pairs()))
    return list(Encoder(prompts, limit, limit, 8).encode(record, findings := Findings())), findings


def spelt(examples, key):
    return [byte_pairs().decode(example[key]) for example in examples]


def test_constructor_states_the_configs_defaults():
    assert asdict(Generation()) == asdict(resolve(["task=generation"]).build("task"))


@pytest.mark.parametrize(
    ("values", "asked", "answers"),
    [
        ({"input": " a ", "output": {"k": ["é", 1]}}, turns("a"), ['{"k": ["é", 1]}']),
        ({"instruction": "Do", "input": "", "output": 0, "text": "Do 0"}, turns("Do"), ["0"]),
        ({"instruction": "Do", "context": "c", "input": "a"}, turns("Do\n\nc\n\na"), []),
        ({"text": "a", "output": "b", "references": ["c"]}, turns("a"), ["b", "c"]),
        ({"messages": json.dumps(turns("a", "b", "c", "d"))}, turns("a", "b", "c"), ["d"]),
        ({"messages": [{"from": "human", "value": "a"}, {"from": "gpt", "value": "b"}]}, turns("a"), ["b"]),
        ({"input": turns("a"), "output": turns("a", "b")[1:]}, turns("a"), ["b"]),
        ({"messages": turns([{"type": "text", "text": "a"}])}, turns("a"), []),
        ({"system": "s", "input": "a"}, [{"role": "system", "content": "s"}, *turns("a")], []),
    ],
)
def test_shapes_of_a_row(values, asked, answers):
    assert read_exchange(values, "a:1") == (asked, answers)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"input": " ", "output": "b"}, "the input is empty"),
        ({"messages": "hello"}, "Give a list"),
        ({"messages": [{"role": "tool", "content": "a"}]}, "has the role 'tool'"),
        ({"messages": turns("a", "b")[1:]}, "no turn of the user"),
        ({"messages": turns([{"type": "image_url"}])}, "no text"),
    ],
)
def test_a_bad_row_is_named(values, message):
    with pytest.raises(DataError, match=f"a:1: .*{message}"):
        read_exchange(values, "a:1")


@slow
@pytest.mark.parametrize(
    ("name", "content", "asked", "answer"),
    [
        ("a.csv", "mr,ref\nname[A],A is good\n", "name[A]", "A is good"),
        ("a.csv", "question,query\nHow many?,SELECT 1\n", "How many?", "SELECT 1"),
        ("a.csv", "answer,question,context\nSELECT 1,How many?,TABLE t\n", "TABLE t\n\nHow many?", "SELECT 1"),
        (
            "a.tsv",
            "How is the day?\tThe day is good.\nWho is it there?\tIt is only me.\n",
            "How is the day?",
            "The day is good.",
        ),
        ("a.jsonl", [{"text": "a long day", "summary": "long"}], "a long day", "long"),
        ("a.jsonl", [{"instruction": "Do", "input": "", "output": "b", "source": "web"}], "Do", "b"),
        ("a.jsonl", [{"messages": turns("a", "b"), "note": "one of many such rows"}], "a", "b"),
    ],
)
def test_usual_columns_need_no_setting(name, content, asked, answer):
    record = prepared(content, name=name).splits["train"].records[0]
    assert (record.text, record.answers) == (asked, [answer])


@slow
def test_inputs_without_answers_are_not_taken_for_plain_text():
    assert "dataset.columns.output" in refusal("check", *short(*on_rows([{"question": "a b", "stars": 1}])))


@pytest.mark.parametrize(("template", "targets"), [(None, " b</s> good</s>"), (CHATML, "b<mask>good<mask>")])
def test_the_loss_reads_each_answer_and_its_end_in_one_pass(template, targets):
    [example], _ = encoded(template, "a", "b", "c", "good")
    assert byte_pairs().decode(example["targets"]) == targets
    options = {"chat_template": template or plain_template(byte_pairs()), "add_generation_prompt": True}
    assert example["prompt"].tolist() == byte_pairs().apply_chat_template(turns("a", "b", "c"), **options)["input_ids"]
    is_word = example["targets"] > 4  # no special token
    assert (example["ids"][example["positions"][is_word] + 1] == example["targets"][is_word]).all()


def test_a_template_that_rewrites_earlier_turns_gets_an_example_for_each_answer():
    examples, _ = encoded("{{ messages | length }}" + CHATML.replace("<s>", "", 1), "a", "b", "c", "d")
    assert spelt(examples, "targets") == ["b<mask>", "d<mask>"]
    assert [text[0] for text in spelt(examples, "ids")] == ["1", "3"]
    assert [len(example["prompt"]) > 0 for example in examples] == [False, True]


def test_special_tokens_in_a_turn_stay_text():
    [example], _ = encoded(CHATML, "a <mask> b", "</s>")
    assert example["ids"].tolist().count(byte_pairs().mask_token_id) == 1
    assert byte_pairs().eos_token_id not in example["targets"]
    assert spelt([example], "targets") == ["</s><mask>"]


def test_a_template_runs_in_the_sandbox():
    with pytest.raises(DataError, match="unsafe"):
        Prompts(byte_pairs(), "{{ messages.__class__.__mro__ }}")


def test_a_long_prompt_gives_way_to_the_answer():
    [example], findings = encoded(None, "good " * 90 + "end", "bad " * 9 + "bad", limit=48)
    assert len(example["ids"]) == 48 and findings.count("truncated") == 1
    assert spelt([example], "targets") == [" bad" * 10 + "</s>"]
    assert (
        spelt([example], "ids")[0].startswith("<s>User: good") and "end\n\nAssistant: bad" in spelt([example], "ids")[0]
    )


@slow
def test_an_answer_that_cannot_fit_is_counted_and_not_cut():
    rows = [{"input": "a", "output": "good " * 60}, {"input": "b", "output": "bad"}]
    report = check(*on_rows(rows, "task.max_length=40", "dataset.dev_share=0"))
    assert report["splits"]["train"]["examples"] == 1
    assert found(report, "train", "long_answers")[0]["places"] == ["rows.jsonl:1"]


@slow
def test_references_of_an_input_all_train_and_stay_on_one_side():
    rows = [{"input": f"{'abcdefgh'[n % 8] * 3} {n % 40}", "output": f"good {n}"} for n in range(120)]
    train, dev = prepared(rows, "dataset.dev_share=0.3").splits.values()
    assert {len(record.answers) for record in (*train.records, *dev.records)} == {3}
    assert (len(train.examples), len(dev.examples)) == (3 * len(train.records), 40 - len(train.records))
    assert not train.findings.count("conflicts")


@slow
def test_plain_text_predicts_each_token_once():
    ready = prepared("good bad " * 30 + "day\n", "task.max_length=16", name="a.txt")
    examples = ready.splits["train"].examples
    assert "".join(spelt(examples.take(range(len(examples))), "targets")) == "good bad " * 30 + "day</s>"
    assert examples.lengths.max() <= 16 and ready.metric == "loss"


@slow
def test_the_models_own_template_is_used_unless_told_otherwise():
    write(shutil.copytree(tiny("llama"), "chat") + "/chat_template.jinja", CHATML)
    rows = [{"input": "a", "output": "b"}]
    assert prepared(rows, "model.name=chat").task.state()["template"] == CHATML
    assert "Assistant:" in prepared(rows, "model.name=chat", "task.template=plain").task.state()["template"]


@slow
def test_models_and_settings_that_do_not_suit_are_refused():
    def said(*more):
        return refusal("check", *short(*on_rows([{"input": "a", "output": "b"}], *more)))

    for part in (transformers.T5Config(vocab_size=900), byte_pairs()):
        part.save_pretrained("t5")
    assert "is an encoder-decoder" in said("model.name=t5")
    assert "Choose another model" in said(f"model.name={tiny()}")
    assert "does not suit these rows" in said("task.main_score=field_f1")
    assert "not auto or plain" in said("task.template=chatml")
    assert "format=hf or format=peft" in said("export=onnx")
    assert "task.do_sample=true" in said("task.top_k=3")


@pytest.mark.parametrize(
    ("answers", "width", "key", "value"),
    [
        ({}, 576, "task.main_score", "chrf"),
        ({"is_json": True}, 576, "task.main_score", "exact_match"),
        ({"usual_tokens": 2}, 576, "task.main_score", "exact_match"),
        ({"is_plain_text": True}, 576, "task.template", None),
        ({"most_tokens": 80}, 576, "task.max_new_tokens", 102),
        ({}, 576, "rate_factor", None),
        ({}, 4096, "rate_factor", 0.25),
    ],
)
def test_plan(answers, width, key, value):
    given = (GenerationSettings(), AnswerProfile(**answers), ModelProfile(width=width))
    plan = {one.key: one.value for one in plan_generation(*given, has_template=False, continues=False)}
    assert plan.get(key) == value
