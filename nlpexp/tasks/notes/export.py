"""For plain transformers: the marker becomes a real token, and the projection and templates get their own files."""

from pathlib import Path

import torch
from safetensors.torch import load_file, save_file

from nlpexp.errors import ConfigError
from nlpexp.io.files import write_json
from nlpexp.models.pretrained import Pretrained
from nlpexp.tasks.notes.models import NoteModel
from nlpexp.tasks.notes.prompts import MARKER, Prompts

HEAD_FILE = "notes_head.safetensors"


@torch.no_grad()
def write_plain(model: NoteModel, pretrained: Pretrained, prompts: Prompts, pooling: str, folder: Path) -> None:
    plain, tokenizer, id = model.backbone.plain(), pretrained.load_tokenizer(), prompts.marker_id
    tokenizer.add_tokens([MARKER], special_tokens=True)
    if tokenizer.encode(MARKER, add_special_tokens=False) != [id]:
        raise ConfigError(f"The tokenizer of {pretrained.name} cannot take {MARKER} as its token {id}.")
    if id >= plain.config.vocab_size:
        plain.resize_token_embeddings(id + 1, mean_resizing=False)
    head = plain.get_output_embeddings().weight
    head[id] = head[:id].mean(0)
    plain.get_input_embeddings().weight[id] = model.head.marker
    settings, end = plain.generation_config, tokenizer.eos_token_id
    settings.suppress_tokens = list(range(id, plain.config.vocab_size))
    settings.eos_token_id = settings.pad_token_id = end
    plain.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    save_file(model.head.state_dict(), folder / HEAD_FILE)
    wording = prompts.wording
    write_json(folder / "templates.json", {"category": wording.category, "tags": wording.tags, "pooling": pooling})


def read_plain(model: NoteModel, folder: Path) -> None:
    model.head.load_state_dict(load_file(folder / HEAD_FILE))
