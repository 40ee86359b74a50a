"""Train, select on dev, save, and score the saved model. The same command again resumes."""

import argparse
import os
import re
from collections.abc import Sequence
from typing import Any

import yaml
from omegaconf import OmegaConf

from nlpexp.cli.arguments import config_files, override_parser
from nlpexp.cli.commands.report import show_report
from nlpexp.cli.terminal import Terminal
from nlpexp.config.compose import Composed, hydra_node
from nlpexp.config.nodes import own_keys
from nlpexp.config.spec import RunSpec
from nlpexp.config.stored import Command, meant_by
from nlpexp.errors import ConfigError, WorkerFailed, suggest
from nlpexp.io.environment import environment
from nlpexp.launch.hydra_job import hydras_logging
from nlpexp.studies.application import run_hydra, run_one, run_sweep, understand
from nlpexp.studies.running import Study
from nlpexp.studies.sweep import Sweep

INFO = ["all", "config", "defaults", "defaults-tree", "plugins", "searchpath"]


def _parser() -> argparse.ArgumentParser:
    parser = override_parser("train", __doc__)
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--multirun", "-m", action="store_const", const=True, help="run every combination of key=a,b,c")
    mode.add_argument("--run", "-r", dest="multirun", action="store_const", const=False, help="one run")
    parser.add_argument("--cfg", "-c", choices=["job", "hydra", "all"], help="print the config and stop")
    parser.add_argument("--package", "-p", help="with --cfg: only this part")
    parser.add_argument("--resolve", action="store_true", help="with --cfg: fill in every ${...}")
    parser.add_argument("--info", "-i", nargs="?", const="all", choices=INFO, help="print how Hydra composes it")
    parser.add_argument("--shell-completion", "-sc", action="store_true", help='eval "$(nlpexp -sc install=bash)"')
    parser.add_argument("--hydra-help", action="store_true", help="Hydra's own groups and flags")
    return parser


def main(arguments: Sequence[str]) -> None:
    options = _parser().parse_intermixed_args(arguments)
    files = config_files(options)
    if options.package and not options.cfg:
        raise ConfigError("--package is for --cfg. Add --cfg job.")
    if options.shell_completion:
        return _complete(options)
    if options.hydra_help:
        return run_hydra(files, ["--hydra-help"])
    meant = understand(options.overrides, files, multirun=options.multirun)
    composed = (meant.first if isinstance(meant, Sweep) else meant).composed
    if options.info:
        with hydras_logging(composed.whole):
            run_hydra(files, [*composed.overrides, f"--info={options.info}"])
    elif options.cfg:
        _show_configs(meant, options)
    elif isinstance(meant, Sweep):
        _show_study(run_sweep(meant, Terminal()))
    elif outcome := run_one(meant, terminal := Terminal()):
        terminal.conclude(outcome)
    return None


def _complete(options: argparse.Namespace) -> None:
    if len(options.overrides) != 1 or not re.fullmatch(r"(install|uninstall|query)=\w+", options.overrides[0]):
        raise ConfigError("--shell-completion takes install=bash, or zsh or fish.")
    line = re.sub(r"^(\s*\S*nlpexp) +[a-z]+ ", r"\1 ", os.environ.get("COMP_LINE", ""))  # Hydra knows no commands
    with environment(COMP_LINE=line):
        try:
            run_hydra(config_files(options), ["--shell-completion", *options.overrides])
        except ValueError as error:
            raise ConfigError(" ".join(str(error).split())) from error


def _shown(spec: RunSpec, composed: Composed, options: argparse.Namespace) -> Any:
    """nlpexp's own keys are always resolved, as the run will have them."""
    raw: Any = OmegaConf.to_container(composed.whole)
    config = {} if options.cfg == "hydra" else dict(spec.config)
    config |= {} if options.resolve else {key: raw[key] for key in own_keys(config) if key in raw}
    if options.cfg != "job":
        config = {"hydra": hydra_node(composed, spec.folder, resolve=options.resolve)} | config
    if options.package in (None, "_global_"):
        return config
    for name in options.package.split("."):
        if not isinstance(config, dict) or name not in config:
            hint = suggest(name, config) if isinstance(config, dict) else "Check it."
            raise ConfigError(f"--package {options.package} is not in --cfg {options.cfg}. {hint}")
        config = config[name]
    return config


def _show_configs(meant: Command | Sweep, options: argparse.Namespace) -> None:
    if isinstance(meant, Sweep):
        jobs = [] if meant.is_foreign else [(job.spec, job.composed) for job in meant.grid() if job.composed]
        jobs = jobs or [(meant.first.today, meant.first.composed)]
    else:
        jobs = [(meant_by(meant), meant.composed)]
    parts = [_shown(spec, composed, options) for spec, composed in jobs]
    if options.package and isinstance(parts[0], dict | list):
        print(f"# @package {options.package}")
    print(yaml.safe_dump_all(parts, allow_unicode=True, sort_keys=False).removesuffix("...\n"), end="")


def _show_study(study: Study) -> None:
    if study.report:
        show_report(study.folder, study.report)
    if reasons := [f"{ending.job.name}: {ending.error}" for ending in study.failures]:
        raise WorkerFailed("\n".join([f"{len(reasons)} of the jobs failed.", *reasons]))
