"""`nlpexp evaluate`"""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from nlpexp.cli.arguments import parse_keys
from nlpexp.cli.saved_run import SHARED_HELP, RunKeys, open_run
from nlpexp.data.files import write_json

if TYPE_CHECKING:
    from nlpexp.training.world import World


@dataclass(kw_only=True)
class Keys(RunKeys):
    __doc__ = f"""Print a saved run's scores on a labelled file, as flat JSON.

    run=DIR         a run folder
    input=FILE      a path or glob
    output=FILE     also write the scores there
    metrics=[A,B]   more scores, through the evaluate library{SHARED_HELP}"""

    metrics: list[str] = field(default_factory=list)


def main(arguments: Sequence[str]) -> None:
    parse_keys(Keys, "evaluate", arguments).launch("evaluate")


def work(keys: dict[str, Any], world: "World", _engine: object) -> None:
    from nlpexp.runs.extra_metrics import ExtraMetrics

    extra = ExtraMetrics(keys["metrics"])
    predictor, tables = open_run(keys, world)
    scores = predictor.score(tables, keys["input"], extra)
    if world.is_main:
        print(json.dumps(scores, ensure_ascii=False, indent=2))
        if keys["output"]:
            write_json(Path(keys["output"]), scores)
