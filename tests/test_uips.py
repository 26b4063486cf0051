import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from problems import needs_data, problem, value
from scipy.optimize import minimize_scalar

import opebench as ob
from opebench.estimators import ESTIMATORS, uips_phi
from opebench.estimators.apply import (
    grid_points,
    parse_estimator,
    rule_weights,
    selector_of,
)
from opebench.estimators.estimate import self_normalised
from opebench.estimators.tuning import balance, moments
from opebench.models.fitted import FittedModels
from opebench.synthetic.scenarios.long_tail import LongTail


@pytest.mark.parametrize(
    ("ratio", "width", "eta1", "eta2", "phi"),
    [
        (2, 0, 1, 1, 0.714286),
        (2, 0.5, 1, 1, 0.789877),
        (0.5, 1, 1, 1, 0.648054),
        (0.5, 1, 1, 100, 2.294438),
        (20, 1, 2, 100, 0.004595),
    ],
)
def test_known_answers(ratio, width, eta1, eta2, phi):
    assert uips_phi(ratio, width, lam=10, gamma=1, eta1=eta1, eta2=eta2) == pytest.approx(
        phi, abs=1e-6
    )


@given(st.floats(0.01, 50), st.floats(0, 3), st.floats(0.1, 100), st.floats(0.3, 3))
def test_closed_form_is_the_min_max(ratio, width, lam, eta):
    truth_over_model = np.geomspace(np.exp(-width), np.exp(width), 51) / eta

    def worst(phi):
        return np.max(lam * (phi * truth_over_model - 1) ** 2 + ratio**2 * phi**2)

    brute = minimize_scalar(worst, bounds=(0, 4), method="bounded", options={"xatol": 1e-10}).x
    assert uips_phi(ratio, width, lam, 1, eta, eta) == pytest.approx(brute, abs=1e-6)


HUGE = st.one_of(st.just(0.0), st.floats(1e-300, 1e300))


@pytest.mark.filterwarnings("error")
@given(HUGE, HUGE, st.floats(1e-100, 1e100), HUGE)
def test_weights_stay_finite_and_bounded(ratio, uncertainty, lam, gamma):
    phi = uips_phi(ratio, uncertainty, lam, gamma)
    assert 0 <= phi <= 1
    assert ratio * phi <= np.sqrt(lam) / 2 * (1 + 1e-9)


def test_without_uncertainty_it_is_shrinkage():
    sample = problem().sample("estimated")
    assert value("uips:lam=7:gamma=0", sample) == pytest.approx(value("shrinkage:lam=7", sample))


def test_controls_and_rivals_get_the_same_tuning():
    sample = problem().sample("estimated")
    names = ["uips", "uips-constant", "uips-shuffled", "uips-p", "uips-o", "shrinkage", "bips-cap"]
    methods = [parse_estimator(name) for name in names]
    assert {(selector_of(method), len(grid_points(method, sample))) for method in methods} == {
        ("balance", 50)
    }


def test_the_wide_grid_reaches_the_authors_range_for_uips_and_its_controls_alike():
    sample = problem().sample("estimated")
    methods = [parse_estimator(f"sn-uips-wide{x}") for x in ("", "-constant", "-shuffled")]
    grid, *others = (grid_points(method, sample) for method in methods)
    assert others == [grid, grid]
    assert {selector_of(method) for method in methods} == {"moments"}
    assert len(grid) <= len(grid_points(parse_estimator("shrinkage"), sample))
    assert max(point["gamma"] for point in grid) * sample.uncertainty.max() == pytest.approx(7)


def test_moments_sees_the_bias_that_self_normalising_hides():
    settings = LongTail(actions=20)
    sample = settings.sample(settings.world(None))
    flat, capped = np.ones(sample.n), sample.ratio.clip(max=1)
    weights = [flat, capped / capped.mean(), sample.ratio, np.zeros(sample.n)]
    candidates = [self_normalised(sample, each) for each in weights]
    assert balance(sample, candidates[:3]) == 0
    assert moments(sample, candidates) == 2


def test_long_tail_logs_follow_zipfs_law_and_rewards_rise_with_popularity():
    settings = LongTail(actions=50, n=50_000)
    world = settings.world(None)
    sample, rank = settings.sample(world), np.log(np.arange(1, 51))
    counts = np.bincount(sample.action)
    assert np.polyfit(rank, np.log(counts), 1)[0] == pytest.approx(-1.5, abs=0.15)
    assert np.corrcoef(rank, world.reward(world.test).mean(axis=0))[0, 1] < -0.95
    assert np.corrcoef(rank[sample.action], sample.uncertainty)[0, 1] > 0.8


def test_u_beats_its_shuffled_control_on_a_long_tail():
    names = ["sn-uips-wide", "sn-uips-wide-shuffled"]
    mse = ob.run(names, "long-tail", trials=12, tau=1, problem=10, jobs=1).table["mse"]
    assert mse[0] < 0.7 * mse[1]


def test_controls_change_only_the_uncertainty():
    sample = problem().sample("estimated")
    weights = {
        name: rule_weights(ESTIMATORS[name], sample, lam=1e30, gamma=2) / sample.ratio
        for name in ("uips", "uips-constant", "uips-shuffled")
    }
    assert np.ptp(weights["uips-constant"]) < 1e-12
    assert np.sort(weights["uips-shuffled"]) == pytest.approx(np.sort(weights["uips"]))
    assert abs(np.corrcoef(weights["uips-shuffled"], weights["uips"])[0, 1]) < 0.2


@pytest.mark.parametrize("form", ["per-action", "shared"])
def test_uncertainty_equals_its_definition(form):
    log = problem(n=200).log()
    models = FittedModels(log, uncertainty_form=form)
    gradient = models.features.astype(float)
    if form == "shared":
        gradient *= models._policy._weights[0][log.action]
    gradient /= np.linalg.norm(gradient, axis=1, keepdims=True)
    expected = []
    for row, action in zip(gradient, log.action, strict=True):
        seen = gradient if form == "shared" else gradient[log.action == action]
        expected.append(np.sqrt(row @ np.linalg.solve(np.eye(len(row)) + seen.T @ seen, row)))
    assert models.uncertainty() == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("scenario", ["digits", pytest.param("bibtex", marks=needs_data)])
def test_uips_is_ten_times_better_than_bips(scenario):
    table = ob.run(["uips", "bips"], scenario, trials=4, jobs=1).table
    log_mse = np.log(table["mse"]).groupby(table["estimator"]).mean()
    assert log_mse["bips"] - log_mse["uips"] > np.log(10)
