"""One task against the Hugging Face Trainer, as `make bench` times it, on the bundled sample.

python -m experiments.gpu.timing TASK SCRATCH
"""

import json
import sys
import time
from pathlib import Path
from statistics import median

from experiments.gpu.models import overrides_of
from experiments.speed.bench import Work, against_the_trainer, measure

ROUNDS, UPDATES = 3, 8
TIMED = {
    "tagging": "task.head=linear adapter.targets=[query,value] trainer.batch_size=32",
    "notes": "trainer.batch_size=8",
}


def main(task: str, scratch: Path) -> None:
    started, work = time.monotonic(), Work(TIMED[task], UPDATES, against_the_trainer())
    by_peer = measure(work, ROUNDS, overrides_of(task, scratch / "models"))
    with (scratch / f"timing-{task}.jsonl").open("w") as results:
        for peer, pair in work.rows.items():
            rounds = by_peer[peer]
            own, other = (median(turn[name]["units"] / turn[name]["seconds"] for turn in rounds) for name in pair)
            account = f"{own / other:.2f} times as fast: {own:,.0f} tokens a second against {other:,.0f}"
            row = {"trial": f"speed against {peer}", "verdict": "timed", "account": account}
            print(json.dumps(row | {"seconds": time.monotonic() - started}), file=results)


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
