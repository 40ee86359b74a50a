"""`nlpexp serve`"""

import os
from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Annotated

from annotated_types import Interval

import nlpexp
from nlpexp.cli.arguments import parse_keys
from nlpexp.cli.process import keep_few_kernels
from nlpexp.launch.base import Device
from nlpexp.serving.inputs import Limits
from nlpexp.training.choices import Precision


@dataclass(kw_only=True)
class Keys(Limits):
    """Serve saved runs over HTTP. Runs with one base model share one copy of it. $NLPEXP_API_KEY sets an API key.

    runs=[DIR,...]          run folders, exports or indexes; a request picks one by its folder's name
    port=8000               0 takes a free one
    host=127.0.0.1
    device=auto             auto, cpu, cuda or mps
    precision=auto          fp32, bf16 or fp16; auto follows the processor, unless a run's was set or this is a GPU
    max_megabytes=16        these four limit one request
    max_inputs=256
    max_characters=200000
    max_audio_seconds=600
    max_queue=256           requests that may wait
    """

    runs: list[str]
    port: Annotated[int, Interval(ge=0, le=65535)] = 8000
    host: str = "127.0.0.1"
    device: Device = "auto"
    precision: Precision = "auto"


def main(arguments: Sequence[str]) -> None:
    keys = parse_keys(Keys, "serve", arguments)
    limits = {field.name: getattr(keys, field.name) for field in fields(Limits)}
    key = os.environ.get("NLPEXP_API_KEY")  # not an argument, which other users could read in the process list
    keep_few_kernels()
    nlpexp.serve(
        keys.runs, host=keys.host, port=keys.port, device=keys.device, precision=keys.precision, api_key=key, **limits
    )
