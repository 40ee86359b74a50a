"""A Hugging Face checkpoint, by hub id or folder. This class is the `model` config node."""

import copy
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Annotated, Any, Literal

import torch
import transformers
from annotated_types import Interval
from huggingface_hub import try_to_load_from_cache
from pydantic import PositiveInt

from nlpexp.data.graph.linking import Linker
from nlpexp.errors import ConfigError, MissingHead
from nlpexp.io import names
from nlpexp.io.reads import note_read
from nlpexp.models import tokenizers
from nlpexp.models.architectures import first_position
from nlpexp.models.configuring import adjusted
from nlpexp.models.heads.relabel import relabel, trained_labels
from nlpexp.models.inserts.base import Extension
from nlpexp.models.lazy_weights import stored_weights
from nlpexp.models.placement import read_all_but_layers
from nlpexp.models.quantized import loading_options, require_gpu
from nlpexp.models.sentence_encoders.files import SideFiles
from nlpexp.models.sentence_encoders.recipe import Recipe, read_recipe
from nlpexp.models.small import static, vocabulary

Head = Literal["masked_lm", "token_classifier", "sequence_classifier", "ctc", "causal_lm", "encoder"]

AUTO_CLASSES = {
    "masked_lm": "AutoModelForMaskedLM",
    "token_classifier": "AutoModelForTokenClassification",
    "sequence_classifier": "AutoModelForSequenceClassification",
    "ctc": "AutoModelForCTC",
    "causal_lm": "AutoModelForCausalLM",
    "encoder": "AutoModel",
}


@dataclass
class Parent:
    """A saved run that serves as the base model."""

    folder: Path
    extension: Extension | None
    digest: Callable[[], str]
    weights: Callable[[], tuple[dict[str, torch.Tensor], dict[str, dict[str, torch.Tensor]]]]
    """Those of the Hugging Face model, with the adapter merged, and those of each insert."""
    insert_weights: dict[str, dict[str, torch.Tensor]] | None = None


