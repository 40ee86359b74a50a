"""Command-line overrides, made acceptable to Hydra's grammar.

The grammar rejects Chinese, `=` and brackets in a value, and reads a comma as a sweep. Values are quoted for it here,
so that a path works as it was typed.
"""

import re
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException

from nlpexp.errors import ConfigError

# A folder may be called 2024 or true.
TEXT_KEYS = {"run_dir", "cache_dir", "model.name", "dataset.train", "dataset.dev", "dataset.test", "hydra.sweep.dir"}
TEXT_KEYS |= {"init_from", "teacher", "dataset.unlabelled", "task.lexicon", "task.language_model"}
TEXT_KEYS |= {f"dataset.{key}" for key in ("pairs", "dev_pairs", "test_pairs", "interactions", "triples", "types")}
TEXT_KEYS |= {"hydra.run.dir", "hydra.sweep.subdir"}
PATH_KEYS = {key for key in TEXT_KEYS if not key.startswith("hydra.")} | {"dataset.name", "launcher.config"}
PATH_KEYS |= {"task.label_words", *(f"dataset.{key}" for key in ("vectors", "pagerank", "entity_ids", "relation_ids"))}
# A label may be called 1e3 or 007. Other numbers stay numbers, as stored configs have them.
LABEL_KEYS = {"task.positive_label", "task.classes", "task.ignore_labels", "dataset.dev_values", "dataset.test_values"}
_CODE = re.compile(r"(?<![^\[,])(\d+[eE]\d+|\d+(?:_\d+)+)(?![^\],])")


def key_of(override: str) -> str:
    return override.partition("=")[0].lstrip("+~")


def quote(override: str, *, sweep: bool) -> str:
    key, equals, value = override.partition("=")
    if not _parses(key if key.startswith("~") else f"{key}=x") or not (equals or key.startswith("~")):
        raise ConfigError(f"'{override}' is not an override. Write key=value, as in trainer.epochs=3.")
    if not equals:
        return override
    if key_of(override) in LABEL_KEYS and not {"'", '"'} & set(value):
        value = _CODE.sub(r"'\1'", value)
    if key_of(override).startswith("hydra.sweeper.params."):  # its value is a sweep's text
        return override if value[:1] in "'\"" else f"{key}={QuotedString(value, Quote.single).with_quotes()}"
    parts = split_items(value) if sweep else [value]
    return f"{key}=" + ",".join(_quote_value(part, text=key_of(override) in TEXT_KEYS, sweep=sweep) for part in parts)


def as_text(value: object) -> str:
    """A value that Hydra takes letter for letter."""
    return QuotedString(str(value).replace("${", r"\${"), Quote.single).with_quotes()


def typed_value(key: str, value: str) -> Any:
    """As Hydra reads it."""
    return OverridesParser.create().parse_override(quote(f"{key}={value}", sweep=False)).value()


def _quote_value(value: str, *, text: bool, sweep: bool = False) -> str:
    if value.startswith("[") and value.endswith("]") and _closes_at_end(value):
        items = split_items(value[1:-1]) if value[1:-1].strip() else []
        return "[" + ",".join(_quote_value(item.strip(), text=text) for item in items) + "]"
    if value.startswith("{") and value.endswith("}") and _closes_at_end(value) and ":" in value:
        pairs = [item.partition(":") for item in split_items(value[1:-1])]
        mapping = "{" + ",".join(f"{k.strip()}:{_quote_value(v.strip(), text=text)}" for k, _, v in pairs) + "}"
        if _parses(f"k={mapping}"):
            return mapping
    is_plain = (
        not text or value == "null" or value[:1] in "'\"" or "${" in value or (sweep and value.startswith("choice("))
    )
    if is_plain and _parses(f"k={value}", sweep=sweep):
        return value
    return QuotedString(value, Quote.single).with_quotes()


def _parses(override: str, *, sweep: bool = False) -> bool:
    try:
        return not OverridesParser.create().parse_override(override).is_sweep_override() or sweep
    except HydraException:
        return False


def _depths(value: str) -> list[int]:
    """How deep in brackets or quotes each character lies. A quote counts only at the start of an item."""
    depths, depth, open_quote = [], 0, ""
    for index, char in enumerate(value):
        if open_quote:
            open_quote = "" if char == open_quote and value[index - 1] != "\\" else open_quote
        elif char in "'\"" and value[:index].rstrip()[-1:] in ("", ",", "[", "(", ":"):
            open_quote = char
        else:
            depth += (char in "[{(") - (char in "]})")
        depths.append(depth + bool(open_quote))
    return depths


def _closes_at_end(value: str) -> bool:
    return all(depth > 0 for depth in _depths(value)[:-1])


def split_items(value: str) -> list[str]:
    cuts = [index for index, depth in enumerate(_depths(value)) if value[index] == "," and depth <= 0]
    return [value[start + 1 : end] for start, end in zip([-1, *cuts], [*cuts, len(value)], strict=True)]
