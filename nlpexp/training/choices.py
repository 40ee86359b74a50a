"""Values of keys that a command checks before it imports torch."""

from typing import Literal

Precision = Literal["auto", "fp32", "bf16", "fp16"]
