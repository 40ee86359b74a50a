"""What train and dev say of categories and tags."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from nlpexp.tasks.notes.records import Content

MAX_TAGS = 5000
WIDE_SHIFT, BY_CHANCE = 0.2, 0.001
PRIOR_NOTES = 5  # of train's frequencies, beside dev's, so that no category becomes impossible


def common_tags(notes: Iterable[Content], kept: Sequence[str] = ()) -> list[str]:
    """After those `kept`, the commonest first. Scores ignore letter case, so each has its usual spelling."""
    spellings = Counter(tag for note in notes for tag in note.tags)
    usual = {tag.casefold(): tag for tag, _ in reversed(spellings.most_common())}
    counts, old = Counter(map(str.casefold, spellings.elements())), set(map(str.casefold, kept))
    return [*kept, *(usual[tag] for tag, _ in counts.most_common(MAX_TAGS) if tag not in old)]


def recurring_share(notes: Iterable[Content]) -> float:
    """How many of a new note's tags will be known. By Good and Turing, as many are new as were seen just once."""
    counts = Counter(tag.casefold() for note in notes for tag in note.tags)
    known = sum(count for _, count in counts.most_common(MAX_TAGS) if count > 1)
    return known / max(1, counts.total())


def shift_between(train: Counter[str], dev: Counter[str]) -> str | None:
    """A sentence, if much of dev would have to change its category to match train, and chance does not explain it."""
    from scipy.stats import chi2_contingency

    names = sorted(train.keys() | dev.keys())
    if not train or len(names) < 2:
        return None
    gaps = {name: dev[name] / dev.total() - train[name] / train.total() for name in names}
    table = [[side[name] for name in names] for side in (train, dev)]
    if sum(map(abs, gaps.values())) / 2 < WIDE_SHIFT or chi2_contingency(table).pvalue > BY_CHANCE:
        return None
    most = max(names, key=lambda name: abs(gaps[name]))
    shares = f"{train[most] / train.total():.0%} of train and {dev[most] / dev.total():.0%} of dev"
    return f"The categories differ widely from train's: '{most}' is {shares}"


def prior_shifts(trained: Counter[str], dev: Mapping[str, int]) -> dict[str, list[float]]:
    """For each category its share of training, and the share that predictions should expect."""
    total, size = trained.total(), sum(dev.get(name, 0) for name in trained)
    return {
        name: [count / total, (dev.get(name, 0) + PRIOR_NOTES * count / total) / (size + PRIOR_NOTES)]
        for name, count in trained.items()
    }


def log_odds(shifts: Mapping[str, Sequence[float]], names: Iterable[str]) -> float:
    """What to add to the logit of an answer that stands for these categories."""
    known = [shifts[name] for name in names if name in shifts]
    return math.log(sum(new for _, new in known) / sum(old for old, _ in known)) if known else 0.0
