"""Confidence intervals and significance tests. A user's samples are correlated, so the user is the unit."""

import numpy as np
lazy from scipy import stats

_GAINS = {
    "hit": lambda ranks, k: np.ones(len(ranks)),
    "recall": lambda ranks, k: np.ones(len(ranks)),
    "precision": lambda ranks, k: np.full(len(ranks), 1 / k),
    "ndcg": lambda ranks, k: 1 / np.log2(ranks + 1),
    "mrr": lambda ranks, k: 1 / ranks,
    "map": lambda ranks, k: 1 / ranks,
}


def is_per_sample_metric(metric: str) -> bool:
    return metric.partition("@")[0] in _GAINS


def compute_sample_metrics(metric: str, ranks: np.ndarray) -> np.ndarray:
    """Return each sample's value of a metric such as ndcg@10. Rank 0 marks a filtered target."""
    name, k = metric.split("@")
    return np.where((ranks > 0) & (ranks <= int(k)), _GAINS[name](np.maximum(ranks, 1), int(k)), 0.0)


def compute_confidence_interval(values: np.ndarray, users: np.ndarray) -> tuple[float, float] | None:
    """Return the 95% confidence interval of the mean over samples, clustered by user, or None for a single user."""
    _, user_indices, counts = np.unique(users, return_inverse=True, return_counts=True)
    if len(counts) < 2:
        return None
    standard_error = stats.sem(np.bincount(user_indices, values - values.mean())) / counts.mean()
    margin = stats.t.ppf(0.975, len(counts) - 1) * standard_error
    return float(values.mean() - margin), float(values.mean() + margin)


def compute_paired_p_value(values: np.ndarray, baseline_values: np.ndarray, users: np.ndarray) -> float:
    """Return the two-sided p-value of a t-test on each user's summed differences over the same samples."""
    differences = np.bincount(np.unique(users, return_inverse=True)[1], values - baseline_values)
    if np.ptp(differences) < 1e-12:  # the t statistic is undefined: use the sign test
        return 1.0 if abs(differences[0]) < 1e-12 else float(stats.binomtest(0, len(differences)).pvalue)
    return float(stats.ttest_1samp(differences, 0).pvalue)


def compute_rank_tests(values: np.ndarray, baseline_values: np.ndarray) -> dict[str, float]:
    """Return the mean difference and two-sided p-values for one value per user. Only Wilcoxon's test is paired."""
    differences = (values - baseline_values).round(12)  # so that rounding errors do not break ties
    has_differences = differences.any()
    return {
        "difference": float(differences.mean()),
        "mann_whitney_p": float(stats.mannwhitneyu(values, baseline_values).pvalue) if has_differences else 1.0,
        "wilcoxon_p": float(stats.wilcoxon(differences).pvalue) if has_differences else 1.0,
    }


def adjust_p_values(p_values: list[float]) -> list[float]:
    """Apply the Holm correction, which controls the family-wise error rate."""
    order = np.argsort(p_values)
    scaled = np.maximum.accumulate(np.array(p_values)[order] * np.arange(len(order), 0, -1))
    return np.minimum(scaled, 1)[np.argsort(order)].tolist()
