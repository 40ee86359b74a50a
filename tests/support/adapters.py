"""Every adapter, and the variants that take another path."""

from nlpexp.models import adapters

ADAPTERS = {
    "lora": adapters.LoRA,
    "lora-all": lambda: adapters.LoRA(targets=["all"], alpha=20),
    "dora": adapters.DoRA,
    "adalora": adapters.AdaLoRA,
    "ia3": adapters.IA3,
    "prefix": adapters.Prefix,
    "prefix-mlp": lambda: adapters.Prefix(mlp=8),
    "prompt": adapters.Prompt,
    "bottleneck": adapters.Bottleneck,
    "full": adapters.Full,
}
