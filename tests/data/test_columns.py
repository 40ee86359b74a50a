"""Columns are chosen by what they hold. An unfit one is never trained on, and each hint reads the file."""

import csv
import io
import json
import random
import re
import shlex
from pathlib import Path

import pytest

import nlpexp
from nlpexp.config.overrides import typed_value
from nlpexp.data.findings import Findings
from nlpexp.data.graph.cells import TYPED, read_cells
from nlpexp.data.sources import Files, open_files
from nlpexp.errors import ConfigError, DataError
from nlpexp.tasks.classification import Classification
from nlpexp.tasks.classification.records import row_of
from nlpexp.tasks.knowledge import KnowledgePretraining
from nlpexp.tasks.notes import Notes
from nlpexp.tasks.notes.pairs import read_pairs
from nlpexp.tasks.reader import Reader
from nlpexp.tasks.speech import Speech
from nlpexp.tasks.tagging import Tagging
from tests.support.commands import check, short, succeed, train, write
from tests.support.reading import read, records, sentences, texts

SAMPLES = Path(nlpexp.__file__).parent / "samples"
TOPICS = ["delivery", "payment", "damage"]
TICKETS = [(f"This is what the customer {n} wrote to us today", TOPICS[n % 3]) for n in range(9)]
VOTES = [12, 3, 40, 7, 0, 19, 5, 88, 2]


def table(header, rows, **dialect):
    out = io.StringIO()
    csv.writer(out, lineterminator="\n", **dialect).writerows([header, *rows] if header else rows)
    return out.getvalue()


def tickets(header, *more, name="a.csv"):
    return write(name, table(header, [(*row, *cells) for row, *cells in zip(TICKETS, *more, strict=True)]))


def hints(message):
    """Each as the `columns` that it sets."""
    typed = re.findall(r"'dataset\.columns\.[^']+'|dataset\.columns\.\w+=[^\s<,]+", message)
    pairs = (shlex.split(hint.rstrip("."))[0].partition("=") for hint in typed)
    return [{key.rpartition(".")[2]: typed_value(key, value)} for key, _, value in pairs]


def asked(reading, path, **options):
    with pytest.raises(DataError) as caught:
        reading(path, **options)
    return str(caught.value)


@pytest.mark.parametrize(
    "idle",
    [
        ["completed"] * 9,
        [f"2024-03-0{1 + n % 2}" for n in range(9)],
        [f"Mon Apr 06 22:19:1{n} PDT 2009" for n in range(9)],
        ["March 3, 2024", "4 May 2024", "March 3, 2024"] * 3,
        [f"https://example.org/{word}" for word in "abcdefghi"],
        ["train", "train", "test"] * 3,
        [""] * 9,
        [json.dumps(TOPICS[n % 3 :] + TOPICS[: n % 3]) for n in range(9)],
    ],
    ids=["constant", "dates", "times", "days", "addresses", "splits", "empty", "options"],
)
def test_what_is_no_class_is_no_rival_of_the_label(idle):
    assert texts(tickets(["what they wrote", "verdict", "more"], idle)) == TICKETS


def test_a_usual_name_yields_to_what_the_column_holds():
    assert texts(tickets(["body", "verdict", "sentence"], range(9))) == TICKETS
    assert texts(tickets(["text", "verdict", "category"], ["tickets"] * 9)) == TICKETS
    assert texts(tickets(["text", "class", "target"], [text.upper() for text, _ in TICKETS])) == TICKETS
    assert texts(tickets(["text", "category", "label_id"], [0, 1, 2] * 3)) == TICKETS


@pytest.mark.parametrize(
    ("header", "more", "columns"),
    [
        (["text", "topic", "score"], VOTES, {}),
        (["text", "Stance", "Target"], ["taxes", "schools", "taxes"] * 3, {}),
        (["text", "prediction", "score"], [n / 10 for n in range(9)], {}),
        (["text", "the topic?", "mood"], ["calm", "cross", "calm"] * 3, {}),
        (["text", "true", "mood"], ["calm", "cross", "calm"] * 3, {}),
        (["text", "topic", "label"], ["yes"] * 9, {}),
        (["text", "topic", "label"], [text.upper() for text, _ in TICKETS], {}),
        (["post", "label", "comment"], ["unsure", *[""] * 8], {}),
        (["post", "label", "n"], range(9), {"text": 2}),
        (["text", "topic", "n"], range(9), {"label": 2}),
    ],
)
def test_a_doubtful_or_unfit_column_stops_and_the_first_hint_reads_right(header, more, columns):
    offered = hints(asked(texts, path := tickets(header, more), columns=columns))
    assert texts(path, columns=columns | offered[0]) == TICKETS
    assert all(texts(path, columns=columns | hint) for hint in offered)


