"""The speech recognition task."""

import hashlib
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
import torch
import transformers
from annotated_types import Interval, MinLen
from pydantic import NonNegativeFloat, PositiveFloat
from torch import Tensor

from nlpexp.data.cache import Example
from nlpexp.data.findings import Findings
from nlpexp.data.language import is_unspaced
from nlpexp.data.rows import Row
from nlpexp.errors import ConfigError, DataError
from nlpexp.models.backbone import Backbone
from nlpexp.models.output_store import OutputStore
from nlpexp.models.pretrained import Head, Pretrained
from nlpexp.models.speech import CtcBackbone, Wav2VecBackbone, is_batchable
from nlpexp.tasks.base import Batch, TaskModel
from nlpexp.tasks.protocols import Traceable
from nlpexp.tasks.shapes import Baseline, BatchRng, Graph, Prediction, Review, Scores
from nlpexp.tasks.speech.batches import Collator
from nlpexp.tasks.speech.decoding import Frames
from nlpexp.tasks.speech.framing import Framing, cut_chunks
from nlpexp.tasks.speech.models import Recogniser
from nlpexp.tasks.speech.records import FIELDS, Utterance, read_utterance
from nlpexp.tasks.speech.scoring import (
    count_confusions,
    error_tallies,
    score_speakers,
    score_transcripts,
    worst_alignments,
)
from nlpexp.tasks.speech.transcribing import Transcribing
from nlpexp.tasks.speech.vocabulary import Vocabulary, frames_needed, normalise

MAX_SYMBOLS = 512
SILENCE = 1e-10  # in power
GUIDES = ("language_model", "language_weight", "word_bonus", "hotwords", "hotword_weight")


