"""Prints the model's answer to each line of a file, as JSON Lines.

python example.py FILE
"""

from typing import Any

import torch
import transformers

from nlpexp.models.decoding.sampling import sampling_by_row
from nlpexp.tasks.generation.prompts import Prompts, beside_answer, shortened
from nlpexp.tasks.generation.records import read_exchange
from nlpexp.tasks.standalone import HERE, load_network, print_row, read_inputs, setting


@torch.no_grad()
def answer(network: Any, prompts: Prompts, given: dict[str, Any]) -> dict[str, Any]:
    ids = prompts.prompt(read_exchange(given, f"input {given['id']}")[0])
    room = beside_answer(setting("limit"), setting("new_tokens"))
    ids = shortened(ids, room) if prompts.template else ids[-min(room, setting("window")) :]
    options = setting("options") | {"max_new_tokens": min(setting("new_tokens"), setting("limit") - len(ids))}
    if setting("samples"):
        options = sampling_by_row(options, [ids], setting("sample_seed"))
    written = network.generate(
        inputs_embeds=network.get_input_embeddings()(torch.tensor([ids])),  # so a penalty sees only the answer
        attention_mask=torch.ones(1, len(ids), dtype=torch.long),
        eos_token_id=prompts.ends,
        pad_token_id=prompts.end,
        suppress_tokens=list(range(len(prompts.tokenizer), network.config.get_text_config().vocab_size)) or None,
        use_cache=True,
        **options,
    )
    text, _, finished = prompts.read(written[0].tolist())
    return {"text": text, "finished": finished}


if __name__ == "__main__":
    model = load_network()
    model.generation_config = transformers.GenerationConfig()
    template = Prompts(transformers.AutoTokenizer.from_pretrained(HERE), setting("template"))
    for row in read_inputs("input", "messages", "instruction", "text"):
        print_row(row, answer(model, template, row))
