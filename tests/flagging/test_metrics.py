import numpy as np
import pytest
import sklearn.metrics

from radioray.flagging.metrics import Tally


def test_summed_tallies_give_scikit_learns_metrics():
    rng = np.random.default_rng(0)
    truth = rng.random((3, 5000)) < 0.1
    scores = 1 / (1 + np.exp(3 - 4 * truth - 2 * rng.normal(size=truth.shape)))
    tally = sum(Tally.of(*pair) for pair in zip(scores, truth, strict=True))
    truth, scores = truth.ravel(), scores.ravel()
    assert tally.f1 == pytest.approx(sklearn.metrics.f1_score(truth, scores > 0.5))
    assert tally.accuracy == pytest.approx(sklearn.metrics.accuracy_score(truth, scores > 0.5))
    assert tally.precision == pytest.approx(sklearn.metrics.precision_score(truth, scores > 0.5))
    assert tally.auroc == pytest.approx(sklearn.metrics.roc_auc_score(truth, scores), abs=1e-4)
    assert tally.auprc == pytest.approx(sklearn.metrics.average_precision_score(truth, scores), abs=1e-3)


def test_a_pixel_of_two_kinds_counts_for_both():
    tally = Tally.of(np.array([True, True, False, True, False]), np.array([1, 3, 2, 0, 0]))
    assert tally.recall_by_kind(["station", "burst"]) == {"station": 1.0, "burst": 0.5}
    assert tally.false_flag_rate == 0.5
