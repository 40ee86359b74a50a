"""The values of classification's `task.head`."""

import logging
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from nlpexp.data import cache_budget
from nlpexp.data.cache import Examples
from nlpexp.errors import ConfigError
from nlpexp.io.files import write_text
from nlpexp.models.backbone import Backbone
from nlpexp.models.heads.pooling import PLAIN_LAYERS, append_averaging_layer, head_layers
from nlpexp.models.heads.relabel import trained_labels
from nlpexp.models.output_store import OutputStore
from nlpexp.models.sentence_encoders.pooling import Pooler, Pooling, skipped_tokens
from nlpexp.models.tokens import Tokens
from nlpexp.tasks.classification import planning
from nlpexp.tasks.classification.encoding import Template
from nlpexp.tasks.classification.head_start import KnownFeatures, clear_the_way, fit_head, known_features
from nlpexp.tasks.classification.label_words import PRESETS, search
from nlpexp.tasks.classification.losses import LossTerms
from nlpexp.tasks.classification.models import Classifier, LabelWordClassifier, LinearClassifier, VectorClassifier
from nlpexp.tasks.classification.unlabelled.guessing import Guesser
from nlpexp.tasks.label_heads import TaskHead, WordsHead
from nlpexp.tasks.label_words import SEARCH, read_word_map, require_distinct, token_ids, words_for
from nlpexp.tasks.shapes import Guesses

log = logging.getLogger(__name__)

STARTS_GIGABYTES = 0.25  # a start has 12 MB of features, and a pool up to 30

UNDECLARED_TYPES = ("xlnet", "xlm", "flaubert", "funnel")  # they read token types, though their configs count none


class ClassifierHead(TaskHead):
    setup = planning.HeadSetup()

    def state(self) -> dict[str, Any]:
        return super().state() | {
            "mean_pooling": self.setup.by_mean,
            "head_from_features": self.setup.from_features,
            "sentence_encoder": self.setup.sentence_encoder,
            "prompt": self.setup.prompt,
            "own_pooling": self.setup.own_pooling and asdict(self.setup.own_pooling),
            "keeps_pooling": self.setup.keeps_pooling,
            "reads_types": self.setup.reads_types,
        }

    @abstractmethod
    def template(self, paired: bool) -> Template: ...

    def inputs(self, tokens: Tokens) -> dict[str, Any]:
        return {"tokens": tokens}

    @abstractmethod
    def build(self, backbone: Backbone, terms: LossTerms, temperature: float) -> Classifier: ...

    def start(self, model: Classifier, train: Examples) -> dict[str, Tensor]:
        return {}

    def guess(self, model: Any, train: Examples, unlabelled: Examples) -> Guesses:
        return Guesses()

    @abstractmethod
    def padded_logits(self, model: Any) -> Callable[[Tensor, Tensor, Tensor], Tensor]:
        """From a graph's three inputs to [batch, labels]."""


