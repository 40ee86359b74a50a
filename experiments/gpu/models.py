"""Randomly initialised checkpoints, in the shapes of the default models or small, and the runs that use them."""

import json
import string
from pathlib import Path
from typing import Any

import torch
import transformers
from tokenizers import ByteLevelBPETokenizer

import nlpexp

SAMPLES = Path(nlpexp.__file__).parent / "samples"
SHAPE = ("hidden_size", "num_hidden_layers", "num_attention_heads", "intermediate_size")
SMALL = dict(zip(SHAPE, (48, 2, 3, 96), strict=True))
SMALL_VOCABULARY = 1500
SMOLLM2_135M = dict(zip(SHAPE, (576, 30, 9, 1536), strict=True)) | {
    "num_key_value_heads": 3,
    "tie_word_embeddings": True,
}

TASKS = {
    "tagging": ("roberta", "adapter=lora"),
    "classification": ("roberta", "adapter=full", "task.head_start=random"),
    "knowledge": ("roberta", "adapter=lora", "task.transr_epochs=2", "task.new_lr=2e-6"),
    "notes": ("llama", "adapter=lora", "task.max_new_tokens=12"),
    "speech": ("wav2vec2", "adapter=lora"),
}


def overrides_of(task: str, models: Path) -> list[str]:
    model, *own = TASKS[task]
    return [f"task={task}", f"model.name={models / model}", *own, "baselines=false", f"cache_dir={models / 'cache'}"]


def _tokenizer(size: int) -> Any:
    """Learned from the samples, and filled up to `size`, since a softmax over the vocabulary is much of the work."""
    learned, texts = ByteLevelBPETokenizer(), sorted([*SAMPLES.glob("*/*.txt"), *SAMPLES.glob("*/*.tsv")])
    specials = ["<s>", "<pad>", "</s>", "<unk>", "<mask>"]
    learned.train(list(map(str, texts)), vocab_size=size, special_tokens=specials, show_progress=False)
    model = json.loads(learned.to_str())["model"]
    vocabulary = model["vocab"] | {f"<unused{id}>": id for id in range(len(model["vocab"]), size)}
    return transformers.RobertaTokenizer(vocab=vocabulary, merges=[tuple(pair) for pair in model["merges"]])


def write_models(folder: Path, *, small: bool) -> None:
    """At full size: roberta-base, SmolLM2-135M and wav2vec2-base. Each config class has the first or the last."""
    transformers.logging.disable_progress_bar()
    torch.manual_seed(0)

    def write(name: str, auto: Any, processors: list[Any], **settings: Any) -> None:
        config = transformers.AutoConfig.for_model(name, **settings | (SMALL if small else {}))
        for part in (auto.from_config(config), *processors):
            part.save_pretrained(folder / name)

    for name, auto, size, own in (
        ("roberta", transformers.AutoModelForMaskedLM, 50265, {"max_position_embeddings": 514}),
        ("llama", transformers.AutoModelForCausalLM, 49152, SMOLLM2_135M),
    ):
        tokenizer = _tokenizer(SMALL_VOCABULARY if small else size)
        write(name, auto, [tokenizer], vocab_size=len(tokenizer), bos_token_id=0, pad_token_id=1, eos_token_id=2, **own)
    symbols = ["<pad>", "<s>", "</s>", "<unk>", "|", "'", *string.ascii_uppercase]
    (folder / "symbols.json").write_text(json.dumps({symbol: id for id, symbol in enumerate(symbols)}))
    processors = [
        transformers.Wav2Vec2FeatureExtractor(),
        transformers.Wav2Vec2CTCTokenizer(str(folder / "symbols.json")),
    ]
    narrow = {"conv_dim": [16] * 7, "num_conv_pos_embeddings": 8} if small else {}
    write("wav2vec2", transformers.AutoModelForCTC, processors, vocab_size=len(symbols), **narrow)
