"""The DeepSpeed settings of a run. Checking them does not import DeepSpeed."""

from pathlib import Path
from typing import Any

from nlpexp.config.trees import flatten
from nlpexp.errors import ConfigError, RunError
from nlpexp.io.files import read_json

# What decides the result has one home, the run's own config. A DeepSpeed file may say "auto" for these.
OWN_KEYS = {
    "train_batch_size": "trainer.batch_size",
    "train_micro_batch_size_per_gpu": "trainer.max_tokens",
    "gradient_accumulation_steps": "trainer.batch_size",
    "gradient_clipping": "trainer.clip",
    "optimizer": "optimizer",
    "scheduler": "scheduler",
    "fp16": "trainer.precision",
    "bf16": "trainer.precision",
    "torch_autocast": "trainer.precision",
}


def zero_config(stage: int, offload: bool, file: str | None) -> tuple[dict[str, Any], list[str]]:
    """The settings for `deepspeed.initialize`, and a warning for each of the file's that is overruled."""
    zero: dict[str, Any] = {"stage": stage}
    if offload:
        zero |= {"offload_optimizer": {"device": "cpu"}} | ({"offload_param": {"device": "cpu"}} if stage == 3 else {})
    if file is None:
        return {"zero_optimization": zero}, []
    try:
        given = read_json(Path(file))
    except RunError as error:
        raise ConfigError(f"launcher.config: {error}") from error
    if not isinstance(given, dict) or not isinstance(given.get("zero_optimization", {}), dict):
        raise ConfigError(
            f'launcher.config: {file} must hold an object such as {{"zero_optimization": {{"stage": 2}}}}.'
        )
    settings = {"zero_optimization": zero} | _without_auto({k: v for k, v in given.items() if k not in OWN_KEYS})
    if settings["zero_optimization"].setdefault("stage", stage) not in (1, 2, 3):
        raise ConfigError(
            f"launcher.config: zero_optimization.stage in {file} must be 1, 2 or 3. For 0, use launcher=ddp."
        )
    fixed = {key.partition(".")[0] for key, value in flatten(given) if value not in ("auto", False)}
    unused = [f"{key} in {file} is not used; {setting} decides it" for key, setting in OWN_KEYS.items() if key in fixed]
    return settings, unused


def _without_auto(tree: dict[str, Any]) -> dict[str, Any]:
    """Files written for the Hugging Face Trainer say "auto" where DeepSpeed's default will do."""
    return {
        key: _without_auto(value) if isinstance(value, dict) else value
        for key, value in tree.items()
        if value != "auto"
    }
