"""What a run would find and choose on this machine, for `nlpexp doctor`."""

import os
import platform
from collections.abc import Iterator

import torch

from nlpexp.config.compose import AUTO
from nlpexp.config.spec import RunSpec
from nlpexp.errors import ConfigError
from nlpexp.models.architectures import architecture
from nlpexp.models.attention import varlen
from nlpexp.models.pretrained import Pretrained
from nlpexp.models.process_state import preserving_process_state
from nlpexp.requirements import requirements
from nlpexp.runs.folder import PACKAGES
from nlpexp.runs.installation import lacking, version_of
from nlpexp.training.precision import PRECISIONS
from nlpexp.training.world import pick_device

Lines = Iterator[tuple[str, str]]


def diagnose(spec: RunSpec) -> dict[str, dict[str, str]]:
    with preserving_process_state():
        parts = {"Versions": _versions(), "Devices": _devices(), "This run": _choices(spec), "Installed": _extras()}
        return {title: dict(lines) for title, lines in parts.items()}


def _versions() -> Lines:
    yield "python", f"{platform.python_version()} on {platform.platform()}"
    yield from ((name, version_of(name) or "not installed") for name in PACKAGES)
    yield "CUDA", torch.version.cuda or "this build of torch has none"


def _devices() -> Lines:
    name = torch.cpu.get_capabilities().get("cpu_name")
    yield "cpu", f"{name}, {os.cpu_count()} cores, {torch.get_num_threads()} threads"
    for index in range(torch.cuda.device_count()):
        card = torch.cuda.get_device_properties(index)
        yield f"cuda:{index}", f"{card.name}, {card.total_memory / 2**30:.0f} GiB, capability {card.major}.{card.minor}"
    if torch.backends.mps.is_available():
        yield "mps", "Apple's GPU"
    elif not torch.cuda.is_available():
        hidden = os.environ.get("CUDA_VISIBLE_DEVICES")
        yield "GPU", "none is visible" + (f"; CUDA_VISIBLE_DEVICES is '{hidden}'" if hidden is not None else "")


def _choices(spec: RunSpec) -> Lines:
    device, settings = pick_device(spec.config["launcher"].get("device")), spec.build("trainer")
    yield "device", str(device)
    try:
        pretrained = spec.build("model")
        if pretrained.name == AUTO:
            raise ConfigError("the model follows from the data. Add model= to see it for one")
        dtype = settings.dtype(device, pretrained.config)
        attention = _attention(pretrained, device, dtype, deterministic=settings.deterministic)
    except ConfigError as error:
        dtype, attention = settings.dtype(device), f"not known, since {error}"
    yield "precision", PRECISIONS[dtype]
    yield "model", str(spec.config["model"]["name"])
    yield "attention", attention


def _attention(pretrained: Pretrained, device: torch.device, dtype: torch.dtype, *, deterministic: bool) -> str:
    config = pretrained.config
    kind = architecture(config)
    plain = "torch's scaled_dot_product_attention" + (" without cuDNN" if device.type == "cuda" else "")
    if not (pretrained.padding_free and kind.packed):
        return f"padded batches, by the model's own attention or {plain}"
    width = getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads
    if not deterministic and varlen.fits(torch.empty(width, device=device, dtype=dtype), kind.causal):
        return f"packed rows, by the variable-length kernel; with attention dropout, a prefix or a window, by {plain}"
    return f"packed rows, in blocks of similar length, by {plain}"


def _extras() -> Lines:
    for extra in requirements():
        if extra not in ("all", "dev"):
            yield extra or "core", f"lacks {', '.join(gaps)}" if (gaps := lacking(extra)) else "complete"
