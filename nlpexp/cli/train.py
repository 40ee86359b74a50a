"""Train, select on dev, save, and score the saved model. The same command again resumes."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import yaml

from nlpexp.cli.arguments import override_parser
from nlpexp.cli.console import err, out, show_scores
from nlpexp.cli.export import show_comparison
from nlpexp.cli.jobs import submit
from nlpexp.data.files import read_json
from nlpexp.errors import Stopped, UserError, WorkerFailed
from nlpexp.runs import nodes
from nlpexp.runs.config import Config, compose
from nlpexp.studies.sweep import SweepJob, expand

if TYPE_CHECKING:
    from nlpexp.training.engines.base import EngineFactory
    from nlpexp.training.world import World


def main(arguments: Sequence[str]) -> None:
    parser = override_parser("train", __doc__)
    parser.add_argument("--multirun", "-m", action="store_true", help="run every combination of key=a,b,c")
    parser.add_argument("--cfg", "-c", choices=["job"], help="print the resolved config and stop")
    parser.add_argument("--resolve", action="store_true", help="implied by --cfg")
    options = parser.parse_intermixed_args(arguments)
    jobs = expand(options.overrides, options.config_dir) if options.multirun else []
    configs = [job.config for job in jobs] or [compose(options.overrides, options.config_dir)]
    if options.cfg:
        print(yaml.safe_dump_all(configs, allow_unicode=True, sort_keys=False), end="")
    elif jobs:
        _sweep(jobs)
    else:
        nodes.validate(configs[0], ["launcher"])  # the workers check the rest, and this process need not import it
        if _is_queued(configs[0]):
            _check(configs[0])
        _start(configs[0])()


def _is_queued(config: Config) -> bool:
    return nodes.build(config, "launcher").queues


def _check(config: Config) -> None:
    from nlpexp.runs.preparation import prepare

    prepare(config)
    nodes.build(config, "launcher")


def _start(config: Config) -> Callable[[], None]:
    finish = submit("train", config, config["launcher"])

    def finish_and_show() -> None:
        finish()
        show_scores(read_json(Path(config["run_dir"]) / "metrics.json"))
        out.print(f"Run folder: {config['run_dir']}")

    return finish_and_show if _is_queued(config) else finish


def work(config: Config, world: "World", engine: "EngineFactory") -> None:
    from nlpexp.cli.progress import ProgressBar
    from nlpexp.runs.training import train

    outcome = train(config, world, engine, [ProgressBar()])
    if world.is_main:
        if outcome.was_finished:
            out.print("This run is already finished, so there is nothing to do.")
        show_scores(outcome.metrics)
        if outcome.export:
            show_comparison(outcome.export)
        out.print(f"Run folder: {outcome.folder}")


def _sweep(jobs: list[SweepJob]) -> None:
    for job in jobs:
        try:
            _check(job.config)
        except UserError as error:
            raise type(error)(f"Nothing was started, because of the job {job.name}: {error}") from error
    failed = []
    started = [_start(job.config) for job in jobs]  # a queue gets them all at once
    for number, (job, finish) in enumerate(zip(jobs, started, strict=True), 1):
        err.print(f"Job {number} of {len(jobs)}: {job.name}", style="bold")
        try:
            finish()
        except Stopped:
            raise
        except Exception as error:
            failed.append(f"{job.name}: {error}")
            err.print(f"error: {failed[-1]}", style="red")
    if failed:
        raise WorkerFailed(f"{len(failed)} of {len(jobs)} jobs failed.\n" + "\n".join(failed))
