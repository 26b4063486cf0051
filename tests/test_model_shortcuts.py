"""Each of the models' fast paths gives what the plain computation gives."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist

import opebench as ob
from opebench.core import blocks
from opebench.models import design, fitted, logistic, ridge, threads, uncertainty
from opebench.models.fitted import FittedModels
from opebench.models.neighbours import _Search
from opebench.models.variables import Variable

ALL = slice(None)


def categorical_log(n=3000, actions=6, offers=False):
    rng = np.random.default_rng(0)
    store, town, x = rng.integers(60, size=n), rng.integers(25, size=n), rng.normal(size=n)
    context = pd.DataFrame({"store": store.astype(str), "x": x, "town": town.astype(str)})
    scores = rng.normal(size=(60, actions))[store] + x[:, None] * rng.normal(size=actions)
    action = (scores + rng.gumbel(size=scores.shape)).argmax(axis=1)
    reward = rng.logistic(size=n) < scores[np.arange(n), action] - 1
    candidates = (action[:, None] + rng.permuted(np.tile([0, 1, 2], (n, 1)), axis=1)) % actions
    return ob.Log(
        action=action, reward=reward, context=context, candidates=candidates if offers else None
    )


def tables(log):
    models = FittedModels(log)
    found = models.logging("estimated"), models.logging("held-out"), models.reward()
    return np.array([each.table(ALL) for each in found])


@pytest.mark.parametrize("offers", [False, True])
def test_sparse_indicators_give_the_dense_fit(monkeypatch, offers):
    log = categorical_log(offers=offers)
    assert design.Design.of(FittedModels(log).features).sparse.shape[1] >= 80
    found = tables(log)
    monkeypatch.setattr(design, "MIN_SPARSE_COLUMNS", 1000)
    np.testing.assert_allclose(found, tables(log), atol=1e-3)


def test_blocks_of_one_action_give_the_fit_of_mixed_blocks(monkeypatch):
    found = tables(log := categorical_log())
    monkeypatch.setattr(logistic, "MIN_RUN", 300)
    np.testing.assert_allclose(found, tables(log), atol=1e-3)


@pytest.mark.parametrize("wide", [ridge.WIDE, (0, np.inf)])
def test_results_do_not_depend_on_the_number_of_threads(monkeypatch, wide):
    monkeypatch.setattr(blocks, "BLOCK_CELLS", 1024)
    monkeypatch.setattr(ridge, "WIDE", wide)
    found = []
    for count in (1, 3):
        monkeypatch.setenv("OMP_NUM_THREADS", str(count))
        assert threads.thread_count() == count
        found.append(tables(categorical_log(n=1500)))
    assert np.array_equal(*found)


def test_a_long_log_needs_no_held_out_logging_models(monkeypatch):
    rng = np.random.default_rng(0)
    x = rng.normal(size=5000)
    log = ob.Log(action=rng.logistic(size=5000) < x, reward=x, context=x)
    one = FittedModels(log).logging("held-out").logged
    monkeypatch.setattr(fitted, "ROWS_A_WEIGHT", np.inf)
    crossed = FittedModels(log).logging("held-out").logged
    assert 0 < np.log(one / crossed).mean() < 0.003


@pytest.mark.parametrize("rows", [12, 400])
def test_uncertainty_is_its_formula_with_few_rows_or_many(rows):
    rng = np.random.default_rng(0)
    x, action, times = rng.normal(size=(rows, 20)), np.arange(rows) % 3, rng.integers(1, 4, rows)
    counts = sparse.csr_array((times, (np.arange(rows), action)))
    unit = x / np.linalg.norm(x, axis=1, keepdims=True)
    inverse = [
        np.linalg.inv(np.eye(20) + unit.T * (times * (action == a)) @ unit) for a in range(3)
    ]
    wanted = [np.sqrt(g @ inverse[a] @ g) for g, a in zip(unit, action, strict=True)]
    assert uncertainty.per_action(x, counts, x, np.arange(rows), action) == pytest.approx(wanted)


def test_the_search_finds_the_nearest_references_but_not_a_rows_own():
    x = np.random.default_rng(0).normal(size=(700, 4)).astype(np.float32)
    distances = cdist(x, x) + np.diag(np.full(700, np.inf))
    found = _Search(x).nearest(x, np.arange(700), 10, in_order=True)
    wanted = np.sort(distances)[:, :10]
    np.testing.assert_allclose(np.take_along_axis(distances, found, axis=1), wanted, rtol=1e-3)


@pytest.mark.parametrize("digits", [0, 1, 6])
def test_bins_follow_the_ranks(digits):
    values = np.random.default_rng(0).lognormal(size=999).round(digits)
    variable = Variable("x", np.append(values, np.nan))
    wanted = (variable.rank(ALL) * 8).astype(int)
    assert np.array_equal(variable.bins(ALL, 8), np.append(wanted[:-1], 8))


def test_an_infinite_context_gets_its_error_and_no_warning(recwarn):
    context = np.append(np.arange(99.0), np.inf)
    with pytest.raises(ob.InputError, match="infinite"):
        ob.evaluate(
            ob.Log(action=np.arange(100) % 2, reward=context > 50, context=context), "uniform"
        )
    assert not recwarn.list


def test_trees_leave_scikit_learn_unimported_and_lightgbm_whole():
    script = """
import pickle, sys, numpy as np
from opebench.models.boosting import fit_trees
x = np.arange(200.0)[:, None]
trees = fit_trees(x, x[:, 0] > 99, np.zeros(200), np.arange(200) % 4 == 0, "cross_entropy")
assert trees(x)[0] < 0 < pickle.loads(pickle.dumps(trees))(x)[-1]
assert not {"sklearn", "lightgbm"} & set(sys.modules)
import lightgbm
assert lightgbm.LGBMClassifier(verbose=-1).fit(x, x[:, 0] > 99).predict(x)[-1]
assert trees(x)[0] < 0
"""
    subprocess.run([sys.executable, "-P", "-c", script], check=True)
