"""CTC models, run so that a clip's frames do not depend on its batch mates.

transformers pads waveforms with zeros, and a group norm then takes its statistics over the padding too. Here both
kinds of convolution see each clip alone, and the layers run packed, or padded under a mask.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils import parametrize
from torch.nn.utils.rnn import pad_sequence

from nlpexp.models.architectures import Architecture
from nlpexp.models.attention.packed import Layout
from nlpexp.models.backbone import Backbone
from nlpexp.models.output_store import FrozenPart, OutputStore
from nlpexp.models.pretrained import Pretrained
from nlpexp.models.process_state import preserving_process_state
from nlpexp.models.tokens import moved


def is_batchable(config: Any) -> bool:
    return config.model_type in ("wav2vec2", "hubert", "wavlm") and not getattr(config, "add_adapter", False)


@dataclass
class Clips:
    inputs: list[dict[str, Tensor]]
    """What the feature extractor makes of each clip alone."""
    frames: list[int]
    # The rest is set in training only.
    masked_frames: Tensor | None = None  # [all frames]
    masked_channels: Tensor | None = None  # [clips, width]
    dropped_layers: set[int] = field(default_factory=set)

    def to(self, device: torch.device) -> "Clips":
        return replace(self, inputs=[{name: moved(x, device) for name, x in clip.items()} for clip in self.inputs])


class CtcBackbone(Backbone):
    """Any CTC model, a clip at a time, through its own forward pass."""

    max_tokens = 1

    def __init__(self, model: Any, pretrained: Pretrained, missing: set[str]) -> None:
        # Checkpoints that were tuned without time masks lack the vector that stands for a masked frame.
        lacking = {name for name in missing if name.endswith("masked_spec_embed")}
        for name in lacking:
            nn.init.zeros_(model.get_parameter(name))
        super().__init__(model, pretrained, "ctc", missing - lacking)
        if not is_batchable(model.config):
            self.set_packed(False)
            self.architecture = Architecture()
            model.config.layerdrop = 0.0  # it would differ among the processes
            for module in model.modules():
                if isinstance(getattr(module, "layerdrop", None), float):
                    module.layerdrop = 0.0

    def train_convolutions(self, wanted: bool) -> None:
        if (convolutions := getattr(self.model.base_model, "feature_extractor", None)) is not None:
            convolutions.requires_grad_(wanted)
            convolutions._requires_grad = False  # or it would ask for a gradient of the waveform

    def train(self, mode: bool = True) -> "CtcBackbone":
        super().train(mode)
        for module in self.modules():
            if isinstance(module, nn.BatchNorm1d | nn.BatchNorm2d):
                module.eval()  # its statistics would depend on how the work is divided
        return self

    def forward(self, clips: Clips) -> list[Tensor]:  # type: ignore[override]
        """[frames, symbols] for each clip."""
        [inputs], config = clips.inputs, self.model.config
        wanted = getattr(config, "apply_spec_augment", True)
        config.apply_spec_augment = wanted and clips.frames[0] > 2 * getattr(config, "mask_time_length", 0)
        try:
            with preserving_process_state():  # it draws for layer drop even where that is off
                return [self.model(**inputs).logits[0]]
        finally:
            config.apply_spec_augment = wanted


class Wav2VecBackbone(CtcBackbone):
    """wav2vec 2.0, HuBERT and WavLM."""

    max_tokens = Backbone.max_tokens

    def __init__(self, model: Any, pretrained: Pretrained, missing: set[str], store: OutputStore) -> None:
        super().__init__(model, pretrained, missing)
        encoder, self.is_wavlm = model.base_model.encoder, model.config.model_type == "wavlm"
        # The loop over clips lies inside one call, since a sharding engine gathers a module's weights for each call.
        convolutions = model.base_model.feature_extractor
        convolutions.forward = partial(_convolve_each, convolutions.forward)
        encoder.pos_conv_embed.forward = partial(_place_each, encoder.pos_conv_embed.forward)
        self.store, self._convolutions = store, FrozenPart(convolutions.modules(), model.config)
        if self.is_wavlm:
            for layer in encoder.layers:
                layer.attention.torch_multi_head_self_attention = partial(_wavlm_attention, layer.attention)

    def sharding_units(self) -> list[nn.Module]:
        base = self.model.base_model
        return [base.feature_extractor, base.encoder.pos_conv_embed, *base.encoder.layers]

    def forward(self, clips: Clips) -> list[Tensor]:  # type: ignore[override]
        base, encoder = self.model.base_model, self.model.base_model.encoder
        waves = [clip["input_values"] for clip in clips.inputs]
        convolved = base.feature_extractor(torch.cat(waves, 1), [wave.shape[1] for wave in waves], self._kept)
        hidden = base.feature_projection(convolved)
        hidden = self._mask(hidden[0] if isinstance(hidden, tuple) else hidden, clips)  # [1, all frames, width]
        hidden = hidden + encoder.pos_conv_embed(hidden, clips.frames)
        norm_last = self.model.config.do_stable_layer_norm
        hidden = self._run_layers(encoder.dropout(hidden if norm_last else encoder.layer_norm(hidden)), clips)
        logits = self.model.lm_head(self.model.dropout(encoder.layer_norm(hidden) if norm_last else hidden))
        return list(logits[0].split(clips.frames))

    def _kept(self, wave: Tensor, compute: Callable[[], Tensor]) -> Tensor:
        """The convolutions' output for one clip. Only training's is stored, and sharded weights have no digest."""
        if not (self.training and self.store.is_usable and wave.is_cpu) or self.in_step or self._convolutions.trains:
            return compute()
        self.store.pin(key := self._convolutions.key([wave[0].float().numpy()]))
        return self.store.get(key, compute)

    def run_unpadded(self, waves: Tensor) -> Tensor:
        """[clips, samples] to [clips, frames, symbols], by the model's own forward pass."""
        return self.model(waves, **self._prefixes()).logits

    def _mask(self, hidden: Tensor, clips: Clips) -> Tensor:
        if clips.masked_frames is not None:
            stand_in = self.model.base_model.masked_spec_embed.to(hidden.dtype)
            hidden = torch.where(moved(clips.masked_frames, hidden.device)[:, None], stand_in, hidden)
        if clips.masked_channels is not None:
            masked = clips.masked_channels.repeat_interleave(torch.tensor(clips.frames), dim=0)
            hidden = hidden.masked_fill(moved(masked, hidden.device), 0)
        return hidden

    def _run_layers(self, hidden: Tensor, clips: Clips) -> Tensor:
        inputs, frames, real = self._prefixes(), np.array(clips.frames), None
        if self.packed:
            inputs["layout"] = Layout.plan(frames, hidden.device, fused=self.fast_paths)
        else:
            real = torch.from_numpy(np.arange(frames.max()) < frames[:, None])
            hidden = pad_sequence(list(hidden[0].split(clips.frames)), batch_first=True)
            inputs["attention_mask"] = moved(real, hidden.device)[:, None, None]
        for index, layer in enumerate(self.model.base_model.encoder.layers):
            if not self.is_wavlm:
                hidden = hidden if index in clips.dropped_layers else layer(hidden, **inputs)
            elif index == 0 or index not in clips.dropped_layers:  # the first layer makes the position bias of all
                hidden, inputs["position_bias"] = layer(hidden, **inputs)
        if real is None:
            return hidden
        return hidden.flatten(0, 1).index_select(0, moved(real.flatten().nonzero()[:, 0], hidden.device))[None]