@pytest.mark.parametrize("spelt", ["{:.3E}", "{:,}", "{}.0"])
def test_row_numbers_are_no_label_however_they_are_spelt(spelt):
    rows = [(*row, spelt.format(n) if n > 1000 else "n/a") for n, row in enumerate(3 * TICKETS, 1000)]
    assert texts(write("a.csv", table(["text", "verdict", "ticket"], rows))) == 3 * TICKETS


def test_side_files_in_another_order():
    pairs = open_files(write("pairs.csv", "weight,related,query\n0.5,n2,n1\n"), (), key="dataset.pairs")
    assert [pair[:2] for pair in read_pairs(pairs, {"n1", "n2"}, Findings())] == [("n1", "n2")]
    types = Path(write("types.tsv", "".join(f"dish\t{name}\n" for name in "abcde")))
    assert [cells for _, cells in read_cells(types, TYPED, None, None, Findings())] == [[n, "dish"] for n in "abcde"]


def test_sorted_files_and_files_of_one_class_show_no_constant():
    rows = [(f"Text number {n} of many", "ab"[n >= 1500], "en" if n % 2 else "de") for n in range(2000)]
    assert texts(write("a.csv", table(["text", "label", "lang"], rows))) == [row[:2] for row in rows]
    assert "verdict, lang" in asked(texts, write("a.csv", table(["text", "verdict", "lang"], rows)))
    for label, part in (("a", rows[:9]), ("b", rows[-9:])):
        write(f"parts/{label}.csv", table(["text", "class", "lang"], part))
    assert [label for _, label in texts("parts/*.csv")] == list("a" * 9 + "b" * 9)


def test_later_files_take_the_columns_of_the_first():
    first = tickets(["post", "verdict"], name="1.csv")
    second = tickets(["post", "verdict", "category"], ["x", "y", "z"] * 3, name="2.csv")
    assert texts([first, second]) == 2 * TICKETS


def test_a_choice_that_does_not_read_the_file_is_not_offered():
    rows = [
        {"tokens": ["Mira", "left", f"w{n}"], "label": TOPICS[n % 3], "slots": ["B-PER", "O", "O"]} for n in range(9)
    ]
    assert sentences(write("a.jsonl", rows)) == [(row["tokens"], row["slots"]) for row in rows]


@pytest.mark.parametrize("columns", [{}, {"tags": 1}, {"tokens": 0, "tags": 1}, {"tokens": 1, "tags": 0}])
def test_whole_sentences_are_neither_words_nor_tags(columns):
    message = asked(sentences, write("a.tsv", "".join(f"{b}\t{a}\n" for a, b in TICKETS)), columns=columns)
    assert "task=classification" in message
    assert not hints(message)


def test_tagging_needs_no_usual_names():
    words, tags = ["Mira", "left", "Oslo"], ["B-PER", "O", "B-LOC"]
    listed = [{"p": ["NNP", "VBD", "NNP"], "w": words, "e": tags}]
    spanned = [{"k": ["trip", "news"], "body": "Mira left Oslo", "m": [[0, 4, "PER"], [10, 14, "LOC"]]}]
    assert sentences(write("a.jsonl", listed)) == sentences(write("b.jsonl", spanned)) == [(words, tags)]
    assert sentences(write("a.csv", table(["the_word", "the_kind"], zip(words, tags, strict=True)))) == [(words, tags)]
    path = write("b.csv", table(["word", "pos", "entity"], zip(words, listed[0]["p"], tags, strict=True)))
    assert hints(asked(sentences, path)) == [{"tags": "entity"}, {"tags": "pos"}]


