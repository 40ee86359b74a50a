"""The CTC loss."""

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.nn.utils.rnn import pad_sequence

from nlpexp.models.speech import Clips, CtcBackbone
from nlpexp.tasks.base import TaskModel


class Recogniser(TaskModel):
    backbone: CtcBackbone

    def __init__(self, backbone: CtcBackbone, blank: int) -> None:
        super().__init__()
        self.backbone, self.blank = backbone, blank

    def losses(self, clips: Clips, targets: Tensor, sizes: list[int]) -> dict[str, Tensor]:
        """`targets` holds all clips' symbols end to end, `sizes[i]` of them for clip i."""
        # Not through the module's hooks: ZeRO 3 takes a step for each tensor returned, and ranks differ in their clips.
        logits = self.backbone.forward(clips)
        scores = pad_sequence([part.float().log_softmax(-1) for part in logits])  # [frames, clips, symbols]
        frames = tuple(len(part) for part in logits)
        device = scores.device
        if device.type == "mps" or torch.are_deterministic_algorithms_enabled():  # only the CPU has such a kernel
            scores, targets = scores.cpu(), targets.cpu()
        # Preparation has removed impossible alignments where it can count the frames; zero_infinity is for the rest.
        loss = F.ctc_loss(scores, targets, frames, tuple(sizes), self.blank, "sum", zero_infinity=True)  # type: ignore[arg-type]
        return {"ctc": loss.to(device)}

    def outputs(self, clips: Clips) -> Tensor:
        """[all frames, symbols]"""
        return torch.cat(self.backbone(clips))
