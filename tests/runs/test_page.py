"""`report.html`, in a browser."""

import csv
import json
import re
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import nlpexp
from nlpexp.runs.report.page import sections
from nlpexp.runs.report.page.slices import weak_slices
from tests.support.browser import (
    PHONE,
    broken_words,
    chromium,
    is_too_wide,
    out_of_keyboards_reach,
    page_at,
    seconds_of_work,
)
from tests.support.cases import CASES
from tests.support.commands import read_rows, refusal, succeed, train, write
from tests.support.generation import learned
from tests.support.reports import reviewed, written_run, wrong_at
from tests.support.tiny import SAMPLES

LONG = "billing_and_payment_problems_with_foreign_cards_"
ODD = "</script><img src=x onerror=alert(1)> 我的包裹 طردي"
slow = pytest.mark.exhaustive


@pytest.fixture(scope="module")
def browser():
    with chromium() as opened:
        yield opened


def page_of(browser, folder):
    return page_at(browser, Path(folder, "report.html").resolve().as_uri())


def reported(browser, folder, *keys):
    succeed("report", f"sweep={folder}", *keys)
    return page_of(browser, folder)


def column(page, table, heading):
    return page.locator(f"{table} td[data-heading='{heading}']").all_text_contents()


def fits_a_phone(page):
    page.set_viewport_size(PHONE)
    return (is_too_wide(page), broken_words(page, ".main td, .limits td, .answer")) == (False, [])


def test_a_run_ends_in_a_page_with_its_answer_and_its_errors(browser):
    labels, channels = (LONG, "体育", "<i>"), ("mail", "chat")
    rows = [{"text": f"{ODD} {n * 7919}", "label": labels[n % 3], "channel": channels[n % 2]} for n in range(30)]
    keys = ("dataset=files", f"dataset.train={write('mine.jsonl', rows)}", "model.any_language=true", "baselines=true")
    run = train(*CASES["classification"].overrides(*keys))
    estimate, review = run.metrics["estimate"], read_rows("run/predictions/dev_review.jsonl")
    wrong = [row for row in review if row["expected"] != row["found"]]
    assert "report.html" in run.result.out
    assert all(row["columns"] == {"channel": channels[row["id"] % 2]} for row in review)
    with page_of(browser, "run") as page:
        ends = estimate["low/accuracy"], estimate["high/accuracy"]
        assert re.findall(r"\d\.\d+", page.inner_text(".score")) == [f"{x:.3f}" for x in (estimate["accuracy"], *ends)]
        assert column(page, ".main", "95% interval")[0] == "{:.4f} to {:.4f}".format(*ends)
        assert "baseline tfidf" in page.inner_text(".main") and "A baseline is" in page.inner_text(".legend")
        assert all(word in page.inner_text(".about") for word in ("classification", "bert", "30 rows, from mine.jsonl"))
        assert all(one["reason"] in page.text_content(".plan") for one in run.json("plan.json"))
        assert all(Path("run", name).exists() for name in page.locator(".files a").all_inner_texts())

        assert sorted(column(page, ".rows", "Place")) == sorted(row["place"] for row in wrong)
        assert page.locator(".rows mark.weighed").count() and page.locator("img, i").count() == 0
        assert out_of_keyboards_reach(page) == []
        pair = wrong[0]["expected"], wrong[0]["found"]
        page.get_by_role("button", name="{} taken for {}".format(*pair)).press("Enter")
        places = [row["place"] for row in wrong if (row["expected"], row["found"]) == pair]
        assert sorted(column(page, ".rows", "Place")) == sorted(places)
        page.keyboard.press("Tab")
        page.keyboard.press("Enter")
        page.get_by_label("Label").select_option("体育")
        assert len(column(page, ".rows", "Place")) == sum("体育" in (row["expected"], row["found"]) for row in wrong)
        page.get_by_role("button", name="Show all").click()
        page.get_by_label("Search").fill(wrong[0]["text"])
        assert column(page, ".rows", "Place") == [wrong[0]["place"]]

        assert fits_a_phone(page)
        name = page.locator(".f1_by_label th", has_text=LONG).bounding_box()
        assert name["width"] < 195 and name["height"] > 50
    assert len(page.requested) == 1

    succeed("report", "run=run")
    with page_of(browser, "run") as page:
        page.get_by_role("link", name="report.json", exact=True).click()
        assert json.loads(page.inner_text("pre"))["tables"][0]["best"]["believed"]["split"] == "estimate"


@slow
def test_a_taggers_spans_are_marked_with_the_kind_of_each_error(browser):
    run = train("task.head=linear")
    counts = {name[7:]: count for name, count in run.metrics["test"].items() if name.startswith("errors/") and count}
    with page_of(browser, "run") as page:
        for kind, count in counts.items():
            page.get_by_label("Kind of error").select_option(kind)
            while (more := page.get_by_role("button", name="Show more")).is_visible():
                more.click()
            side = "Found" if kind == "spurious" else "Expected"
            assert page.locator(f"td[data-heading={side}] mark.wrong small", has_text=kind).count() == count
        marked = page.locator("td[data-heading=Found] mark").evaluate_all("all => all.map(x => x.firstChild.data)")
        assert set(marked) <= {one["text"] for row in run.predictions() for one in row["entities"]} and len(counts) > 1
        assert fits_a_phone(page)


