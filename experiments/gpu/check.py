"""Prove this host: `make gpu-check`. It needs no network, and ends within ten minutes."""

import argparse
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import torch

from experiments.gpu.models import TASKS, overrides_of, write_models
from experiments.gpu.timing import TIMED
from experiments.gpu.trials import ENGINES
from nlpexp.config.stored import resolve
from nlpexp.io.files import write_text
from nlpexp.runs.diagnosis import diagnose

TITLE = "# nlpexp on this host"
GIB_A_PROCESS, CORES_A_PROCESS = 12, 3


@dataclass
class Result:
    subject: str
    trial: str
    verdict: str
    account: str
    seconds: float


@dataclass
class Runner:
    scratch: Path
    deadline: float
    threads: int

    def __call__(self, module: str, subject: str) -> list[Result]:
        """The module writes a result on each line of a file, so that those before a crash are kept."""
        started, name = time.monotonic(), subject if module == "trials" else f"{module}-{subject}"
        command = [sys.executable, "-m", f"experiments.gpu.{module}", subject, str(self.scratch)]
        # cuBLAS reads this at its first product, and only some of a process's runs are deterministic.
        variables = {"CUBLAS_WORKSPACE_CONFIG": ":4096:8", **os.environ, "OMP_NUM_THREADS": str(self.threads)}
        log, file = self.scratch / f"{name}.log", self.scratch / f"{name}.jsonl"
        with log.open("w") as stream:
            process = subprocess.Popen(command, stdout=stream, stderr=stream, env=variables, start_new_session=True)
        try:
            problem = process.wait(max(0, self.deadline - started)) and f"status {process.returncode}"
        except subprocess.TimeoutExpired:
            problem = "out of time; --minutes allows more"
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
        results = (
            [Result(subject, **json.loads(line)) for line in file.read_text().splitlines()] if file.exists() else []
        )
        if problem:
            account = f"{log.read_text(errors='replace')[-3000:]}\n{problem}"
            results.append(Result(subject, f"the rest of its {module}", "FAILED", account, time.monotonic() - started))
        for own in results:
            print(f"{own.verdict:8} {subject}, {own.trial}: {_last_line(own.account)}", flush=True)
        return results


def _last_line(account: str) -> str:
    return account.strip().rpartition("\n")[2]


def side_by_side() -> int:
    if not torch.cuda.is_available():
        return torch.get_num_threads()
    room = int(torch.cuda.get_device_properties(0).total_memory / 2**30 / GIB_A_PROCESS)
    return max(1, min(room, torch.get_num_threads() // CORES_A_PROCESS))


def report(opening: str, closing: str, results: list[Result], host: dict[str, dict[str, str]]) -> Iterator[str]:
    yield from (
        TITLE,
        "",
        opening,
        "",
        closing,
        "",
        "| Of | Trial | Verdict | Found | Seconds |",
        "|---|---|---|---|---|",
    )
    for own in results:
        found = _last_line(own.account).replace("|", "\\|")
        yield f"| {own.subject} | {own.trial} | {own.verdict} | {found} | {own.seconds:.0f} |"
    for title, lines in host.items():
        yield from ("", f"## {title}", "", *(f"- {name}: {text}" for name, text in lines.items()))
    for own in (own for own in results if own.verdict == "FAILED"):
        yield from ("", f"## {own.subject}, {own.trial}", "", *(f"    {line}" for line in own.account.splitlines()))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, default=Path("gpu-check.md"))
    parser.add_argument("--only", action="append", choices=[*TASKS, *ENGINES, "timing"])
    parser.add_argument("--minutes", type=float, default=9.5, help="what has not ended by then has failed")
    parser.add_argument("--real-size", action="store_true", help="on a CPU too")
    options, started, has_gpu = parser.parse_args(), time.monotonic(), torch.cuda.is_available()
    if options.output.exists() and not options.output.read_text(errors="replace").startswith(TITLE):
        parser.error(f"{options.output} is not a report of this check. Name another --output.")
    small, chosen = not (has_gpu or options.real_size), options.only or [*TASKS, *ENGINES, "timing"]
    size = f"Random models, {'small' if small else 'of real size'}"
    opening = (
        f"{size}, on {torch.cuda.device_count()} x {torch.cuda.get_device_name()}."
        if has_gpu
        else f"NO GPU IS VISIBLE, so this proves nothing about one. {size}, on the CPU."
    )
    print(opening, flush=True)
    with tempfile.TemporaryDirectory(prefix="nlpexp-gpu-") as folder:
        scratch, deadline, count = Path(folder), started + 60 * options.minutes, side_by_side()
        (scratch / "models").mkdir()
        write_models(scratch / "models", small=small)
        host = diagnose(resolve(overrides_of("tagging", scratch / "models")))
        run = Runner(scratch, deadline, max(1, torch.get_num_threads() // count))
        with ThreadPoolExecutor(count) as pool:
            parts = list(pool.map(lambda own: run("trials", own), [own for own in chosen if own != "timing"]))
        alone = Runner(scratch, deadline, torch.get_num_threads())
        parts += [alone("timing", task) for task in TIMED if "timing" in chosen]
    results = [own for part in parts for own in part]
    counts = {kind: sum(own.verdict == kind for own in results) for kind in ("passed", "FAILED", "not run", "timed")}
    closing = (
        f"{', '.join(f'{n} {kind.lower()}' for kind, n in counts.items())}, in {time.monotonic() - started:.0f} s."
    )
    write_text(options.output, "\n".join(report(opening, closing, results, host)) + "\n")
    print(closing, f"The report is in {options.output}.")
    return int(counts["FAILED"] > 0)


if __name__ == "__main__":
    sys.exit(main())
