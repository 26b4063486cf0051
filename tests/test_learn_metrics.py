"""Ranking metrics, and the test between learners."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import ttest_rel
from sklearn.metrics import average_precision_score, ndcg_score

from opebench.experiments.learn_result import paired
from opebench.policies import Ranker
from opebench.policies.task import Inputs
from opebench.synthetic.ranking import ranking_metrics
from opebench.synthetic.scoring import RankingScorer


def metrics(scores, gains, k):
    rng = np.random.default_rng(0)
    return ranking_metrics(np.float32(scores), np.asarray(gains, float), k, rng)


def test_a_worked_example():
    found = metrics([[5, 4, 3, 2, 1]] * 2, [[0, 1, 1, 0, 1], [0, 0, 0, 0, 0]], k=3)
    ndcg = (1 / np.log2(3) + 1 / 2) / (1 + 1 / np.log2(3) + 1 / 2)
    np.testing.assert_allclose(found[:, 0], [2 / 3, 2 / 3, ndcg, (1 / 2 + 2 / 3) / 3])
    assert not found[:, 1].any(), "a user with no positive counts as 0"


@pytest.mark.parametrize("k", [1, 5, 30, 100])
@pytest.mark.parametrize("graded", [False, True])
def test_ndcg_is_scikit_learns(k, graded):
    rng = np.random.default_rng(k)
    scores, gains = rng.normal(size=(200, 30)), rng.random((200, 30))
    gains = gains if graded else gains < 0.1
    assert metrics(scores, gains, k)[2].mean() == pytest.approx(ndcg_score(gains, scores, k=k))


def test_map_over_the_whole_list_is_scikit_learns():
    rng = np.random.default_rng(0)
    scores, gains = rng.normal(size=(50, 20)), rng.random((50, 20)) < 0.5
    wanted = average_precision_score(gains, scores, average="samples")
    assert metrics(scores, gains, 20)[3].mean() == pytest.approx(wanted)


@pytest.mark.parametrize("score", [0.0, -3.0, 1e6])
def test_ties_do_not_favour_the_first_columns(score):
    gains = np.tile(np.arange(40) < 10, (4000, 1))
    assert metrics(np.full(gains.shape, score), gains, 5)[0].mean() == pytest.approx(0.25, abs=0.01)


def test_an_exam_ranks_only_the_candidates_and_splits_at_the_median_of_u():
    candidates = np.array([[0, 1, -1], [1, 2, 3], [0, 3, -1], [2, 3, -1], [0, 1, 2]])
    gains = np.array([[0, 1, 0], [0, 1, 1], [1, 0, 0], [1, 0, 0], [0, 0, 0.0]])
    u = np.array([0.1, 0.9, 0.2, 0.8])  # the positives' means are 0.9, 0.5, 0.1, 0.2 and none
    inputs = Inputs(np.ones((5, 1)), np.zeros(5, int))
    scorer = RankingScorer(
        inputs, gains.__getitem__, candidates, 4, 1, 0, lambda _, action: u[action]
    )
    found = scorer(Ranker(lambda some: np.tile(np.float32([0, 1, 2, 9]), (len(some), 1)))).by_label
    assert (found["p@1"], found["p@1:high"], found["p@1:low"]) == (2 / 5, 1, 0)
    assert "value" not in found


def test_the_paired_test_is_scipys():
    own, rival = np.random.default_rng(0).normal(size=(2, 10))
    found = paired(pd.Series(own), pd.Series(rival))
    assert found["p_value"] == pytest.approx(ttest_rel(own, rival).pvalue)
    assert paired(pd.Series(own), pd.Series(own))["p_value"] == 1