@dataclass(kw_only=True)
class Speech(Transcribing, Traceable):
    """`max_length` is the most symbols in a training transcript, and an example's length is in frames."""

    name: ClassVar[str] = "speech"
    fields = FIELDS
    adjustable = ("beam_size", "chunk_seconds", "context_seconds", *GUIDES)
    advice = "a lower rate above all, since the untuned model is where training starts"

    vocabulary: Literal["auto", "checkpoint", "train"] = "auto"
    min_seconds: NonNegativeFloat = 0
    max_seconds: PositiveFloat = 20
    speeds: Annotated[list[Annotated[float, Interval(ge=0.5, le=2)]], MinLen(1)] = field(default_factory=lambda: [1.0])
    train_convolutions: bool = False
    feature_cache_gb: Annotated[float, Interval(ge=0, le=1e9)] = 8
    chunk_seconds: Annotated[float, Interval(ge=1, le=1e9)] = 30
    context_seconds: Annotated[float, Interval(ge=0.1)] = 3

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.chunk_seconds < 3 * self.context_seconds:
            raise ConfigError(
                f"task.chunk_seconds must be at least three times task.context_seconds={self.context_seconds}."
            )
        self.new_head, self.unknown_rate = False, 0.0
        self._earlier: Vocabulary | None = None

    # Setting up

    def bind(self, pretrained: Pretrained, extra_tokens: int) -> None:
        self.pretrained, self.limit = pretrained, self.max_length or MAX_SYMBOLS
        pretrained.require("ctc")
        self.extractor = pretrained.load_part(transformers.AutoFeatureExtractor)
        self.rate: int = self.extractor.sampling_rate
        self.framing = Framing.of(pretrained.config, self.rate)
        self.collator = Collator(pretrained.config, self.extractor, self.framing, self.speeds)

    def processor_digest(self) -> str:
        return hashlib.sha256(f"{self.extractor.to_json_string()}{self.framing}{self.symbols}".encode()).hexdigest()

    def save_processor(self, folder: Path) -> None:
        self.extractor.save_pretrained(folder)
        self.save_language_model(folder)
        if self.new_head:
            self.symbols.save_as_tokenizer(folder)
        else:
            self._tokenizer().save_pretrained(folder)

    def _tokenizer(self) -> Any:
        try:
            return self.pretrained.load_part(transformers.AutoTokenizer, self.pretrained.tokenizer_name)
        except ConfigError as error:
            raise ConfigError(f"{error} If it has no vocabulary, set task.vocabulary=train.") from error

    def inherit(self, earlier: Any) -> None:
        self._earlier = earlier.symbols

    def fit(self, train: Sequence[Utterance], findings: Findings) -> None:
        if self.max_seconds > self.chunk_seconds:
            raise ConfigError(f"A training clip is never cut, so raise task.chunk_seconds to {self.max_seconds}.")
        config = self.pretrained.config
        has_head = self.pretrained.tokenizer_name or any(name.endswith("CTC") for name in config.architectures or ())
        self.new_head = self.vocabulary == "train" or (self.vocabulary == "auto" and not has_head)
        if self.new_head:
            texts = (
                normalise(r.text, case="lower", kept="'") if self.normalize else " ".join(r.text.split()) for r in train
            )
            self.symbols = Vocabulary.of_texts(texts, self._earlier.spellings if self._earlier else ())
        else:
            self.symbols = Vocabulary.of_tokenizer(self._tokenizer(), config.vocab_size, config.pad_token_id)
        if self._earlier and self._earlier.spellings != self.symbols.spellings[: len(self._earlier.spellings)]:
            raise ConfigError("init_from has another vocabulary. Drop task.vocabulary, to go on with that one.")
        self.unspaced = is_unspaced(record.text for record in train)
        self.unknown_rate = self._unknown_symbols(train)[1]
        if self.unknown_rate > 0.5:
            raise DataError(
                f"{self.unknown_rate:.0%} of the training characters are not in the vocabulary of "
                f"{self.pretrained.name}. Build one from the transcripts with task.vocabulary=train."
            )
        self.fit_guides(train)

    def state(self) -> dict[str, Any]:
        return {"vocabulary": asdict(self.symbols), "unspaced": self.unspaced} | super().state()

    def load_state(self, state: dict[str, Any]) -> None:
        super().load_state(state)
        self.symbols, self.unspaced = Vocabulary(**state["vocabulary"]), state["unspaced"]

    # Data

    def read(self, row: Row, id: str | int, findings: Findings) -> Utterance:
        return read_utterance(row, id, findings)

    def shorthand(self, value: Any) -> dict[str, Any]:
        is_array = isinstance(value, tuple) and len(value) == 2
        return {"audio": {"array": value[0], "sampling_rate": value[1]} if is_array else value}

    def as_row(self, record: Utterance) -> dict[str, Any]:
        return record.as_row()

    def content_of(self, record: Utterance) -> tuple[Any, Any]:
        return record.sound, record.text

    def can_train_on(self, record: Utterance, findings: Findings) -> bool:
        ids, seconds = self.symbols.encode(self._reference(record))[0], record.sound.seconds
        if not self.min_seconds < seconds <= self.max_seconds:
            findings.add("duration", record.place, "Clips outside task.min_seconds to task.max_seconds are skipped")
        elif len(ids) > self.limit:
            findings.add("long_transcripts", record.place, "Clips with a transcript above task.max_length are skipped")
        elif self.framing.frames(round(seconds * self.rate)) < max(1, frames_needed(ids)):
            message = (
                "Clips with too few frames to spell their transcript are skipped; check that the two belong together"
            )
            findings.add("impossible_alignments", record.place, message)
        else:
            return True
        return False

    def _unknown_symbols(self, records: Sequence[Utterance]) -> tuple[list[tuple[str, list[str]]], float]:
        """Each place with its unknown characters, and their share of all."""
        texts = [self._reference(record) for record in records]
        found = [
            (r.place, some) for r, text in zip(records, texts, strict=True) if (some := self.symbols.encode(text)[1])
        ]
        return found, sum(len(some) for _, some in found) / max(1, sum(map(len, texts)))

    def inspect(self, records: Sequence[Utterance], findings: Findings) -> None:
        found, rate = self._unknown_symbols(records)
        common = " ".join(symbol for symbol, _ in Counter(c for _, some in found for c in some).most_common(10))
        message = f"{rate:.2%} of the text is unknown symbols ({common}); spell them out, or set task.vocabulary=train"
        for place, some in found:
            findings.add("unknown_symbols", place, message, len(some))

    def idle_keys(self) -> dict[str, str]:
        is_kept = is_batchable(self.pretrained.config) and not self.train_convolutions
        return self.idle_guides() | ({} if is_kept else {"feature_cache_gb": "the convolutions' output is not kept"})

    def describe(self) -> dict[str, Any]:
        return {"labels": [text for text in self.symbols.spellings if text], "unknown_symbol_rate": self.unknown_rate}

    def encode(self, records: Sequence[Utterance], findings: Findings) -> Iterator[Example]:
        hop, window = self.framing.hop, self.framing.window
        size, context = (
            -int(-seconds * self.rate // hop) * hop for seconds in (self.chunk_seconds, self.context_seconds)
        )
        for number, record in enumerate(records):
            ids = self.symbols.encode(self._reference(record))[0]
            for index, chunk in enumerate(cut_chunks(record.sound.blocks(self.rate), size, context)):
                audio, owned = chunk.samples, chunk.owned
                if len(audio) < window:  # it runs as one frame of padding, which no one reads
                    audio, owned = np.pad(audio, (0, window - len(audio))), (0, 0)
                    findings.add("too_short", record.place, "Clips shorter than one frame get an empty transcript")
                if index == 1:
                    findings.add(
                        "windowed", record.place, "Recordings above task.chunk_seconds are read in overlapping chunks"
                    )
                yield {
                    "record": number,
                    "length": self.framing.frames(len(audio)),
                    "audio": audio,
                    "start": chunk.start,
                    "owned": np.array(owned),
                    "labels": np.array([] if index else ids, np.int32),
                }

    def show(self, example: Example) -> str:
        text = "".join(self.symbols.spellings[id] or "\ufffd" for id in example["labels"])
        return f"{len(example['audio']) / self.rate:.2f} s, {example['length']} frames  ->  {text}"

    def collate(self, examples: Sequence[Example], batch_rng: BatchRng | None) -> Batch:
        return self.collator(examples, batch_rng)

    # Model

    def backbone_kind(self) -> tuple[Head, dict[str, Any]]:
        return "ctc", {"vocab_size": len(self.symbols.spellings), "pad_token_id": self.symbols.blank}

    def make_backbone(self, model: Any, missing: set[str]) -> Backbone:
        if self.new_head:  # the old one may have the same size by chance
            [module for module in model.children() if hasattr(module, "weight")][-1].reset_parameters()
        if is_batchable(model.config):
            store = OutputStore(self.cache_dir / "features", self.feature_cache_gb, "task.feature_cache_gb")
            return Wav2VecBackbone(model, self.pretrained, missing, store)
        return CtcBackbone(model, self.pretrained, missing)

    def build(self, backbone: Any) -> TaskModel:
        backbone.train_convolutions(self.train_convolutions)
        return Recogniser(backbone, self.symbols.blank)

    # Prediction

    def split(self, examples: Sequence[Example], outputs: Tensor) -> Sequence[Frames]:
        """Those that each chunk owns."""
        scores, ids = (
            own.cpu().numpy() for own in outputs.float().log_softmax(-1).topk(min(outputs.shape[1], Frames.SYMBOLS))
        )
        batchable, items, first = is_batchable(self.pretrained.config), [], 0
        for example in examples:
            count = int(example["length"]) if batchable else len(outputs)
            hop = self.framing.hop if count == example["length"] else len(example["audio"]) / count
            starts = np.arange(count) * hop
            owned = np.flatnonzero((starts >= example["owned"][0]) & (starts < example["owned"][1]))
            times = (example["start"] + starts[owned, None] + [0, hop]) / self.rate
            power = np.add.reduceat(np.square(example["audio"], dtype=np.float32), starts.astype(int)) / hop
            loudness = 10 * np.log10(power[owned] + SILENCE)
            items.append(Frames(ids[first + owned].astype(np.int32), scores[first + owned], times, loudness))
            first += count
        return items

    def metric_inputs(
        self, records: Sequence[Utterance], predictions: Sequence[Prediction]
    ) -> tuple[list[Any], list[Any]]:
        return [row["text"] for row in predictions], [row["reference"] for row in predictions]

    def score(self, records: Sequence[Utterance], predictions: Sequence[Prediction]) -> Scores:
        hypotheses, references = self.metric_inputs(records, predictions)
        speakers, metric = [record.speaker for record in records], next(iter(self.metrics()))
        scores = score_transcripts(references, hypotheses) | score_speakers(references, hypotheses, speakers, metric)
        return scores | count_confusions(references, hypotheses, "characters" if self.unspaced else "words")

    def review(self, records: Sequence[Utterance], predictions: Sequence[Prediction], metric: str) -> Iterator[Review]:
        for row in predictions:
            tallies = error_tallies(row["reference"], row["text"], metric)
            yield Review(tallies, -tallies[0], str(row["audio"] or row["id"]), row["reference"], row["text"])

    def baselines(self, train: Sequence[Utterance]) -> dict[str, Baseline]:
        return {"untuned": Baseline(None)}

    def metrics(self) -> dict[str, bool]:
        return dict.fromkeys(["cer", "wer"] if self.unspaced else ["wer", "cer"], False)

    def reports(self, split: str, records: Sequence[Utterance], predictions: Sequence[Prediction]) -> dict[str, str]:
        rows = [(str(row["audio"] or row["id"]), row["reference"], row["text"]) for row in predictions]
        if not (rows := [row for row in rows if row[1] is not None]):
            return {}
        names, references, hypotheses = zip(*rows, strict=True)
        unit = "characters" if self.unspaced else "words"
        return {f"{split}_worst.txt": worst_alignments(names, references, hypotheses, unit)}

    # Export

    def check_export(self, format: str) -> None:
        if format == "onnx" and not is_batchable(self.pretrained.config):
            raise ConfigError("Among CTC models, wav2vec2, HuBERT and WavLM export to ONNX. Use format=hf.")

    def graph(self, model: Any) -> Graph:
        """Takes normalised clips of one length, and gives [batch, frames, symbols]."""
        model.backbone.set_packed(False)  # such clips have no padding to take out
        return Graph(model.backbone.run_unpadded, {"input_values": torch.randn(2, self.rate)}, ("batch", "samples"))

    def run_graph(self, run: Callable[[dict[str, Tensor]], Tensor], batch: Batch) -> Tensor:
        return torch.cat([run(clip)[0] for clip in batch.inputs["clips"].inputs])
