import pytest

from nlpexp.config.stored import resolve
from nlpexp.data.findings import Findings
from nlpexp.data.sources import open_files
from nlpexp.runs.preparation.steps import prepare
from nlpexp.tasks.notes.pairs import mine_pairs
from nlpexp.tasks.shapes import BatchRng
from tests.support.cases import CASES
from tests.support.commands import check, found, refusal, write
from tests.support.tiny import tiny_ctc

notes = CASES["notes"].overrides
FIVE_COLUMNS = """n1,周末爬山,"山顶风景很好
#徒步[话题]# #周末[话题]#",img1,户外@登山@冬季@
n2,登山鞋推荐,轻便又防滑 #徒步[话题]#,img2,户外@装备@
n3,没有话题,只有正文,img3,户外@装备@
"""


def numbered(count, **more):
    return [{"id": n, "title": f"note {n}", "category": "ab"[n % 2]} | more for n in range(count)]


def prepared(rows, *more, name="notes.jsonl"):
    return prepare(resolve(notes("dataset=files", f"dataset.train={write(name, rows)}", *more)))


def pairs_of(split):
    return {(int(note.content.key), int(key)) for note in split.records for key in note.related}


def test_five_columns_with_inline_hashtags():
    ready = prepared(FIVE_COLUMNS, "dataset.dev=a.csv", "task.max_new_tokens=64", "task.own_pairs=false", name="a.csv")
    first, _, third = (note.content for note in ready.splits["train"].records)
    assert (first.key, first.body, first.tags, first.category) == ("n1", "山顶风景很好", ("徒步", "周末"), "户外，登山")
    assert third.tags == ()
    assert ready.task.show(ready.splits["train"].examples.take([0])[0]) == (
        '<s>笔记：{"标题":"周末爬山","话题":"徒步，周末","内容":"山顶风景很好"}，压缩为一个词：“<TEXT_EMB>”。生成笔记类目：'
        "  ->  户外，登山"
    )
    assert ready.splits["train"].findings.count("no_pairs") == 1


def test_unquoted_comma_is_named():
    path = write("a.csv", FIVE_COLUMNS + "n4,一,二,正文,img4,户外@\n")
    assert "a.csv:5: 6 cells" in refusal("check", *notes("dataset=files", f"dataset.train={path}"))


@pytest.mark.parametrize("tags", [["x y", "z"], "x y, z", "x y;z", "x y，z"])
def test_tags_as_a_list_or_a_string(tags):
    assert prepared(numbered(4, keywords=tags)).splits["train"].records[0].content.tags == ("x y", "z")


@pytest.mark.parametrize("header", ["", "query,related\n"])
def test_held_out_queries_never_train(header):
    write("train.csv", header + "0,1\n1,2\n2,0\n3,0\n0,3\n1,4\n0,99\n0,1\n")
    write("dev.csv", "3,1\n3,4\n")
    write("test.csv", "4,0\n4,3\n")
    splits = prepared(
        numbered(6), "dataset.pairs=train.csv", "dataset.dev_pairs=dev.csv", "dataset.test_pairs=test.csv"
    ).splits
    assert [pairs_of(split) for split in splits.values()] == [{(0, 1), (1, 2), (2, 0)}, {(3, 1)}, {(4, 0), (4, 3)}]
    assert [{note.id for note in splits[name].records} for name in ("dev", "test")] == [{0, 1, 2, 3, 5}, {*range(6)}]
    counts = {
        kind: splits["train"].findings.count(kind)
        for kind in ("held_out", "unknown_notes", "repeated_pairs", "unpaired")
    }
    assert counts == {"held_out": 3, "unknown_notes": 1, "repeated_pairs": 1, "unpaired": 1}


def test_dev_is_drawn_from_the_queries():
    write("p.csv", "".join(f"{n},{(n + 1) % 20}\n" for n in range(20)))
    splits = prepared(numbered(20), "dataset.pairs=p.csv").splits
    queries = {query for query, _ in pairs_of(splits["dev"])}
    assert len(queries) == 2
    assert not queries & {note for pair in pairs_of(splits["train"]) for note in pair}


