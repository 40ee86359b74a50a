"""The speech recognition task."""

import hashlib
import logging
import shutil
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, ClassVar, Self

import torch
import transformers
from torch import Tensor

from nlpexp.config.plan import Decision
from nlpexp.data.cache import Example
from nlpexp.data.findings import Findings
from nlpexp.data.language import is_unspaced
from nlpexp.data.rows import Row
from nlpexp.errors import ConfigError, DataError
from nlpexp.models.backbone import Backbone
from nlpexp.models.choosing.candidates import Needs, Probe
from nlpexp.models.output_store import OutputStore
from nlpexp.models.pretrained import Head, Pretrained
from nlpexp.models.profile import ModelProfile
from nlpexp.models.speech import CtcBackbone, Wav2VecBackbone, is_batchable
from nlpexp.tasks.base import Batch, Task, TaskModel, by_fold
from nlpexp.tasks.protocols import Aligning, Traceable, Usage
from nlpexp.tasks.shapes import Baseline, BatchRng, Graph, Prediction, Review, Scores
from nlpexp.tasks.speech import cutting, scoring
from nlpexp.tasks.speech.batches import Collator
from nlpexp.tasks.speech.decoding import Frames
from nlpexp.tasks.speech.export.usage import usage_of
from nlpexp.tasks.speech.framing import Chunker, Framing
from nlpexp.tasks.speech.language_model import FILE, KEY, LanguageModel, Weights
from nlpexp.tasks.speech.models import Recogniser
from nlpexp.tasks.speech.planning import MAX_SYMBOLS, SpeechProfile, plan_speech
from nlpexp.tasks.speech.records import FIELDS, Utterance, read_utterance
from nlpexp.tasks.speech.settings import FROM_TRAIN, SpeechSettings
from nlpexp.tasks.speech.transcriber import Transcriber
from nlpexp.tasks.speech.vocabulary import Vocabulary, frames_needed, is_turkic, normalise_plainly

log = logging.getLogger(__name__)

HELD_ROWS = 5000  # of dev, for tuning
FASTEST_SPEECH = 100  # characters a second
SPARE_CHARACTERS = 500_000  # beyond those, in a text to align, of which the recording may be a part
GUIDES = ("language_model", "language_weight", "word_bonus", "hotwords", "hotword_weight")


@dataclass(frozen=True)
class _Training:
    """What `fit` finds beside the state."""

    new_head: bool = False
    unknown_rate: float = 0.0
    language_model: LanguageModel | None = None


