"""A Hydra callback that writes down what it sees."""

import json
import os
from pathlib import Path

from hydra.experimental.callback import Callback


class Spy(Callback):
    def __init__(self, file):
        self.file = file

    def note(self, event, **more):
        with Path(self.file).open("a") as stream:
            stream.write(json.dumps({"event": event} | more) + "\n")

    def on_run_start(self, config, **_):
        self.note("run")

    def on_multirun_start(self, config, **_):
        self.note("multirun")

    def on_multirun_end(self, config, **_):
        self.note("end")

    def on_job_start(self, config, **_):
        self.note("job", cwd=str(Path.cwd()), variable=os.environ.get("SPIED"))

    def on_job_end(self, config, job_return, **_):
        self.note(job_return.status.name, value=str(job_return._return_value))


def spy():
    return f"+hydra.callbacks.spy={{_target_:tests.support.spy.Spy,file:{Path('seen.jsonl').absolute()}}}"