@slow
@pytest.mark.parametrize("task", ["notes", "knowledge", "speech", "generation", "masked_lm"])
def test_every_task_shows_its_worst_rows_with_file_and_line(browser, task):
    train(*CASES[task].overrides())
    with page_of(browser, "run") as page:
        assert (places := column(page, ".rows", "Place")) and all(re.fullmatch(r"\w+\.\w+:\d+", x) for x in places)
        assert fits_a_phone(page)


@slow
def test_a_confusion_in_arabic_points_from_what_was_said(browser):
    clip = {"audio": str(SAMPLES / "speech/clips/dev-01.ogg"), "text": "طردي"}
    train(*CASES["speech"].overrides(f"dataset.test={write('said.jsonl', [clip])}"))
    with page_of(browser, "run") as page:
        said, written = page.locator(".confusions th", has_text="طردي").locator("bdi").all()
        assert said.inner_text() == "طردي"
        assert said.evaluate("one => getComputedStyle(one.parentNode).direction") == "ltr"
        assert said.bounding_box()["x"] < written.bounding_box()["x"] + written.bounding_box()["width"]


@slow
def test_a_wrong_answer_is_shown_by_how_it_differs(browser):
    with page_of(browser, learned().folder) as page:
        assert page.locator(".rows del").all_text_contents() == ["early", "<b>"]
        assert page.locator(".rows ins").all_text_contents() == ["late", "bad"]


@slow
def test_a_run_without_a_score_has_a_page_and_a_users_page_is_kept(browser):
    data = write("a.jsonl", [{"text": f"good {n}", "label": n % 2} for n in range(8)])
    keys = CASES["classification"].overrides("dataset=files", f"dataset.train={data}", "dataset.dev_share=0")
    write("run/report.html", "mine")
    assert "did not write" in refusal("train", *keys)
    Path("run/report.html").unlink()
    train(*keys)
    with page_of(browser, "run") as page:
        assert "no score for new rows" in page.inner_text(".next")


@slow
def test_texts_show_their_differences(browser):
    pairs = [("the old gate is shut", "the gate was shut now"), ("我去了北京", "我去了南京")]
    rows = [reviewed(n, *pair, view="texts", matches=[]) for n, pair in enumerate(pairs)]
    with reported(browser, written_run("run", rows)) as page:
        assert page.locator(".rows del").all_inner_texts() == ["old", "is", "北"]
        assert page.locator(".rows ins").all_inner_texts() == ["was", "now", "南"]
        assert column(page, ".rows", "Found") == [found for _, found in pairs]


@slow
def test_the_limit_for_abstaining_comes_from_dev(browser):
    dev = [reviewed(n, "a", "ab"[n < 20], confidence=0.5 + n / 200) for n in range(100)]
    test = [reviewed(n, "a", "ab"[n > 50], confidence=0.1) for n in range(100)]
    with reported(browser, written_run("run", test, dev=dev)) as page:
        assert column(page, ".limits", "Answered")[:3] == ["100.0%", "90.0%", "80.0%"]
        assert column(page, ".limits", "Accuracy")[:3] == ["80.0%", "88.9%", "100.0%"]
        assert page.inner_text(".advised code") == "task.abstain_below=0.6"
        page.locator(".advised button").press("Enter")
        assert page.evaluate("String(getSelection())") == "task.abstain_below=0.6"
    with reported(browser, written_run("without", test)) as page:
        assert page.locator(".limits").count() == 0 and "never chosen on test" in page.inner_text("main")


def noisy(rng, size, error_rate):
    rows = []
    for number in range(size):
        label, shop = f"c{rng.integers(8)}", f"s{min(rng.geometric(0.25), 20)}"
        found = "other" if rng.random() < error_rate(label, shop) else label
        traits = {"words": int(rng.integers(3, 40)), "unseen": int(rng.integers(3)), "columns": {"shop": shop}}
        rows.append(reviewed(number, label, found, **traits))
    return rows


@slow
@pytest.mark.parametrize(("size", "rate"), [(60, 0.3), (400, 0.03), (400, 0.2), (200, 0.9)])
def test_chance_seldom_names_a_slice(size, rate):
    rng, run = np.random.default_rng(0), SimpleNamespace()
    named = [bool(weak_slices(noisy(rng, size, lambda *_: rate), run)[0]) for _ in range(200)]
    assert np.mean(named) <= 0.07


