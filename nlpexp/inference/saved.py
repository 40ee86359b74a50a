"""The `model/` folder.

    nlpexp.json            format version; task, adapter and base model with their settings; the data set's columns
    weights.safetensors    the trained weights only
    base/                  the base model's config and tokenizer
    parent/                if the base model is another run, a copy of that run's `model/`

Loading runs no code from the folder: it holds JSON and safetensors, and may only name classes that are installed.
"""

import hashlib
import importlib
import importlib.util
import logging
import shutil
import sys
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, TypeVar, cast

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file

import nlpexp
from nlpexp.config import migration
from nlpexp.config.defaults import located
from nlpexp.config.nodes import argument_problems
from nlpexp.data.rows import Choice
from nlpexp.errors import ConfigError, RunError, suggest
from nlpexp.inference.assembly import assemble, has_base, load_backbone, load_weights
from nlpexp.io.files import read_json, write_json
from nlpexp.io.owned import OwnFolder
from nlpexp.io.reads import note_read
from nlpexp.models.adapters import Adapter
from nlpexp.models.adapters.base import Weights
from nlpexp.models.pretrained import Parent, Pretrained
from nlpexp.models.process_state import preserving_process_state
from nlpexp.tasks.base import Task, TaskModel
from nlpexp.tasks.protocols import Exportable
from nlpexp.training.choices import Precision
from nlpexp.training.precision import DTYPES, compute_type

log = logging.getLogger(__name__)

T = TypeVar("T")

FORMAT_VERSION = 1
MANIFEST = "nlpexp.json"
WEIGHTS = "weights.safetensors"
PARENT = "parent"


def save_model(
    run: OwnFolder,
    task: Task,
    adapter: Adapter,
    weights: Weights,
    *,
    base_digest: str | None,
    columns: Mapping[str, Choice],
    reading: Mapping[str, str],
    trained_in: Mapping[str, Any] | None = None,
) -> None:
    pretrained = task.pretrained
    adapter, weights = adapter.for_saving(weights)
    local = Path(pretrained.name)
    manifest = {
        "format_version": FORMAT_VERSION,
        migration.KEY: migration.VERSION,
        "nlpexp_version": nlpexp.__version__,
        "task": _described(task) | {"state": task.state()},
        "adapter": _described(adapter),
        "base": {
            "name": PARENT if pretrained.parent else str(local.resolve()) if local.is_dir() else pretrained.name,
            "is_run": bool(pretrained.parent),
            "revision": pretrained.commit(),
            "digest": base_digest,
            "load_in_bits": pretrained.load_in_bits,
            "fast_paths": pretrained.fast_paths,
            "length": task.limit if pretrained.own_length and not task.max_length else None,
        },
        "columns": columns,
        "reading": reading,
        "trained_in": trained_in,
    }
    with run.staged(run.path / "model") as partial:
        write_json(partial / MANIFEST, manifest)
        save_file(weights, partial / WEIGHTS)
        pretrained.config.save_pretrained(partial / "base")
        task.save_processor(partial / "base")
        if pretrained.parent:
            unneeded = shutil.ignore_patterns(WEIGHTS) if base_digest is None else None
            shutil.copytree(pretrained.parent.folder, partial / PARENT, ignore=unneeded)


def _described(node: Any) -> dict[str, Any]:
    return {"class": f"{type(node).__module__}.{type(node).__qualname__}", "settings": asdict(node)}