class LinearHead(ClassifierHead):
    """The architecture's own classifier, or one layer on a sentence encoder's vector."""

    def __init__(self, task: Any) -> None:
        super().__init__(task)
        self._features: KnownFeatures = {}
        self._guesser: Guesser | None = None

    @property
    def kind(self) -> Any:  # type: ignore[override]
        return "encoder" if self.setup.own_pooling else "sequence_classifier"

    def idle_keys(self) -> dict[str, str]:
        return {"template": "it is for task.head=label_words"}

    def fit(self) -> None:
        task = self.task
        prompt = task.setting("encoder_prompt") or ""
        if task.earlier:
            self.setup = replace(task.earlier.output_head.setup, prompt=prompt)
            return
        self.setup = planning.HeadSetup(
            by_mean=task.setting("pooling") == "mean",
            from_features=task.setting("head_start") == "features",
            sentence_encoder=task.decided.get(planning.SENTENCE_ENCODER, False),
            prompt=prompt,
            own_pooling=self._own_pooling(prompt),
            keeps_pooling=bool(trained_labels(task.pretrained.config)),
            reads_types=True,
        )

    def _own_pooling(self, prompt: str) -> Pooling | None:
        pretrained, is_wanted = self.task.pretrained, self.task.setting("pooling") == "encoder"
        if not (encoder := pretrained.sentence_encoder):
            return None
        if not encoder.pooling:
            log.warning("%s pools in a way that nlpexp lacks, so it is used as a plain model", pretrained.name)
        stages, left_out = encoder.stages_after(encoder.pooling if is_wanted else "another")
        if left_out:
            log.warning("%s has a %s stage, which is left out", pretrained.name, left_out)
        return Pooling(encoder.pooling, skipped_tokens(pretrained, prompt), stages) if is_wanted else None

    def load_state(self, state: dict[str, Any]) -> None:
        by_mean, own = state.get("mean_pooling", False), state.get("own_pooling")
        self.setup = planning.HeadSetup(
            by_mean=by_mean,
            from_features=state.get("head_from_features", False),
            sentence_encoder=state.get("sentence_encoder", by_mean),
            prompt=state.get("prompt", ""),
            own_pooling=Pooling.from_json(**own) if own else None,
            keeps_pooling=state.get("keeps_pooling", False),
            reads_types=state.get("reads_types", False),
        )

    def inputs(self, tokens: Tokens) -> dict[str, Any]:
        return self.setup.own_pooling.inputs(tokens) if self.setup.own_pooling else super().inputs(tokens)

    def template(self, paired: bool) -> Template:
        source = "{text}{text_pair}" if paired else "{text}"
        return Template(source, self.task.pretrained.tokenizer, pair=paired, masked=False, prompt=self.setup.prompt)

    def model_settings(self) -> dict[str, Any]:
        settings, pretrained, problem = super().model_settings(), self.task.pretrained, self.task.space.problem
        settings["problem_type"] = problem if problem == "regression" else f"{problem}_classification"
        if hasattr(pretrained.config, "classifier_pooling") and not self.setup.keeps_pooling:
            settings["classifier_pooling"] = "cls"
        if getattr(pretrained.config, "pad_token_id", None) is None:  # a causal LM finds its last token by it
            settings["pad_token_id"] = pretrained.pad_id
        return settings

    def prepare(self, backbone: Backbone) -> None:
        backbone.pools_by_mean = self.setup.by_mean
        if self.setup.reads_types and backbone.model.config.model_type in UNDECLARED_TYPES:
            backbone.uses_types = "token_type_ids" in self.task.pretrained.tokenizer.model_input_names
        if self.setup.from_features and not (self.task.pretrained.is_export or self.setup.own_pooling):
            clear_the_way(backbone)

    def build(self, backbone: Backbone, terms: LossTerms, temperature: float) -> Classifier:
        if pooling := self.setup.own_pooling:
            pooler = Pooler(pooling, self.task.pretrained)
            return VectorClassifier(backbone, terms, temperature, pooler, len(self.task.labels))
        return LinearClassifier(backbone, terms, temperature)

    def start(self, model: Classifier, train: Examples) -> dict[str, Tensor]:
        task, setup = self.task, self.setup
        kept = len(task.earlier.labels) if task.earlier else 0
        if not setup.from_features or kept == len(task.labels):
            return {}
        pooled = ", pooled by their mean" if setup.by_mean else ""
        if not self._features:
            log.info("The head starts from the untuned model's features%s", pooled)
        features = self._features_of(model)
        return fit_head(model, train, features, task.space.problem, kept, by_cosine=setup.sentence_encoder)

    def _features_of(self, model: Any) -> Callable[..., Tensor]:
        task, store = self.task, None
        if model.backbone.workplace.type == "cpu" and not task.pretrained.will_be_sharded:
            store = OutputStore(task.cache_dir / "starts", STARTS_GIGABYTES, f"${cache_budget.VARIABLE}")
        return partial(known_features, model, partial(task.collate, batch_rng=None), self._features, store)

    def guess(self, model: Any, train: Examples, unlabelled: Examples) -> Guesses:
        features = self._features_of(model)
        self._guesser = self._guesser or Guesser(unlabelled, features)
        return self._guesser.guess(train, features, len(self.task.labels), model.last_layer)

    def padded_logits(self, model: Any) -> Callable[[Tensor, Tensor, Tensor], Tensor]:
        return model.padded_logits if self.setup.own_pooling else model.backbone.run_padded

    def check_plain(self) -> None:
        model_type = self.task.pretrained.config.model_type
        if self.setup.own_pooling:
            raise ConfigError(
                "No classifier of transformers reads this sentence encoder's own vector. Use format=onnx, or train "
                "with task.pooling=head."
            )
        if self.setup.by_mean and model_type not in PLAIN_LAYERS:
            raise ConfigError(
                f"The classifier that transformers has for {model_type} cannot pool by the mean. Use format=onnx, or "
                "train with task.pooling=head."
            )

    def check_peft(self) -> None:
        super().check_peft()
        if self.setup.by_mean and self.task.pretrained.config.model_type != "bert":
            raise ConfigError(
                "This run pools by the mean, which takes one more layer, and peft adds layers only to BERT. Use "
                "format=hf, or train with task.pooling=head."
            )

    def fold(self, model: Any) -> None:
        plain = model.backbone.plain()
        for weight in plain.get_submodule(head_layers(plain)[1]).parameters():
            weight.data /= model.temperature
        if self.setup.by_mean:
            append_averaging_layer(plain)

    def read_plain(self, model: Any, folder: Path) -> None:
        model.temperature, model.backbone.pools_by_mean = 1.0, False  # both are in its weights


