"""Which of the packages that nlpexp needs are installed."""

import importlib.metadata

from nlpexp.requirements import requirements


def version_of(package: str) -> str | None:
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        return None


def lacking(extra: str) -> list[str]:
    found = ((need, version_of(need.name)) for need in requirements()[extra])
    return [
        need.name if version is None else f"{need.name}{need.specifier} (found {version})"
        for need, version in found
        if version is None or not need.specifier.contains(version, prereleases=True)
    ]
