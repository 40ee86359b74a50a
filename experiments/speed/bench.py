"""nlpexp against its peers, in turn, on real data: `make bench`. It needs $NLPEXP_DATA and an idle machine.

A ratio is the peer's time over nlpexp's, for the same examples, model, adapter, precision and threads.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from statistics import median

import torch


@dataclass
class Work:
    overrides: str
    amount: int
    """Updates, texts or jobs."""
    own: str = "nlpexp"
    peers: dict[str, str] = field(default_factory=lambda: {"Trainer": "trainer", "length grouping": "grouped"})
    """By name: a variant of `measure`, and any overrides of its own."""


ROBERTA = "model=roberta_base adapter=lora adapter.targets=[query,value] trainer.batch_size=16"
CONLL = f"task=tagging dataset=conll2003 {ROBERTA}"
SST2 = f"task=classification dataset=sst2 {ROBERTA}"
MEDICAL = "task=knowledge dataset=medkg_zh adapter=lora adapter.targets=[query,value]"
PLAIN = "task.knowledge=false task.sentence_order=false"
FEW_DEV = "dataset.dev=null dataset.test=null dataset.dev_share=0.02"

WORKS = {
    "tagging": Work(
        f"{CONLL} task.head=linear",
        12,
        peers={"Trainer": "trainer", "length grouping": "grouped", "the limit": "limit"},
    ),
    "label_words": Work(f"{CONLL} task.label_words=conll2003", 8, peers={"whole vocabulary, padded": "trainer"}),
    "classification": Work(SST2, 16),
    "masked_lm": Work(f"{MEDICAL} {PLAIN}", 3),
    "knowledge": Work(MEDICAL, 3, peers={"nlpexp, knowledge off": f"nlpexp {PLAIN}"}),
    "notes": Work("task=notes dataset=notes_stackexchange dataset.interactions=null trainer.batch_size=8", 4),
    "speech": Work("task=speech dataset=fsdd dataset.limit=96 task.speeds=[1.0]", 10),
    "tagging_prediction": Work(f"{CONLL} task.head=linear {FEW_DEV}", 256, "predict", {"pipeline": "pipeline"}),
    "tagging_int8": Work(f"{CONLL} task.head=linear {FEW_DEV}", 256, "int8", {"pipeline": "pipeline"}),
    "classification_prediction": Work(f"{SST2} dataset.test=null", 256, "predict", {"pipeline": "pipeline"}),
    "classification_int8": Work(f"{SST2} dataset.test=null", 256, "int8", {"pipeline": "pipeline"}),
    "tenfold_data": Work(
        f"{CONLL} task.head=linear", 24, peers={"nlpexp, a tenth of the data": "nlpexp dataset.limit=1404"}
    ),
    "sweep_overhead": Work("task=classification trainer.max_steps=2", 8, "sweep", {}),
}


def measure(variant: str, work: Work, folder: str, more: Sequence[str]) -> dict[str, float]:
    name, *own = variant.split()
    command = [sys.executable, "-m", "experiments.speed.measure", name, str(work.amount), folder]
    result = subprocess.run([*command, *work.overrides.split(), *own, *more], capture_output=True, text=True)
    if result.returncode:
        raise SystemExit(f"{variant} failed:\n{result.stderr}")
    return json.loads(result.stdout.splitlines()[-1])


def rows(name: str, work: Work, repeats: int, more: Sequence[str] = ()) -> Iterator[str]:
    variants = [work.own, *work.peers.values()]
    with tempfile.TemporaryDirectory() as folder:
        rounds = [{variant: measure(variant, work, folder, more) for variant in variants} for _ in range(repeats)]
    seconds, memory = (median(own[work.own][key] for own in rounds) for key in ("seconds", "megabytes"))
    if not work.peers:
        yield f"| {name} | {seconds:.2f} | | | | |"
    for peer, variant in work.peers.items():
        ratios = [own[variant]["seconds"] / own[work.own]["seconds"] for own in rounds]
        spread, other = f"{min(ratios):.2f} to {max(ratios):.2f}", median(own[variant]["megabytes"] for own in rounds)
        yield f"| {name} | {seconds:.2f} | {peer} | {median(ratios):.2f} | {spread} | {memory:,.0f} / {other:,.0f} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", action="append", choices=WORKS)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("overrides", nargs="*", help="for every measurement, such as trainer.precision=bf16")
    options = parser.parse_args()
    device = torch.cuda.get_device_name() if torch.cuda.is_available() else torch.cpu.get_capabilities()["cpu_name"]
    print(f"{device}, {torch.get_num_threads()} threads, torch {torch.__version__}, median of {options.repeats}\n")
    print("| Work | Seconds | Peer | Ratio | Spread | Peak MB, own / peer |\n|---|---|---|---|---|---|")
    for name in options.only or WORKS:
        for row in rows(name, WORKS[name], options.repeats, options.overrides):
            print(row, flush=True)


if __name__ == "__main__":
    main()
