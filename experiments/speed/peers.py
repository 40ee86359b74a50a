"""The Hugging Face Trainer with peft and dynamic padding, on the examples that nlpexp encoded, and the limit."""

import tempfile
import time
from collections.abc import Sequence
from typing import Any

import numpy as np
import peft
import torch
import transformers

from nlpexp.data.cache import Example
from nlpexp.models.architectures import ROLES, find_linears
from nlpexp.models.linear import linear
from nlpexp.runs.assembly import load_backbone
from nlpexp.runs.preparation import Prepared
from nlpexp.tasks.base import Draws

IGNORED = -100


def now() -> float:
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return time.perf_counter()


def _features(task: Any, example: Example, index: int) -> dict[str, Any]:
    if task.name == "speech":
        values = task.extractor(example["audio"], sampling_rate=task.rate)["input_values"][0]
        return {"input_values": values, "labels": example["labels"].tolist()}
    if task.name == "notes":
        inputs = task.collate([example], Draws(0, 0, 1, [index])).inputs
        ids = [*inputs["tokens"].ids.tolist(), *inputs["targets"][-1:].tolist()]
        ids = [min(id, task.prompts.marker_id - 1) for id in ids]  # any token stands in for the added one
        return {
            "input_ids": ids,
            "labels": [IGNORED] * (len(ids) - len(inputs["targets"])) + inputs["targets"].tolist(),
        }
    ids = example["ids"].tolist()
    if task.name == "knowledge":
        return {"input_ids": task.collator.single.wrap([ids])[0]}
    if task.name == "classification":
        return {"input_ids": ids, "labels": int(example["target"])}
    labels = np.full(len(ids), IGNORED)
    for start, size, label in zip(example["starts"], example["sizes"], example["labels"], strict=True):
        if task.words is None:
            labels[start] = label
        else:  # as published: every piece becomes its label's word, or stays itself
            labels[start : start + size] = task.words.get(task.labels[label]) or ids[start : start + size]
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


class _Clock(transformers.TrainerCallback):
    def on_epoch_begin(self, *_: Any, **__: Any) -> None:
        self.started = now()

    def on_step_end(self, *_: Any, **__: Any) -> None:
        self.seconds = now() - self.started


def time_trainer(prepared: Prepared, indices: Sequence[int], *, grouped: bool) -> float:
    """Seconds for the updates after the first, which warms it up."""
    task, size = prepared.task, prepared.settings.batch_size
    examples = prepared.splits["train"].examples.take(indices)
    rows = [_features(task, example, index) for example, index in zip(examples, indices, strict=True)]
    dtype = prepared.settings.dtype(torch.device("cuda" if torch.cuda.is_available() else "cpu"))
    model, clock = _model(prepared), _Clock()
    with tempfile.TemporaryDirectory() as folder:
        arguments = transformers.TrainingArguments(
            folder,
            per_device_train_batch_size=size,
            num_train_epochs=1,
            train_sampling_strategy="group_by_length" if grouped else "sequential",
            use_cpu=not torch.cuda.is_available(),
            bf16=dtype == torch.bfloat16,
            fp16=dtype == torch.float16,
            remove_unused_columns=False,
            save_strategy="no",
            logging_strategy="no",
            report_to=[],
            disable_tqdm=True,
        )
        for part in (rows[:size], rows[size:]):
            options = {"train_dataset": part, "data_collator": _collator(task), "callbacks": [clock]}
            processor = task.extractor if task.name == "speech" else None
            transformers.Trainer(model, arguments, processing_class=processor, **options).train()
    return clock.seconds


@torch.no_grad()
def time_limit(prepared: Prepared, indices: Sequence[int]) -> float:
    """Seconds for only the frozen matrix products of the real tokens, forward and backward, by nlpexp's own kernel."""
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    model, dtype, size = (
        load_backbone(prepared.task).model,
        prepared.settings.dtype(device),
        prepared.settings.batch_size,
    )
    names = sorted({name for role in ROLES for name in find_linears(model, role)})
    weights = [model.get_submodule(name).weight.to(device, dtype) for name in names]
    seconds = []
    for start in range(0, len(indices), size):
        tokens = int(prepared.splits["train"].examples.lengths[indices[start : start + size]].sum())
        inputs = {width: torch.randn(tokens, width, device=device, dtype=dtype) for w in weights for width in w.shape}
        started = now()
        for weight in weights:
            linear(inputs[weight.shape[1]], weight)
            linear(inputs[weight.shape[0]], weight.t())
        seconds.append(now() - started)
    return sum(seconds[1:])
