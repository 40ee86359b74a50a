"""The serving page, in a browser."""

import csv
import gzip
import io
import json
import os
import re
import shutil
import subprocess
import sys
import threading
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import httpx
import numpy as np
import pandas as pd
import pytest
import soundfile
from playwright.sync_api import expect

import nlpexp
from nlpexp.serving.inputs import Limits
from tests.support.browser import PHONE, broken_words, chromium, is_too_wide, out_of_keyboards_reach, page_at
from tests.support.cases import CASES
from tests.support.commands import train, write
from tests.support.generation import ANSWERS, learned
from tests.support.processes import wait_until
from tests.support.serving import serving
from tests.support.tiny import SAMPLES, SCRATCH

KEY = "open-sesame"
CLIP = SAMPLES / "speech/clips/dev-01.ogg"
TEXTS = [
    "Mira Okafor made pizza in Oslo.",
    "😀 <img src=x onerror=alert(1)> it's risotto",
    "=1+1 我的包裹迟到了 طردي متأخر",
]
slow = pytest.mark.exhaustive


@cache
def model(name):
    folder = SCRATCH / "paged" / name
    if name == "index":
        nlpexp.Run(model("notes").saved.folder.parent).index(SAMPLES / "notes/notes.tsv", folder)
    elif name in ("several", "pairs"):
        rows = [{"text": f"good {n}", "label": list("abc"[n % 3 :])} for n in range(12)]
        rows = [row | {"text_pair": "bad", "label": row["label"][0]} for row in rows] if name == "pairs" else rows
        files = [f"dataset.{split}={write(SCRATCH / f'{name}.jsonl', rows)}" for split in ("train", "dev")]
        train(*CASES["classification"].overrides(*files, f"run_dir={folder}"))
    else:
        more = ["task.head=linear"] if name == "tagging" else []
        train(*CASES[name].overrides(*more, f"run_dir={folder}"))
    return nlpexp.load(folder)


@pytest.fixture(scope="module")
def browser():
    with chromium() as opened:
        yield opened


@contextmanager
def page_of(browser, *names, **options):
    with serving({name: model(name) for name in names}, **options) as address, page_at(browser, address) as page:
        yield page


def ask(page, *lines):
    if lines:
        page.locator("#first").fill("\n".join(lines))
    page.get_by_role("button", name="Predict").click()
    expect(page.locator("#status.working")).to_have_count(0)


def column(page, heading):
    return page.locator(f"#result td[data-heading='{heading}']")


def downloaded(page):
    with page.expect_download() as download:
        page.get_by_role("button", name="Download CSV").click()
    return list(csv.DictReader(io.StringIO(Path(download.value.path()).read_text(encoding="utf-8-sig"))))


def test_each_line_gets_its_answer_its_words_and_a_row_to_download(browser):
    rows = model("classification").predict(TEXTS, explain=True)
    with page_of(browser, "classification") as page:
        ask(page, " ")
        expect(page.get_by_role("alert")).to_contain_text("Type a text")
        assert column(page, "Answer").count() == 0

        ask(page, TEXTS[0], "", *TEXTS[1:])
        assert column(page, "Line").all_inner_texts() == ["1", "3", "4"]
        assert page.locator(".answer").all_inner_texts() == [row["label"] for row in rows]
        assert column(page, "Text").locator(".text").all_text_contents() == TEXTS
        words = [word["word"] for row in rows for word in sorted(row["explanation"], key=lambda word: word["start"])]
        assert page.locator("mark").all_text_contents() == words != []
        assert page.locator("img").count() == 0
        table = downloaded(page)
        assert [row["text"] for row in table] == [*TEXTS[:2], f"'{TEXTS[2]}"]
        assert [json.loads(row["json"])["label"] for row in table] == [row["label"] for row in table]

        page.set_viewport_size(PHONE)
        assert (broken_words(page, "#result"), is_too_wide(page)) == ([], False)
        page.get_by_label("Read all lines as one text").check()
        ask(page)
        assert column(page, "Answer").count() == 1


@slow
def test_written_answers_keep_their_lines_and_say_where_they_are_cut(browser):
    models = {"whole": nlpexp.load(learned().folder), "cut": model("generation"), "masked": model("masked_lm")}
    with serving(models) as address, page_at(browser, address) as page:
        ask(page, *ANSWERS)
        assert (
            column(page, "Answer").all_inner_texts()
            == [row["answer"] for row in downloaded(page)]
            == [*ANSWERS.values()]
        )
        page.set_viewport_size(PHONE)
        assert (broken_words(page, "#result"), is_too_wide(page)) == ([], False)
        page.locator("#run").select_option("masked")
        ask(page)
        expect(column(page, "Hidden tokens guessed").first).to_have_text(re.compile(r"\d+ of \d+"))
        page.locator("#run").select_option("cut")
        page.locator("#file").set_input_files(
            write("a.jsonl", [{"messages": [{"role": "user", "content": "Hi"}], "system": "Be"}])
        )
        ask(page)
        assert column(page, "Text").all_inner_texts() == ["system: Be\nuser: Hi"]
        expect(column(page, "Answer")).to_contain_text("Cut off")


