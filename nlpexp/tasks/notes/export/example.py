"""Labels the notes of a file, ranks them against each other, and prints the rows of `nlpexp predict` as JSON Lines.

python example.py FILE
"""

from collections.abc import Iterator
from functools import cache
from typing import Any

import numpy as np
import torch
import transformers
from safetensors.numpy import load_file

from nlpexp.data.rows import Row
from nlpexp.models.decoding.sampling import sampling_by_row
from nlpexp.models.sentence_encoders.pooling import Pooling
from nlpexp.tasks.notes.methods.decoding import AnswerDecoder
from nlpexp.tasks.notes.prompts import Prompts, Texts, Wording
from nlpexp.tasks.notes.ranking import LENDERS, SHARPNESS, Ranker
from nlpexp.tasks.notes.records import Content, Note, read_note
from nlpexp.tasks.standalone import (
    HERE,
    load_arrays,
    load_model,
    load_network,
    log_softmax,
    print_row,
    read_inputs,
    setting,
    token_inputs,
)


@cache
def load_prompts() -> Any:
    tokenizer = transformers.AutoTokenizer.from_pretrained(HERE)
    if setting("writes"):
        return Prompts(tokenizer, wording=Wording(**setting("wording")), **setting("prompts"))
    return Texts(tokenizer, **setting("prompts"))


@cache
def load_head() -> dict[str, np.ndarray]:
    return load_arrays("notes_head.safetensors", "head")


def unit(vector: np.ndarray) -> np.ndarray:
    return vector / max(float(np.linalg.norm(vector)), 1e-12)


def projected(state: np.ndarray) -> np.ndarray:
    head = load_head()
    state = unit(state) - head["centre"] if "centre" in head else state
    return unit(head["projection"] @ state if "projection" in head else state)


def pooled(states: np.ndarray) -> np.ndarray:
    """From [tokens, width]."""
    shares = Pooling(**setting("pooling")).shares(torch.arange(len(states)), torch.tensor(len(states))).numpy()
    state = states[shares > 0].max(0) if setting("pooling")["mode"] == "max" else shares @ states
    if setting("stages"):
        for stage in setting("stages"):
            if stage["path"]:
                dense = load_file(HERE / stage["path"] / "model.safetensors")
                state = dense["linear.weight"] @ state + dense.get("linear.bias", 0)
                state = getattr(torch.nn, stage["activation"])()(torch.from_numpy(state)).numpy()
            else:
                state = unit(state)
    return state


def encode(note: Content) -> tuple[np.ndarray, np.ndarray]:
    """Its vector, and the logits of the categories and then of the tags."""
    outputs = [batch[0] for batch in load_model()(token_inputs(load_prompts().build(note)[0]))]
    if setting("onnx"):
        return outputs[0], outputs[1] if len(outputs) > 1 else np.empty(0)
    state, head = pooled(outputs[0]), load_head()
    kinds = [kind for kind in ("categories", "tags") if setting(kind)]
    logits = [setting("gain") * head[f"{kind}_weight"] @ unit(state) + head[f"{kind}_bias"] for kind in kinds]
    return projected(state), np.concatenate([[], *logits])


def choose(note: Content) -> tuple[np.ndarray, dict[str, Any]]:
    (vector, logits), names = encode(note), setting("categories")
    category = names[(logits[: len(names)] + setting("prior")).argmax()] if names else None
    if note.tags:  # tags are chosen for the note without its own
        logits = encode(note.untagged())[1]
    best = np.argsort(-logits[len(names) :], kind="stable")[: setting("tag_count")]
    return vector, {"category": category, "tags": [setting("tags")[index] for index in best]}


@cache
def load_writer() -> tuple[Any, AnswerDecoder]:
    network = load_network()
    network.generation_config = transformers.GenerationConfig()
    return network, AnswerDecoder(load_prompts(), **setting("decoder"))


def embedded(ids: list[int]) -> torch.Tensor:
    """[1, tokens, width]. The marker's row has been trained beside the model's table."""
    row, table = torch.tensor([ids]), load_writer()[0].get_input_embeddings()
    is_marker = row == load_prompts().marker_id
    return torch.where(is_marker[..., None], torch.from_numpy(load_head()["marker"]), table(row * ~is_marker))


