"""What trains in a pretrained model. These classes are the `adapter` config node."""

from nlpexp.models.adapters.base import Adapter, Full, None_
from nlpexp.models.adapters.bottleneck import Bottleneck
from nlpexp.models.adapters.lowrank import IA3, AdaLoRA, DoRA, LoRA
from nlpexp.models.adapters.vectors import Prefix, Prompt

__all__ = ["IA3", "AdaLoRA", "Adapter", "Bottleneck", "DoRA", "Full", "LoRA", "None_", "Prefix", "Prompt"]