def test_joined_columns():
    path = write("a.csv", "title,body,label\nLate,It came on Monday,a\n,No title here,b\n")
    assert texts(path, columns={"text": ["title", 1]}) == [("Late It came on Monday", "a"), ("No title here", "b")]
    [note, _] = records(Notes(), path, columns={"title": "label", "body": ["title", "body"]})
    assert note.content.body == "Late It came on Monday"
    assert "are one column" in asked(texts, path, columns={"text": ["title", "label"], "label": "label"})
    assert "Did you mean 'body'" in asked(texts, path, columns={"text": ["title", "bodi"]})
    with pytest.raises(ConfigError, match="takes one column"):
        texts(path, columns={"id": ["title", "body"]})


def test_paths_reach_into_nested_rows():
    rows = [{"turns": [{"say": "Hi"}, {"say": text}], "meta": {"a.b": {"kind": label}}} for text, label in TICKETS]
    path = write("a.jsonl", rows)
    assert texts(path, columns={"text": "turns.-1.say", "label": "meta.a.b.kind"}) == TICKETS
    assert texts(path, columns={"text": "turns.say"})[0] == (f"Hi {TICKETS[0][0]}", TOPICS[0])
    assert records(Classification(), path, columns={"text": "turns.1.say"}, group_by="turns.0.say")[0].group == "Hi"
    assert (
        texts(write("b.jsonl", [{"doc": {"text": a, "lang": "en"}, "y": {"label": b}} for a, b in TICKETS])) == TICKETS
    )


@pytest.mark.parametrize("scores", [[4.5, 0.5, 3.2, 1.0, 0.0, 2.7], [1.0, 0.0, 1.0, 1.0, 0.0, 0.0]])
def test_a_nested_score_is_no_flag(scores):
    rows = [{"text": "a", "labels": {"label": score, "binary-label": int(score > 2)}} for score in scores]
    assert [label for _, label in texts(write("a.jsonl", rows))] == scores


def test_options_that_were_not_chosen_are_no_labels():
    rows = [{"text": a, "labels": [{"name": one, "selected": one == b} for one in TOPICS]} for a, b in TICKETS]
    assert texts(write("a.jsonl", rows)) == TICKETS
    scored = [{"text": a, "labels": [{"name": one, "score": 0.3} for one in TOPICS]} for a, _ in TICKETS]
    assert "b.jsonl:1: a label is text" in asked(texts, write("b.jsonl", scored))


def test_the_plan_check_and_a_saved_run_have_the_choice():
    rows = [{"head": "Re:", "post": a, "y": {"label": b}, "seen": "2024-01-01"} for a, b in TICKETS]
    on = ("task=classification", f"dataset.train={write('a.jsonl', rows)}", "dataset.columns.text=[head,post]")
    said = succeed("check", *short(*on)).out
    assert "The problem: one of 3 classes" in said
    assert "Columns that are not read: seen" in said
    plan = {decision["key"]: decision for decision in train(*on).json("plan.json")}
    assert plan["dataset.columns.label"]["value"] == "y.label"
    assert "dataset.columns.text" not in plan
    model = nlpexp.load("run")
    assert "accuracy" in model.evaluate(Path("a.jsonl"))
    assert model.predict(rows[:1]) == model.predict([f"Re: {TICKETS[0][0]}"])


def test_each_decision_has_its_reason():
    task, source = Classification(), Files(train=tickets(["review", "verdict"]))
    list((reader := Reader.of(task, source)).read(source.tables("train", task.fields), Findings(), strict=True))
    assert [(decision.value, decision.reason) for decision in reader.decisions] == [
        ("review", "by its name"),
        ("verdict", "it holds a few repeated values, such as 'delivery' and 'payment'"),
    ]


def labels(given, **settings):
    task = Classification(**settings)
    rows = records(task, write("a.csv", table(["text", "label"], [("t", label) for label in given])))
    return [row_of(row).get("label") for row in rows]


@pytest.mark.parametrize("codes", [["250.00", "250.0", "V70.0"], ["1.1", "1.10", "2.3"], ["1.10", "2.3", "3.0"]])
def test_codes_stay_as_spelt(codes):
    assert labels(3 * codes) == 3 * codes


