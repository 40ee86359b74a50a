"""Time and peak memory at sizes that the tests cannot afford: `python -m experiments.speed.scale WHAT`.

The data is generated, and each measurement has a process of its own.
"""

import argparse
import json
import math
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import fmean, median

import httpx
import numpy as np
import psutil

NLPEXP = [sys.executable, "-m", "nlpexp"]
SYLLABLES = [a + b for a in "bdfgklmnprstvz" for b in "aeiou"]
COMMON_WORDS = "The patient was given another treatment because the first one showed little effect within several weeks"


def run(*command: str) -> str:
    """Its time and peak memory."""
    with tempfile.TemporaryFile("w+") as output:
        started = time.perf_counter()
        process = subprocess.Popen(command, stdout=output, stderr=subprocess.STDOUT)
        _, status, usage = os.wait4(process.pid, 0)
        output.seek(0)
        if status:
            raise SystemExit(output.read())
        return f"{time.perf_counter() - started:.0f} s, peak {usage.ru_maxrss * 1024 / 1e6:,.0f} MB"


def write_data(folder: Path, entities: int, triples: int, megabytes: int) -> list[str]:
    """A graph with hubs, whose tails follow Zipf's law, and passages that mention it. Returns their overrides."""
    rng, size = np.random.default_rng(0), len(SYLLABLES)
    names = ["".join(SYLLABLES[n // size**place % size] for place in range(3)) for n in range(entities)]
    chances = 1 / np.arange(1, entities + 1)
    tails = rng.choice(entities, triples, p=chances / chances.sum()).tolist()
    with (folder / "triples.tsv").open("w") as file:
        file.writelines(f"{names[n % entities]}\tr{rng.integers(56)}\t{names[tail]}\n" for n, tail in enumerate(tails))
    (folder / "types.tsv").write_text("".join(f"{name}\tt{n % 9}\n" for n, name in enumerate(names)))
    for name, least in (("train", megabytes * 1e6), ("dev", 1e4)):
        with (folder / f"{name}.txt").open("w") as file:
            while file.tell() < least:
                mentioned = (names[tails[n]] for n in rng.integers(triples, size=6))
                file.write(" ".join(f"{COMMON_WORDS} of {entity}." for entity in mentioned) + "\n")
    files = {"train": "txt", "dev": "txt", "triples": "tsv", "types": "tsv"}
    named = [f"dataset.{key}={folder}/{key}.{ending}" for key, ending in files.items()]
    return ["task=knowledge", "dataset=files", *named, f"cache_dir={folder}/cache"]


def graph(folder: Path) -> None:
    """Reading, linking, ranking and encoding, for a graph of SMedBERT's size. `check` trains no TransR."""
    cost = run(*NLPEXP, "check", *write_data(folder, 274_000, 1_000_000, 1), f"output={folder}/report.json")
    found = json.loads((folder / "report.json").read_text())["graph"]
    print(f"{found['entities']:,} entities, {found['triples']:,} triples: {cost}")


def corpus(folder: Path) -> None:
    """Preparation and 50 updates. The model has one layer, so that it hides no growth."""
    small = ["+model.config_overrides.num_hidden_layers=1", "trainer.batch_size=2", "task.transr_epochs=1"]
    for megabytes in (30, 300):
        (own := folder / str(megabytes)).mkdir()
        data = write_data(own, 10_000, 50_000, megabytes)
        cost = run(*NLPEXP, "train", *data, *small, "trainer.max_steps=50", f"run_dir={own}/run")
        print(f"{megabytes} MB: {cost}", flush=True)


def classes(folder: Path) -> None:
    """20,000 classes, with a dev row for each. The model has one layer, since its time is not what is measured."""
    for split, rows in (("train", 40_000), ("dev", 20_000)):
        lines = (f"{split} row {n} of {SYLLABLES[n % 70]}\tc{n % 20_000}\n" for n in range(rows))
        (folder / f"{split}.tsv").write_text("text\tlabel\n" + "".join(lines))
    data = [f"dataset.{split}={folder}/{split}.tsv" for split in ("train", "dev")]
    more = ["+model.config_overrides.num_hidden_layers=1", "trainer.max_steps=20", f"cache_dir={folder}/cache"]
    cost = run(*NLPEXP, "train", "task=classification", "dataset=files", *data, *more, f"run_dir={folder}/run")
    print(f"20,000 classes: {cost}")


def line(folder: Path) -> None:
    """`check` on a file with one line of 15 MB."""
    words = COMMON_WORDS.split() * (15_000_000 // (len(COMMON_WORDS) + 1))
    text, short = " ".join(words), [f"Row number {n} is short." for n in range(20)]
    tagged = f"{' '.join(words[: len(words) * 3 // 4])}\t{' '.join('O' * (len(words) * 3 // 4))}"
    files = {
        "classification": ["text\tlabel", f"{text}\ta", *(f"{row}\t{'ab'[n % 2]}" for n, row in enumerate(short))],
        "tagging": ["tokens\ttags", tagged, *(f"{row}\tB-X O O O O" for row in short)],
        "notes": ["title\tbody\tcategory", f"Long\t{text}\ta", *(f"{row}\t{row}\tb" for row in short)],
        "knowledge": ["text", text, *short],
    }
    for task, lines in files.items():
        (file := folder / f"{task}.tsv").write_text("\n".join(lines) + "\n")
        more = ["task.knowledge=false"] * (task == "knowledge") + [f"cache_dir={folder}/cache"]
        print(
            f"{task}: {run(*NLPEXP, 'check', f'task={task}', 'dataset=files', f'dataset.train={file}', *more)}",
            flush=True,
        )


def serving(folder: Path) -> None:
    """Five roberta-base runs with unlike tasks, heads and adapters, against the first alone."""
    plugins = [
        "task=tagging task.head=linear adapter=lora",
        "task=tagging adapter=lora",
        "task=tagging adapter=prefix",
        "task=classification adapter=lora",
        "task=classification adapter=bottleneck",
    ]
    runs = [str(folder / str(number)) for number in range(len(plugins))]
    for own, plugin in zip(runs, plugins, strict=True):
        run(*NLPEXP, "train", *plugin.split(), "model=roberta_base", "trainer.max_steps=1", f"run_dir={own}")
    for some in (runs[:1], runs):
        requests(some)


def requests(runs: Sequence[str]) -> None:
    """A switch costs what a request takes after another run's, less what it takes after its own."""
    command = [*NLPEXP, "serve", f"runs=[{','.join(runs)}]", "port=0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        assert server.stderr is not None
        client = httpx.Client(
            base_url=next(line for line in server.stderr if "Serving" in line).split()[-1], timeout=60
        )

        def ask(name: str) -> float:
            started = time.perf_counter()
            client.post(f"/runs/{name}/predict", json={"inputs": ["Mira Okafor flew to Lisbon."]}).raise_for_status()
            return 1000 * (time.perf_counter() - started)

        try:
            times = [(ask(Path(own).name), ask(Path(own).name)) for _ in range(20) for own in runs]
            held = psutil.Process(server.pid).memory_info().rss / 1e6
            waiting = behind_the_largest(client, Path(runs[0]).name, ask) if len(runs) == 1 else ""
        finally:
            server.terminate()
    switch, usual = median(first - second for first, second in times), fmean(second for _, second in times)
    print(f"{len(runs)} served: {held:,.0f} MB; a request takes {usual:.1f} ms, {switch:+.1f} ms after a switch")
    print(waiting, end="")


def behind_the_largest(client: httpx.Client, name: str, ask: Callable[[str], float]) -> str:
    """Small requests, one after another, for as long as the largest legal request takes."""
    from transformers import AutoTokenizer  # not at the top: a child's peak memory starts from this process's

    from nlpexp.serving.inputs import Limits
    from nlpexp.serving.shared_weights import CPU_TOKENS

    limits = Limits()
    size = limits.max_characters // limits.max_inputs - len('"", ') - 1
    texts = [(f"{COMMON_WORDS}. " * 9)[:size]] * limits.max_inputs
    tokens = len(AutoTokenizer.from_pretrained("FacebookAI/roberta-base")(texts[0]).input_ids)
    batches = math.ceil(len(texts) / (CPU_TOKENS // tokens))

    def large() -> float:
        started = time.perf_counter()
        client.post(f"/runs/{name}/predict", json={"inputs": texts}, timeout=600).raise_for_status()
        return 1000 * (time.perf_counter() - started)

    alone, waits = large(), []
    with ThreadPoolExecutor() as pool:
        running = pool.submit(large)
        while not running.done():
            waits.append(ask(name))
    return (
        f"the largest request takes {alone / 1000:.1f} s, {alone / batches:.0f} ms a micro-batch; behind it, "
        f"{len(waits)} small ones take a median of {median(waits):.0f} ms, and at most {max(waits):.0f} ms\n"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    works = {work.__name__: work for work in (graph, corpus, classes, line, serving)}
    parser.add_argument("what", choices=works)
    with tempfile.TemporaryDirectory() as scratch:
        works[parser.parse_args().what](Path(scratch))
