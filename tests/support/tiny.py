"""Tiny random checkpoints on disk, with real tokenizers."""

import json
import os
import re
import shutil
import string
from collections import Counter
from functools import cache
from pathlib import Path

import torch
import transformers
from tokenizers import ByteLevelBPETokenizer

import nlpexp

SCRATCH = Path(os.environ["NLPEXP_TEST_SCRATCH"])
SAMPLES = Path(nlpexp.__file__).parent / "samples"
CHINESE = "青松社在北京上海张三李四去了的是他她好坏新闻体育财经，。"

PACKED = ["bert", "roberta", "ernie", "xlm-roberta", "modernbert", "electra", "camembert"]
PADDED = ["distilbert", "deberta-v2", "albert"]
CAUSAL = ["llama", "qwen2", "gpt2", "mistral", "qwen3", "gemma2"]
BYTE_LEVEL = {"roberta", "xlm-roberta", "camembert", "modernbert", *CAUSAL}

# Weights are large enough for attention to matter, so that a wrong mask or position shows.
SIZES = {
    "hidden_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "intermediate_size": 48,
    "max_position_embeddings": 130,
    "initializer_range": 0.2,
}
DECODER = {"max_position_embeddings": 400, "num_key_value_heads": 1, "head_dim": 16}
OWN_SETTINGS = {
    **dict.fromkeys(CAUSAL, DECODER),
    "gpt2": {"max_position_embeddings": 400},
    "qwen2": DECODER | {"tie_word_embeddings": True},
    "qwen3": DECODER | {"num_key_value_heads": 2},
    "mistral": DECODER | {"sliding_window": 8},
    "modernbert": {"local_attention": 8, "global_attn_every_n_layers": 2, "cls_token_id": 0, "sep_token_id": 2},
    "electra": {"embedding_size": 16},
    "albert": {"embedding_size": 16},
    "distilbert": {"hidden_dim": 48},
    "ernie": {"use_task_id": True},
    "deberta-v2": {"pooler_hidden_size": 32, "relative_attention": True, "pos_att_type": ["p2c", "c2p"]},
}


@cache
def _words():
    text = (SAMPLES / "tagging/train.txt").read_text() + (SAMPLES / "classification/train.tsv").read_text()
    return re.findall(r"[A-Za-z]{2,}", text)


@cache
def word_pieces():
    characters = [*string.ascii_letters, *string.digits, *string.punctuation, *CHINESE]
    common = [word for word, _ in Counter(_words()).most_common(300)]
    entries = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *characters, *(f"##{c}" for c in characters[:62])]
    vocabulary = {entry: id for id, entry in enumerate(dict.fromkeys([*entries, *common, "good", "bad"]))}
    return transformers.BertTokenizer(vocab=vocabulary, do_lower_case=False)


@cache
def byte_pairs():
    trained = ByteLevelBPETokenizer()
    specials = ["<s>", "<pad>", "</s>", "<unk>", "<mask>"]
    text = [" ".join(_words()), *["good bad good", "bad"] * 30]
    trained.train_from_iterator(text, vocab_size=900, special_tokens=specials, show_progress=False)
    model = json.loads(trained.to_str())["model"]
    return transformers.RobertaTokenizer(vocab=model["vocab"], merges=[tuple(pair) for pair in model["merges"]])


@cache
def tiny(architecture="roberta", seed=0):
    """The folder of a masked LM, or of a causal one."""
    tokenizer = byte_pairs() if architecture in BYTE_LEVEL else word_pieces()
    settings = SIZES | OWN_SETTINGS.get(architecture, {})
    settings |= {"vocab_size": len(tokenizer), "pad_token_id": tokenizer.pad_token_id}
    if architecture in BYTE_LEVEL:
        settings |= {"bos_token_id": 0, "eos_token_id": 2}
    auto = transformers.AutoModelForCausalLM if architecture in CAUSAL else transformers.AutoModelForMaskedLM
    return save(auto, architecture, settings, f"{architecture}-{seed}", seed, tokenizer)


def save(auto, architecture, settings, name, seed, *processors):
    transformers.logging.disable_progress_bar()
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        model = auto.from_config(transformers.AutoConfig.for_model(architecture, **settings))
    for part in (model, *processors):
        part.save_pretrained(SCRATCH / "models" / name)
    return str(SCRATCH / "models" / name)


SPEECH = {
    "wav2vec2": ("wav2vec2", {}),
    "wav2vec2-layer-norm": (
        "wav2vec2",
        {"feat_extract_norm": "layer", "do_stable_layer_norm": True, "conv_bias": True},
    ),
    "hubert": ("hubert", {}),
    "hubert-batch-norm": ("hubert", {"conv_pos_batch_norm": True}),
    "wavlm": ("wavlm", {}),
    "wavlm-layer-norm": ("wavlm", {"feat_extract_norm": "layer", "do_stable_layer_norm": True}),
    "conformer": ("wav2vec2-conformer", {}),
    "data2vec": ("data2vec-audio", {"num_conv_pos_embeddings": 2}),
    "w2v-bert": ("wav2vec2-bert", {}),
}


@cache
def tiny_ctc(kind="wav2vec2", *, head=True):
    """The folder of a CTC model with upper-case English letters, or of its bare encoder."""
    architecture, changes = SPEECH[kind]
    symbols = ["<pad>", "<s>", "</s>", "<unk>", "|", "'", *string.ascii_uppercase]
    settings = {key: value for key, value in SIZES.items() if key != "max_position_embeddings"} | {
        "vocab_size": len(symbols)
    }
    extractor = transformers.SeamlessM4TFeatureExtractor()
    if kind != "w2v-bert":
        settings |= {"conv_dim": [16] * 7, "num_conv_pos_embeddings": 8, "num_conv_pos_embedding_groups": 2}
        extractor = transformers.Wav2Vec2FeatureExtractor()
    (SCRATCH / "vocab.json").write_text(json.dumps({symbol: id for id, symbol in enumerate(symbols)}))
    processors = [extractor, transformers.Wav2Vec2CTCTokenizer(str(SCRATCH / "vocab.json"))][: 1 + head]
    auto = transformers.AutoModelForCTC if head else transformers.AutoModel
    return save(auto, architecture, settings | changes, f"{kind}-{head}", 0, *processors)


def as_sentence_encoder(folder):
    """The override for a copy of a checkpoint, with the file that says it pools by the mean."""
    Path(shutil.copytree(folder, "encoder"), "1_Pooling").mkdir()
    Path("encoder/1_Pooling/config.json").write_text('{"pooling_mode_mean_tokens": true}')
    return "model.name=encoder"
