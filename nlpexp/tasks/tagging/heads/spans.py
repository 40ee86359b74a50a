"""`task.head=spans`"""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any

from nlpexp.data.cache import Example
from nlpexp.data.findings import Findings
from nlpexp.errors import ConfigError, DataError
from nlpexp.models.backbone import Backbone
from nlpexp.tasks.base import Batch
from nlpexp.tasks.tagging import span_head
from nlpexp.tasks.tagging.decoding import Item
from nlpexp.tasks.tagging.heads.base import TaggerHead
from nlpexp.tasks.tagging.models import Tagger
from nlpexp.tasks.tagging.records import Sentence
from nlpexp.tasks.tagging.spans import Span


class SpanHead(TaggerHead):
    """Scores whole spans, which may overlap."""

    kind = "token_classifier"
    tags_words = False

    def check_settings(self) -> None:
        super().check_settings()
        self.task.refuse_another_loss("task.head=spans")

    def span_finders(self) -> list[str]:
        return ["task.head=spans", *super().span_finders()]

    def idle_keys(self) -> dict[str, str]:
        idle = dict.fromkeys(["decoding", "boundaries"], "task.head is spans")
        return idle | {"search_by": "no label words are searched", "head_start": "task.head is not linear"}

    def fit(self) -> None:
        if not self.task.tagset.has_spans:
            raise DataError("task.head=spans needs tags that mark spans, and these do not. Use task.head=linear.")
        if self.task.lexicon_use.names and self.task.lexicon_input is False:
            raise ConfigError("task.head=spans can use a lexicon only as an input. Drop task.lexicon_input=false.")

    def can_continue(self, kind: str) -> bool:
        return True

    def output_names(self) -> list[str]:
        return span_head.output_names(self.task.types)

    def decoder_settings(self) -> dict[str, Any]:
        task, stats = self.task, self.task.rules.spans
        widest = min(max(span_head.LEAST_WIDTH, stats.longest), task.encoder.room)
        return {"types": task.types, "widest": widest, "overlap": stats.overlap, "bonus": task.bonus}

    @cached_property
    def span_decoder(self) -> span_head.SpanDecoder:
        return span_head.SpanDecoder(**self.decoder_settings())

    def finish(self, examples: Iterable[Example], sentence: Sentence, findings: Findings) -> Iterator[Example]:
        return self.span_decoder.with_targets(examples, self.task.tagset.gold_spans(sentence), findings, sentence.place)

    def training_batch(self, examples: Sequence[Example], inputs: dict[str, Any]) -> Batch:
        targets = span_head.span_targets(examples, self.span_decoder.widest)
        return Batch(inputs | targets, {"spans": len(inputs["positions"])})

    def terms(self) -> dict[str, float]:
        return {"spans": 1.0}

    def chance(self, sentences: Sequence[Sentence]) -> dict[str, float]:
        return {}

    def build(self, backbone: Backbone) -> Tagger:
        return span_head.SpanTagger(backbone)

    def spans(self, outputs: Sequence[Item]) -> dict[Span, float]:
        return self.span_decoder.spans(outputs)

    def least_belief(self, outputs: Sequence[Item], sentence: Sentence) -> float:
        return self.span_decoder.least_belief(outputs, self.task.tagset.gold_spans(sentence))
