import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from problems import problem
from scipy import optimize, stats

import opebench as ob
from opebench.estimators import intervals
from opebench.estimators.diagnostics import pareto_k
from opebench.estimators.intervals import EmpiricalLikelihood


def draw(rng, n, logging, target=(0.1, 0.2, 0.3, 0.4), mean=(0.2, 0.4, 0.5, 0.8)):
    logging, target, mean = map(np.array, (logging, target, mean))
    action = rng.choice(len(logging), n, p=logging)
    reward = (rng.random(n) < mean[action]).astype(float)
    return (target / logging)[action], reward, target @ mean, (target - logging) @ mean


@pytest.mark.parametrize("max_weight", [20.0, 1e9])
def test_the_ends_are_where_the_profile_likelihood_says(max_weight):
    ratio, reward, *_ = draw(np.random.default_rng(0), 200, [0.6, 0.3, 0.08, 0.02])
    corners = np.array([(w, r) for w in (0, max_weight) for r in (0, 1)])

    def profile(value, free):
        def moments(w, r):
            return np.column_stack([w - 1, (w * r - value) * free])

        limits = moments(*corners.T)
        scale = np.abs(limits).max(axis=1, keepdims=True)
        found = optimize.minimize(
            lambda t: -np.log(np.maximum(1 + moments(ratio, reward) @ t, 1e-9)).sum(),
            [0.0, 0.0],
            constraints=optimize.LinearConstraint(limits / scale, -1 / scale[:, 0]),
            tol=1e-12,
        )
        return -found.fun

    ends = EmpiricalLikelihood(ratio, reward, (0, 1), max_weight=max_weight).value()
    drops = [profile(end, 1) - profile(0, 0) for end in ends]
    assert drops == pytest.approx([stats.f.ppf(0.95, 1, 199) / 2] * 2, abs=1e-3)
    if max_weight > 1e6:
        assert EmpiricalLikelihood(ratio, reward, (0, 1)).value() == pytest.approx(ends, abs=1e-5)


@pytest.mark.parametrize(
    "regime",
    [
        {"logging": [0.25, 0.25, 0.25, 0.25]},
        {"logging": [0.9, 0.09, 0.008, 0.002]},
        {"logging": [0.6, 0.3, 0.08, 0.02], "mean": [0.002, 0.01, 0.01, 0.03]},
        {"logging": [0.0005, 0.3, 0.3, 0.3995], "mean": [0.95, 0.2, 0.2, 0.3]},
    ],
    ids=["mild", "heavy", "rare reward", "rare action"],
)
def test_it_covers_and_is_narrower_than_cressie_read(regime):
    cressieread = pytest.importorskip("estimators.bandits.cressieread")
    covered, widths = [], []
    for rng in np.random.default_rng(0).spawn(60):
        ratio, reward, truth, _ = draw(rng, 400, **regime)
        ours, theirs = EmpiricalLikelihood(ratio, reward, (0, 1)), cressieread.Interval()
        for w, r in zip(ratio, reward, strict=True):
            theirs.add_example(1, float(r), float(w))
        lower, upper = ours.value()
        covered.append(lower <= truth <= upper)
        widths.append([upper - lower, np.ptp(theirs.get(0.05))])
    assert (np.mean(covered, axis=0) >= 0.93).all()
    assert np.mean(widths, axis=0).argmin() == 0


ROWS = st.lists(
    st.tuples(st.sampled_from([0, 1e-9, 0.5, 1, 3, 1e3, 1e12]), st.sampled_from([0, 0.3, 1])),
    min_size=1,
    max_size=40,
)


@pytest.mark.filterwarnings("error")
@given(ROWS)
def test_intervals_have_width_and_grow_with_the_level(rows):
    ratio, reward = np.array(rows, dtype=float).T
    inner, outer = (
        EmpiricalLikelihood(ratio, reward, (0, 1), level).value() for level in (0.8, 0.99)
    )
    assert 0 <= outer[0] <= inner[0] + 1e-6
    assert inner[0] < inner[1]
    assert inner[1] - 1e-6 <= outer[1] <= 1


@given(st.floats(0.01, 1000), st.floats(-100, 100))
def test_intervals_follow_the_rewards_units(scale, shift):
    ratio, reward, *_ = draw(np.random.default_rng(0), 100, [0.4, 0.3, 0.2, 0.1])
    plain = EmpiricalLikelihood(ratio, reward, (0, 1))
    moved = EmpiricalLikelihood(ratio, shift + scale * reward, (shift, shift + scale))
    assert (np.array(moved.value()) - shift) / scale == pytest.approx(plain.value(), abs=1e-6)


def test_copies_of_a_row_in_one_group_count_about_once():
    ratio, reward, *_ = draw(np.random.default_rng(0), 300, [0.25] * 4)
    once = EmpiricalLikelihood(ratio, reward, (0, 1)).value()
    copies = ratio.repeat(10), reward.repeat(10), (0, 1)
    grouped = EmpiricalLikelihood(*copies, group=np.arange(3000) // 10).value()
    assert grouped == pytest.approx(once, abs=1e-3)
    assert np.ptp(EmpiricalLikelihood(*copies).value()) < np.ptp(once) / 2


def test_merging_rows_changes_nothing_that_matters(monkeypatch):
    case = problem(n=30_000)
    inputs = (case.sample().ratio, case.mean[np.arange(30_000), case.action], (0, 1))
    merged = EmpiricalLikelihood(*inputs).value()
    monkeypatch.setattr(intervals, "MERGE_ABOVE", np.inf)
    assert merged == pytest.approx(EmpiricalLikelihood(*inputs).value(), abs=1e-5)


def test_a_bound_narrows_it_and_the_reward_model_narrows_it_more():
    truth, widths, covered = problem(n=200_000).truth, [], []
    for seed in range(30):
        case = problem(seed, n=1500, sharpness=0)
        found = [
            ob.evaluate(case.log(), case.target, name, min_propensity=floor).interval
            for name, floor in [("snips", None), ("snips", 0.25), ("sndr", 0.25)]
        ]
        widths.append(np.ptp(found, axis=1))
        covered.append(found[2][0] <= truth <= found[2][1])
    unbounded, bounded, modelled = np.mean(widths, axis=0)
    assert modelled < 0.95 * bounded < 0.9 * unbounded
    assert np.mean(covered) >= 0.9


@pytest.mark.parametrize("shape", [0.2, 0.9])
def test_pareto_k_finds_the_tails_shape(shape):
    weights = stats.genpareto.rvs(shape, size=100_000, random_state=0)
    assert pareto_k(weights) == pytest.approx(shape, abs=0.12)


def test_pareto_k_does_not_apply_to_a_few_values():
    assert np.isnan(pareto_k(np.tile([0.0, 10.0], 500)))


def test_weights_in_a_few_tight_clusters_have_no_heavy_tail():
    rng = np.random.default_rng(0)
    clusters = rng.choice([0.5, 1.5, 6.5], 600, p=[0.7, 0.26, 0.04])
    assert np.isnan(pareto_k(clusters * rng.normal(1, 0.001, 600)))


def test_weights_that_pile_up_under_a_ceiling_have_no_heavy_tail():
    assert not pareto_k(2 / (1 + np.random.default_rng(0).lognormal(0, 6, 20_000))) > 0.5
