"""What to export. This class is the `export` config node."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from nlpexp.errors import ConfigError, import_extra
from nlpexp.io import names
from nlpexp.io.files import writing
from nlpexp.io.owned import OwnFolder
from nlpexp.models.adapters import Adapter
from nlpexp.models.adapters.lowrank import PeftAdapter
from nlpexp.tasks.base import Task, overrides
from nlpexp.tasks.protocols import Exportable, Traceable


@dataclass(kw_only=True)
class Export:
    format: Literal["hf", "onnx", "peft"] | None = None
    quantize: Literal["int8"] | None = None
    output: str | None = None

    def destination(self, run: Path) -> Path:
        name = "-".join(filter(None, (self.format, self.quantize)))
        return Path(self.output) if self.output else run / "export" / name

    def idle_keys(self) -> dict[str, str]:
        return {} if self.format else {"output": "nothing is exported; add export=hf or export=onnx"}

    def is_done(self, run: Path) -> bool:
        return names.is_export(self.destination(run))

    def require_room(self, run: Path) -> None:
        """The folder is new, an earlier export, or holds only hidden files such as `.git`."""
        folder = self.destination(run)
        with writing(folder):
            manifest = folder / "nlpexp.json"
            was_broken_off = not manifest.exists() and manifest in OwnFolder(folder).files()
            is_taken = folder.exists() and (not folder.is_dir() or any(folder.glob("[!.]*")))
        if is_taken and not (names.is_export(folder) or was_broken_off):
            raise ConfigError(f"output={folder} holds other files, and is left as it is. Name a new folder.")

    def check(self, task: Task, adapter: Adapter) -> None:
        if self.quantize and self.format != "onnx":
            raise ConfigError(f"quantize={self.quantize} is for the onnx format only. Drop it, or export to onnx.")
        if self.format is None:
            return
        if not isinstance(task, Exportable):
            raise ConfigError(f"task={task.name} has no export to format={self.format}.")
        task.check_export(self.format)
        if self.format == "peft":
            _check_peft(task, adapter)
        if self.format == "onnx" and not isinstance(task, Traceable):
            raise ConfigError(f"task={task.name} has no export to format=onnx. Use format=hf.")
        if task.pretrained.linker:
            raise ConfigError(
                "This model links mentions and feeds in their neighbours, which no export can do. Use the run folder, "
                "or train on the base run's format=hf export, which is the plain encoder."
            )
        if task.pretrained.load_in_bits:
            raise ConfigError(
                "An export of a run with model.load_in_bits would not be the trained model. Train without it."
            )
        if self.format == "hf" and not adapter.mergeable:
            raise ConfigError(
                f"adapter={adapter.name} adds parts that plain transformers does not have, so it cannot be merged for "
                "format=hf. Export to onnx, or train with lora, dora, adalora, ia3 or full."
            )
        if self.format == "onnx":
            for module in ("onnxruntime", "onnxscript"):
                import_extra(module, extra="onnx", needed_by="format=onnx")


def _check_peft(task: Task, adapter: Adapter) -> None:
    if not overrides(task, Exportable.usage):  # only its example would show that peft gives the run's answers
        raise ConfigError(f"task={task.name} has no export to format=peft. Use format=hf.")
    if not isinstance(adapter, PeftAdapter):
        other = "hf" if adapter.mergeable else "onnx"
        raise ConfigError(
            f"peft cannot load what adapter={adapter.name} trains. Export to {other}, or train with lora, dora, "
            "adalora or ia3."
        )
    if task.pretrained.kept_tokens:
        raise ConfigError("This run has model.trim_vocabulary, which peft cannot do to its base. Use format=hf.")
    if task.pretrained.parent:
        raise ConfigError("The base model of this run is another run, which peft cannot load. Use format=hf.")
