"""The type of the matrix products. Trained weights and optimizer state are always fp32."""

from typing import Any

import torch

from nlpexp.errors import ConfigError
from nlpexp.training.choices import Precision

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
PRECISIONS = {dtype: name for name, dtype in DTYPES.items()}

LEAST_WIDTH = 256  # a narrower model's products are too small a part of its time to repay the conversions


def cpu_has_bf16() -> bool:
    """Without these instructions half precision is several times slower than fp32."""
    capabilities = torch.cpu.get_capabilities()
    return torch.backends.mkldnn.is_available() and any(capabilities.get(name) for name in ("avx512_bf16", "amx_bf16"))


def compute_type(precision: Precision, device: torch.device, key: str, model_config: Any = None) -> torch.dtype:
    gpu_lacks_bf16 = device.type == "cuda" and not torch.cuda.is_bf16_supported(including_emulation=False)
    if precision == "bf16" and gpu_lacks_bf16:
        raise ConfigError(f"{key}=bf16, but this GPU has no bf16. Use fp16 or fp32.")
    if precision != "auto":
        return DTYPES[precision]
    if device.type == "cuda":
        return torch.float16 if gpu_lacks_bf16 else torch.bfloat16
    is_wide = getattr(model_config, "hidden_size", 0) >= LEAST_WIDTH
    return torch.bfloat16 if device.type == "cpu" and is_wide and cpu_has_bf16() else torch.float32
