"""In release 1 every task had the members of all protocols, and switches. A class written for that works unchanged."""

import importlib
from abc import ABC
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Generic

from nlpexp.tasks import protocols as p

# Having one of these changes nothing until a member is overridden.
HARMLESS = (p.Learning, p.Labelled, p.Checking, p.SideFiles, p.OwnProcessor, p.OwnBackbone, p.Weighted)
HARMLESS += (p.Coupled, p.Predicting, p.Reviewed, p.Measurable)  # type: ignore[assignment]
BY_METHOD = {"graph": p.Traceable, "check_export": p.Exportable, "relate": p.Pooled, "link": p.Pooled}
BY_SWITCH = {
    "whole_input": (True, p.Pooled),
    "steady_calls": (False, p.Generating),
    "streams": (True, p.Streamed),
    "is_backbone": (True, p.Pretraining),
}
# A field's name chose the file formats.
FORMATS = {"tokens": "tagging", "audio": "speech", "title": "notes"}

HOMES = {name: own for own in (*HARMLESS, p.Pooled, p.Exportable, p.Traceable) for name in vars(own) if name[0] != "_"}


class Release1Task:
    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if not cls.__module__.startswith("nlpexp."):
            _adopt(cls)

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            if name in BY_SWITCH:
                value, protocol = BY_SWITCH[name]
                return isinstance(self, protocol) == value
            if name in HOMES and not isinstance(self, HOMES[name]):
                return getattr(HOMES[name].of(self), name)
            return object.__getattribute__(self, name)


def _adopt(task: Any) -> None:
    """Give a class the protocols whose members it has without inheriting them."""
    wanted = [protocol for name, protocol in BY_METHOD.items() if hasattr(task, name)]
    wanted += [protocol for name, (value, protocol) in BY_SWITCH.items() if getattr(task, name, None) == value]
    if wanted or any(hasattr(task, name) for name in HOMES):
        wanted += HARMLESS  # it may reach any of their members through super()
    if lacking := [protocol for protocol in dict.fromkeys(wanted) if not issubclass(task, protocol)]:
        last = [
            base for base in task.__bases__ if base in (ABC, Generic) or any(issubclass(own, base) for own in lacking)
        ]
        task.__bases__ = (*(base for base in task.__bases__ if base not in last), *lacking, *last)
    if "fields" in vars(task):
        task.fields = tuple(map(_with_formats, task.fields))


def _with_formats(field: Any) -> Any:
    if field.formats or field.name not in FORMATS:
        return field
    return replace(field, formats=importlib.import_module(f"nlpexp.tasks.{FORMATS[field.name]}.formats").FORMATS)
