"""Error rates by jiwer. Errors are summed over the corpus before they are divided."""

from collections.abc import Sequence
from typing import Any

from nlpexp.tasks.base import Scores

KINDS = ("substitutions", "deletions", "insertions")
WORST_SHOWN = 20


def _align(unit: str, reference: Any, hypothesis: Any) -> Any:
    import jiwer

    return (jiwer.process_words if unit == "words" else jiwer.process_characters)(reference, hypothesis)


def _errors(result: Any) -> tuple[dict[str, int], int]:
    """The count of each kind, and the length of the reference."""
    return {kind: getattr(result, kind) for kind in KINDS}, result.hits + result.substitutions + result.deletions


def score_transcripts(references: Sequence[str], hypotheses: Sequence[str]) -> Scores:
    """`substitutions`, `deletions` and `insertions` are the shares that add up to `wer`; the details are counts."""
    scores: Scores = {}
    for name, unit in (("wer", "words"), ("cer", "characters")):
        counts, size = _errors(_align(unit, list(references), list(hypotheses)))
        scores[name] = sum(counts.values()) / max(1, size)
        scores |= {f"{kind}/{unit}": count for kind, count in counts.items()} | {f"support/{unit}": size}
    return scores | {kind: scores[f"{kind}/words"] / max(1, scores["support/words"]) for kind in KINDS}


def error_tallies(reference: str, hypothesis: str, metric: str) -> list[float]:
    counts, size = _errors(_align("words" if metric == "wer" else "characters", reference, hypothesis))
    return [sum(counts.values()), size]


def worst_alignments(names: Sequence[str], references: Sequence[str], hypotheses: Sequence[str], unit: str) -> str:
    """The utterances with the most errors, each with its reference above its transcript."""
    import jiwer

    wrong = []
    for name, reference, hypothesis in zip(names, references, hypotheses, strict=True):
        if reference != hypothesis:
            counts, size = _errors(_align(unit, reference, hypothesis))
            wrong.append((sum(counts.values()), size, name, reference, hypothesis))
    wrong.sort(key=lambda item: (-item[0], item[1]))
    parts = [f"{len(wrong):,} of {len(names):,} utterances have errors. S substituted, D deleted, I inserted.\n"]
    for errors, size, name, reference, hypothesis in wrong[:WORST_SHOWN]:
        drawn = jiwer.visualize_alignment(_align(unit, reference, hypothesis), show_measures=False, line_width=100)
        parts.append(f"{name}: {errors} wrong in {size} {unit}\n{drawn[drawn.find('REF:') :].rstrip()}\n")
    return "\n".join(parts)
