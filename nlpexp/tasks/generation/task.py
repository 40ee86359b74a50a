"""The generation task."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, ClassVar, Self

import torch
from torch import Tensor

from nlpexp.config.plan import Decision
from nlpexp.data.cache import Example
from nlpexp.data.findings import Findings
from nlpexp.data.rows import Row
from nlpexp.data.sources import Source
from nlpexp.errors import ConfigError, DataError
from nlpexp.models.causal import CausalBackbone
from nlpexp.models.choosing.candidates import Needs, Probe
from nlpexp.models.pretrained import Head, Pretrained
from nlpexp.models.profile import ModelProfile
from nlpexp.tasks.base import Batch, Task, TaskModel
from nlpexp.tasks.decoding import DECODING_KEYS, check_decoding, decoding_options
from nlpexp.tasks.generation.baselines import Neighbours
from nlpexp.tasks.generation.batches import Item, items_of, references_of, requests_of
from nlpexp.tasks.generation.encoding import LONG_ANSWER, Encoder
from nlpexp.tasks.generation.export.usage import usage_of
from nlpexp.tasks.generation.models import TERM, Outputs, Requests, Writer
from nlpexp.tasks.generation.planning import AnswerProfile, GenerationSettings, plan_generation
from nlpexp.tasks.generation.prompts import Prompts, plain_template
from nlpexp.tasks.generation.records import FIELDS, Exchange, Wishes, by_input, read_exchange
from nlpexp.tasks.generation.scoring import BY_NGRAMS, LOSS, OF_JSON, OF_TEXT, Scorer
from nlpexp.tasks.protocols import Chatting, Exportable, Usage
from nlpexp.tasks.shapes import Baseline, BatchRng, Prediction, Review, Scores

ANY_LENGTH = 2048  # for a model that names no limit
TEXT_WINDOW = 1024


@dataclass(kw_only=True)
class Fitted:
    """The task's state."""

    template: str | None
    """None for plain text."""
    is_json: bool
    bleu_tokenizer: str
    new_tokens: int
    main_score: str


