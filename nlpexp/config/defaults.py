"""The defaults: the package's YAML files. A run keeps a copy, so that its command means the same after an upgrade."""

import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from nlpexp.errors import RunError
from nlpexp.io.files import read_json

_PACKAGE = Path(__file__).parents[1]
# In a wheel the folder lies inside the package, and in a checkout beside it.
CONF = _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parent / "conf"

FILE = "defaults.json"
RELEASE_1 = Path(__file__).with_name("release_1_defaults.json")  # its runs kept no copy


@dataclass(frozen=True)
class Defaults:
    files: dict[str, str]
    """The text of each, by its path under `conf/`."""

    @classmethod
    @cache
    def today(cls) -> "Defaults":
        files = sorted(CONF.rglob("*.yaml"))
        return cls({file.relative_to(CONF).as_posix(): file.read_text(encoding="utf-8") for file in files})

    @classmethod
    def of_run(cls, folder: Path) -> "Defaults | None":
        """None if the file is damaged."""
        try:
            files = read_json(folder / FILE if (folder / FILE).exists() else RELEASE_1)
        except RunError:
            return None
        is_sound = isinstance(files, dict) and all(
            re.fullmatch(r"(\w[^/\\:]*/)*\w[^/\\:]*\.yaml", name) and isinstance(text, str)
            for name, text in files.items()
        )
        return cls(files) if is_sound else None

    @contextmanager
    def as_folder(self) -> Iterator[Path]:
        if self == Defaults.today():
            yield CONF
            return
        with tempfile.TemporaryDirectory(prefix="nlpexp-") as folder:
            for name, text in self.files.items():
                Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
                Path(folder, name).write_text(text, encoding="utf-8")
            yield Path(folder)


@cache
def shipped_classes() -> dict[str, str]:
    """The path of each class of nlpexp that today's defaults name, by the class's own name."""
    paths = re.findall(r"_target_: *(nlpexp\.[\w.]+)", "\n".join(Defaults.today().files.values()))
    return {path.rpartition(".")[2]: path for path in paths}


def located(path: str) -> str:
    """Where a class is today. One of nlpexp's may have moved since a run named it, but it keeps its name."""
    return shipped_classes().get(path.rpartition(".")[2], path) if path.startswith("nlpexp.") else path
