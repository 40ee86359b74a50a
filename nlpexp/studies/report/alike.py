"""Keeps a table to a score that means the same in all of its runs."""

from collections import defaultdict
from collections.abc import Sequence

from nlpexp.studies.report.results import Result


def judge_alike(results: Sequence[Result]) -> None:
    """Where the score that selected differs in its definition, take the first that does not, or else part the runs."""
    groups = defaultdict(list)
    for run in results:
        groups[run.metric, run.split, run.scored_on].append(run)
    for (metric, split, _), runs in groups.items():
        if len(set(definitions := _definitions(runs, metric))) == 1:
            continue
        known = [name for name in runs[0].directions if all(name in run.metrics[split] for run in runs)]
        shared = next((name for name in known if len(set(_definitions(runs, name))) == 1), None)
        outcome = f"so they are compared on {shared}" if shared else "and they share no other, so they stand apart"
        for run, definition in zip(runs, definitions, strict=True):
            run.caveat = f"The systems define {metric} differently, {outcome}."
            if shared:
                run.judge_by(shared)
            else:
                run.apart = definition


def _definitions(runs: Sequence[Result], metric: str) -> list[str]:
    if all("scores" in run.summary for run in runs):
        return [run.summary["scores"].get(metric, {}).get("definition", "") for run in runs]
    # Release 1 kept no definitions. The parts of a sum, as `token_loss` is of `loss`, still show what it was.
    return [str(sorted(name for name in run.metrics[run.split] if name.endswith(f"_{metric}"))) for run in runs]
