"""Maps from labels to vocabulary tokens, given by the user or assigned from a search."""

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from nlpexp.errors import ConfigError, RunError, suggest
from nlpexp.io.files import read_json

WordMap = dict[str, str | list[str]]
SEARCH = "auto"


def read_word_map(choice: str | WordMap, presets: Mapping[str, WordMap]) -> dict[str, list[str]]:
    """`task.label_words` as label -> tokens. It may be a mapping, a preset's name or a JSON file."""
    table: Any = presets.get(choice) if isinstance(choice, str) else choice
    if table is None:
        if not Path(str(choice)).is_file():
            raise ConfigError(
                f"task.label_words={choice} is neither a preset nor a file. {suggest(str(choice), [SEARCH, *presets])}"
            )
        try:
            table = read_json(Path(str(choice)))
        except RunError as error:
            raise ConfigError(f"task.label_words: {error}") from error
    lists = {k: [v] if isinstance(v, str) else v for k, v in table.items()} if isinstance(table, dict) else {}
    if not lists or not all(isinstance(v, list) and v and all(isinstance(w, str) for w in v) for v in lists.values()):
        raise ConfigError(f'task.label_words={choice} must look like {{"LABEL": "word", "OTHER": ["a", "b"]}}.')
    return {str(label): words for label, words in lists.items()}


def words_for(labels: Sequence[str], table: Mapping[str, list[str]]) -> dict[str, list[str]]:
    """The labels come from the data, and the table may know more."""
    if missing := [label for label in labels if label not in table]:
        raise ConfigError(f"task.label_words has no word for {', '.join(missing)}. Add them, or use {SEARCH}.")
    return {label: table[label] for label in labels}


def token_ids(label: str, words: Sequence[str], tokenizer: Any) -> list[int]:
    """Each word must be a vocabulary entry, or become exactly one when it follows a space."""
    ids = []
    for word in words:
        entry = tokenizer.backend_tokenizer.token_to_id(word)
        pieces = [entry] if entry is not None else tokenizer.encode(f" {word}", add_special_tokens=False)
        if len(pieces) != 1 or pieces[0] in tokenizer.all_special_ids:
            raise ConfigError(
                f"task.label_words: '{word}' (for {label}) is not one ordinary token of {tokenizer.name_or_path}; it "
                f"becomes {tokenizer.convert_ids_to_tokens(pieces)}. Choose another word, or task.label_words=auto."
            )
        ids.append(pieces[0])
    return ids


def require_distinct(
    words: Mapping[str, Sequence[int]], tokenizer: Any, may_share: Collection[frozenset[str]] = ()
) -> None:
    owners: dict[frozenset[int], str] = {}
    for label, ids in words.items():
        other = owners.setdefault(frozenset(ids), label)
        if other != label and frozenset((other, label)) not in may_share:
            raise ConfigError(
                f"task.label_words gives {other} and {label} the same word "
                f"{tokenizer.convert_ids_to_tokens(list(ids))}, so they could never be told apart. Change one."
            )


def ordinary_tokens(tokenizer: Any) -> list[int]:
    """Ids of tokens that are made of letters. Reserved rows such as `[unused1]` are untrained and all alike."""
    special = set(tokenizer.all_special_ids)
    entries = sorted((id, token.lstrip("Ġ▁")) for token, id in tokenizer.get_vocab().items() if id not in special)
    return [id for id, text in entries if text.isalpha()]


def assign(
    rankings: Mapping[str, Sequence[int]], per_label: int, spare: Sequence[int], kept: Mapping[str, list[int]]
) -> dict[str, list[int]]:
    """Let the labels choose in the order given, never the same token twice. One left empty gets a spare token."""
    taken = {id for ids in kept.values() for id in ids}
    chosen = dict(kept)
    rankings = {label: ranking for label, ranking in rankings.items() if label not in kept}
    for label, ranking in rankings.items():
        chosen[label] = [id for id in dict.fromkeys(ranking) if id not in taken][:per_label]
        taken.update(chosen[label])
    left = (id for id in spare if id not in taken)
    for label, ids in chosen.items():
        if not ids:
            if (id := next(left, None)) is None:
                raise ConfigError(f"The vocabulary has no token left for the label {label}. Use task.head=linear.")
            ids.append(id)
    return chosen
