"""What a plan may know of a model. It comes from the checkpoint's small files, with no weights loaded."""

from dataclasses import dataclass

from nlpexp.models.architectures import architecture
from nlpexp.models.heads.relabel import trained_labels
from nlpexp.models.pretrained import Pretrained
from nlpexp.models.sentence_encoders.recipe import Recipe


@dataclass(frozen=True, kw_only=True)
class ModelProfile:
    """The defaults describe BERT."""

    name: str = "bert"
    model_type: str = "bert"
    architectures: tuple[str, ...] = ()
    width: int = 768
    layers: int = 12
    positions: int | None = 512
    is_text_encoder: bool = True
    sentence_encoder: Recipe | None = None
    is_classifier: bool = False
    """Its checkpoint has a trained head for labels."""
    predicts_words: bool = True
    """Its checkpoint has a trained masked-LM head, as far as its files tell."""
    plain_decoder: bool = True
    """Its vocabulary head is one matrix."""
    is_static: bool = False
    is_frozen: bool = False
    """The run trains a head alone."""

    @property
    def surely_predicts_words(self) -> bool:
        """A config may name no class, or one that pre-trains another head, as ELECTRA's does."""
        return self.predicts_words and any(name.endswith("ForMaskedLM") for name in self.architectures)

    @classmethod
    def of(cls, pretrained: Pretrained, *, is_frozen: bool = False) -> "ModelProfile":
        config, encoder = pretrained.config, pretrained.sentence_encoder
        is_followed = encoder and (pretrained.recipe == "whole" or encoder.pooling == "mean")
        return cls(
            name=pretrained.name,
            model_type=config.model_type,
            architectures=tuple(config.architectures or ()),
            width=getattr(config, "hidden_size", 0),
            layers=getattr(config, "num_hidden_layers", 0),
            positions=pretrained.max_length,
            is_text_encoder=pretrained.is_text_encoder,
            sentence_encoder=encoder if is_followed else None,
            is_classifier=bool(trained_labels(config)),
            predicts_words=pretrained.is_text_encoder and _has_vocabulary_head(pretrained),
            is_static=pretrained.is_static,
            is_frozen=is_frozen,
            plain_decoder=architecture(config).plain_decoder,
        )


def _has_vocabulary_head(pretrained: Pretrained) -> bool:
    """A sentence encoder may name the class that it was made from. The head suits only the whole model."""
    if pretrained.layers or pretrained.kept_tokens:
        return False
    names = pretrained.config.architectures
    is_masked_lm = not names or any(name.endswith(("ForMaskedLM", "ForPreTraining")) for name in names)
    return is_masked_lm and not pretrained.sentence_encoder
