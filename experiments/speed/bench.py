"""nlpexp against its peers, in turn, on real data: `make bench`. It needs $NLPEXP_DATA and an idle machine.

A ratio is the peer's time for a real token or text over nlpexp's, at the same model, adapter, precision and threads.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from random import Random
from statistics import median

import torch

from experiments.speed.to_score import RACES
from experiments.speed.turns import CPU_TIME
from nlpexp.config.stored import resolve
from nlpexp.data.splits import sample
from nlpexp.runs.preparation.steps import prepare

Round = dict[str, float]


@dataclass
class Work:
    overrides: str
    amount: int
    """Updates, texts or jobs in a round."""
    rows: dict[str, tuple[str, ...]]
    """By name, nlpexp's variant and its peer's, if any. Each is a variant of `measure`, and overrides of its own."""

    @property
    def variants(self) -> list[str]:
        return list(dict.fromkeys(variant for pair in self.rows.values() for variant in pair))


def against_the_trainer(own: str = "") -> dict[str, tuple[str, ...]]:
    ours, plain, grouped = (f"{name} {own}".strip() for name in ("nlpexp", "trainer", "grouped"))
    return {"Trainer": (ours, plain), "length grouping": (ours, grouped)}


SMALL = "model=distilroberta_base"
ROBERTA = "model=roberta_base adapter=lora adapter.targets=[query,value] trainer.batch_size=16"
CONLL = f"task=tagging dataset=conll2003 {ROBERTA}"
SST2 = f"task=classification dataset=sst2 {ROBERTA}"
MEDICAL = "task=knowledge dataset=medkg_zh task.opening_share=0 adapter=lora adapter.targets=[query,value]"
PLAIN = "task.knowledge=false task.sentence_order=false"
E2E = "task=generation dataset=e2e model=smollm2_135m"
UPDATES_TO_ANSWER = 20  # after these, answers end where they should
PREDICTING = {"pipeline": ("predict", "pipeline"), "pipeline, against int8": ("int8", "pipeline")}

WORKS = {
    "tagging": Work(f"{CONLL} task.head=linear", 6, against_the_trainer() | {"the limit": ("nlpexp", "limit")}),
    "label_words": Work(
        f"{CONLL} task.label_words=conll2003 task.objective=restricted",
        4,
        {"whole vocabulary, padded": ("nlpexp", "trainer")},
    ),
    "classification": Work(SST2, 6, against_the_trainer()),
    "masked_lm": Work(
        f"{MEDICAL} trainer.batch_size=8",
        1,
        against_the_trainer(PLAIN) | {"nlpexp with knowledge": (f"nlpexp {PLAIN}", "nlpexp")},
    ),
    "notes": Work(
        "task=notes dataset=notes_stackexchange dataset.interactions=null trainer.batch_size=8 "
        "task.own_pairs=false task.body_tokens=80 adapter.targets=[query,value]",
        2,
        against_the_trainer(),
    ),
    # A short first epoch, but the whole set to group by length.
    "speech": Work(
        "task=speech dataset=fsdd task.speeds=[1.0]",
        4,
        against_the_trainer("dataset.limit=160") | {"length grouping": ("nlpexp dataset.limit=160", "grouped")},
    ),
    "generation": Work(E2E, 2, {"TRL's SFTTrainer": ("nlpexp", "trl")}),
    "generation_prediction": Work(E2E, 48, {"transformers, sorted by length": ("generate", "sorted")}),
    "tagging_prediction": Work(f"{CONLL} task.head=linear", 128, PREDICTING),
    "classification_prediction": Work(SST2, 128, PREDICTING),
    "compiled": Work(
        f"{CONLL} task.head=linear", 6, {"nlpexp, not compiled": ("nlpexp trainer.compile=true", "nlpexp")}
    ),
    "tenfold_data": Work(
        f"{CONLL} task.head=linear", 8, {"nlpexp, a tenth of the data": ("nlpexp", "nlpexp dataset.limit=1404")}
    ),
    "sweep_overhead": Work(
        f"task=classification {SMALL} task.head_start=random baselines=false trainer.max_steps=2", 8, {"": ("sweep",)}
    ),
}


class Contestant:
    """The process of one variant. `Turns` is its other end."""

    def __init__(self, stack: ExitStack, arguments: Sequence[str]) -> None:
        self.name, self.errors = arguments[0], stack.enter_context(tempfile.TemporaryFile("w+"))  # noqa: SIM115
        command = [sys.executable, "-m", "experiments.speed.measure", *arguments]
        self.process = stack.enter_context(
            subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=self.errors, text=True)
        )

    def answer(self) -> Round:
        for line in self.process.stdout or ():
            if line.startswith(('{"seconds"', "{}")):
                return json.loads(line)
        self.errors.seek(0)
        raise SystemExit(f"{self.name} failed:\n{self.errors.read()}")

    def take_turn(self) -> Round:
        print(file=self.process.stdin, flush=True)
        return self.answer()


def set_up_prediction(folder: Path, overrides: Sequence[str]) -> None:
    """A run of one update with its two exports, and the dev texts."""
    prepared = prepare(resolve(overrides))
    rows = map(prepared.task.as_row, prepared.splits["dev"].records)
    (folder / "texts.json").write_text(json.dumps([row.get("text") or " ".join(row["tokens"]) for row in rows]))
    brief = ["dataset.dev=null", "dataset.test=null", "dataset.dev_share=0.001", "trainer.max_steps=1"]
    for export in ("hf", "onnx_int8"):
        _train(*overrides, *brief, f"export={export}", f"run_dir={folder}/run")


def set_up_generation(folder: Path, overrides: Sequence[str]) -> None:
    """A brief run with its merged export, and the test inputs."""
    records = sample(prepare(resolve(overrides)).splits["test"].records, size=500, seed=0)
    (folder / "texts.json").write_text(json.dumps(Random(0).sample([one.text for one in records], len(records))))
    few = folder / "few.jsonl"
    few.write_text("".join(json.dumps({"input": one.text, "output": one.answers[0]}) + "\n" for one in records[:2]))
    brief = [f"dataset.dev={few}", "dataset.test=null", "baselines=false", f"trainer.max_steps={UPDATES_TO_ANSWER}"]
    _train(*overrides, *brief, "export=hf", f"run_dir={folder}/run")


def _train(*overrides: str) -> None:
    result = subprocess.run([sys.executable, "-m", "nlpexp", "train", *overrides], capture_output=True, text=True)
    if result.returncode:
        raise SystemExit(result.stderr)


def take_turns(variants: Sequence[str], repeats: int, arguments: Sequence[str]) -> list[dict[str, Round]]:
    """They load and warm up, and then alternate, so that a slow spell of the machine hits them alike."""
    with ExitStack() as stack:
        contestants = {}
        for variant in variants:
            name, *own = variant.split()
            contestants[variant] = Contestant(stack, [name, str(repeats), *arguments, *own])
        for contestant in contestants.values():
            contestant.answer()
        return [{variant: own.take_turn() for variant, own in contestants.items()} for _ in range(repeats)]


def measure(work: Work, repeats: int, more: Sequence[str]) -> dict[str, list[dict[str, Round]]]:
    """The rounds of each row. Only one row's pair is in memory at a time."""
    with tempfile.TemporaryDirectory() as folder:
        shared = [*work.overrides.split(), *more]
        if "pipeline" in work.variants:
            set_up_prediction(Path(folder), shared)
        if "sorted" in work.variants:
            set_up_generation(Path(folder), shared)
        arguments = [str(work.amount), folder, *shared]
        return {label: take_turns(pair, repeats, arguments) for label, pair in work.rows.items()}


