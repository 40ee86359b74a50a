"""Train, select on dev, save, and score the saved model. The same command again resumes."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import yaml

from nlpexp.cli import worker
from nlpexp.cli.arguments import override_parser
from nlpexp.cli.console import out, show_log, show_scores
from nlpexp.cli.export import show_comparison
from nlpexp.cli.jobs import submit
from nlpexp.cli.report import CHOICES, write_report
from nlpexp.data.files import read_json, write_json
from nlpexp.errors import UserError, WorkerFailed
from nlpexp.runs import nodes
from nlpexp.runs.config import Config, compose
from nlpexp.studies.sweep import Sweep

if TYPE_CHECKING:
    from nlpexp.training.engines.base import EngineFactory
    from nlpexp.training.world import World


def main(arguments: Sequence[str]) -> None:
    parser = override_parser("train", __doc__)
    parser.add_argument("--multirun", "-m", action="store_true", help="run every combination of key=a,b,c")
    parser.add_argument("--cfg", "-c", choices=["job"], help="print the resolved config and stop")
    parser.add_argument("--resolve", action="store_true", help="implied by --cfg")
    options = parser.parse_intermixed_args(arguments)
    sweep = Sweep(options.overrides, options.config_dir) if options.multirun else None
    if options.cfg:
        configs = [job.config for job in sweep.grid()] if sweep else [compose(options.overrides, options.config_dir)]
        print(yaml.safe_dump_all(configs, allow_unicode=True, sort_keys=False), end="")
    elif sweep:
        _run_sweep(sweep)
    else:
        config = compose(options.overrides, options.config_dir)
        nodes.validate(config, ["launcher"])  # the workers check the rest, and this process need not import it
        if _is_queued(config):
            from nlpexp.runs.preparation import check

            check(config)
        _start(config)()


def _is_queued(config: Config) -> bool:
    return nodes.build(config, "launcher").queues


def _start(config: Config, forked_worker: Callable[[str], None] | None = None) -> Callable[[], None]:
    finish = submit("train", config, config["launcher"], forked_worker)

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


def run_job(config: Config) -> None:
    """One job of a sweep, in its own process."""
    with show_log():
        _start(config, worker.forked)()


def _run_sweep(sweep: Sweep) -> None:
    from nlpexp.studies.report.grouping import TUNED
    from nlpexp.studies.running import Runner

    runner, settings = Runner(sweep, run_job), sweep.settings
    runner.run()
    searched = [own.key_or_group for own in sweep.swept if settings.search == "tpe"]
    tune = settings.tune or [*TUNED, *searched]
    write_json(sweep.folder / CHOICES, {"baseline": settings.baseline, "tune": tune})
    reasons = [f"{ending.job.name}: {ending.error}" for ending in runner.failures]
    try:
        write_report(sweep.folder, settings.baseline, tune)
    except UserError:
        if not reasons:  # else the failures are the cause, and the thing to tell
            raise
    if reasons:
        raise WorkerFailed("\n".join([f"{len(reasons)} of the jobs failed.", *reasons]))