def _convolve_each(
    convolve: Callable[[Tensor], Tensor],
    samples: Tensor,
    sizes: list[int] | None = None,
    kept: Callable[[Tensor, Callable[[], Tensor]], Tensor] | None = None,
) -> Tensor:
    """[1, all samples] to [1, all frames, width]. Without `sizes`, the model's own pass goes through as ever."""
    if sizes is None or kept is None:
        return convolve(samples)

    def alone(wave: Tensor) -> Tensor:
        return convolve(wave)[0].T.float().contiguous()

    return torch.cat([kept(wave, partial(alone, wave)) for wave in samples.split(sizes, dim=1)])[None]


def _place_each(embed: Callable[[Tensor], Tensor], hidden: Tensor, frames: list[int] | None = None) -> Tensor:
    if frames is None:
        return embed(hidden)
    with parametrize.cached():  # the weight norm, once for all clips
        return torch.cat([embed(part) for part in hidden.split(frames, dim=1)], dim=1)


def _wavlm_attention(module: Any, hidden: Tensor, mask: Tensor | None, bias: Tensor) -> tuple[Tensor, None]:
    """transformers reads the projections' weights without calling them, which would bypass an adapter."""
    q, k, v = (
        project(hidden).unflatten(-1, (module.num_heads, -1)).transpose(1, 2)
        for project in (module.q_proj, module.k_proj, module.v_proj)
    )
    bias = bias.unflatten(0, (-1, module.num_heads)).to(q.dtype)
    if mask is not None:
        bias = bias.masked_fill(~mask.bool().view(mask.shape[0], 1, 1, -1), -torch.inf)
    output = F.scaled_dot_product_attention(q, k, v, bias, dropout_p=module.dropout if module.training else 0.0)
    return module.out_proj(output.transpose(1, 2).flatten(2)), None
