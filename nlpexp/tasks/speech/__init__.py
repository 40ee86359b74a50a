"""Speech recognition with CTC (Graves et al., 2006), on wav2vec 2.0 and its kin."""

from nlpexp.tasks.speech.task import Speech

__all__ = ["Speech"]
