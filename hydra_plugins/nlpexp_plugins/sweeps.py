"""`hydra/sweeper=nlpexp` and `hydra/launcher=nlpexp`. Each also works with someone else's other half."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any

from hydra.core.config_store import ConfigStore
from hydra.core.utils import JobReturn
from hydra.plugins.launcher import Launcher
from hydra.plugins.sweeper import Sweeper
from hydra.types import HydraContext, TaskFunction
from omegaconf import DictConfig

if TYPE_CHECKING:
    from nlpexp.studies.running import Runner


def _runner() -> "Runner":
    from nlpexp.studies.application import RUNNER

    if (runner := RUNNER.get(None)) is None:
        raise RuntimeError("nlpexp's sweeper and launcher run nlpexp's own jobs only. Use `nlpexp train -m`.")
    return runner


class NlpexpLauncher(Launcher):
    """Checks the jobs, skips those that are finished, and gives each its own process and devices."""

    def setup(self, *, hydra_context: HydraContext, task_function: TaskFunction, config: DictConfig) -> None:
        self.context = hydra_context

    def launch(self, job_overrides: Sequence[Sequence[str]], initial_job_idx: int) -> Sequence[JobReturn]:
        return _runner().launch(self.context, job_overrides)


class NlpexpSweeper(Sweeper):
    """A grid or a search, whose jobs are all checked before the first starts."""

    def __init__(self, params: Any = None, max_batch_size: int | None = None) -> None:
        """The `params` are in the sweep already."""
        self._batch_size = max_batch_size

    def setup(self, *, hydra_context: HydraContext, task_function: TaskFunction, config: DictConfig) -> None:
        self._context, self._config = hydra_context, config

    def _launcher_for(self, task: TaskFunction) -> Launcher:
        from hydra.core.plugins import Plugins

        return Plugins.instance().instantiate_launcher(self._context, task, self._config)

    def sweep(self, arguments: list[str]) -> None:
        from nlpexp.studies.batches import Batches

        runner, settings = _runner(), _runner().sweep.settings
        settings.parallel = settings.parallel or self._batch_size
        if self._config.hydra.launcher._target_ == LauncherConf._target_:
            runner.run(partial(runner.local_pool, self._context))
            return
        # A search learns from each batch.
        size = settings.parallel or (1 if settings.search == "tpe" else None)
        runner.run(lambda _jobs, count: Batches(self._launcher_for, runner.frontend, size or count))


@dataclass
class LauncherConf:
    _target_: str = f"{__name__}.NlpexpLauncher"


@dataclass
class SweeperConf:
    _target_: str = f"{__name__}.NlpexpSweeper"
    params: dict[str, Any] = field(default_factory=dict)
    max_batch_size: int | None = None


ConfigStore.instance().store(group="hydra/launcher", name="nlpexp", node=LauncherConf, provider="nlpexp")
ConfigStore.instance().store(group="hydra/sweeper", name="nlpexp", node=SweeperConf, provider="nlpexp")