def test_pairs_follow_their_query_into_a_split_by_column():
    rows = [row | {"year": 2000 + row["id"] // 2, "related": [0, 1, 2]} for row in numbered(6)]
    splits = prepared(rows, "dataset.split_by=year", "dataset.dev_values=[2001]", "dataset.test_values=[2002]").splits
    assert [split.size for split in splits.values()] == [2, 2, 2]
    assert pairs_of(splits["dev"]) == {(2, 0), (2, 1), (3, 0), (3, 1), (3, 2)}


def test_test_file_is_its_own_pool():
    write("t.jsonl", numbered(9)[6:])
    write("p.csv", "0,1\n2,3\n4,5\n6,7\n")
    splits = prepared(numbered(6), "dataset.pairs=p.csv", "dataset.test=t.jsonl").splits
    assert [note.id for note in splits["test"].records] == [6, 7, 8]


def test_repeated_id_is_refused_where_pairs_need_it():
    write("a.jsonl", numbered(3) + numbered(1))
    overrides = notes("dataset=files", "dataset.train=a.jsonl")
    assert check(*overrides)["labels"] == ["a", "b"]
    assert "a.jsonl:4: the id 0 is also at a.jsonl:1" in refusal(
        "check", *overrides, "dataset.pairs=" + write("p.csv", "0,1")
    )


@pytest.mark.parametrize(
    "log",
    [
        "u,a,b\nu,a,b\nv,a,c\nv,c,d\nv,d,b\nw,a,c\nw,x,d\nw,c,d\n",
        "user,note,time\nu,b,10\nu,b,11\nu,a,9\nv,a,1\nv,c,2\nv,d,3\nv,b,4\nw,a,1\nw,c,2\nw,d,3\n",
    ],
)
def test_mining_discounts_users_who_click_everything(log):
    def mined(**rules):
        tables = open_files(write("log.csv", log), (), key="", format="auto", encoding=None, names=())
        rules = {"bounds": (0.01, 30), "per_note": 10} | rules
        return {pair.query + pair.partner for pair in mine_pairs(tables, set("abcd"), {}, Findings(), **rules)}

    # In the first log a->b scores 1, a->c and c->d 1/3 + 1/2, and d->b 1/3; in the second 1/2, 1/4 + 1/3, and 1/4.
    assert mined() == {"ab", "ac", "cd", "db"}
    assert mined(bounds=(0.4, 30)) == {"ab", "ac", "cd"}
    assert mined(bounds=(0, 0.4)) == {"db"}
    assert mined(per_note=1) == {"ac" if "time" in log else "ab", "cd", "db"}


def test_long_note_gives_way_and_the_template_survives():
    rows = numbered(3, title="t" * 200, body="word <TEXT_EMB> </s> " * 50, tags=[f"tag number {n}" for n in range(9)])
    ready = prepared(rows, "task.max_length=96")
    task, [example] = ready.task, ready.splits["train"].examples.take([0])
    for request in (task.collate([example], None).inputs[name] for name in ("categories", "tags")):
        ids = request.tokens.ids.tolist()
        assert 60 < len(ids) <= 96
        assert ids.count(task.method.prompts.marker_id) == 1
        assert task.pretrained.tokenizer.eos_token_id not in ids
        assert task.pretrained.tokenizer.decode(ids[ids.index(task.method.prompts.marker_id) + 1 :]).endswith(
            (" is:", " are:")
        )
    assert found(ready.report(), "train", "truncated")


def test_training_draws_prompts_anew_and_they_are_those_of_prediction():
    ready = prepared(numbered(3, tags=list("pqr")), "task.tag_count=2", "task.own_pairs=false")
    task, examples = ready.task, ready.splits["train"].examples.take([0])
    drawn = [task.collate(examples, BatchRng(0, epoch, 1, [0])).inputs for epoch in range(200)]
    answers = [task.method.prompts.read_answer(inputs["targets"].tolist()) for inputs in drawn]
    assert len(set(answers)) == 1 + 3 + 6 + 6
    assert sum(answer not in "ab" for answer in answers) == pytest.approx(80, abs=20)
    prompts = {tuple(inputs["tokens"].ids[: inputs["answers"][0] + 1].tolist()) for inputs in drawn}
    asked = task.collate(examples, None).inputs
    assert {tuple(asked[name].tokens.ids.tolist()) for name in ("categories", "tags")} < prompts


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("task.category_template={title} is", "<TEXT_EMB> once"),
        ("task.tags_template={title} {tags} <TEXT_EMB>", "they are its answer"),
        ("task.top_k=5", "task.do_sample=true"),
        ("task.max_length=10", "no room beside the template"),
        ("task.max_new_tokens=2", "Raise task.max_new_tokens"),
        ("+model.config_overrides.hidden_size=33", "model.config_overrides"),
        ("export=onnx", "format=hf"),
        ("dataset.pairs=null", "none to train on"),
    ],
)
def test_mistakes(override, message):
    assert message in refusal("check", *notes(override))


def test_speech_model_and_pairs_for_another_task_are_refused():
    assert "AutoModelForCausalLM cannot load" in refusal("check", *notes(f"model.name={tiny_ctc()}"))
    assert "no use for dataset.pairs" in refusal("check", *CASES["tagging"].overrides("+dataset.pairs=a.csv"))
