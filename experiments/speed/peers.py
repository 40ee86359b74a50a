"""The Hugging Face Trainer with peft and dynamic padding, on the examples that nlpexp encoded, and the limit."""

import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import peft
import torch
import transformers
from transformers.trainer_pt_utils import get_length_grouped_indices

from experiments.speed.turns import Turns
from nlpexp.cli.process import tune_for_batches
from nlpexp.data.cache import Example
from nlpexp.inference.assembly import load_backbone
from nlpexp.models.architectures import ROLES, find_linears
from nlpexp.models.fast.linear import linear
from nlpexp.runs.preparation.prepared import Prepared
from nlpexp.tasks.shapes import BatchRng
from nlpexp.training.world import pick_device

IGNORED = -100
GENERATION_BATCH = 32


def _features(task: Any, example: Example, index: int) -> dict[str, Any]:
    if task.name == "speech":
        values = task.extractor(example["audio"], sampling_rate=task.rate)["input_values"][0]
        return {"input_values": values, "labels": example["labels"].tolist()}
    if task.name == "notes":
        inputs = task.collate([example], BatchRng(0, 0, 1, [index])).inputs
        ids = [*inputs["tokens"].ids.tolist(), *inputs["targets"][-1:].tolist()]
        ids = [min(id, task.method.prompts.marker_id - 1) for id in ids]  # any token stands in for the added one
        return {
            "input_ids": ids,
            "labels": [IGNORED] * (len(ids) - len(inputs["targets"])) + inputs["targets"].tolist(),
        }
    ids = example["ids"].tolist()
    if task.name == "generation":  # with its end token, which nlpexp only predicts
        labels = [IGNORED] * (len(ids) + 1 - len(example["targets"])) + example["targets"].tolist()
        return {"input_ids": [*ids, labels[-1]], "labels": labels}
    if task.name in ("knowledge", "masked_lm"):
        return {"input_ids": task.collator.single.wrap([ids])[0]}
    if task.name == "classification":
        return {"input_ids": ids, "labels": int(example["target"])}
    labels = np.full(len(ids), IGNORED)
    for start, size, label in zip(example["starts"], example["sizes"], example["labels"], strict=True):
        if not task.output_head.words:
            labels[start] = label
        else:  # as published: every piece becomes its label's word, or stays itself
            labels[start : start + size] = task.output_head.words.get(task.labels[label]) or ids[start : start + size]
    return {"input_ids": ids, "labels": labels.tolist()}


def _collator(task: Any) -> Any:
    if task.name == "speech":

        def pad_clips(rows: list[dict[str, Any]]) -> Any:
            batch = task.extractor.pad([{"input_values": row["input_values"]} for row in rows], return_tensors="pt")
            labels = [torch.tensor(row["labels"]) for row in rows]
            return {**batch, "labels": torch.nn.utils.rnn.pad_sequence(labels, batch_first=True, padding_value=IGNORED)}

        return pad_clips
    tokenizer = task.pretrained.load_tokenizer()
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    kinds = {
        "knowledge": transformers.DataCollatorForLanguageModeling,
        "masked_lm": transformers.DataCollatorForLanguageModeling,
        "classification": transformers.DataCollatorWithPadding,
    }
    return kinds.get(task.name, transformers.DataCollatorForTokenClassification)(tokenizer)


def _model(prepared: Prepared) -> Any:
    adapter: Any = prepared.adapter
    head, settings = prepared.task.backbone_kind()
    model, _ = prepared.pretrained.load(head, **settings)
    if head == "ctc":
        model.freeze_feature_encoder()
        model.config.apply_spec_augment = False  # transformers fails on clips that are shorter than one mask
    roles = ROLES if "all" in adapter.targets else adapter.targets
    targets = sorted({name for role in roles for name in find_linears(model, role)})
    heads = {"token_classifier": ["classifier"], "sequence_classifier": ["classifier"], "ctc": ["lm_head"]}
    config = peft.LoraConfig(
        r=adapter.rank, lora_alpha=adapter.alpha, target_modules=targets, modules_to_save=heads.get(head)
    )
    return peft.get_peft_model(model, config)