@dataclass(kw_only=True)
class Pretrained:
    name: str
    revision: str | None = None
    tokenizer_name: str | None = None
    dropout: Annotated[float, Interval(ge=0, lt=1)] | None = None
    """Sets every dropout rate. 0 also turns off layer drop, time masking and the adapter's dropout."""
    layers: PositiveInt | None = None
    """Keep only so many, from the bottom."""
    trim_vocabulary: bool | None = None
    """Keep only the tokens that the data's language uses. By default a small multilingual model does."""
    padding_free: bool = True
    fast_paths: bool = True
    load_in_bits: Literal[4, 8] | None = None
    """Quantize the frozen weights with bitsandbytes, on a GPU."""
    config_overrides: dict[str, Any] = field(default_factory=dict)
    any_language: bool = False
    """Train also on text for which its vocabulary has no words."""
    recipe: Literal["whole", "pooling", "none"] = "whole"
    """How much of a sentence encoder's files counts. `pooling`: a classifier's mean; notes' pooling and prompt."""
    candidates: dict[str, dict[str, Any] | None] = field(default_factory=dict)
    """The table from which the name `auto` chooses."""

    def __post_init__(self) -> None:
        if self.load_in_bits:
            require_gpu(self.load_in_bits)
        self.config_from: str | None = None
        """Set for a saved model, which carries its own config and tokenizer."""
        self.is_export = False
        """Its weights are those of a trained run, as they stand."""
        self.stored_length: int | None = None
        """A saved model's `own_length`."""
        self.parent: Parent | None = None
        self.will_be_sharded = False
        """`load` then leaves the layers' matrices in the checkpoint, for `placement.cast_weights` to read."""
        self.head_note: str | None = None
        """After `load`: what became of the checkpoint's own classifier."""

    def named(self, name: str) -> "Pretrained":
        """The same settings for another checkpoint."""
        return replace(self, name=name, candidates={})

    @property
    def linker(self) -> Linker | None:
        """Finds the mentions that the model wants to be told of."""
        return self.parent.extension.linker if self.parent and self.parent.extension else None

    @cached_property
    def config(self) -> Any:
        config = self._fetch(transformers.AutoConfig.from_pretrained, self.config_from or self.name, "model.name")
        return adjusted(config, self.name, overrides=self.config_overrides, layers=self.layers, dropout=self.dropout)

    @property
    def is_static(self) -> bool:
        return isinstance(self.config, static.StaticConfig)

    @property
    def kept_tokens(self) -> dict[str, Any] | None:
        return getattr(self.config, vocabulary.KEY, None)

    def trim_to(self, texts: Sequence[str]) -> None:
        """From now on, its tokenizer and its weights have only the tokens for texts like these."""
        is_kept = vocabulary.tokens_for(self.load_tokenizer(), texts)
        setattr(self.config, vocabulary.KEY, vocabulary.packed(is_kept) | {"rows": self.config.vocab_size})
        self.config.vocab_size = int(is_kept.sum())
        self._loaded = tokenizers.shared(None, self.load_tokenizer)

    @cached_property
    def _loaded(self) -> tokenizers.Loaded:
        if self.config_from:
            return tokenizers.shared(tokenizers.content_key(Path(self.config_from)), self.load_tokenizer)
        source = self.tokenizer_name or self.name
        folder = source  # a name that is not one fails in loading, with its message
        with suppress(ValueError):
            folder = self._downloaded(source) or source
        key = tokenizers.folder_key(Path(folder))
        return tokenizers.shared(key and (key, self._lowers_case), self.load_tokenizer)

    @property
    def tokenizer(self) -> Any:
        """Other models may share it, so change only a copy from `load_tokenizer`."""
        return self._loaded.tokenizer

    def warm_up(self) -> None:
        """Load the tokenizer for later models to share, unless it would have to be downloaded."""
        source = self.tokenizer_name or self.name
        if Path(source).is_dir() or self._downloaded(source):
            self._loaded  # noqa: B018

    def load_tokenizer(self) -> Any:
        """A new copy. Calls leave their truncation settings in a tokenizer, so only a new one saves the same bytes."""
        tokenizer = self.load_part(transformers.AutoTokenizer, self.tokenizer_name)
        if not tokenizer.is_fast or len(tokenizer) <= len(tokenizer.all_special_ids):
            raise ConfigError(
                f"{tokenizer.name_or_path} has no usable tokenizer. Name one with model.tokenizer_name=<id or folder>."
            )
        if not self.config_from:
            if self.kept_tokens:
                tokenizer = vocabulary.trimmed(tokenizer, vocabulary.kept_ids(self.kept_tokens))
            self._require_rows_for(tokenizer)
        return tokenizers.lower_casing(tokenizer) if self._lowers_case else tokenizer

    @property
    def _lowers_case(self) -> bool:
        return not self.tokenizer_name and bool(self.sentence_encoder and self.sentence_encoder.lower_case)

    def _require_rows_for(self, tokenizer: Any) -> None:
        """A special token that is never put into an input needs none."""
        rows = getattr(self.config.get_text_config(), "vocab_size", None) or len(tokenizer)
        used = {*tokenizer.backend_tokenizer.encode("", "").ids, tokenizer.mask_token_id, tokenizer.unk_token_id}
        unused = {id for id, token in tokenizer.added_tokens_decoder.items() if token.special} - used
        if set(range(rows, len(tokenizer))) - unused:
            raise ConfigError(
                f"The tokenizer of {self.tokenizer_name or self.name} has {len(tokenizer):,} tokens, and {self.name} "
                f"has embeddings for only {rows:,}. Name the model's own with model.tokenizer_name=<id or folder>, or "
                "save the model again after resize_token_embeddings."
            )

    def load_part(self, auto: Any, tokenizer_name: str | None = None) -> Any:
        """A tokenizer or a feature extractor."""
        key = "model.tokenizer_name" if tokenizer_name else "model.name"
        return self._fetch(auto.from_pretrained, self.config_from or tokenizer_name or self.name, key)

    def tokenizer_digest(self) -> str:
        return self._loaded.digest

    @property
    def pad_id(self) -> int:
        """A causal LM may have no padding token. Padding is masked, so any token will do."""
        if (configured := getattr(self.config, "pad_token_id", None)) is not None:
            return configured
        return next((id for id in (self.tokenizer.pad_token_id, self.tokenizer.eos_token_id) if id is not None), 0)

    @property
    def max_length(self) -> int | None:
        """The longest input that the model has positions for."""
        positions = getattr(self.config, "max_position_embeddings", None)
        return positions - first_position(self.config) if positions and positions > 0 else None

    def commit(self) -> str | None:
        """The hub commit in use; None for a folder."""
        if Path(self.name).is_dir():
            return None
        file = transformers.utils.cached_file(self.name, "config.json", revision=self.revision, local_files_only=True)
        return Path(file).parent.name

    @cached_property
    def side_files(self) -> SideFiles:
        return SideFiles(self.name, self.revision if self.config_from else self.commit())

    @cached_property
    def sentence_encoder(self) -> Recipe | None:
        """None also for a saved model, whose state has what it followed."""
        kind = type(self.config)
        other_uses = (transformers.MODEL_FOR_CTC_MAPPING, transformers.MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING)
        if (
            self.config_from
            or self.recipe == "none"
            or trained_labels(self.config)
            or any(kind in m for m in other_uses)
        ):
            return None
        found = read_recipe(files := self.side_files)
        if files.unknown:
            # The library saves a model without a head, though its older ones name the class that they were made from.
            is_headless = any(name.endswith("Model") for name in self.config.architectures or ())
            is_likely = (self.is_text_encoder and is_headless) or self.name.startswith("sentence-transformers/")
            files.say_what_is_unknown(is_recognised=bool(found), is_likely=is_likely)
        if found and self.recipe == "pooling":
            return found.pooling_and_prompts() if self.is_text_encoder else None
        return found

    @property
    def own_length(self) -> int | None:
        """The most tokens that a sentence encoder was made for."""
        return self.sentence_encoder.max_length if self.sentence_encoder else self.stored_length

    @property
    def is_text_encoder(self) -> bool:
        is_masked = type(self.config) in transformers.MODEL_FOR_MASKED_LM_MAPPING
        return (
            is_masked
            and not self.config.is_encoder_decoder
            and type(self.config) not in transformers.MODEL_FOR_CTC_MAPPING
        )

    @cached_property
    def missing_for_words(self) -> set[str]:
        """The weights of a masked LM that the checkpoint lacks. To tell, it is loaded."""
        return self.load("masked_lm")[1]

    def skeleton(self, head: Head, **settings: Any) -> Any:
        """The modules without their weights, for checking a config cheaply."""
        with torch.device("meta"):
            return self.blank(head, **settings)

    def blank(self, head: Head, **settings: Any) -> Any:
        """The model with random weights."""
        auto, config = self._recipe(head, settings)
        return auto.from_config(config, dtype=torch.float32, trust_remote_code=False)

    def load(self, head: Head, **settings: Any) -> tuple[Any, set[str]]:
        """The model in fp32, and the names of the weights that the checkpoint lacks."""
        old, new = trained_labels(self.config), list(settings.get("id2label", {}).values())
        if not old or not new or old == new:
            model, missing = self._load(head, settings)
            kept = "All are kept." if old == new and not missing else None
        else:
            # transformers refuses a single-label problem with one label, which the old head may have.
            of_labels = ("id2label", "label2id", "problem_type")
            model, missing = self._load(head, {key: value for key, value in settings.items() if key not in of_labels})
            kept = relabel(model, old, new, missing)
            model.config.problem_type = settings.get("problem_type")
        self.head_note = kept and f"{self.name} has a trained head, whose rows are matched by label. {kept}"
        return model, missing

    def _load(self, head: Head, settings: dict[str, Any]) -> tuple[Any, set[str]]:
        auto, config = self._recipe(head, settings)
        if kept := None if self.is_export else self.kept_tokens:
            config.vocab_size = kept["rows"]
        options = {"dtype": torch.float32, "output_loading_info": True, "ignore_mismatched_sizes": True}
        options["use_kernels"] = False  # or on a GPU it would download kernels from the hub, and run them
        if self.load_in_bits:
            options |= loading_options(self.load_in_bits, self.skeleton(head, **settings))
        given = partial(auto._model_mapping[type(config)].from_pretrained, None)

        def read(source: str, **named: Any) -> tuple[Any, Any]:
            stored = stored_weights(source, named["revision"]) if self.will_be_sharded else None
            return auto.from_pretrained(source, **named) if stored is None else given(state_dict=stored, **named)

        if self.parent:
            weights, self.parent.insert_weights = self.parent.weights()
            model, info = given(config=config, state_dict=weights, **options)
        else:
            model, info = self._fetch(read, self.name, "model.name", config=config, **options)
        read_all_but_layers(model)
        if kept:
            vocabulary.keep_rows(model, vocabulary.kept_ids(kept))
        return model, set(info["missing_keys"]) | {name for name, *_ in info["mismatched_keys"]}

    def require(self, head: Head) -> Any:
        """The auto class for this head, if the architecture has it."""
        auto = getattr(transformers, AUTO_CLASSES[head])
        if self.is_static and head != "sequence_classifier":
            raise MissingHead("A static model sees no context, and only classifies. Use model.layers instead.")
        if head == "masked_lm" and self.kept_tokens:
            raise MissingHead("A model with model.trim_vocabulary cannot predict words. Set that to false.")
        # transformers lists encoders as causal LMs too, though they would see the answers.
        encoder = head == "causal_lm" and type(self.config) in transformers.MODEL_FOR_MASKED_LM_MAPPING
        if type(self.config) not in auto._model_mapping or encoder:
            raise MissingHead(
                f"{self.name} is a {self.config.model_type} model, which {AUTO_CLASSES[head]} cannot load. "
                "Choose another model."
            )
        return auto

    def _recipe(self, head: Head, settings: dict[str, Any]) -> tuple[Any, Any]:
        auto, config = self.require(head), copy.deepcopy(self.config)
        for key, value in settings.items():
            setattr(config, key, value)
        vars(config).pop(vocabulary.KEY, None)  # it is about the checkpoint, and must not reach an export
        config._attn_implementation = None  # a config file may name a kernel to download and run
        return auto, config

    def _fetch(self, load: Callable[..., Any], source: str, key: str, **options: Any) -> Any:
        if re.match(r"[./~]", source) and not Path(source).is_dir():
            raise ConfigError(f"{key}={source}: there is no such folder.")
        note_read(names.matching(Path(source), names.CHECKPOINT))
        options |= {"revision": self.revision if source == self.name else None, "trust_remote_code": False}
        try:
            # The local copy first: no waiting for a network that may be absent, and no silent upgrade.
            if folder := self._downloaded(source):
                with suppress(OSError):  # the weights may not have come yet
                    return load(folder, **options)
            return load(source, **options)
        except Exception as error:  # the hub client, safetensors and tokenizers each raise their own
            raise ConfigError(
                f"{key}={source} cannot be loaded: {(str(error).strip() or repr(error)).splitlines()[0]} "
                "Check the name and the network, or give a local folder."
            ) from error

    def _downloaded(self, source: str) -> str | None:
        """The folder in the hub's cache. Given the name, transformers asks the hub for files that the model lacks."""
        if Path(source).is_dir():
            return None
        revision = self.revision if source == self.name else None
        # A tokenizer whose files are absent loads as an empty one instead of failing, so look for them by name.
        for name in ("tokenizer.json", "vocab.txt", "vocab.json"):
            if isinstance(file := try_to_load_from_cache(source, name, revision=revision), str):
                return str(Path(file).parent)
        return None