class LabelWordsHead(ClassifierHead, WordsHead):
    """The label words' logits at the mask of a template."""

    source = ""
    """Of the template."""

    def check_settings(self) -> None:
        if self.task.objective == "vocabulary":
            self.task.refuse_smoothing("task.objective=vocabulary")

    def idle_keys(self) -> dict[str, str]:
        return super().idle_keys() | dict.fromkeys(
            ["pooling", "head_start", "encoder_prompt"], "it is for task.head=linear"
        )

    def fit(self) -> None:
        task, tokenizer = self.task, self.task.pretrained.tokenizer
        if (problem := task.space.problem) != "single_label":
            raise ConfigError(
                f"The mask takes one word, so task.head=label_words cannot do {problem}. Use task.head=linear."
            )
        self.source = task.setting("template") or planning.template(task.paired)[0]  # an empty one counts as unset
        if task.label_words != SEARCH:
            table = words_for(task.labels, read_word_map(task.label_words, PRESETS))
            self.words = {label: token_ids(label, words, tokenizer) for label, words in table.items()}
            require_distinct(self.words, tokenizer)

    def search(self, backbone: Backbone, train: Examples, kept: dict[str, list[int]]) -> dict[str, list[int]]:
        task = self.task
        collate = partial(task.collate, batch_rng=None)
        return search(backbone, task.pretrained.tokenizer, train, task.labels, collate, task.words_per_label, kept)

    def state(self) -> dict[str, Any]:
        return super().state() | {"template": self.source}

    def load_state(self, state: dict[str, Any]) -> None:
        super().load_state(state)
        self.source = state.get("template") or self.task.template or planning.template(state["paired"])[0]

    def template(self, paired: bool) -> Template:
        return Template(self.source, self.task.pretrained.tokenizer, pair=paired, masked=True)

    def inputs(self, tokens: Tokens) -> dict[str, Any]:
        is_mask = tokens.ids == self.task.pretrained.tokenizer.mask_token_id
        return {"tokens": tokens, "masks": is_mask.nonzero().squeeze(1)}

    def build(self, backbone: Backbone, terms: LossTerms, temperature: float) -> Classifier:
        task = self.task
        options = {"whole_vocabulary": task.objective == "vocabulary", "train_rows": task.train_label_words}
        return LabelWordClassifier(backbone, terms, temperature, [self.words[name] for name in task.labels], **options)

    def padded_logits(self, model: Any) -> Callable[[Tensor, Tensor, Tensor], Tensor]:
        mask_id = self.task.pretrained.tokenizer.mask_token_id

        def at_mask(ids: Tensor, mask: Tensor, types: Tensor) -> Tensor:
            cells = torch.arange(ids.shape[0]) * ids.shape[1] + (ids == mask_id).int().argmax(1)
            return model.head.class_logits(model.backbone.run_padded(ids, mask, types, cells))

        return at_mask

    def write_plain(self, model: Any, folder: Path) -> None:
        super().write_plain(model, folder)
        write_text(folder / "template.txt", self.source + "\n")


HEADS = {"linear": LinearHead, "label_words": LabelWordsHead}
