import numpy as np
import pytest
from scipy import stats
from sklearn import metrics

from experiments.power import share_called_different
from nlpexp.studies.statistics import FORMULAS, Sample, difference, holm, mean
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


def test_holm():
    assert holm([0.04, 0.01, 0.03, 0.9]) == pytest.approx([0.09, 0.04, 0.09, 0.9])
