"""A frozen base model in 8 or 4 bits, through bitsandbytes."""

from typing import Any

import torch
import transformers

from nlpexp.errors import ConfigError, import_extra
from nlpexp.models.architectures import ROLES, find_linears


def require_gpu(bits: int) -> None:
    if not torch.cuda.is_available():
        raise ConfigError(
            f"model.load_in_bits={bits} needs a CUDA GPU, and none is visible. For speed on a CPU, train without it "
            "and export with format=onnx quantize=int8."
        )
    import_extra("bitsandbytes", extra="bits", needed_by="model.load_in_bits")


def loading_options(bits: int, skeleton: Any) -> dict[str, Any]:
    """LLM.int8 with threshold 6, or NF4 with double quantization, for the layers' own matrices. Heads stay fp32."""
    quantized = {name for role in ROLES for name in find_linears(skeleton, role)}
    linears = [name for name, module in skeleton.named_modules() if isinstance(module, torch.nn.Linear)]
    settings = transformers.BitsAndBytesConfig(
        load_in_8bit=bits == 8,
        load_in_4bit=bits == 4,
        bnb_4bit_quant_type="nf4",
        bnb_4bit_use_double_quant=True,
        llm_int8_skip_modules=[name for name in linears if name not in quantized],
    )
    return {"quantization_config": settings}  # transformers puts it on the current GPU
