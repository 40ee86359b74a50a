"""The usual commands, for speech with a tiny CTC model."""

from tests.support import commands
from tests.support.tiny import SAMPLES, tiny_ctc

CLIPS = SAMPLES / "speech/clips"


def short(*more):
    return commands.short("task=speech", f"model.name={tiny_ctc()}", *more)


def train(*more):
    return commands.train(*short(*more))


def check(*more):
    return commands.check(*short(*more))