@dataclass(kw_only=True)
class Speech(SpeechSettings, Task[Utterance], Aligning, Traceable):
    """`max_length` is the most symbols in a training transcript, and an example's length is in frames."""

    name: ClassVar[str] = "speech"
    fields = FIELDS
    adjustable = ("beam_size", "chunk_seconds", "context_seconds", *GUIDES)
    advice = "a lower rate above all, since the untuned model is where training starts"
    settles_untrained = True

    def __post_init__(self) -> None:
        super().__post_init__()
        self.earlier: Vocabulary | None = None
        self.training = _Training()
        self.calibration: Weights | None = None

    @property
    def symbols(self) -> Vocabulary:
        return self.transcriber.symbols

    # Setting up

    def bind(self, pretrained: Pretrained, extra_tokens: int) -> None:
        self.pretrained, self.limit = pretrained, self.setting("max_length") or MAX_SYMBOLS
        pretrained.require("ctc")
        self.extractor = pretrained.load_part(transformers.AutoFeatureExtractor)
        self.rate: int = self.extractor.sampling_rate
        self.framing = Framing.of(pretrained.config, self.rate)
        self.chunker = Chunker(self.framing, self.rate, self.chunk_seconds, self.context_seconds)
        self.collator = Collator(pretrained.config, self.extractor, self.framing, self.speeds)

    def processor_digest(self) -> str:
        return hashlib.sha256(f"{self.extractor.to_json_string()}{self.framing}{self.symbols}".encode()).hexdigest()

    def save_processor(self, folder: Path) -> None:
        self.extractor.save_pretrained(folder)
        if model := self.transcriber.language_model:
            shutil.copyfile(model.path, folder / FILE)
        if self.training.new_head:
            self.symbols.save_as_tokenizer(folder)
        else:
            self._tokenizer().save_pretrained(folder)

    def _tokenizer(self) -> Any:
        try:
            return self.pretrained.load_part(transformers.AutoTokenizer, self.pretrained.tokenizer_name)
        except ConfigError as error:
            raise ConfigError(f"{error} If it has no vocabulary, set task.vocabulary=train.") from error

    def inherit(self, earlier: Any) -> None:
        self.earlier = earlier.symbols

    def needs(self, train: Sequence[Utterance]) -> Needs:
        hint = "a CTC model that can spell it, or facebook/wav2vec2-xls-r-300m, whose letters then come from train"
        return Needs(use="speech", probes=[Probe(clip.text) for clip in train], is_tokenized=False, hint=hint)

    def plan(self, train: Sequence[Utterance], model: ModelProfile) -> Iterator[Decision]:
        was_turkic = self.earlier is not None and self.earlier.orthography == "turkic"
        data = SpeechProfile(
            unspaced=is_unspaced(record.text for record in train),
            turkic=was_turkic or is_turkic(record.text for record in train),
            has_hotwords=any(record.hotwords for record in train),
        )
        names_tokenizer = bool(self.pretrained.tokenizer_name)
        return plan_speech(self, data, model, max_length=self.max_length, names_tokenizer=names_tokenizer)

    def fit(self, train: Sequence[Utterance], findings: Findings) -> None:
        if self.max_seconds > self.chunk_seconds:
            raise ConfigError(f"A training clip is never cut, so raise task.chunk_seconds to {self.max_seconds}.")
        config, known = self.pretrained.config, self.earlier.spellings if self.earlier else []
        orthography = self.setting("orthography")
        if new_head := self.setting("vocabulary") == "train":
            texts = (
                normalise_plainly(r.text, orthography) if self.normalize else " ".join(r.text.split()) for r in train
            )
            symbols = Vocabulary.of_texts(texts, known)
        else:
            symbols = Vocabulary.of_tokenizer(self._tokenizer(), config.vocab_size, config.pad_token_id)
        symbols = replace(symbols, orthography=orthography)
        if known != symbols.spellings[: len(known)]:
            raise ConfigError("init_from has another vocabulary. Drop task.vocabulary, to go on with that one.")
        self.transcriber = transcriber = Transcriber(self, symbols, self.decided.get("scored_units") == "characters")
        if (unknown_rate := self.transcriber.unknown_symbols(train)[1]) > 0.5:
            raise DataError(
                f"{unknown_rate:.0%} of the training characters are not in the vocabulary of "
                f"{self.pretrained.name}. Build one from the transcripts with task.vocabulary=train."
            )
        if self.language_model == FROM_TRAIN:
            transcriber = transcriber.with_model_of(train)
        else:
            transcriber = transcriber.with_language_model(self.language_model)
        self.transcriber = transcriber.with_hotwords(self.hotwords)
        self.training = _Training(new_head, unknown_rate, transcriber.language_model)

    def state(self) -> dict[str, Any]:
        guides = {
            "language_model": bool(self.transcriber.model_source),
            "decoding_weights": self.calibration and list(self.calibration[:3]),
            "hotwords": self.transcriber.hotwords,
        }
        present = {key: value for key, value in guides.items() if value}
        return {"vocabulary": asdict(self.symbols), "unspaced": self.transcriber.unspaced} | present

    def load_state(self, state: dict[str, Any]) -> None:
        saved = Path(str(self.pretrained.config_from), FILE) if state.get("language_model") else None
        symbols = Vocabulary(**{"orthography": self.orthography} | state["vocabulary"])
        model = self.training.language_model or saved
        self.transcriber = Transcriber(self, symbols, state["unspaced"], model, state.get("hotwords", []))
        self.calibration = Weights(*state["decoding_weights"]) if state.get("decoding_weights") else None

    def readjust(self, keys: Collection[str]) -> None:
        if "language_model" in keys and self.language_model != FROM_TRAIN:
            self.transcriber, self.calibration = self.transcriber.with_language_model(self.language_model), None
        elif "language_model" in keys and not self.transcriber.model_source:
            raise ConfigError(
                f"{KEY}={FROM_TRAIN}: the run did not keep its transcripts. Build the model with "
                "nlpexp lm input=<train's manifest> output=train.arpa, and name that file."
            )
        if "hotwords" in keys:
            self.transcriber = self.transcriber.with_hotwords(self.hotwords)

    def sources(self) -> dict[str, Any]:
        given = None if self.language_model == FROM_TRAIN else self.transcriber.language_model
        found = {"language model": given and given.digest(), "hotwords": self.transcriber.hotwords}
        return {name: content for name, content in found.items() if content}

    # Data

    def read(self, row: Row, id: str | int, findings: Findings) -> Utterance:
        return read_utterance(row, id, findings)

    def shorthand(self, value: Any) -> dict[str, Any]:
        is_array = isinstance(value, tuple) and len(value) == 2
        return {"audio": {"array": value[0], "sampling_rate": value[1]} if is_array else value}

    def as_row(self, record: Utterance) -> dict[str, Any]:
        return record.as_row()

    def input_text(self, record: Utterance) -> str:
        """Only the same sound is a copy. Unhashed, the parts of one recording would look like near copies."""
        return hashlib.sha256(repr(record.sound).encode()).hexdigest()

    def wording(self, record: Utterance) -> str:
        return record.text

    def content_of(self, record: Utterance) -> tuple[Any, Any]:
        return record.sound, record.text

    def can_train_on(self, record: Utterance, findings: Findings) -> bool:
        ids, seconds = self.symbols.encode(self.transcriber.plain(record.text))[0], record.sound.seconds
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

    def inspect(self, records: Sequence[Utterance], findings: Findings) -> None:
        self.transcriber.inspect(records, findings)

    def idle_keys(self) -> dict[str, str]:
        idle = {} if self.normalize else {"orthography": "task.normalize is false"}
        if not self.transcriber.model_source:
            idle["language_weight"] = idle["word_bonus"] = f"there is no {KEY}"
        if self.train_convolutions or not is_batchable(self.pretrained.config):
            idle["feature_cache_gb"] = "the convolutions' output is not kept"
        return idle

    def describe(self) -> dict[str, Any]:
        labels = [text for text in self.symbols.spellings if text]
        return {"labels": labels, "unknown_symbol_rate": self.training.unknown_rate}

    def encode(self, records: Sequence[Utterance], findings: Findings) -> Iterator[Example]:
        for number, record in enumerate(records):
            ids = self.symbols.encode(self.transcriber.plain(record.text))[0]
            for example in self.chunker.examples(record, ids, findings):
                yield {"record": number} | example

    def show(self, example: Example) -> str:
        text = "".join(self.symbols.spellings[id] or "\ufffd" for id in example["labels"])
        return f"{len(example['audio']) / self.rate:.2f} s, {example['length']} frames  ->  {text}"

    def collate(self, examples: Sequence[Example], batch_rng: BatchRng | None) -> Batch:
        return self.collator(examples, batch_rng)

    # Model

    def backbone_kind(self) -> tuple[Head, dict[str, Any]]:
        return "ctc", {"vocab_size": len(self.symbols.spellings), "pad_token_id": self.symbols.blank}

    def make_backbone(self, model: Any, missing: set[str]) -> Backbone:
        if self.training.new_head:  # the old one may have the same size by chance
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
        return self.chunker.frames(examples, outputs, joined=is_batchable(self.pretrained.config))

    def decode(self, record: Utterance, outputs: Sequence[Frames]) -> Prediction:
        return self.transcriber.decode(record, outputs, self.calibration)

    def settling_rows(self) -> int:
        return HELD_ROWS if self.transcriber.model_source and "auto" in (self.language_weight, self.word_bonus) else 0

    def settle(self, records: Sequence[Utterance], outputs: Sequence[Sequence[Frames]]) -> list[Prediction]:
        self.calibration = self.transcriber.tune(records, outputs, next(iter(self.metrics())))
        log.debug("Decoding weights, from dev: %s", self.calibration)
        return list(map(self.decode, records, outputs))

    def cross_fitted(self, folds: Sequence[tuple[Sequence[Utterance], Sequence[Utterance]]]) -> Self:
        task = super().cross_fitted(folds)
        if self.language_model == FROM_TRAIN:
            task.transcriber = replace(self.transcriber, in_fold=by_fold(folds, self.transcriber.with_model_of))
        return task

    def layouts(self) -> dict[str, Callable[[Sequence[Utterance], Sequence[Prediction]], str]]:
        return {"srt": cutting.srt, "vtt": cutting.vtt, "ctm": cutting.ctm}

    def to_align(self, record: Utterance, *, segments: bool) -> Utterance:
        if not record.labelled:
            raise DataError(
                f"{record.place}: there is no text to align. Give each recording its transcript, as `text`."
            )
        if len(record.text) > SPARE_CHARACTERS + FASTEST_SPEECH * record.sound.seconds:
            raise DataError(
                f"{record.place}: the text has {len(record.text):,} characters, far more than can be said in "
                f"{record.sound.seconds:,.1f} s. Give each recording its own transcript."
            )
        return replace(record, aligned=True, segmented=segments)

    def segments(self, record: Utterance, row: Prediction) -> list[Prediction]:
        return record.parts(row["segments"])

    # Scores

    def metric_inputs(
        self, records: Sequence[Utterance], predictions: Sequence[Prediction]
    ) -> tuple[list[Any], list[Any]]:
        return [row["text"] for row in predictions], [row["reference"] for row in predictions]

    def score(self, records: Sequence[Utterance], predictions: Sequence[Prediction]) -> Scores:
        hypotheses, references = self.metric_inputs(records, predictions)
        speakers, metric = [record.speaker for record in records], next(iter(self.metrics()))
        scores = scoring.score_transcripts(references, hypotheses)
        scores |= scoring.score_speakers(references, hypotheses, speakers, metric)
        return scores | scoring.count_confusions(references, hypotheses, self.transcriber.units)

    def review(self, records: Sequence[Utterance], predictions: Sequence[Prediction], metric: str) -> Iterator[Review]:
        for row in predictions:
            tallies = scoring.error_tallies(row["reference"], row["text"], metric)
            yield Review(tallies, -tallies[0], str(row["audio"] or row["id"]), row["reference"], row["text"])

    def baselines(self, train: Sequence[Utterance]) -> dict[str, Baseline]:
        return {"untuned": Baseline(None)}

    def metrics(self) -> dict[str, bool]:
        return dict.fromkeys(["cer", "wer"] if self.transcriber.unspaced else ["wer", "cer"], False)

    def reports(self, split: str, records: Sequence[Utterance], predictions: Sequence[Prediction]) -> dict[str, str]:
        rows = [(str(row["audio"] or row["id"]), row["reference"], row["text"]) for row in predictions]
        if not (rows := [row for row in rows if row[1] is not None]):
            return {}
        names, references, hypotheses = zip(*rows, strict=True)
        return {f"{split}_worst.txt": scoring.worst_alignments(names, references, hypotheses, self.transcriber.units)}

    # Export

    def check_export(self, format: str) -> None:
        if format == "onnx" and not is_batchable(self.pretrained.config):
            raise ConfigError("Among CTC models, wav2vec2, HuBERT and WavLM export to ONNX. Use format=hf.")

    def usage(self, format: str) -> Usage:
        return usage_of(self, format)

    def example_input(self, record: Utterance) -> dict[str, Any]:
        """Only a guided model's example has the decoder for a row's hotwords."""
        fields = ("audio", "offset", "duration", *["hotwords"] * self.transcriber.is_guided)
        return {key: value for key, value in record.as_row().items() if key in fields}

    def graph(self, model: Any) -> Graph:
        """Takes normalised clips of one length, and gives [batch, frames, symbols]."""
        model.backbone.set_packed(False)  # such clips have no padding to take out
        return Graph(model.backbone.run_unpadded, {"input_values": torch.randn(2, self.rate)}, ("batch", "samples"))

    def run_graph(self, run: Callable[[dict[str, Tensor]], Tensor], batch: Batch) -> Tensor:
        return torch.cat([run(clip)[0] for clip in batch.inputs["clips"].inputs])
