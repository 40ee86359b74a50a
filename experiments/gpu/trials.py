"""The trials of one task or engine, in a process of their own: a fault in a kernel spoils all that follows it.

python -m experiments.gpu.trials TASK|ENGINE SCRATCH
"""

import json
import signal
import subprocess
import sys
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import torch

import nlpexp
from experiments.gpu.models import TASKS, overrides_of
from experiments.gpu.runs import EXACT, HALF, SHORT, SINGLE, STEPS, Failed, compare, require, updates, weights
from nlpexp.config.stored import resolve
from nlpexp.data.findings import Findings
from nlpexp.errors import Stopped
from nlpexp.inference.export.checked import DEV_ROWS
from nlpexp.runs.installation import version_of
from nlpexp.runs.training import train
from nlpexp.training.observers.base import HistoryRow, Observer
from nlpexp.training.settings import TrainerSettings
from nlpexp.training.world import World

ENGINES = {
    "ddp": ["launcher=ddp"],
    "fsdp": ["launcher=fsdp"],
    **{f"zero{stage}": ["launcher=deepspeed", f"launcher.stage={stage}"] for stage in (1, 2, 3)},
}
Trials = Iterator[tuple[str, Callable[[], str]]]


class NotRun(Exception):
    """This host lacks what the trial needs."""


class _StopsHalfWay(Observer):
    def record(self, row: HistoryRow) -> None:
        if row["step"] == STEPS // 2:
            signal.raise_signal(signal.SIGTERM)


class _SmallMemory(Observer):
    """After the first update, the first pass that keeps half of what that one kept asks the allocator for too much."""

    def __init__(self) -> None:
        self.kept, self.most, self.limit, self.failures = 0, 0, sys.maxsize, 0

    def record(self, row: HistoryRow) -> None:
        if row["step"] == 1:
            self.limit = self.most // 2

    def keep(self, x: torch.Tensor) -> torch.Tensor:
        self.kept += x.nbytes * (x.grad_fn is not None and x.dim() > 2)  # activations, and not weights
        self.most = max(self.most, self.kept)
        if self.kept > self.limit:
            self.kept, self.limit, self.failures = 0, sys.maxsize, self.failures + 1
            torch.empty(2**50, dtype=torch.uint8, device=x.device)
        return x.detach()

    def use(self, x: torch.Tensor) -> torch.Tensor:
        self.kept = 0
        return x


