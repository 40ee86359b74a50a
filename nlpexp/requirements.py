"""The packages that nlpexp needs."""

import importlib.metadata
import tomllib
from pathlib import Path

from packaging.requirements import Requirement

PROJECT = Path(__file__).parents[1] / "pyproject.toml"


def requirements() -> dict[str, list[Requirement]]:
    """By extra, and under "" those of the core. A checkout runs without being installed, so its own file counts."""
    if (
        PROJECT.is_file()
        and (project := tomllib.loads(PROJECT.read_text("utf-8")).get("project", {})).get("name") == "nlpexp"
    ):
        lists = {"": project["dependencies"], **project["optional-dependencies"]}
        return {extra: [Requirement(line) for line in lines] for extra, lines in lists.items()}
    listed = [Requirement(line) for line in importlib.metadata.requires("nlpexp") or ()]
    extras = importlib.metadata.metadata("nlpexp").get_all("Provides-Extra") or []
    return {"": [need for need in listed if not need.marker]} | {
        extra: [need for need in listed if need.marker and need.marker.evaluate({"extra": extra})] for extra in extras
    }
