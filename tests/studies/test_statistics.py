import numpy as np
import pytest
from scipy import stats
from sklearn import metrics

from experiments.power import advice_followed, coverage, share_called_different
from nlpexp.runs.report import intervals, ranges
from nlpexp.runs.scores.statistics import FORMULAS, Estimate, Sample, difference, holm, mean, resample
from tests.support.cases import first_quick


@pytest.mark.parametrize(("seeds", "seed_spread"), first_quick([(3, 0.0), (3, 0.02), (5, 0.01)]))
def test_equal_systems_are_seldom_called_different(seeds, seed_spread):
    assert share_called_different(0, seeds=seeds, examples=300, seed_spread=seed_spread) <= 0.07


def test_a_clear_gap_is_found():
    assert share_called_different(0.08, seeds=3, examples=300, seed_spread=0.005, trials=100) >= 0.9


def test_without_tallies_it_is_welchs_test():
    a, b = np.array([0.8, 0.83, 0.81]), np.array([0.7, 0.79, 0.72, 0.74])
    found = difference(Sample(a, a[:, None]), Sample(b, b[:, None]))
    expected = stats.ttest_ind(a, b, equal_var=False)
    assert (found.p, found.low, found.high) == pytest.approx((expected.pvalue, *expected.confidence_interval()))
    paired = difference(Sample(a, a[:, None]), Sample(b[:3], b[:3, None]), paired_seeds=True)
    assert paired.p == pytest.approx(stats.ttest_rel(a, b[:3]).pvalue)
    assert mean(Sample(a[:1], a[:1, None])).low is None


@pytest.mark.parametrize(
    ("formula", "reference"),
    [
        ("spearman", lambda x, y: stats.spearmanr(x, y).statistic),
        ("pearson", lambda x, y: stats.pearsonr(x, y).statistic),
        ("matthews", metrics.matthews_corrcoef),
    ],
)
def test_weights_count_as_repeats(formula, reference):
    rng = np.random.default_rng(0)
    pairs, counts = rng.integers(4, size=(40, 2)).astype(float), rng.integers(3, size=40)
    assert FORMULAS[formula](pairs, counts[None].astype(float))[0] == pytest.approx(
        reference(*pairs.repeat(counts, 0).T)
    )


def test_many_examples_are_resampled_by_their_kinds():
    right = np.random.default_rng(0).random((2, 20_000)) < 0.8
    first, second = resample("sum_of_ratios", [np.stack([row, np.ones(len(row))], 1) for row in right])
    assert (first - second).std() == pytest.approx(np.diff(right * 1.0, axis=0).std() / 20_000**0.5, rel=0.1)


def test_holm():
    assert holm([0.04, 0.01, 0.03, 0.9]) == pytest.approx([0.09, 0.04, 0.09, 0.9])


@pytest.mark.parametrize(
    ("name", "low", "high"),
    [("accuracy", 0.05, 1), ("recall@10", 0.05, 1), ("wer", 0.05, 1.55), ("reward", 0.05, 1.55)],
)
def test_an_interval_keeps_to_the_range_of_its_score(name, low, high):
    found = ranges.cut_to(Estimate(0.8, 0.05, 1.55), ranges.range_of(name, [0.7, 0.9]))
    assert (found.low, found.high) == (low, high)
    assert ranges.range_of(name, [-3, 85]) == ranges.ANY


def test_a_perfect_score_has_wilsons_interval():
    found = intervals.of_score(Estimate(1, 1, 1), ranges.SHARE, 20)
    assert (found.low, found.high) == pytest.approx(stats.binomtest(20, 20).proportion_ci(method="wilson"))


def test_intervals_cover_near_the_end_of_the_range():
    plain, corrected = coverage(0.97, seeds=3, examples=20, trials=200)
    assert plain < 0.85 and corrected >= 0.92


def test_advised_seeds_decide_and_no_number_does_on_too_few_examples():
    found = advice_followed(0.02, examples=300, seed_spread=0.015, trials=80)
    assert min(map(len, found.values())) >= 10
    assert np.mean(found["seeds"]) >= 0.55 and np.mean(found["too small"]) <= 0.25
