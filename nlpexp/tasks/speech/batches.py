"""Examples to a batch, with the augmentation of training. Each draw belongs to an example or an update."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from nlpexp.data.cache import Example
from nlpexp.models.speech import Clips
from nlpexp.models.tokens import concatenate
from nlpexp.tasks.base import Batch
from nlpexp.tasks.shapes import BatchRng
from nlpexp.tasks.speech.framing import Framing, draw_spans
from nlpexp.tasks.speech.vocabulary import frames_needed


@dataclass
class Collator:
    config: Any
    extractor: Any
    framing: Framing
    speeds: Sequence[float]

    def __call__(self, examples: Sequence[Example], batch_rng: BatchRng | None) -> Batch:
        if batch_rng is None:
            return Batch({"clips": self._clips([example["audio"] for example in examples])})
        rngs, config = batch_rng.per_example(), self.config
        speeds = [float(rng.choice(self.speeds)) for rng in rngs]
        clips = self._clips([self._at_speed(*pair) for pair in zip(examples, speeds, strict=True)])
        if chance := getattr(config, "layerdrop", 0):
            clips.dropped_layers = set(np.flatnonzero(batch_rng.per_update().random(config.num_hidden_layers) < chance))
        masking = getattr(config, "apply_spec_augment", False)
        if masking and (share := getattr(config, "mask_time_prob", 0)):
            spans = [
                draw_spans(n, share, config.mask_time_length, rng) for n, rng in zip(clips.frames, rngs, strict=True)
            ]
            clips.masked_frames = torch.from_numpy(np.concatenate(spans))
        if masking and (share := getattr(config, "mask_feature_prob", 0)):
            spans = [draw_spans(config.hidden_size, share, config.mask_feature_length, rng) for rng in rngs]
            clips.masked_channels = torch.from_numpy(np.stack(spans))
        sizes = [len(example["labels"]) for example in examples]
        inputs = {"clips": clips, "targets": concatenate([example["labels"] for example in examples]), "sizes": sizes}
        return Batch(inputs, {"ctc": sum(max(1, size) for size in sizes)})

    def _clips(self, waves: Sequence[np.ndarray]) -> Clips:
        options = {"sampling_rate": self.extractor.sampling_rate, "return_tensors": "pt"}
        inputs = [dict(self.extractor(wave, **options)) for wave in waves]
        return Clips(inputs, [self.framing.frames(len(wave)) for wave in waves])

    def _at_speed(self, example: Example, speed: float) -> np.ndarray:
        """Tempo and pitch change together, as in Kaldi. A clip that would be too short for its text stays as it is."""
        if speed == 1:
            return example["audio"]
        import soxr

        changed = soxr.resample(example["audio"], speed * self.extractor.sampling_rate, self.extractor.sampling_rate)
        fits = self.framing.frames(len(changed)) >= max(1, frames_needed(example["labels"].tolist()))
        return changed if fits else example["audio"]
