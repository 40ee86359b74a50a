"""How a sentence encoder makes a vector of a text: the one reader and writer of a sentence-transformers folder."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from safetensors.torch import save_file
from torch import Tensor

from nlpexp.errors import ConfigError
from nlpexp.io.files import write_json
from nlpexp.models.sentence_encoders.files import SideFiles

MODULES, POOLING = "modules.json", "1_Pooling/config.json"
INPUT, USAGE = "sentence_bert_config.json", "config_sentence_transformers.json"

# Our name for each way to pool, with the library's: today's, and the flag of its versions up to 5.
MODES = {
    "mean": ("mean", "mean_tokens"),
    "first": ("cls", "cls_token"),
    "last": ("lasttoken", "lasttoken"),
    "max": ("max", "max_tokens"),
    "weighted_mean": ("weightedmean", "weightedmean_tokens"),
    "root_mean": ("mean_sqrt_len_tokens", "mean_sqrt_len_tokens"),
}
ACTIVATIONS = ("Identity", "Tanh", "ReLU", "GELU", "SiLU", "Sigmoid")
DOCUMENT_PROMPTS = ("document", "passage", "corpus")


@dataclass(frozen=True)
class Stage:
    """What follows the pooling: a dense layer in the folder `path`, or without one a normalisation."""

    path: str = ""
    inputs: int = 0
    outputs: int = 0
    bias: bool = True
    activation: str = "Identity"

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[\w-]*", self.path) or self.activation not in ACTIVATIONS:
            raise ValueError(f"{self.path} with {self.activation} is no stage that nlpexp knows")


@dataclass(frozen=True, kw_only=True)
class Recipe:
    pooling: str | None = "mean"
    """None for a kind that nlpexp does not have."""
    prompts: Mapping[str, str] = field(default_factory=dict)
    default_prompt: str = ""
    pools_prompt: bool = True
    stages: tuple[Stage, ...] = ()
    """Without a last normalisation, since every task compares directions."""
    lacking: str | None = None
    """A stage that nlpexp does not have. There are then no `stages`."""
    lower_case: bool = False
    max_length: int | None = None

    @property
    def document_prompt(self) -> str:
        return self.default_prompt or next(filter(None, map(self.prompts.get, DOCUMENT_PROMPTS)), "")

    @property
    def classification_prompt(self) -> str:
        return self.prompts.get("classification") or self.document_prompt

    def stages_after(self, pooling: str) -> tuple[tuple[Stage, ...], str | None]:
        """Those that suit the pooling in use, and the name of one that is left out."""
        if pooling == self.pooling:
            return self.stages, self.lacking
        return (), "Dense" if self.stages else self.lacking

    def pooling_and_prompts(self) -> "Recipe":
        return Recipe(pooling=self.pooling, prompts=self.prompts, default_prompt=self.default_prompt)


def read_recipe(files: SideFiles) -> Recipe | None:
    """None unless the checkpoint is a sentence encoder."""
    try:
        modules = [(entry["type"].rpartition(".")[2], entry.get("path", "")) for entry in files.json(MODULES) or ()]
        place = next((f"{path}/config.json" for kind, path in modules if kind == "Pooling"), POOLING)
        if not (pooling := files.json(place)):
            return None
        usage, given = files.json(USAGE) or {}, files.json(INPUT) or {}
        prompts = usage.get("prompts") or {}
        stages, lacking = _stages(modules, files)
        # From its version 6 on, the library keeps the length with the tokenizer.
        length = given.get("max_seq_length") or (files.json("tokenizer_config.json") or {}).get("model_max_length")
        return Recipe(
            pooling=_mode(pooling),
            prompts={name.lower(): text for name, text in prompts.items()},
            default_prompt=prompts.get(usage.get("default_prompt_name")) or "",
            pools_prompt=pooling.get("include_prompt", True),
            stages=stages,
            lacking=lacking,
            lower_case=bool(given.get("do_lower_case")),
            max_length=int(length) if length else None,
        )
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise ConfigError(
            f"The sentence-transformers files of {files.name} cannot be read: {error!r}. Mend them, or set "
            "model.recipe=none."
        ) from error


def _mode(settings: dict[str, Any]) -> str | None:
    flags = [key.removeprefix("pooling_mode_") for key, on in settings.items() if on is True and "mode_" in key]
    given = settings.get("pooling_mode") or flags or "mean"
    given = given if isinstance(given, str) else "+".join(given)
    return next((mode for mode, names in MODES.items() if given in names), None)


def _stages(modules: Sequence[tuple[str, str]], files: SideFiles) -> tuple[tuple[Stage, ...], str | None]:
    stages = []
    for kind, path in modules:
        if kind == "Normalize":
            stages.append(Stage())
        elif kind == "Dense" and (config := files.json(f"{path}/config.json")):
            activation = config.get("activation_function", "Tanh").rpartition(".")[2]
            if activation not in ACTIVATIONS or config.get("use_residual"):
                return (), kind
            sizes = config["in_features"], config["out_features"]
            stages.append(Stage(path, *sizes, config.get("bias", True), activation))
        elif kind not in ("Transformer", "Pooling", "Dropout"):
            return (), kind
    while stages and not stages[-1].path:
        stages.pop()
    return tuple(stages), None


def write_recipe(recipe: Recipe, width: int, weights: Mapping[str, dict[str, Tensor]], folder: Path) -> None:
    """Beside a model of transformers. `weights` has those of each dense stage, by its path."""
    modules = [("Transformer", ""), ("Pooling", POOLING.partition("/")[0])]
    flags = {f"pooling_mode_{flag}": mode == recipe.pooling for mode, (_, flag) in MODES.items()}
    write_json(folder / POOLING, {"word_embedding_dimension": width, **flags, "include_prompt": recipe.pools_prompt})
    for stage in (*recipe.stages, Stage()):
        modules.append(("Dense", stage.path) if stage.path else ("Normalize", f"{len(modules)}_Normalize"))
        if stage.path:
            config = {"in_features": stage.inputs, "out_features": stage.outputs, "bias": stage.bias}
            activation = {"activation_function": f"torch.nn.{stage.activation}"}
            write_json(folder / stage.path / "config.json", config | activation)
            save_file(weights[stage.path], folder / stage.path / "model.safetensors")
    entries = [
        {"idx": number, "name": str(number), "path": path, "type": f"sentence_transformers.models.{kind}"}
        for number, (kind, path) in enumerate(modules)
    ]
    write_json(folder / MODULES, entries)
    write_json(folder / INPUT, {"max_seq_length": recipe.max_length, "do_lower_case": recipe.lower_case})
    prompts = dict.fromkeys(("query", "document"), recipe.default_prompt)
    default = "document" if recipe.default_prompt else None
    write_json(folder / USAGE, {"prompts": prompts, "default_prompt_name": default, "similarity_fn_name": "cosine"})