@slow
@pytest.mark.parametrize("name", ["export.csv", "export.xlsx", "export.txt"])
def test_a_file_of_more_rows_than_a_request_takes(browser, name):
    texts = [f'parcel, "{n}" is läte' if n != 3 else " " for n in range(12)]
    frame = pd.DataFrame({"id": [f"t{n}" for n in range(12)], "text": texts})
    if name.endswith(".txt"):
        write(name, "\r\n".join(texts), "utf-16")
    else:
        frame.to_csv(name, index=False, encoding="utf-8-sig") if "csv" in name else frame.to_excel(name, index=False)
    with page_of(browser, "classification", limits=Limits(max_inputs=3)) as page:
        page.locator("#file").set_input_files(name)
        ask(page)
        expect(page.get_by_role("status")).to_have_text("11 answers")
        answered = [row for row in downloaded(page) if row["label"]]
    del texts[3]
    assert [row["text"] for row in answered] == texts
    assert [row["label"] for row in answered] == [row["label"] for row in model("classification").predict(texts)]
    assert answered[3]["line"] == ("5" if name.endswith(".txt") else "6")


def test_an_upload_is_not_unpacked_and_its_errors_name_it():
    with serving({"a": model("classification")}) as address, httpx.Client(base_url=address, trust_env=False) as client:

        def refusal(name, content):
            response = client.post("runs/a/read", params={"file": name}, content=content)
            assert response.status_code == 422
            return response.json()["detail"]

        assert "not a kind of file" in refusal("a.txt", gzip.compress(b"text"))
        assert "not a kind of file" in refusal("../a.py", b"text")
        assert refusal("mine.jsonl", b'{"text": "a"}\n{"text": ').startswith("mine.jsonl:2")


@slow
def test_every_task_shows_its_answer_on_a_phone(browser):
    with page_of(browser, "tagging", "knowledge", "notes", "pairs", "speech") as page:
        page.set_viewport_size(PHONE)

        def choose(name):
            assert (broken_words(page, "#result"), is_too_wide(page)) == ([], False)
            page.get_by_label("Model").select_option(name)

        ask(page, *TEXTS)
        entities = [one for row in model("tagging").predict(TEXTS) for one in row["entities"]]
        assert page.locator("mark").all_text_contents() == [one["text"] + one["type"] for one in entities] != []
        assert out_of_keyboards_reach(page) == []
        choose("knowledge")
        ask(page, "Some pizza")
        assert page.locator("mark").all_text_contents() == ["pizzadish"]
        choose("notes")
        ask(page, "Rye loaf", "Oat cakes")
        assert column(page, "Category").count() == 2
        choose("pairs")
        ask(page, "good 1", "good 2")
        expect(page.get_by_role("alert")).to_contain_text("2 lines and the second 1")
        page.locator("#second").fill("bad one\nbad two")
        ask(page)
        assert column(page, "Text").locator(".text").all_text_contents() == ["good 1", "bad one", "good 2", "bad two"]
        choose("speech")
        page.get_by_label("Recordings").set_input_files(CLIP)
        ask(page)
        assert column(page, "Transcript").text_content() == model("speech").predict([CLIP])[0]["text"]


@slow
def test_it_says_when_the_server_works_is_busy_or_has_stopped(browser):
    gate = threading.Event()
    hook = model("classification").model.register_forward_pre_hook(lambda *_: gate.wait(60) and None)
    try:
        with page_at(browser, "about:blank") as page, page_at(browser, "about:blank") as other:
            with serving({"a": model("classification")}, limits=Limits(max_queue=1)) as address:
                for tab, words in ((page, "Working"), (other, "The server is busy")):
                    tab.goto(address)
                    tab.locator("#first").fill("late " * 40)  # large, so that it keeps its place in the queue
                    tab.get_by_role("button", name="Predict").click()
                    expect(tab.get_by_role("status")).to_contain_text(words)
                    wait_until(lambda: httpx.get(f"{address}health", trust_env=False).json()["waiting"])
                gate.set()
                for tab in (page, other):
                    expect(tab.get_by_role("status")).to_have_text("1 answer")
            ask(page)
            expect(page.get_by_role("alert")).to_contain_text("may have been stopped")
            assert column(page, "Answer").count() == 0
    finally:
        gate.set()
        hook.remove()


