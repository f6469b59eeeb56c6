import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from recbole_carca.evaluation.metrics import compute_metrics
from recbole_carca.evaluation.ranking import Ranking
from recbole_carca.utils.statistics import (
    adjust_p_values,
    compute_confidence_interval,
    compute_paired_p_value,
    compute_sample_metrics,
)
from tests.support import build_splits


def test_sample_metrics_average_to_recbole_metrics():
    test = build_splits("synthetic", metrics=["Hit", "Recall", "Precision", "NDCG", "MRR", "MAP"], topk=[1, 5])[2]
    ranks = np.random.default_rng(0).integers(9, size=len(test))
    ranking = Ranking(test.targets, ranks, ranks + 1.0, ranks + 9, np.zeros((len(test), 0)))
    for metric, value in compute_metrics(test.config, test.data.interactions, ranking).items():
        assert compute_sample_metrics(metric, ranks).mean() == pytest.approx(value, abs=1e-4)


def test_one_sample_per_user_matches_paired_t_test():
    values, baseline_values = np.random.default_rng(0).random((2, 40))
    expected = stats.ttest_rel(values, baseline_values)
    assert compute_paired_p_value(values, baseline_values, np.arange(40)) == pytest.approx(expected.pvalue)
    assert compute_confidence_interval(values - baseline_values, np.arange(40)) == pytest.approx(
        tuple(expected.confidence_interval())
    )


def test_p_value_is_small_for_large_difference_and_1_for_none():
    rng, users = np.random.default_rng(0), np.arange(500)
    better, worse = (rng.random(500) < 0.4) * 1.0, (rng.random(500) < 0.2) * 1.0
    assert compute_paired_p_value(better, worse, users) == compute_paired_p_value(worse, better, users) < 1e-6
    assert compute_paired_p_value(better, better, users) == 1
    assert compute_paired_p_value(np.ones(3), np.zeros(3), users[:3]) == 0.25


def test_false_positive_rate_and_coverage_are_nominal_for_correlated_samples():
    rng, false_positives, covered = np.random.default_rng(0), [], []
    users = np.repeat(np.arange(150), rng.integers(1, 12, 150))
    for _ in range(400):
        baseline, *others = (rng.random((4, len(users))) < rng.beta(0.5, 1.5, (4, 150))[:, users]) * 1.0
        false_positives.append(
            min(adjust_p_values([compute_paired_p_value(other, baseline, users) for other in others])) < 0.05
        )
        low, high = compute_confidence_interval(baseline, users)
        covered.append(low < 0.25 < high)
    assert 0.02 < np.mean(false_positives) < 0.075 and 0.91 < np.mean(covered) < 0.98


@given(st.lists(st.floats(0, 1), max_size=8))
def test_holm_correction_matches_definition(p_values):
    ordered = sorted(p_values)
    expected = [min(1, max((len(ordered) - i) * q for i, q in enumerate(ordered) if q <= p)) for p in p_values]
    assert adjust_p_values(p_values) == pytest.approx(expected)