def test_codes_are_classes_to_the_end():
    path = tickets(["text", "topic", "label"], ["250.00", "250.0", "V70.0"] * 3)
    run = train("task=classification", f"dataset.train={path}", f"dataset.test={path}")
    assert (run.report["problem"], set(run.report["labels"])) == ("single_label", {"250.00", "250.0", "V70.0"})
    assert nlpexp.load("run").evaluate(Path(path)) == pytest.approx(run.metrics["test"])
    assert {"f1/250.00", "f1/250.0"} <= run.metrics["test"].keys()
    assert check(
        "task=classification",
        f"dataset.train={tickets(['text', 'topic', 'label'], ['1.1', '1.10', '2.3'] * 3)}",
        "run_dir=b",
    )["labels"] == ["1.1", "1.10", "2.3"]


@pytest.mark.parametrize(
    "given", [3 * ["1.1", "1.2", "2.3"], 3 * ["250.00", "250.0", "401.9"], [str(n * n) for n in range(30)]]
)
def test_labels_that_could_be_classes_or_scores_are_asked_about(given):
    assert "task.problem=regression" in asked(labels, given)
    assert labels(given, problem="single_label") == given


@pytest.mark.parametrize("given", [["0.5", "1.0", "4.5"], ["3.800", "3.8", "5.000"], ["1.25", "3.50", "2.10"]])
def test_scores_are_no_codes(given):
    task = Classification()
    records(task, write("a.csv", table(["text", "label"], [("t", label) for label in 3 * given])))
    assert not task.form.has_codes


@pytest.mark.parametrize(
    "content",
    [
        '"","text","label"\n"1","one, NA,\nNA\nmore","NA"\n"2","two",NA\n"3","three","EU"\n',
        '"text" "label"\n"1" "one, NA,\nNA\nmore" "NA"\n"2" "two" NA\n"3" "three" "EU"\n'.replace('" ', '"\t'),
    ],
)
def test_a_bare_na_is_no_class_where_r_quotes_every_text(content):
    assert texts(write("a.csv", content)) == [("one, NA,\nNA\nmore", "NA"), ("two", None), ("three", "EU")]


def test_na_is_no_number_and_among_names_it_is_pointed_out():
    assert labels(["1", "NA", "0", "NaN"]) == ["1", None, "0", None]
    assert labels(["spam", "NA", "ham", "#N/A", "None"]) == ["spam", None, "ham", None, "None"]
    assert labels(["spam", "NA", "ham"], classes=["ham", "spam", "NA"]) == ["spam", "NA", "ham"]
    found, said = read(Classification(), tickets(["text", "topic", "label"], ["EU", "NA", "APAC"] * 3))
    assert found[1].label == "NA"
    key, _, value = shlex.split(re.search(r"'task\.ignore_labels.*?'", said)[0])[0].partition("=")
    assert labels(["EU", "NA"], ignore_labels=typed_value(key, value)) == ["EU", None]


def test_a_header_is_never_a_row():
    moods = ["angry", "none", "rude"] * 3
    rows = [(text, n % 2 == 0, mood) for n, ((text, _), mood) in enumerate(zip(TICKETS, moods, strict=True))]
    expected = [(text, mood) for text, _, mood in rows]
    path = write("a.csv", table(["posts", "answered", "angry"], rows))
    assert texts(path, columns={"text": 0, "label": 2}) == expected
    assert "dataset.header=true" in asked(texts, path := write("b.csv", table(["posts", "angry"], expected)))
    assert texts(path, header=True) == texts(write("c.csv", table([0, 1], expected))) == expected
    for names in (["", "sentence", "mood"], ["", "posts", "mood"], ["", 0, 1]):
        assert texts(write("d.csv", table(names, [(n, *row) for n, row in enumerate(expected)]))) == expected


def test_single_quotes_only_where_a_cell_needs_them():
    rows = [("Sport", "So geht's; er bleibt."), ("Kultur", '"Nachtzug" läuft, bis Mai.'), ("Sport", "Es fällt aus.")]
    rows += [("Kultur", "Der Chor sucht Stimmen.")] * 2
    path = write("a.csv", table(None, rows, delimiter=";", quotechar="'"))
    assert texts(path) == [row[::-1] for row in rows]
    assert texts(write("b.csv", "text,label\n'Tis so,a\nthe dogs',b\n'quoted',a\nmore,b\n"))[2] == ("'quoted'", "a")