@dataclass
class SavedModel:
    folder: Path
    manifest: dict[str, Any]
    task: Task
    adapter: Adapter

    @classmethod
    @preserving_process_state()
    def open(cls, run: Path, base: str | None = None, settings: dict[str, Any] | None = None) -> "SavedModel":
        """Everything but the weights. `run` is a run folder, its `model/`, or an export.

        `settings` changes those of the task that training does not depend on.
        """
        folder = next((place for place in (run / "model", run) if (place / MANIFEST).is_file()), None)
        if folder is None:
            unfinished = (run / "config.yaml").exists()
            advice = "Its training has not finished; run that command again." if unfinished else "Name a run folder."
            raise RunError(f"{run} holds no saved model. {advice}")
        note_read(file for place in (run, folder) for file in OwnFolder(place).files())
        manifest = read_json(folder / MANIFEST)
        try:
            if "unselected" in manifest:  # release 2 saved the last weights before it judged them
                raise RunError(f"{run} holds no saved model. Its training has not finished; run that command again.")
            if manifest["format_version"] > FORMAT_VERSION:
                raise RunError(
                    f"{folder} has format version {manifest['format_version']}, and this nlpexp reads up to "
                    f"{FORMAT_VERSION}. Upgrade nlpexp."
                )
            version = migration.version_of(manifest)
            task = _rebuild(manifest["task"], version, Task, run)  # type: ignore[type-abstract]
            adapter = _rebuild(manifest["adapter"], version, Adapter, run)  # type: ignore[type-abstract]
            origin = manifest["base"]
            if "export" in manifest:  # its config and tokenizer, and any weights for transformers, lie at the top
                pretrained = Pretrained(name=str(folder), padding_free=False)
                pretrained.is_export = True
            elif origin.get("is_run"):
                pretrained = Pretrained(name=str(folder / PARENT))
                if not (folder / PARENT / MANIFEST).is_file():
                    raise RunError(f"{folder / PARENT} is missing. Copy the whole folder again.")
                cls.open(folder / PARENT, base).serve_as_base_of(pretrained)
            else:
                revision = None if base else origin["revision"]
                pretrained = Pretrained(
                    name=base or origin["name"], revision=revision, load_in_bits=origin.get("load_in_bits")
                )
            home = folder if "export" in manifest else folder / "base"
            if not (home / "config.json").is_file():
                raise RunError(f"{home / 'config.json'} is missing. Copy the whole folder again.")
            pretrained.config_from, pretrained.fast_paths = str(home), origin.get("fast_paths", True)
            pretrained.stored_length = origin.get("length")
            task = restored(task, pretrained, manifest["task"]["state"], settings or {}, adapter.extra_tokens)
        except (KeyError, TypeError) as error:
            raise RunError(f"{folder / MANIFEST} is damaged: {error!r}. Copy the folder again.") from error
        return cls(folder, manifest, task, adapter)

    @property
    def export_format(self) -> str | None:
        return self.manifest.get("export", {}).get("format")

    def dtype(self, precision: Precision, device: torch.device) -> torch.dtype:
        """`auto` follows a CPU if training's did. Else it is the run's own on its kind of device, or fp32."""
        if precision not in ("auto", *DTYPES):
            raise ConfigError(f"precision={precision} is not known. {suggest(str(precision), ['auto', *DTYPES])}")
        if precision != "auto":
            return compute_type(precision, device, "precision")
        trained_in = self.manifest.get("trained_in") or {}
        if self.export_format == "onnx":
            return torch.float32
        if trained_in.get("was_auto") and device.type == "cpu":
            return compute_type("auto", device, "precision", self.task.pretrained.config)
        if trained_in.get("device") == device.type:
            with suppress(ConfigError):  # an older card, without bf16
                return compute_type(trained_in["precision"], device, "precision")
        return torch.float32

    def weights_digest(self) -> str:
        try:
            with (self.folder / WEIGHTS).open("rb") as stream:
                return hashlib.file_digest(stream, "sha256").hexdigest()
        except OSError as error:
            raise RunError(f"{self.folder / WEIGHTS} is missing or damaged: {error}") from error

    def weights(self) -> Weights:
        """The trained ones."""
        try:
            weights = load_file(self.folder / WEIGHTS)
        except (OSError, SafetensorError) as error:
            raise RunError(f"{self.folder / WEIGHTS} is missing or damaged: {error}") from error
        if broken := next((key for key, weight in weights.items() if not weight.isfinite().all()), None):
            raise RunError(
                f"{self.folder} has diverged: {broken} is not finite. Train again with a lower optimizer.lr."
            )
        return weights

    def serve_as_base_of(self, pretrained: Pretrained) -> None:
        def weights() -> tuple[Weights, dict[str, Weights]]:
            backbone = self.load().backbone
            self.adapter.merge(backbone)
            return backbone.model.state_dict(), {name: insert.state_dict() for name, insert in backbone.inserts.items()}

        pretrained.parent = Parent(self.folder, self.task.extension(), self.weights_digest, weights)
        pretrained.config_from = pretrained.config_from or str(self.folder / "base")

    def load(self, *, sharded: bool = False) -> TaskModel:
        if self.export_format == "hf":
            model = self.task.build(load_backbone(self.task, sharded=sharded)).eval()
            cast(Exportable, self.task).read_plain(model, self.folder)
            return model
        name, needs_base = self.task.pretrained.name, self.manifest["base"]["digest"] is not None
        weights = self.weights()
        if needs_base and Path(name).is_absolute() and not Path(name).is_dir():
            raise RunError(
                f"{self.folder} was trained on the model in {name}, which is gone. Give its new place as base=."
            )
        backbone = load_backbone(self.task, pretrained_weights=needs_base, sharded=sharded)
        model = assemble(self.task, self.adapter, backbone)
        load_weights(model, weights, str(self.folder / WEIGHTS))
        if needs_base and not has_base(model, self.manifest["base"]["digest"]):
            raise RunError(f"{name} is not the model that {self.folder} was trained on. Give the right one as base=.")
        return model


