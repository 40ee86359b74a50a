"""What tagging and classification share: a choice among labels, by one of several heads, perhaps with a lexicon."""

from abc import abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, ClassVar, Generic, TypeVar

from annotated_types import Interval
from pydantic import NonNegativeInt
from torch import Tensor

from nlpexp.data.cache import Examples
from nlpexp.data.findings import Findings
from nlpexp.data.lexicon import Entities
from nlpexp.errors import ConfigError
from nlpexp.models.backbone import Backbone
from nlpexp.models.pretrained import Head, Pretrained
from nlpexp.tasks.base import Batch, Task
from nlpexp.tasks.label_heads import TaskHead
from nlpexp.tasks.label_planning import AUTO
from nlpexp.tasks.label_words import SEARCH, WordMap
from nlpexp.tasks.lexicon import FROM_GRAPH, LexiconUse, graph_folder
from nlpexp.tasks.protocols import Doubting, Guessing, Traceable
from nlpexp.tasks.shapes import TOKEN_INPUTS, R

H = TypeVar("H", bound=TaskHead)

LABELS_NAMED = 10


def _some(labels: Collection[str]) -> str:
    return ", ".join(sorted(labels)[:LABELS_NAMED]) + (" and more" if len(labels) > LABELS_NAMED else "")


@dataclass(kw_only=True)
class LabelTask(Task[R], Traceable, Doubting, Guessing, Generic[R, H]):
    heads: ClassVar[Mapping[str, Any]]
    """The class for each value of `head`."""

    head: str
    label_words: str | WordMap = SEARCH
    train_label_words: bool = False
    label_smoothing: Annotated[float, Interval(ge=0, lt=1)] = 0
    lexicon: str | None = FROM_GRAPH
    """A file of names, each perhaps with a type. `auto` takes those of a base run's graph, if there is one."""
    noisy_copies: NonNegativeInt | None = None
    """Of each text, for a teacher to answer."""

    def __post_init__(self) -> None:
        self.labels: list[str] = []
        self.earlier: Any = None
        self.lexicon_use = LexiconUse()
        self.output_head: H = self.heads[self.head](self)
        self.output_head.check_settings()

    @abstractmethod
    def loss(self, logits: Tensor, targets: Tensor) -> Tensor:
        """Override this for another loss. It must be a sum, so that the loop can divide an update as it likes."""

    @property
    @abstractmethod
    def overrides_loss(self) -> bool: ...

    @property
    def has_plain_loss(self) -> bool:
        """Only then is its value at chance known, and far from that of a perfect model."""
        return not (self.overrides_loss or self.label_smoothing)

    def refuse_smoothing(self, setting: str) -> None:
        if self.label_smoothing:
            raise ConfigError(f"task.label_smoothing is for a choice among labels, which {setting} is not. Drop one.")

    def refuse_another_loss(self, setting: str) -> None:
        """For a setting that has a loss of its own."""
        self.refuse_smoothing(setting)
        if self.overrides_loss:
            name = type(self).__name__
            raise ConfigError(f"{setting} has a loss of its own, and would never call {name}.loss. Drop one.")

    # Learning from train

    def bind(self, pretrained: Pretrained, extra_tokens: int) -> None:
        super().bind(pretrained, extra_tokens)
        if self.head != AUTO:
            self.output_head.bind(pretrained)

    def inherit(self, earlier: Any) -> None:
        self.earlier = earlier

    def after_earlier(self, labels: Sequence[str], findings: Findings, place: str) -> list[str]:
        """Under `init_from`, that run's labels and then the new ones."""
        if not self.earlier:
            return list(labels)
        old: list[str] = self.earlier.labels
        for kind, some, message in (
            ("new_labels", {*labels} - {*old}, "are added to those of init_from"),
            ("absent_labels", {*old} - {*labels}, "are kept from init_from, but fade unless train has rows of them"),
        ):
            if some:
                findings.add(kind, place, f"The labels {_some(some)} {message}", len(some))
        return list(dict.fromkeys([*old, *labels]))

    def lacking_in_train(
        self, own: Collection[str], taught: Collection[str], findings: Findings, place: str
    ) -> list[str]:
        """Those of the teacher's labels. A label that it lacks itself, it would teach the student never to give."""
        if unknown := sorted({*own} - {*taught}):
            raise ConfigError(
                f"The teacher lacks the labels {_some(unknown)}, and has {_some(taught)}. Spell train's labels as it "
                "does, or use another teacher."
            )
        if more := [label for label in taught if label not in own]:
            findings.add("taught_labels", place, f"The labels {_some(more)} come from the teacher alone", len(more))
        return more

    @property
    def has_graph(self) -> bool:
        return graph_folder(self.pretrained) is not None

    def fit_lexicon(self, entities: Entities, findings: Findings) -> None:
        """`entities` has the training texts whose types and names join it."""
        if self.lexicon and self.setting("lexicon"):
            old = self.earlier and self.earlier.lexicon_use.names
            self.lexicon_use.fit(self.lexicon, self.pretrained, entities, old, findings)

    def calibrate(self, backbone: Backbone, train: Examples) -> None:
        self.output_head.calibrate(backbone, train)

    def state(self) -> dict[str, Any]:
        return {"labels": self.labels} | self.output_head.state() | self.lexicon_use.state()

    def load_state(self, state: dict[str, Any]) -> None:
        self.labels = state["labels"]
        self.output_head.load_state(state)
        self.lexicon_use.load_state(state)

    def readjust(self, keys: Collection[str]) -> None:
        if "lexicon" in keys:
            self.lexicon_use.replace_names(self.lexicon, self.pretrained)

    def sources(self) -> dict[str, Any]:
        names = self.lexicon_use.names
        return {"lexicon": names.listed} if names else {}

    # The data report

    def idle_keys(self) -> dict[str, str]:
        return self.output_head.idle_keys() | ({} if self.teacher else {"noisy_copies": "there is no teacher"})

    def describe(self) -> dict[str, Any]:
        return {"coverage": self.lexicon_use.coverage} if self.lexicon_use.coverage else {}

    def remarks(self) -> list[str]:
        return self.lexicon_use.remarks()

    # Model

    def backbone_kind(self) -> tuple[Head, dict[str, Any]]:
        return self.output_head.kind, self.output_head.model_settings()

    def make_backbone(self, model: Any, missing: set[str]) -> Backbone:
        with self.output_head.loading():
            backbone = super().make_backbone(model, missing)
        self.lexicon_use.add_input(backbone)
        self.output_head.prepare(backbone)
        return backbone

    def peak_rates(self, done: float) -> dict[str, float]:
        return self.lexicon_use.peak_rates()

    # Export

    def check_export(self, format: str) -> None:
        if format == "hf":
            self.output_head.check_plain()
        elif format == "peft":
            self.output_head.check_peft()

    def fold(self, model: Any) -> None:
        self.output_head.fold(model)

    def write_plain(self, model: Any, folder: Path) -> None:
        self.output_head.write_plain(model, folder)
        self.lexicon_use.write_plain(model.backbone, folder)

    def read_plain(self, model: Any, folder: Path) -> None:
        self.output_head.read_plain(model, folder)
        self.lexicon_use.read_plain(model.backbone, folder)

    def graph_inputs(self, batch: Batch) -> dict[str, Tensor]:
        tokens = batch.inputs["tokens"]
        inputs = dict(zip(TOKEN_INPUTS, tokens.padded(self.pretrained.pad_id), strict=True))
        return inputs | self.lexicon_use.graph_inputs(tokens.marks, inputs["attention_mask"])
