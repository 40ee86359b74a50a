"""Train, select on dev, save, and score the saved model. The same command again resumes."""

from collections.abc import Sequence

import yaml

from nlpexp.cli.arguments import override_parser
from nlpexp.cli.report import show_report
from nlpexp.cli.terminal import Terminal
from nlpexp.errors import WorkerFailed
from nlpexp.launch.training import train
from nlpexp.runs.spec import RunSpec
from nlpexp.runs.stored import resolve
from nlpexp.studies.running import Study, run_sweep
from nlpexp.studies.sweep import Sweep, as_folds


def main(arguments: Sequence[str]) -> None:
    parser = override_parser("train", __doc__)
    parser.add_argument("--multirun", "-m", action="store_true", help="run every combination of key=a,b,c")
    parser.add_argument("--cfg", "-c", choices=["job"], help="print the resolved config and stop")
    parser.add_argument("--resolve", action="store_true", help="implied by --cfg")
    options = parser.parse_intermixed_args(arguments)
    spec = None if options.multirun else resolve(options.overrides, options.config_dir)
    if spec is None or spec.is_many_folds:
        sweep = (as_folds if spec else Sweep)(options.overrides, options.config_dir)
        if options.cfg:
            _show_configs([job.spec for job in sweep.grid()])
        else:
            _show_study(run_sweep(sweep, Terminal()))
    elif options.cfg:
        _show_configs([spec])
    elif outcome := train(spec, terminal := Terminal()):
        terminal.conclude(outcome)


def _show_configs(specs: Sequence[RunSpec]) -> None:
    print(yaml.safe_dump_all([spec.config for spec in specs], allow_unicode=True, sort_keys=False), end="")


def _show_study(study: Study) -> None:
    if study.report:
        show_report(study.folder, study.report)
    if reasons := [f"{ending.job.name}: {ending.error}" for ending in study.failures]:
        raise WorkerFailed("\n".join([f"{len(reasons)} of the jobs failed.", *reasons]))
