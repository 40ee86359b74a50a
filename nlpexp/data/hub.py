"""A data set on the Hugging Face hub. This class is the `dataset=hub` config node."""

import hashlib
import uuid
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from nlpexp.data.cache import default_cache_dir
from nlpexp.data.cache_budget import note_use
from nlpexp.data.rows import Field, Row, Table
from nlpexp.data.sources import Source
from nlpexp.errors import ConfigError, DataError, suggest
from nlpexp.io.files import writing
from nlpexp.io.reads import note_read


@dataclass(kw_only=True)
class Hub(Source):
    """A data set that `datasets.load_dataset` can open. ClassLabel numbers are turned back into their names."""

    name: str | None = None
    subset: str | None = None
    revision: str | None = None
    train: str = "train"
    dev: str | None = "auto"
    """A split's name. `auto` takes the usual one if the data set has it."""
    test: str | None = "auto"

    def __post_init__(self) -> None:
        if not self.name:
            raise ConfigError("dataset=hub needs dataset.name=<hub id or folder>.")
        self._loaded: Any = None

    def tables(self, split: str, fields: Sequence[Field]) -> list[Table]:
        available, wanted, others = self._load(), getattr(self, split), []
        if wanted == "auto":
            usual = ("validation", "dev", "valid") if split == "dev" else ("test",)
            names = (stem + end for end in ("", "_matched") for stem in usual)
            wanted = next((name for name in names if name in available), None)
            others = [name for name in available if name != wanted and name.startswith(usual)]
            if others and wanted is None:
                raise DataError(
                    f"{self.name} has the splits {', '.join(others)}. Choose one, as in dataset.{split}={others[0]}."
                )
        if wanted is None:
            return []
        if wanted not in available:
            raise DataError(f"dataset.{split}: {self.name} has no split '{wanted}'. {suggest(wanted, available)}")
        data, source = available[wanted], f"{self.name}[{wanted}]"
        table = Table(source, list(data.column_names), dataset_rows(data, source, self.cache_dir))
        if others:
            table.remark(f"{wanted} is read, and {', '.join(others)} not; dataset.{split} chooses")
        return [table]

    def _load(self) -> Any:
        import datasets

        if self._loaded is None:
            note_read(Path(str(self.name)).rglob("*"))
            shown = not datasets.are_progress_bars_disabled()
            datasets.disable_progress_bars()
            try:
                self._loaded = datasets.load_dataset(self.name, self.subset, revision=self.revision)
            except Exception as error:  # the hub client, Arrow and the builders each raise their own
                raise DataError(
                    f"dataset.name={self.name} cannot be loaded: {str(error).splitlines()[0]} "
                    "Check the name, dataset.subset and the network."
                ) from error
            finally:
                if shown:
                    datasets.enable_progress_bars()
        return self._loaded


def _audio_path(value: dict[str, Any] | None, cache_dir: Path) -> str | None:
    """Audio that is stored in the table goes to a file, so that records need not hold it."""
    if value is None or value["bytes"] is None:
        return value and value["path"]  # type: ignore[return-value]
    path = cache_dir / "audio" / hashlib.sha256(value["bytes"]).hexdigest()
    note_use(cache_dir, path)
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        if not path.exists():
            scratch = path.with_suffix(f".{uuid.uuid4().hex}")  # every process of a run reads the rows
            scratch.write_bytes(value["bytes"])
            scratch.replace(path)
    return str(path)


def dataset_rows(data: Any, source: str, cache_dir: Path | None = None) -> Iterator[Row]:
    from datasets import Audio

    sounds = [column for column, feature in data.features.items() if isinstance(feature, Audio)]
    for column in sounds:
        data = data.cast_column(column, Audio(decode=False))  # its own decoding needs FFmpeg
    names = {
        column: labels
        for column, feature in data.features.items()
        if (labels := getattr(getattr(feature, "feature", feature), "names", None))
    }

    def spell(value: Any, labels: list[str]) -> Any:
        if isinstance(value, list):
            spelt = [spell(item, labels) for item in value]
            return None if spelt and not any(spelt) else spelt
        return labels[value] if value is not None and value >= 0 else None  # -1 marks a withheld label

    for number, values in enumerate(data, 1):
        values |= {column: _audio_path(values[column], cache_dir or default_cache_dir()) for column in sounds}
        yield Row(values | {column: spell(values[column], labels) for column, labels in names.items()}, source, number)