def generate(note: Content, count: int | None, options: dict[str, Any]) -> list[int]:
    """The prompt goes in as embeddings, so a repetition penalty sees only the answer."""
    network, ids = load_writer()[0], load_prompts().build(note, count)[0]
    unknown = list(range(load_prompts().marker_id, network.config.vocab_size)) or None
    if setting("samples"):
        options = sampling_by_row(options, [ids], setting("sample_seed"))
    inputs = {"inputs_embeds": embedded(ids), "attention_mask": torch.ones(1, len(ids), dtype=torch.long)}
    return network.generate(**inputs, suppress_tokens=unknown, use_cache=True, **options)[0].tolist()


@torch.no_grad()
def write(note: Content) -> tuple[np.ndarray, dict[str, Any]]:
    (network, decoder), (ids, last) = load_writer(), load_prompts().build(note)
    inputs, first = embedded(ids[: last + 1]), min(1, last) if setting("averages") else last
    state = network.base_model(inputs_embeds=inputs).last_hidden_state[0, first:].mean(0).numpy()
    if setting("joins_input"):
        state = np.concatenate([unit(state), unit(inputs[0, first:].mean(0).numpy())])
    category = decoder.category(generate(note, None, decoder.category_options())) if decoder.categories else None
    tags = decoder.tags(generate(note, decoder.tag_count, decoder.tag_options())) if decoder.tag_count else []
    return projected(state), {"category": category, "tags": tags}


def answer(note: Content) -> tuple[np.ndarray, dict[str, Any]]:
    """Its vector, of unit length, and its category and tags."""
    if setting("writes"):
        return write(load_prompts().shorten(note)[0])
    return choose(load_prompts().shorten(note)[0])


def scored(notes: list[Content], vectors: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """For each note, the cosines of all others, and the scores by which they are ranked."""
    if setting("ranker"):
        ranker = Ranker(**setting("ranker"))
        traits = ranker.traits(notes)
        if setting("link_weight"):
            links = ranker.among(traits).links
    for index, vector in enumerate(vectors):
        scores = cosines = vectors @ vector
        cosines[index] = -np.inf
        if setting("lexical_weight"):
            scores = scores + setting("lexical_weight") * (traits.words @ traits.words[[index]].toarray()[0])
        if setting("link_weight"):
            lenders = np.argsort(-scores)[: min(LENDERS, len(notes) - 1)]
            lent = np.sqrt(np.exp(log_softmax(SHARPNESS * scores[lenders])) @ links[lenders])
            scores = scores + setting("link_weight") * np.maximum(lent, traits.checksums == traits.checksums[index])
        yield cosines, scores / (1 + setting("lexical_weight") + setting("link_weight"))


def rows_of(notes: list[Note]) -> Iterator[dict[str, Any]]:
    contents, index_of = [note.content for note in notes], {note.content.key: at for at, note in enumerate(notes)}
    vectors, answers = zip(*map(answer, contents), strict=True)
    for index, (cosines, scores) in enumerate(scored(contents, np.stack(vectors))):
        best = np.argsort(-scores, kind="stable")[: min(setting("neighbours"), len(notes) - 1)]
        nearest = [{"id": notes[at].id, "score": round(float(scores[at]), 4)} for at in best]
        ranks = {"rank": scores} | ({"rank_alone": cosines} if setting("ranks_twice") else {})
        related = [
            {"id": notes[at].id} | {name: int((by >= by[at]).sum()) for name, by in ranks.items()}
            for key in notes[index].related
            if (at := index_of.get(key, index)) != index
        ]
        yield answers[index] | {"nearest": nearest, "related": related}


if __name__ == "__main__":
    given = list(read_inputs("title", "body"))
    notes = [read_note(Row(row, "input", at), row["id"], **setting("reading")) for at, row in enumerate(given, 1)]
    for fields, row in zip(given, rows_of(notes), strict=False):
        print_row(fields, row)