class TaskTrials:
    def __init__(self, task: str, scratch: Path, folder: Path) -> None:
        self.overrides, self.folder = [*overrides_of(task, scratch / "models"), *SHORT], folder
        self.device = torch.device("cuda:0" if torch.cuda.is_available() else "cpu")

    def run(self, name: str, *more: str, observer: Observer | None = None, on_cpu: bool = False) -> Path:
        """A finished run is not trained again."""
        spec = resolve([*self.overrides, *more, f"run_dir={self.folder / name}"])
        train(spec, World(torch.device("cpu") if on_cpu else self.device), observers=[observer or Observer()])
        return self.folder / name

    @cached_property
    def single(self) -> Path:
        return self.run("fp32", *EXACT)

    def half(self, precision: str, *more: str) -> Path:
        if (
            precision == "bf16"
            and self.device.type == "cuda"
            and TrainerSettings().dtype(self.device) != torch.bfloat16
        ):
            raise NotRun("this GPU has no bf16")
        return self.run("-".join([precision, *more]), *EXACT, f"trainer.precision={precision}", *more)

    def __iter__(self) -> Trials:
        padded = "model.padding_free=false"
        yield "CUDA against the CPU", self.devices
        yield "packed against padded, fp32", lambda: compare(self.single, self.run("padded", *EXACT, padded), SINGLE)
        yield "packed against padded, bf16", lambda: compare(self.half("bf16"), self.half("bf16", padded), HALF)
        yield "bf16 against fp32", lambda: compare(self.half("bf16"), self.single, HALF)
        yield "fp16 against fp32", lambda: compare(self.half("fp16"), self.single, HALF)
        yield "resumed against unbroken", self.resumed
        yield "out of memory", self.out_of_memory

    def devices(self) -> str:
        if self.device.type == "cpu":
            raise NotRun("there is no GPU")
        training = compare(self.single, self.run("cpu", *EXACT, on_cpu=True), SINGLE)
        own, other = (self.outputs(device) for device in ("cuda", "cpu"))
        difference = float((own - other).norm() / other.norm())
        return require(difference <= SINGLE.norm, f"{training}; the saved model's outputs by {difference:.1e}")

    @torch.no_grad()
    def outputs(self, device: str) -> torch.Tensor:
        predictor = nlpexp.load(self.single, device=device)
        task, records = predictor.task, list(predictor.read(predictor.open(str(self.single / DEV_ROWS)), Findings()))
        task.inspect(records, Findings())
        batch = task.collate(list(task.encode(records, Findings()))[:4], None)
        return task.comparable(predictor.run(batch)).float().cpu()

    def resumed(self) -> str:
        """With dropout, in the default precision."""
        expected = weights(self.run("unbroken", "trainer.deterministic=true"))
        with suppress(Stopped):
            self.run("resumed", "trainer.deterministic=true", observer=_StopsHalfWay())
        require(len(updates(self.folder / "resumed")) == STEPS // 2, "the run did not stop")
        found = weights(self.run("resumed", "trainer.deterministic=true"))
        equal = sum(torch.equal(found[name], weight) for name, weight in expected.items())
        return require(equal == len(expected), f"{equal} of {len(expected)} tensors are equal bit for bit")

    def out_of_memory(self) -> str:
        memory = _SmallMemory()
        with torch.autograd.graph.saved_tensors_hooks(memory.keep, memory.use):
            run = self.run("split", *EXACT, observer=memory)
        require(memory.failures > 0, "memory never ran out")
        return f"split once; {compare(run, self.single, SINGLE)}"


def engine_trials(engine: str, scratch: Path) -> Trials:
    """Through the command line, in the default precision. With one GPU there is one process, which still uses NCCL."""
    nproc = min(2, torch.cuda.device_count() or 2)

    def trial() -> str:
        if engine.startswith("zero") and not version_of("deepspeed"):
            raise NotRun("DeepSpeed is not installed")
        own, folder = TaskTrials("tagging", scratch, scratch / engine), scratch / engine / "divided"
        given = [*own.overrides, "model.dropout=0", *ENGINES[engine], f"launcher.nproc={nproc}", f"run_dir={folder}"]
        result = subprocess.run([sys.executable, "-m", "nlpexp", "train", *given], capture_output=True, text=True)
        require(not result.returncode, result.stderr[-3000:])
        return compare(folder, own.run("local", "model.dropout=0"), HALF if torch.cuda.is_available() else SINGLE)

    yield f"{nproc} {'process' if nproc == 1 else 'processes'} against local", trial


def outcome(trial: Callable[[], str]) -> dict[str, Any]:
    started = time.monotonic()
    try:
        verdict, account = "passed", trial()
    except NotRun as reason:
        verdict, account = "not run", str(reason)
    except Exception as error:  # the report is for finding these
        verdict, account = "FAILED", str(error) if isinstance(error, Failed) else traceback.format_exc()
    return {"verdict": verdict, "account": account, "seconds": round(time.monotonic() - started, 1)}


def main(subject: str, scratch: Path) -> None:
    trials = TaskTrials(subject, scratch, scratch / subject) if subject in TASKS else engine_trials(subject, scratch)
    with (scratch / f"{subject}.jsonl").open("w", buffering=1) as results:
        for name, trial in trials:
            print(json.dumps({"trial": name} | outcome(trial)), file=results)


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