def grouped_batches(prepared: Prepared, rounds: int, updates: int) -> list[list[int]]:
    """Batches that the Trainer's length grouping makes of the whole set, spread evenly from shortest to longest.

    Grouping only the timed examples would pad more than a real epoch does. The first batch is for warming up.
    """
    lengths, size = prepared.splits["train"].examples.lengths, prepared.settings.batch_size
    order = get_length_grouped_indices(lengths.tolist(), size, generator=torch.Generator().manual_seed(0))
    epoch = sorted(np.reshape(order[: len(order) // size * size], (-1, size)).tolist(), key=lambda b: lengths[b].sum())
    chosen = [epoch[int((n + 0.5) * len(epoch) / (rounds * updates))] for n in range(rounds * updates)]
    return [chosen[len(chosen) // 2], *(batch for first in range(rounds) for batch in chosen[first::rounds])]


class _Clock(transformers.TrainerCallback):
    def __init__(self, turns: Turns, tokens: Sequence[int], updates: int) -> None:
        self.turns, self.tokens, self.updates = turns, tokens, updates

    def on_step_end(self, _arguments: Any, state: Any, *_: Any, **__: Any) -> None:
        if ((step := state.global_step) - 1) % self.updates == 0:
            if step > 1:
                self.turns.end(sum(self.tokens[step - self.updates : step]))
            self.turns.begin()


def time_trainer(prepared: Prepared, turns: Turns, batches: Sequence[list[int]], updates: int) -> None:
    """The first batch warms it up."""
    task, examples = prepared.task, prepared.splits["train"].examples
    rows = [[_features(task, *pair) for pair in zip(examples.take(batch), batch, strict=True)] for batch in batches]
    dtype, collate = prepared.settings.dtype(pick_device("auto"), prepared.pretrained.config), _collator(task)
    with tempfile.TemporaryDirectory() as folder:
        arguments = transformers.TrainingArguments(
            folder,
            per_device_train_batch_size=1,  # an item is a whole batch, since the last of an epoch may be short
            num_train_epochs=1,
            train_sampling_strategy="sequential",
            use_cpu=not torch.cuda.is_available(),
            bf16=dtype == torch.bfloat16,
            fp16=dtype == torch.float16,
            remove_unused_columns=False,
            save_strategy="no",
            logging_strategy="no",
            report_to=[],
            disable_tqdm=True,
        )
        transformers.Trainer(
            _model(prepared),
            arguments,
            train_dataset=[{"rows": batch} for batch in rows],
            data_collator=lambda items: collate(items[0]["rows"]),
            callbacks=[_Clock(turns, [int(examples.lengths[batch].sum()) for batch in batches], updates)],
        ).train()


def time_trl(prepared: Prepared, turns: Turns, batches: Sequence[list[int]], updates: int) -> None:
    """TRL's SFTTrainer with its defaults, on the same prompts and answers in the same order, with the same LoRA."""
    import datasets
    import trl

    task, train, adapter = prepared.task, prepared.splits["train"], prepared.adapter
    records, examples = task.regrouped(train.records), train.examples
    chosen = (records[examples.records[index]] for batch in batches for index in batch)
    rows = [{"prompt": f"User: {one.text}\n\nAssistant:", "completion": f" {one.answers[0]}"} for one in chosen]
    with tempfile.TemporaryDirectory() as folder:
        arguments = trl.SFTConfig(
            folder,
            per_device_train_batch_size=len(batches[0]),
            num_train_epochs=1,
            train_sampling_strategy="sequential",
            use_cpu=not torch.cuda.is_available(),
            bf16=prepared.settings.dtype(pick_device("auto"), prepared.pretrained.config) == torch.bfloat16,
            save_strategy="no",
            report_to=[],
            disable_tqdm=True,
        )
        trl.SFTTrainer(
            prepared.pretrained.name,
            arguments,
            train_dataset=datasets.Dataset.from_list(rows),
            peft_config=peft.LoraConfig(r=adapter.rank, lora_alpha=adapter.alpha, target_modules="all-linear"),
            callbacks=[_Clock(turns, [int(examples.lengths[batch].sum()) for batch in batches], updates)],
        ).train()


def sorted_generation(folder: Path, dtype: torch.dtype) -> Callable[[Sequence[str]], list[str]]:
    """transformers on a merged export, in batches that are sorted by length."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder, padding_side="left")
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=dtype).to(pick_device("auto"))

    def predict(texts: Sequence[str]) -> list[str]:
        chats = [[{"role": "user", "content": text}] for text in texts]
        chats.sort(key=lambda chat: len(tokenizer(chat[0]["content"])["input_ids"]))
        answers = []
        for start in range(0, len(chats), GENERATION_BATCH):
            options = {"add_generation_prompt": True, "padding": True, "return_tensors": "pt"}
            batch = tokenizer.apply_chat_template(chats[start : start + GENERATION_BATCH], **options).to(model.device)
            written = model.generate(**batch, do_sample=False)[:, batch["input_ids"].shape[1] :]
            answers += tokenizer.batch_decode(written, skip_special_tokens=True)
        return answers

    return predict


@torch.no_grad()
def time_limit(prepared: Prepared, turns: Turns, batches: Sequence[list[int]], updates: int) -> None:
    """Only the frozen matrix products of the real tokens, forward and backward, by nlpexp's own kernel."""
    tune_for_batches()
    device, model = pick_device("auto"), load_backbone(prepared.task).model
    dtype, lengths = prepared.settings.dtype(device, model.config), prepared.splits["train"].examples.lengths
    names = sorted({name for role in ROLES for name in find_linears(model, role)})
    weights = [model.get_submodule(name).weight.to(device, dtype) for name in names]
    tokens = [int(lengths[batch].sum()) for batch in batches]
    widths = {width for weight in weights for width in weight.shape}
    inputs = {width: torch.randn(max(tokens), width, device=device, dtype=dtype) for width in widths}

    def multiply(count: int) -> None:
        for weight in weights:
            linear(inputs[weight.shape[1]][:count], weight)
            linear(inputs[weight.shape[0]][:count], weight.t())

    multiply(tokens[0])
    for start in range(1, len(tokens), updates):
        turns.begin()
        for count in tokens[start : start + updates]:
            multiply(count)
        turns.end(sum(tokens[start : start + updates]))
