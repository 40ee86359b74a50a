"""Error rates by jiwer. Errors are summed over the corpus before they are divided."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import zip_longest
from typing import Any

from nlpexp.tasks.shapes import Scores

KINDS = ("substitutions", "deletions", "insertions")
WORST_SHOWN, CONFUSIONS_SHOWN, MOST_SPEAKERS = 20, 10, 100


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


def score_speakers(
    references: Sequence[str], hypotheses: Sequence[str], speakers: Sequence[str], metric: str
) -> Scores:
    """For those who say the most."""
    totals: dict[str, list[float]] = defaultdict(lambda: [0, 0])
    for reference, hypothesis, speaker in zip(references, hypotheses, speakers, strict=True):
        if speaker:
            tallies = error_tallies(reference, hypothesis, metric)
            totals[speaker] = [a + b for a, b in zip(totals[speaker], tallies, strict=True)]
    shown = sorted(sorted(totals, key=lambda speaker: (-totals[speaker][1], speaker))[:MOST_SPEAKERS])
    return {f"{metric}_by_speaker/{name}": totals[name][0] / max(1, totals[name][1]) for name in shown}


def count_confusions(references: Sequence[str], hypotheses: Sequence[str], unit: str) -> Scores:
    """The commonest substitutions, deletions and insertions."""
    result, counts = _align(unit, list(references), list(hypotheses)), Counter[str]()
    for said, written, chunks in zip(result.references, result.hypotheses, result.alignments, strict=True):
        for error in (chunk for chunk in chunks if chunk.type != "equal"):
            sides = said[error.ref_start_idx : error.ref_end_idx], written[error.hyp_start_idx : error.hyp_end_idx]
            counts.update(f"{a} → {b}" for a, b in zip_longest(*sides, fillvalue="(nothing)"))
    commonest = sorted(counts, key=lambda pair: (-counts[pair], pair))[:CONFUSIONS_SHOWN]
    return {f"confusions/{pair}": counts[pair] for pair in commonest}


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