def idle_column(kind, rng, count):
    cells = {
        "id": lambda n: f"r{1000 + n}",
        "row": str,
        "status": lambda _: "completed",
        "empty": lambda _: "",
        "created": lambda _: f"2024-{rng.randint(1, 12):02}-{rng.randint(1, 28):02}",
        "votes": lambda _: str(int(rng.paretovariate(0.7))),
        "weight": lambda _: f"{rng.random():.3f}",
        "annotator": lambda _: rng.choice(["kim", "lee", "max"]),
        "checked": lambda _: rng.choice(["+", "-"]),
        "remark": lambda n: f"Seen again on day {n}, and found to be in order",
    }
    return list(map(cells[kind], range(count)))


IDLE = ["id", "row", "status", "empty", "created", "votes", "weight", "annotator", "checked", "remark"]


def same_or_asked(task, path, expected, ignored=("id",)):
    """True if it was read with no question. Otherwise the hints must lead to the same records."""

    def rows(columns):
        found = map(task.as_row, records(task, path, columns=columns, header=path.startswith("headed")))
        return [{key: value for key, value in row.items() if key not in ignored} for row in found]

    def leads_there(columns):
        try:
            return rows(columns) == expected
        except DataError as error:
            return any(leads_there(columns | hint) for hint in hints(str(error)) if hint.keys() - columns.keys())

    assert leads_there({}), Path(path).read_text()[:400]
    try:
        return bool(rows({}))
    except DataError:
        return False


@pytest.mark.parametrize(
    ("task", "sample", "unnamed"),
    [
        (Classification, "classification/train.tsv", True),
        (Speech, "speech/train.tsv", True),
        (Notes, "notes/notes.tsv", False),
        (KnowledgePretraining, "knowledge/train.txt", False),
    ],
)
def test_idle_and_shuffled_columns_change_no_record_of_a_table(task, sample, unnamed):
    task, lines, unasked = task(), (SAMPLES / sample).read_text().splitlines(), 0
    header, *rows = [line.split("\t") for line in (lines if sample.endswith("tsv") else ["text", *lines])]
    Path("clips").symlink_to(SAMPLES / "speech/clips")
    expected = [task.as_row(record) for record in records(task, str(SAMPLES / sample))]
    expected = [{key: value for key, value in row.items() if key != "id"} for row in expected]
    for seed in range(30):
        rng, style = random.Random(seed), seed % 3 if unnamed else 0
        names = [f"field_{n}" for n in range(len(header))] if style else header
        columns = list(zip(names, zip(*rows, strict=True), strict=True))
        idle = rng.sample([kind for kind in IDLE if kind not in header], rng.randint(1, 3))
        columns += [(kind, idle_column(kind, rng, len(rows))) for kind in idle if style < 2 or kind != "remark"]
        rng.shuffle(columns)
        names, cells = zip(*columns, strict=True)
        content = table(names if style < 2 else None, zip(*cells, strict=True), delimiter="\t")
        unasked += same_or_asked(task, write("headed.tsv" if style < 2 else "bare.tsv", content), expected)
    assert unasked >= 15


def test_idle_and_shuffled_columns_change_no_sentence():
    task, unasked = Tagging(), 0
    given = sentences(str(SAMPLES / "tagging/train.txt"))[:40]
    words, tags = ([item for sentence in given for item in sentence[side]] for side in (0, 1))
    for seed in range(40):
        rng = random.Random(seed)
        idle = rng.sample([kind for kind in IDLE if kind not in ("empty", "remark")], rng.randint(1, 3))
        columns = [words, tags, *(idle_column(kind, rng, len(words)) for kind in idle)]
        rng.shuffle(columns)
        lines = iter(map(rng.choice(" \t").join, zip(*columns, strict=True)))
        content = "\n".join("".join(f"{next(lines)}\n" for _ in own) for own, _ in given)
        expected = [{"tokens": own, "tags": marks} for own, marks in given]
        unasked += same_or_asked(task, write("a.txt", content), expected)
    assert unasked >= 30