@slow
def test_an_old_answer_never_shows_under_a_new_question(browser):
    with page_of(browser, "classification", "index") as page:
        held = []
        page.route("**/predict*", lambda route: held.append(route))
        page.locator("#first").fill("late")
        with page.expect_request("**/predict*"):
            page.get_by_role("button", name="Predict").click()
        with page.expect_event("requestfailed"):
            page.get_by_label("Model").select_option("index")
        assert page.locator("#result, #status, #problem").all_inner_texts() == ["", "", ""]

        page.get_by_label("Search the notes").fill("Rye")
        page.keyboard.press("Enter")
        expect(column(page, "Note")).to_have_count(10)
        page.route("**/search", lambda route: route.fulfill(status=500, body="Internal Server Error"))
        page.keyboard.press("Enter")
        expect(page.get_by_role("alert")).to_contain_text("The server has failed")
        assert column(page, "Note").count() == 0


@slow
def test_a_key_by_keyboard_alone_and_the_request_from_code(browser):
    with page_of(browser, "classification", "speech", api_key=KEY) as page:
        expect(page.get_by_role("alert")).to_contain_text("needs a key")
        page.keyboard.type("other\n")
        expect(page.get_by_role("alert")).to_have_text("That is the wrong key.")
        page.keyboard.press("Control+a")
        page.keyboard.type(KEY)
        page.get_by_role("button", name="Use this key").press("Enter")
        expect(page.locator("#first")).to_be_focused()
        page.keyboard.type(text := 'it\'s $(late) "so" \\ 迟')
        page.keyboard.press("Control+Enter")
        expect(page.get_by_role("status")).to_have_text("1 answer")

        def printed_by_the_code():
            page.locator("#code").evaluate("node => node.open = true")
            curl, python = (page.locator(f"#{name}").inner_text() for name in ("curl", "python"))
            assert KEY not in curl + python
            commands = [[sys.executable, "-c", python]] + [["sh", "-c", curl]] * bool(shutil.which("curl"))
            environment = os.environ | {"NLPEXP_API_KEY": KEY, "no_proxy": "127.0.0.1"}
            return [subprocess.run(one, env=environment, capture_output=True, text=True).stdout for one in commands]

        assert all("$(late)" in printed and "explanation" in printed for printed in printed_by_the_code())
        assert repr(text) in printed_by_the_code()[0]
        page.get_by_label("Model").select_option("speech")
        shutil.copy(CLIP, "recording.wav")
        assert all(model("speech").predict([CLIP])[0]["text"] in printed for printed in printed_by_the_code())


@slow
def test_several_labels_or_none(browser):
    folder = model("several").saved.folder
    predictors = {name: nlpexp.load(folder, task={"threshold": at}) for name, at in (("all", 1e-4), ("none", 0.9999))}
    with serving(predictors) as address, page_at(browser, address) as page:
        ask(page, "good")
        assert page.locator(".answer").inner_text() == "a, b, c"
        page.get_by_label("Model").select_option("none")
        ask(page)
        expect(column(page, "Answer")).to_contain_text("None of the labels")


@slow
def test_recordings_get_a_transcript_or_the_true_limit(browser):
    def send(seconds, scale=0.1):
        soundfile.write("clip.wav", scale * np.random.default_rng(0).uniform(-1, 1, int(seconds * 16000)), 16000)
        page.get_by_label("Recordings").set_input_files("clip.wav")
        ask(page)
        return page.get_by_role("alert").inner_text()

    # 13 MB of 16 is 81%, and as base64 it is over the limit.
    with page_of(browser, "speech", limits=Limits(max_megabytes=0.16, max_audio_seconds=4.5)) as page:
        assert send(4.1) == "" and column(page, "Transcript").inner_text()
        assert re.match(r"clip.wav: .* lasts 4.8 seconds, and the limit is 4.5 seconds", send(4.8))
        assert "has 0.2 MB, and the limit is 0.16 MB" in send(6)
        assert send(0.01, scale=0) == "" and column(page, "Transcript").inner_text() == "No speech was found."


@slow
def test_an_index_opens_on_search(browser):
    [found] = nlpexp.load_index(model("index").saved.folder.parent).search("Rye")
    with page_of(browser, "index") as page:
        expect(page.get_by_label("Search the notes")).to_be_focused()
        expect(page.locator("#first")).to_be_hidden()
        page.keyboard.type("Rye\n")
        expect(page.locator("#result th")).to_have_text(["Note", "Id", "Similarity"])
        shown = column(page, "Note").first.locator(".text").all_text_contents()
        assert shown == [found["nearest"][0][key] for key in ("title", "text")]