@dataclass(kw_only=True)
class Generation(GenerationSettings, Task[Exchange], Exportable, Chatting):
    name: ClassVar[str] = "generation"
    fields = FIELDS
    adjustable = DECODING_KEYS
    advice = "a larger model (model.name=), or a larger adapter (adapter.rank=32 adapter.alpha=32)"
    selects_by = LOSS
    predicted_tokens = 8192  # each written token reads all weights, so a step costs little more for many rows
    probes = ("Hello", "Tell me about a walk in the hills, and what to bring on it")

    def __post_init__(self) -> None:
        check_decoding(self)
        if self.template not in ("auto", "plain") and "messages" not in self.template:
            raise ConfigError(
                f"task.template={self.template!r:.60} is not auto or plain, nor a Jinja template that reads `messages`."
            )
        self.is_plain_text, self.writes = False, True
        self._earlier: Fitted | None = None

    # Data

    def read(self, row: Row, id: str | int, findings: Findings) -> Exchange:
        turns, answers = read_exchange(row.values, row.place())
        is_bare = row.values.keys() - {"id"} == {"text"}
        if self.is_plain_text and len(turns) > 1:
            raise DataError(f"{row.place()}: this run continues plain text, and knows no turns. Give one text.")
        labelled, answers = (is_bare, []) if self.is_plain_text else (bool(answers), answers)
        return Exchange(id=id, place=row.place(), labelled=labelled, turns=turns, answers=answers, is_bare=is_bare)

    def survey(self, train: Sequence[Exchange], findings: Findings) -> None:
        self.is_plain_text = bool(train) and all(record.is_bare for record in train)
        for record in train if self.is_plain_text else ():
            record.labelled = True
        if train and not any(record.labelled for record in train):
            raise DataError(
                f"{train[0].place}: no row has an answer. Name their column with dataset.columns.output=. To learn "
                "plain text, name its column with dataset.columns.text=."
            )

    def arrange(self, splits: dict[str, list[Exchange]], findings: Mapping[str, Findings], source: Source) -> None:
        for name, records in splits.items():
            joined = by_input(records)
            for record in (record for index, record in enumerate(records) if index not in joined):
                findings[name].add("references", record.place, "Rows repeat an input, and add to its references")
            splits[name] = list(joined.values())

    def as_row(self, record: Exchange) -> dict[str, Any]:
        if self.is_plain_text and record.labelled:
            return {"id": record.id, "text": record.text}
        given = {"input": record.text} if len(record.turns) == 1 else {"messages": record.turns}
        output, others = next(iter(record.answers), None), record.answers[1:]
        return {"id": record.id} | given | {"output": output} | ({"references": others} if others else {})

    def shorthand(self, value: Any) -> dict[str, Any]:
        return {"messages" if isinstance(value, list) else "input": value}

    def input_text(self, record: Exchange) -> str:
        return record.question

    # Planning

    def needs(self, train: Sequence[Exchange]) -> Needs:
        return Needs(use="generation", probes=[Probe("\n".join([one.question, *one.answers[:1]])) for one in train])

    def bind(self, pretrained: Pretrained, extra_tokens: int) -> None:
        if pretrained.config.is_encoder_decoder:
            raise ConfigError(
                f"{pretrained.name} is an encoder-decoder, and task=generation tunes only causal language models. "
                "Choose one, such as model=smollm2_135m."
            )
        pretrained.require("causal_lm")
        super().bind(pretrained, extra_tokens)
        if self.max_length is None:
            self.limit = (pretrained.max_length or ANY_LENGTH) - extra_tokens

    def inherit(self, earlier: Any) -> None:
        self._earlier = earlier.fitted

    def plan(self, train: Sequence[Exchange], model: ModelProfile) -> Iterator[Decision]:
        tokenizer, continues = self.pretrained.tokenizer, bool(self._earlier and self._earlier.template)
        answers = AnswerProfile.of(train, tokenizer)
        return plan_generation(self, answers, model, has_template=bool(tokenizer.chat_template), continues=continues)

    def fit(self, train: Sequence[Exchange], findings: Findings) -> None:
        answers = AnswerProfile.of(train, self.pretrained.tokenizer)
        fitted = Fitted(
            template=None if self.is_plain_text else self._template(),
            is_json=answers.is_json,
            bleu_tokenizer=answers.bleu_tokenizer,
            new_tokens=self.setting("max_new_tokens"),
            main_score=self.setting("main_score"),
        )
        self.load_state(asdict(fitted))
        if fitted.main_score not in (known := (*self.scorer.names, LOSS)):
            raise ConfigError(f"task.main_score={fitted.main_score} does not suit these rows. Use {', '.join(known)}.")

    def _template(self) -> str | None:
        tokenizer, chosen = self.pretrained.tokenizer, self.setting("template")
        if chosen == "earlier" and self._earlier:
            return self._earlier.template
        if chosen == "own":
            return tokenizer.get_chat_template()
        return plain_template(tokenizer) if chosen == "plain" else chosen

    def state(self) -> dict[str, Any]:
        return asdict(self.fitted)

    def load_state(self, state: dict[str, Any]) -> None:
        self.fitted = fitted = Fitted(**state)
        self.is_plain_text, self.prompts = fitted.template is None, Prompts(self.pretrained.tokenizer, fitted.template)
        window = self.limit if self.max_length else min(self.limit, TEXT_WINDOW)
        self.encoder = Encoder(self.prompts, self.limit, window, self.max_new_tokens or fitted.new_tokens)
        self.scorer = Scorer(() if self.is_plain_text else OF_TEXT + OF_JSON * fitted.is_json, fitted.bleu_tokenizer)

    def can_train_on(self, record: Exchange, findings: Findings) -> bool:
        if not (fits := self.encoder.fits(record)):
            findings.add("long_answers", record.place, LONG_ANSWER)
        return fits

    def idle_keys(self) -> dict[str, str]:
        idle = dict.fromkeys(("template", "shots"), "the rows are plain text") if self.is_plain_text else {}
        return idle if self.do_sample else idle | {"sample_seed": "task.do_sample is false"}

    # Examples and batches

    def regrouped(self, train: Sequence[Exchange]) -> Sequence[Exchange]:
        """Each reference is an example."""
        if all(len(record.answers) < 2 for record in train):
            return train
        return [replace(record, answers=[answer]) for record in train for answer in record.answers]

    def encode(self, records: Sequence[Exchange], findings: Findings) -> Iterator[Example]:
        for index, record in enumerate(records):
            yield from (example | {"record": index} for example in self.encoder.encode(record, findings))

    def show(self, example: Example) -> str:
        """What the loss reads is marked."""
        decode, ids = self.pretrained.tokenizer.decode, example["ids"].tolist() or example["prompt"].tolist()
        following, parts = dict(zip(example["positions"].tolist(), example["targets"].tolist(), strict=True)), []
        for at, id in enumerate(ids):
            parts += [decode([id]), "«" * (at in following and at - 1 not in following)]
            parts += [f"{decode([following[at]])}»"] if at in following and at + 1 not in following else []
        return "".join(parts)

    def collate(self, examples: Sequence[Example], batch_rng: BatchRng | None) -> Batch:
        inputs = {"references": references_of(examples)}
        if batch_rng:
            return Batch(inputs, {TERM: sum(len(example["targets"]) for example in examples)})
        usual = decoding_options(self) | {"seed": self.sample_seed}
        return Batch(inputs | {"requests": requests_of(examples, usual) if self.writes else Requests()})

    # Model

    def backbone_kind(self) -> tuple[Head, dict[str, Any]]:
        return "causal_lm", {}

    def make_backbone(self, model: Any, missing: set[str]) -> CausalBackbone:
        return CausalBackbone(model, self.pretrained, missing)

    def build(self, backbone: Any) -> TaskModel:
        return Writer(backbone, self.prompts)

    def save_processor(self, folder: Path) -> None:
        tokenizer = self.pretrained.load_tokenizer()
        tokenizer.chat_template = self.fitted.template or tokenizer.chat_template
        tokenizer.save_pretrained(folder)

    # Prediction

    def selecting_by(self, metric: str) -> Self:
        task = copy(self)
        task.writes = metric != LOSS
        return task

    def split(self, examples: Sequence[Example], outputs: Outputs) -> Sequence[Item]:
        return list(items_of(examples, outputs))

    def decode(self, record: Exchange, outputs: Sequence[Item]) -> Prediction:
        row, wishes, last = Prediction(), record.wishes or Wishes(), outputs[-1]
        if last.written is not None:
            row["text"], tokens, row["finished"] = self.prompts.read(last.written, wishes.stop)
            if wishes.counts_tokens:
                row |= {"prompt_tokens": last.prompt_tokens, "completion_tokens": tokens}
        if record.labelled:
            count = sum(item.targets for item in outputs)
            row |= {LOSS: round(sum(item.loss for item in outputs) / count, 5) if count else None, "loss_tokens": count}
        return row

    def answers(self, examples: Sequence[Example], outputs: Outputs) -> tuple[Tensor, list[Any]]:
        return torch.nn.functional.normalize(outputs.firsts[None]), list(outputs.written.values())

    def chat(
        self,
        messages: Any,
        options: Mapping[str, Any],
        stop: Sequence[str],
        listener: Callable[[str], bool] | None,
    ) -> Exchange:
        record = self.read(Row({"messages": messages}, "messages", 0), 0, Findings())
        if record.labelled:
            raise DataError("messages: the last turn is the assistant's. End with the user's.")
        options = ({"num_beams": 1} if options.get("do_sample") else {}) | dict(options)
        return replace(record, place="messages", wishes=Wishes(options, stop, listener, counts_tokens=True))

    # Scores

    def metrics(self) -> dict[str, bool]:
        return {name: name != LOSS for name in (self.fitted.main_score, *self.scorer.names, LOSS)}

    def score(self, records: Sequence[Exchange], predictions: Sequence[Prediction]) -> Scores:
        return self.scorer.score(records, predictions)

    def review(self, records: Sequence[Exchange], predictions: Sequence[Prediction], metric: str) -> Iterator[Review]:
        return (self.scorer.review(record, row, metric) for record, row in zip(records, predictions, strict=True))

    def formula(self, metric: str) -> str:
        return metric if metric in BY_NGRAMS else super().formula(metric)

    def definition(self, metric: str) -> str:
        if metric == LOSS:  # a mean over tokens, which another tokenizer cuts otherwise
            return f"loss({self.pretrained.tokenizer_digest()[:8]})"
        return f"bleu({self.fitted.bleu_tokenizer})" if metric == "bleu" else ""

    def metric_inputs(
        self, records: Sequence[Exchange], predictions: Sequence[Prediction]
    ) -> tuple[list[Any], list[Any]]:
        if self.is_plain_text:
            raise ConfigError("Plain text has no references for extra metrics. Leave metrics empty.")
        joined = by_input(records)
        are_several = any(len(record.answers) > 1 for record in joined.values())
        references = [record.answers if are_several else record.answers[0] for record in joined.values()]
        return [predictions[index]["text"] for index in joined], references

    def reports(self, split: str, records: Sequence[Exchange], predictions: Sequence[Prediction]) -> dict[str, str]:
        return {} if self.is_plain_text else {f"{split}_errors.csv": self.scorer.errors(records, predictions)}

    def baselines(self, train: Sequence[Exchange]) -> dict[str, Baseline]:
        if self.is_plain_text:
            return {"untuned": Baseline(None)}
        near, names = Neighbours(train, self.encoder, self.shots), self.scorer.names
        return {"nearest": Baseline(near.answers, names), "few_shot": Baseline(None, names, near.with_examples)}

    # Export

    def check_export(self, format: str) -> None:
        if format == "onnx":
            raise ConfigError("task=generation has no export to format=onnx. Use format=hf or format=peft.")

    def usage(self, format: str) -> Usage:
        return usage_of(self, format)

    def example_input(self, record: Exchange) -> dict[str, Any]:
        return self.as_row(replace(record, labelled=False, answers=[]))

    def comparable(self, outputs: Outputs) -> Tensor:
        return torch.cat([outputs.losses, outputs.firsts])

    def write_plain(self, model: TaskModel, folder: Path) -> None:
        """Other programs then stop where the run does."""
        settings = model.backbone.plain().generation_config
        settings.eos_token_id, settings.pad_token_id = self.prompts.ends, self.prompts.end
        settings.max_new_tokens = self.encoder.new_tokens
        super().write_plain(model, folder)