@slow
def test_weak_slices_are_named_and_lead_to_their_rows(browser):
    rows = noisy(np.random.default_rng(0), 600, lambda label, shop: 0.5 if label == "c3" or shop == "s2" else 0.05)
    with reported(browser, written_run("run", rows)) as page:
        assert sorted(page.locator(".slices button").all_inner_texts()) == ["Label: c3", "shop: s2"]
        page.get_by_role("button", name="shop: s2").press("Enter")
        count = sum(row["columns"]["shop"] == "s2" and not row["merit"] for row in rows)
        assert page.get_by_role("status").inner_text().startswith(f"{count} of the ")


@slow
def test_a_sweep_shows_all_that_it_tried(browser):
    for lr, dev in ((1e-3, 0.6), (1e-2, 0.9)):
        written_run(f"sweep/{lr}", wrong_at(20), dev=dev, lr=lr)
    succeed("report", "runs=[sweep/0.001,sweep/0.01]", "output=both")
    for opened in (reported(browser, "sweep"), page_of(browser, "both")):
        with opened as page:
            assert page.locator(".tried tbody th").all_inner_texts() == ["optimizer.lr=0.01", "optimizer.lr=0.001"]
            assert column(page, ".tried", "dev accuracy") == ["0.9000", "0.6000"]


@slow
@pytest.mark.parametrize("seeds", [1, 2, 18])
def test_one_row_of_twenty_is_too_few_for_any_number_of_seeds(browser, seeds):
    for seed in range(seeds):
        written_run(f"sweep/a{seed}", wrong_at(20), system="a", seed=seed)
        written_run(f"sweep/b{seed}", wrong_at(20, seed % 3), system="b", seed=seed)
    with reported(browser, "sweep") as page:
        assert "set is too small" in page.inner_text(".next") and "more seed" not in page.text_content("main")


@slow
@pytest.mark.parametrize("errors", [1, 2])
def test_an_interval_leaves_out_a_baseline_that_is_clearly_beaten(browser, errors):
    for seed in (0, 1):
        written_run(f"sweep/{seed}", wrong_at(20, *range(seed * errors)), seed=seed, tfidf=wrong_at(20, *range(12)))
    with reported(browser, "sweep") as page:
        low, high = map(float, column(page, ".main", "95% interval")[0].split(" to "))
        assert float(column(page, ".main", "p")[1]) < 0.001 and 0.4 < low < 0.9 < high


@slow
def test_the_best_of_three_meets_the_second_and_a_baseline_can_be_the_reference(browser, monkeypatch):
    for system, errors, dev in (("a", 19, 0.5), ("b", 0, 0.9), ("c", 40, 0.7)):
        for seed in range(3):
            rows, tfidf = wrong_at(100, *range(errors)), wrong_at(100, *range(50))
            written_run(f"sweep/{system}{seed}", rows, dev=dev, system=system, seed=seed, tfidf=tfidf)
    with reported(browser, "sweep", "names=[A=a,B=b,C=c]") as page:
        assert "Best on dev: B" in page.inner_text(".answer") and "C is second" in page.inner_text(".ranking")
        assert page.locator(".verdict:visible").first.inner_text().startswith("B is better than C")
        assert nlpexp.Study("sweep").best.folder.name.startswith("b")
        assert column(page, ".main", "Difference") == ["reference", "+0.1900", "-0.2100", "-0.3100"]
        page.get_by_text("B is better on 19 examples").press("Enter")
        page.wait_for_selector(".changes td")
        assert len(column(page, ".changes", "Input")) == 19
    monkeypatch.setattr(sections, "ROOM_FOR_CHANGES", 2500)
    with reported(browser, "sweep", "baseline=tfidf") as page:
        assert column(page, ".main", "Difference") == ["+0.3100", "+0.5000", "+0.1000", "reference"]
        page.get_by_text("better on 19 examples").click()
        page.wait_for_selector(".changes td")
        assert f"leaves out {19 - len(column(page, '.changes', 'Input'))}." in page.inner_text(".changes[open]")
    table = csv.DictReader(Path("sweep/report.csv").read_text().splitlines())
    assert float(next(table)["difference"]) == pytest.approx(0.31)
    assert "from the baseline tfidf" in Path("sweep/report.tex").read_text()


@slow
def test_twenty_systems_on_fifty_thousand_rows(browser):
    rng, size = np.random.default_rng(0), 50_000
    labels = rng.integers(77, size=size).tolist()
    texts = [f"{number} my parcel <hasn't> come, 我的包裹迟到了 " * (1 + number % 12) for number in range(size)]
    for system in range(20):
        found = np.where(rng.random(size) < 0.3, rng.integers(77, size=size), labels).tolist()
        rows = [reviewed(n, f"label {labels[n]}", f"label {found[n]}", text=texts[n]) for n in range(size)]
        written_run(f"sweep/{system}", rows, system=f"s{system}")
    with reported(browser, "sweep") as page:
        size, seconds = Path("sweep/report.html").stat().st_size, seconds_of_work(page)
        print(f"{size / 1e6:.2f} MB, opened in {seconds:.2f} s")
        assert size < 5e6 and seconds < 2
        assert "leaves out" in page.inner_text(".extent") and len(column(page, ".rows", "Place")) == 25
        assert fits_a_phone(page)
