"""nlpexp's way through a CTC model against the model's own, one clip at a time."""

from pathlib import Path

import pytest
import torch
import transformers

from nlpexp.errors import ConfigError
from nlpexp.models import output_store
from nlpexp.models import pretrained as pretrained_module
from nlpexp.models.adapters import Prefix, Prompt
from nlpexp.models.output_store import OutputStore
from nlpexp.models.placement import cast_weights
from nlpexp.models.pretrained import Pretrained
from nlpexp.models.speech import Clips, CtcBackbone, Wav2VecBackbone
from nlpexp.tasks.speech.framing import Framing
from tests.support.adapters import ADAPTERS
from tests.support.tiny import SPEECH, tiny_ctc

BATCHABLE = [kind for kind in SPEECH if kind.startswith(("wav2vec2", "hubert", "wavlm"))]
SAMPLES = [16_000, 400, 60_000, 15_000]
ALL = range(len(SAMPLES))


def clips(chosen=ALL, **training):
    waves = [torch.randn(1, SAMPLES[i], generator=torch.Generator().manual_seed(i)) for i in chosen]
    return Clips(
        [{"input_values": x} for x in waves], [Framing(400, 320).frames(x.shape[1]) for x in waves], **training
    )


def build(kind, adapter=None, store=0, **options):
    torch.manual_seed(0)
    pretrained = Pretrained(name=tiny_ctc(kind), dropout=0, **options)
    model, missing = pretrained.load("ctc")
    backbone = Wav2VecBackbone(model, pretrained, missing, OutputStore(Path("features"), store / 2**30, "the size"))
    if adapter:
        ADAPTERS[adapter]().attach(backbone)
    backbone.train_convolutions(adapter == "full")
    with torch.no_grad():
        for weight in backbone.parameters():
            if weight.requires_grad and adapter:
                weight += 0.05 * torch.randn_like(weight)
    return backbone.train()


def gradients(backbone, *batches):
    backbone.zero_grad()
    for batch in batches:
        torch.cat(backbone(batch)).log_softmax(-1)[:, 7].sum().div(300).backward()
    return {name: weight.grad for name, weight in backbone.named_parameters() if weight.requires_grad}


@pytest.mark.parametrize("padding_free", [True, False])
@pytest.mark.parametrize("kind", BATCHABLE)
def test_batch_equals_plain_transformers_one_clip_at_a_time(kind, padding_free):
    backbone, plain = (
        build(kind, padding_free=padding_free),
        transformers.AutoModelForCTC.from_pretrained(tiny_ctc(kind)),
    )
    assert backbone.packed == (padding_free and "wavlm" not in kind)
    expected = [plain(**clip).logits[0] for clip in clips().inputs]
    torch.testing.assert_close(backbone(clips()), expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(
    ("kind", "adapter"),
    [
        (kind, adapter)
        for kind in ("wav2vec2", "wav2vec2-layer-norm", "hubert", "wavlm")
        for adapter in ("lora", "adalora", "ia3", "prefix", "full")
        if (kind, adapter) != ("wavlm", "prefix")
    ],
)
def test_every_weight_gets_a_gradient_that_ignores_batch_mates(kind, adapter):
    backbone = build(kind, adapter)
    together = gradients(backbone, clips())
    assert len(together) > 2  # more than the head
    assert all(x is not None and x.any() for name, x in together.items() if not name.endswith("k_proj.bias"))
    alone = gradients(backbone, *(clips([index]) for index in range(len(SAMPLES))))
    torch.testing.assert_close(together, alone, atol=1e-4, rtol=1e-3)
    backbone.checkpoint_layers()
    torch.testing.assert_close(gradients(backbone, clips()), together)


@pytest.mark.parametrize(("limit", "again"), [(10**6, 0), (49 * 16 * 4, 3), (0, 4)])
def test_frozen_convolutions_run_once_for_the_clips_that_fit(limit, again):
    backbone, calls = build("wav2vec2", "lora", store=limit), []
    backbone.model.base_model.feature_extractor.conv_layers[0].register_forward_hook(lambda *_: calls.append(1))
    first, second = (backbone(clips()) for _ in range(2))
    assert len(calls) == 4 + again
    torch.testing.assert_close(first, second, atol=0, rtol=0)


def test_stored_features_serve_another_run_only_with_the_same_convolutions_and_precision():
    def files_after(backbone):
        backbone(clips())
        return len(list(Path("features").iterdir()))

    first, again, changed = (build("wav2vec2", "lora", store=10**6) for _ in range(3))
    assert files_after(first) == files_after(again) == 4
    changed.model.base_model.feature_extractor.conv_layers[0].conv.weight.data[0] += 1
    assert files_after(changed) == 8
    with torch.autocast("cpu", torch.bfloat16):
        assert files_after(first) == 12


def test_a_full_disk_gets_its_space_back(monkeypatch):
    def full(*_):
        raise OSError("No space left on device")

    backbone = build("wav2vec2", "lora", store=10**6)
    before = backbone(clips([0]))
    monkeypatch.setattr(output_store, "save_file", full)
    backbone(clips([1]))
    assert not list(Path("features").iterdir()) and not backbone.store.is_usable
    torch.testing.assert_close(backbone(clips([0])), before, atol=0, rtol=0)


def test_nothing_is_stored_of_trained_convolutions_or_in_prediction():
    backbone = build("wav2vec2", "full", store=10**6)
    torch.testing.assert_close(*(gradients(backbone, clips()) for _ in range(2)))
    build("wav2vec2", "lora", store=10**6).eval()(clips())
    assert not Path("features").exists()


@pytest.mark.parametrize(("kind", "adapter"), [("wavlm", Prefix), ("conformer", Prefix), ("wav2vec2", Prompt)])
def test_adapter_that_cannot_work_is_refused(kind, adapter):
    pretrained = Pretrained(name=tiny_ctc(kind))
    with pytest.raises(ConfigError, match=f"adapter={adapter.name} .*{kind}"):
        adapter().check(CtcBackbone(pretrained.skeleton("ctc"), pretrained, set()))


@pytest.mark.parametrize("bits", [4, 8])
def test_quantized_base_trains_its_adapter(bits, monkeypatch):
    pytest.importorskip("bitsandbytes")
    with pytest.raises(ConfigError, match="needs a CUDA GPU"):
        build("wav2vec2", load_in_bits=bits)
    monkeypatch.setattr(pretrained_module, "require_gpu", lambda _: None)  # bitsandbytes has slow CPU kernels too
    backbone = build("wav2vec2", "lora", load_in_bits=bits)
    assert not backbone.model.wav2vec2.encoder.layers[0].feed_forward.output_dense.weight.is_floating_point()
    assert backbone.model.lm_head.weight.dtype == torch.float32
    assert all(gradient.any() for gradient in gradients(backbone, clips([0])).values())


def test_four_bit_weights_compute_in_the_runs_precision(monkeypatch):
    pytest.importorskip("bitsandbytes")
    monkeypatch.setattr(pretrained_module, "require_gpu", lambda _: None)
    backbone = build("wav2vec2", "lora", load_in_bits=4)
    cast_weights(backbone, torch.bfloat16)
    with torch.autocast("cpu", torch.bfloat16):
        backbone(clips([0]))  # bitsandbytes chooses anew at the first pass, unless it has been told
    assert {part.compute_dtype for part in backbone.modules() if hasattr(part, "compute_dtype")} == {torch.bfloat16}
