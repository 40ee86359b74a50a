"""What a report calls its systems. A system's name is the settings that set it apart, and its label a short form."""

import re
from collections.abc import Mapping, Sequence
from string import ascii_uppercase

from nlpexp.errors import ConfigError, suggest

SHORT, LONGEST = 24, 40  # characters: names up to the first stay as they are, and labels over the second become letters
_SETTING = re.compile(r"(?:^| )([\w.]+)=")
_SAYS_LITTLE = re.compile(r"null|True|False|auto|none|[-\d.e]+|.{0,2}")


def matches(wanted: str, name: str) -> bool:
    """`lora`, `adapter=lora`, or several such, with commas or spaces between them."""
    parts = name.split()
    known = {*parts, *(part.partition("=")[2] for part in parts)}
    return wanted == name or all(known & _endings(part) for part in wanted.replace(",", " ").split())


def _endings(part: str) -> set[str]:
    """A name has only the end of a path or a hub id, and users give all that they swept."""
    key, sign, value = part.rpartition("=")
    steps = value.split("/")
    return {key + sign + "/".join(steps[start:]) for start in range(len(steps))}


def given_names(items: Sequence[str], key: str = "names") -> dict[str, str]:
    """What picks each label's system."""
    found = {}
    for item in items:
        label, _, wanted = (part.strip() for part in item.partition("="))
        if not (label and wanted) or label in found:
            raise ConfigError(f"{key}: write each as NAME=SYSTEM, with a name of its own, as in Ours=lora; not {item}.")
        found[label] = wanted
    return found


def require_known(what: str, wanted: str, names: Sequence[str]) -> None:
    if not any(matches(wanted, name) for name in names):
        raise ConfigError(f"{what} {wanted} is none of the systems. {suggest(wanted, names)}")


def labels(names: Sequence[str], given: Mapping[str, str]) -> list[str]:
    """For the systems of one table, all distinct."""
    found = list(names)
    if max(map(len, names)) > SHORT:
        found = list(map(_shortened, names))
        if len(set(found)) < len(found) or max(map(len, found)) > LONGEST:
            found = [f"System {ascii_uppercase[n % 26]}{n // 26 or ''}" for n in range(len(names))]
    for label, wanted in given.items():
        places = [index for index, name in enumerate(names) if matches(wanted, name)]
        if len(places) > 1:
            raise ConfigError(
                f"The name {label} fits both {names[places[0]]} and {names[places[1]]}. "
                "Give all that sets its system apart, with spaces between."
            )
        for place in places:
            found[place] = label
    return (
        found if len(set(found)) == len(found) else [a if a in given else b for a, b in zip(found, names, strict=True)]
    )


def _shortened(name: str) -> str:
    """A value stands alone where it speaks for itself, and else behind the last part of its key."""
    front, *rest = _SETTING.split(name)
    parts = [
        f"{key.rpartition('.')[2]}={value}" if _SAYS_LITTLE.fullmatch(value) else value
        for key, value in zip(rest[::2], rest[1::2], strict=True)
    ]
    return ", ".join(filter(None, [front, *parts]))
