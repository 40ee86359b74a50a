"""What the examples of all tasks share.

An example is an ordinary module that nlpexp never runs itself. An export's `example.py` is that module, with a copy of
each definition that it imports from nlpexp by `from … import name`, less the methods that nothing calls. A statement
`if setting("key"):` is replaced there by the branch that the run takes, so the file holds only what the run needs.
"""

import json
import sys
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from safetensors.numpy import load_file
from tokenizers import Tokenizer

from nlpexp.models.small.static import GAIN, PAIR_FACTOR, PAIR_GAIN

HERE = Path(__file__).resolve().parent

Model = Callable[[dict[str, Any]], list[np.ndarray]]


@cache
def setting(name: str) -> Any:
    return json.loads((HERE / "example.json").read_text(encoding="utf-8"))[name]


def read_inputs(field: str, *others: str) -> Iterator[dict[str, Any]]:
    """Each line is the value of `field`, or in a .jsonl file an object with that field or one of the `others`."""
    if len(sys.argv) != 2 or not Path(sys.argv[1]).exists():
        sys.exit(f"Usage: python {sys.argv[0]} FILE, where FILE has an input on each line.")
    with Path(sys.argv[1]).open(encoding="utf-8-sig") as file:
        lines = ((number, line.rstrip("\n")) for number, line in enumerate(file, 1) if line.strip())
        for id, (number, line) in enumerate(lines):
            given = json.loads(line) if file.name.endswith(".jsonl") else {field: line, "line": number}
            if not isinstance(given, dict) or given.keys().isdisjoint([field, *others]):
                sys.exit(f"{file.name}:{number}: give an object with the field {field}.")
            yield {"id": id} | given


def print_row(given: dict[str, Any], answer: dict[str, Any]) -> None:
    print(json.dumps({"id": given["id"]} | answer | ({"line": given["line"]} if "line" in given else {})))  # noqa: T201


@cache
def load_tokenizer() -> Tokenizer:
    tokenizer = Tokenizer.from_file(str(HERE / "tokenizer.json"))
    tokenizer.no_truncation()
    tokenizer.no_padding()
    tokenizer.encode_special_tokens = True  # a [SEP] in a text stays text
    return tokenizer


def load_arrays(file: str, owner: str) -> dict[str, np.ndarray]:
    """Trained weights that are no part of the Hugging Face model. `owner` is their module in nlpexp's model."""
    if setting("peft"):
        weights = load_file(HERE / "model/weights.safetensors")
        return {name.removeprefix(owner).lstrip("."): x for name, x in weights.items() if name.startswith(owner)}
    return load_file(HERE / file)


def load_network() -> Any:
    auto = getattr(transformers, setting("auto_class"))
    if setting("peft"):
        from peft import PeftModel

        config = transformers.AutoConfig.from_pretrained(HERE / "base_config.json")
        base = auto.from_pretrained(**setting("base"), config=config, dtype=torch.float32, ignore_mismatched_sizes=True)
        return PeftModel.from_pretrained(base, HERE, torch_device="cpu").merge_and_unload().eval()
    return auto.from_pretrained(HERE, dtype=torch.float32)


def as_model(network: Any) -> Model:
    added: list[Any] = []
    if setting("lexicon"):
        vectors = torch.from_numpy(load_arrays("lexicon.safetensors", "backbone.lexicon")["vectors"])
        network.get_input_embeddings().register_forward_hook(lambda _, __, embedded: embedded + added.pop() @ vectors)

    @torch.no_grad()
    def run(inputs: dict[str, Any]) -> list[np.ndarray]:
        batch = {name: torch.from_numpy(np.array([value])) for name, value in inputs.items()}
        if "lexicon" in batch:
            added.append(batch.pop("lexicon"))
        if setting("ignores_segments"):
            batch.pop("token_type_ids", None)
        return [network(**batch)[0].numpy()]

    return run


def static_model() -> Model:
    """A static model is two tables and a small head, which NumPy alone can run."""
    stored = (HERE / "model.safetensors").read_bytes()
    start = 8 + int.from_bytes(stored[:8], "little")  # after the header, which gives each array's place and shape
    weights = {
        name: np.frombuffer(stored[start:][slice(*entry["data_offsets"])], "<f4").reshape(entry["shape"])
        for name, entry in json.loads(stored[8:start]).items()
        if "shape" in entry
    }

    def run(inputs: dict[str, Any]) -> list[np.ndarray]:
        ids, rows = inputs["input_ids"], weights["tables.pairs.weight"]
        words = weights["tables.tokens.weight"][ids].sum(0)
        pairs = rows[(ids[:-1] * PAIR_FACTOR + ids[1:]) % len(rows)].sum(0) / (len(ids) * rows.shape[1]) ** 0.5
        vector = np.concatenate([GAIN * words / max(float(np.linalg.norm(words)), 1e-12), PAIR_GAIN * pairs])
        if "tables.hidden.weight" in weights:
            hidden = weights["tables.hidden.weight"] @ vector + weights["tables.hidden.bias"]
            vector = np.concatenate([vector, np.maximum(hidden, 0)])
        return [(weights["classifier.weight"] @ vector + weights["classifier.bias"])[None]]

    return run


@cache
def load_model() -> Model:
    """Takes one input's arrays by name, and gives the outputs for a batch of that one."""
    if setting("onnx"):
        import onnxruntime

        onnxruntime.set_default_logger_severity(3)
        session = onnxruntime.InferenceSession(str(HERE / "model.onnx"), providers=["CPUExecutionProvider"])
        return lambda inputs: session.run(None, {name: np.array([value]) for name, value in inputs.items()})
    if setting("static"):
        return static_model()
    return as_model(load_network())


def token_inputs(ids: Iterable[int], types: Iterable[int] | None = None) -> dict[str, Any]:
    row = np.array(list(ids), np.int64)
    segments = np.zeros_like(row) if types is None else np.array(list(types), np.int64)
    return {"input_ids": row, "attention_mask": np.ones_like(row), "token_type_ids": segments}


def lexicon_input(marks: Iterable[int], kinds: int) -> np.ndarray:
    """[tokens, features] zeros and ones, from each token's marks."""
    return np.array([[mark >> bit & 1 for bit in range(8 * kinds)] for mark in marks], np.float32)


def log_softmax(logits: np.ndarray) -> np.ndarray:
    return logits - np.logaddexp.reduce(logits, axis=-1, keepdims=True)