def rows(name: str, work: Work, measured: Mapping[str, Sequence[dict[str, Round]]]) -> Iterator[str]:
    for label, pair in work.rows.items():
        rounds = measured[label]
        costs = [[own[variant]["seconds"] / own[variant]["units"] for own in rounds] for variant in pair]
        # Without a peer, the spread is that of the time itself.
        values = [peer / own for own, peer in zip(*costs, strict=True)] if pair[1:] else costs[0]
        memory = " / ".join(f"{rounds[-1][variant]['megabytes']:,.0f}" for variant in pair) if pair[1:] else ""
        seconds = median(own[pair[0]]["seconds"] for own in rounds) / work.amount
        ratio, spread = f"{median(values):.2f}" if pair[1:] else "", f"{min(values):.2f} to {max(values):.2f}"
        yield f"| {name} | {seconds:.3f} | {label} | {ratio} | {spread} | {memory} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", action="append", choices=[*WORKS, *RACES])
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("overrides", nargs="*", help="for every measurement, such as trainer.precision=bf16")
    parser.add_argument("--cpu-time", action="store_true", help="for one thread on a busy host")
    options = parser.parse_args()
    if options.cpu_time:
        os.environ[CPU_TIME] = "1"
    device = torch.cuda.get_device_name() if torch.cuda.is_available() else torch.cpu.get_capabilities()["cpu_name"]
    print(f"{device}, {torch.get_num_threads()} threads, torch {torch.__version__}, median of {options.repeats}\n")
    chosen = options.only or [*WORKS, *RACES]
    if "generation" in chosen and not find_spec("trl"):
        print("generation is left out: its peer needs pip install trl\n")
        chosen.remove("generation")
    if works := [name for name in chosen if name in WORKS]:
        print("| Work | Seconds an update, text or job | Peer | Ratio | Spread | Peak MB, own / peer |")
        print("|---|---|---|---|---|---|")
    for name in works:
        for row in rows(name, WORKS[name], measure(WORKS[name], options.repeats, options.overrides)):
            print(row, flush=True)
    if races := [name for name in chosen if name in RACES]:
        print("\n| Work | nlpexp | The Trainer | Ratio | Spread |\n|---|---|---|---|---|")
    for name in races:
        for row in RACES[name].rows(name, options.repeats, options.overrides):
            print(row, flush=True)


if __name__ == "__main__":
    main()