def restored(task: Task, base: Pretrained, state: dict[str, Any], settings: dict[str, Any], extra_tokens: int) -> Task:
    """Ready to predict, with the user's `settings` in place of the stored ones."""
    adjustable = task.adjustable
    for key in settings.keys() - set(adjustable):
        free = ", ".join(f"task.{name}" for name in adjustable) or "none"
        raise ConfigError(f"task.{key} cannot be changed in a saved run. These can: {free}.")
    if problems := argument_problems(type(task), asdict(task) | settings, "task."):
        raise ConfigError(" ".join(problems))
    task = replace(task, **settings)
    task.bind(base, extra_tokens)
    task.load_state(state)
    task.readjust(settings)
    for key in settings:
        if reason := task.idle_keys().get(key):
            log.warning("task.%s has no effect: %s", key, reason)
    return task


def _rebuild(entry: dict[str, Any], version: int, kind: type[T], run: Path) -> T:
    module_name, _, class_name = located(entry["class"]).rpartition(".")
    if module_name not in sys.modules and not _may_import(module_name, run):
        raise RunError(f"{run} needs the class {entry['class']}. Install its module, or put it on PYTHONPATH.")
    try:
        found = getattr(importlib.import_module(module_name), class_name, None)
    except ImportError as error:
        raise RunError(f"{run} needs the class {entry['class']}, which cannot be imported: {error}") from error
    if not (isinstance(found, type) and issubclass(found, kind)):
        raise RunError(f"{run} names {entry['class']}, which is not a {kind.__name__}.")
    if problems := argument_problems(found, entry["settings"], f"{kind.__name__.lower()}."):
        raise RunError(f"{run} has settings that this nlpexp does not know: {' '.join(problems)}")
    return found(**migration.migrated(entry["settings"], found, version))


def _may_import(module: str, run: Path) -> bool:
    """Importing runs code, so admit neither a module that came with the folder nor one that is a program."""
    top, *rest = module.split(".")
    if not top.isidentifier() or top in sys.stdlib_module_names or "__main__" in rest:
        return False
    if top == "nlpexp":
        return True
    spec = importlib.util.find_spec(top)
    places = [*(spec.submodule_search_locations or [spec.origin or ""])] if spec else []
    root = run.resolve().parent if run.resolve().name == "model" else run.resolve()
    paths = [Path(place).resolve() for place in places if place]
    return bool(paths) and not any(path.is_relative_to(root) or root.is_relative_to(path) for path in paths)
