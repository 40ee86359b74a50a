"""Time and peak memory at sizes that the tests cannot afford: `python -m experiments.speed.scale graph|corpus|serving`.

The data is generated, and each measurement has a process of its own.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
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
        finally:
            server.terminate()
    switch, usual = median(first - second for first, second in times), fmean(second for _, second in times)
    print(f"{len(runs)} served: {held:,.0f} MB; a request takes {usual:.1f} ms, {switch:+.1f} ms after a switch")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["graph", "corpus", "serving"])
    with tempfile.TemporaryDirectory() as scratch:
        {"graph": graph, "corpus": corpus, "serving": serving}[parser.parse_args().what](Path(scratch))
