"""Against the real Open Bandit Pipeline."""

import re
from pathlib import Path

import numpy as np
import pytest
from problems import problem

import opebench as ob
from opebench.estimators.apply import parse_estimator
from opebench.io.obp import MAX_DENSE_CELLS
from opebench.policies.learners import parse_learner
from opebench.policies.online import ONLINE

ope = pytest.importorskip("obp.ope")


@pytest.fixture(scope="module", params=[1, 3], ids=["one position", "three positions"])
def inputs(request):
    from obp.dataset import SyntheticBanditDataset, logistic_reward_function

    data = SyntheticBanditDataset(8, 4, reward_function=logistic_reward_function, beta=4.0)
    feedback, rng = data.obtain_batch_bandit_feedback(800), np.random.default_rng(0)
    if request.param > 1:
        feedback |= {"position": rng.integers(request.param, size=800)}
    action_dist = rng.dirichlet(np.ones(8), (800, request.param)).transpose(0, 2, 1)
    return feedback, action_dist, rng.random((800, 8, request.param))


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ("ips", lambda: ope.InverseProbabilityWeighting()),
        ("snips", lambda: ope.SelfNormalizedInverseProbabilityWeighting()),
        ("cap:cap=2", lambda: ope.InverseProbabilityWeighting(lambda_=2)),
        ("power-mean:lam=0.1", lambda: ope.SubGaussianInverseProbabilityWeighting(lambda_=0.1)),
        ("dm", lambda: ope.DirectMethod()),
        ("dr", lambda: ope.DoublyRobust()),
        ("sndr", lambda: ope.SelfNormalizedDoublyRobust()),
        ("switch-dr:tau=2", lambda: ope.SwitchDoublyRobust(lambda_=2)),
        ("dros:lam=3", lambda: ope.DoublyRobustWithShrinkage(lambda_=3)),
    ],
)
def test_equal_to_obp(inputs, ours, theirs):
    feedback, action_dist, predictions = inputs
    evaluation = ope.OffPolicyEvaluation(feedback, [theirs()])
    [expected] = evaluation.estimate_policy_values(action_dist, predictions).values()
    table = ob.evaluate(feedback, action_dist, [ours, theirs()], reward_model=predictions).table
    assert table["value"].tolist() == pytest.approx([expected, expected], abs=1e-9)


def test_a_log_goes_to_obp_and_back():
    case = problem()
    feedback = ob.to_obp(case.log())
    evaluation = ope.OffPolicyEvaluation(feedback, [ope.InverseProbabilityWeighting()])
    theirs = evaluation.estimate_policy_values(case.target[:, :, None])["ipw"]
    back = ob.from_obp(feedback)
    assert ob.evaluate(back, case.target, "ips").value == pytest.approx(theirs, abs=1e-12)
    assert np.array_equal(back.context, case.context)


def test_every_obp_row_runs():
    names = [name for name in ob.estimators.ESTIMATORS if name.startswith("obp-")]
    names += ["obp-dros:tuning=mse:model=ours"]
    table = ob.run(names, "synthetic", 1, n=500, actions=3, tau=2, jobs=1).table
    assert table["error"].isna().all()
    assert (table["mse"] < 0.1).all()


def test_an_obp_tuner_does_not_carry_its_choice_to_another_target():
    case = problem(sharpness=3)
    tuner = ope.InverseProbabilityWeightingTuning(lambdas=[1, 3, 10, 100], tuning_method="slope")
    both = ob.evaluate(case.log(), {"near": case.logging, "far": case.target}, [tuner]).table
    assert both["value"][1] == ob.evaluate(case.log(), case.target, [tuner]).value
    assert not hasattr(tuner, "best_hyperparam")


def test_two_estimators_with_one_name_are_refused():
    case = problem()
    with pytest.raises(ob.InputError, match="obp-dr is asked for twice"):
        ob.evaluate(case.log(), case.target, [ope.DoublyRobust(), ope.DoublyRobust(lambda_=2)])


def test_a_dense_array_past_the_limit_is_refused():
    with pytest.raises(ob.InputError, match=f"obp-dr .* limit of {MAX_DENSE_CELLS:,}"):
        ob.run("obp-dr", "synthetic", n=1_000_000, actions=1000, contexts=100)


def test_the_dict_keeps_positions_and_action_features(inputs):
    features = np.random.default_rng(0).normal(size=(8, 2))
    feedback = inputs[0] | {"action_context": features}
    log = ob.from_obp(feedback)
    assert np.array_equal(log.action_features, features)
    back = ob.to_obp(log)
    for key in ("position", "action_context", "action", "pscore"):
        assert np.array_equal(back[key], feedback[key])
    assert np.array_equal(ob.to_obp(ob.from_obp(inputs[0]))["action_context"], np.eye(8))


@pytest.fixture(scope="module")
def embedded():
    from obp.dataset import SyntheticBanditDatasetWithActionEmbeds

    data = SyntheticBanditDatasetWithActionEmbeds(20, 3, beta=1.0, n_cat_per_dim=3, n_cat_dim=2)
    action_dist = np.random.default_rng(0).dirichlet(np.ones(20), 400)[:, :, None]
    return data.obtain_batch_bandit_feedback(400), action_dist


def test_obps_mips_runs_when_the_embeddings_distribution_is_known(embedded):
    feedback, action_dist = embedded
    plain = ope.MarginalizedInverseProbabilityWeighting(20)
    normalised = ope.SelfNormalizedMarginalizedInverseProbabilityWeighting(20)
    given = ob.to_obp(ob.from_obp(feedback))
    expected = [
        x.estimate_policy_value(**given, action_dist=action_dist) for x in (plain, normalised)
    ]
    table = ob.evaluate(feedback, action_dist, [plain, normalised, "mips"]).table
    assert table["value"].tolist() == pytest.approx([*expected, expected[0]], abs=1e-9)


def test_obps_mips_is_refused_without_that_distribution(embedded):
    feedback, action_dist = embedded
    feedback, theirs = feedback | {"p_e_a": None}, ope.MarginalizedInverseProbabilityWeighting(20)
    with pytest.raises(TypeError, match="sparse"):
        theirs.estimate_policy_value(**feedback, action_dist=action_dist)
    with pytest.raises(ob.InputError, match="obp's own code fails on a current scikit-learn"):
        ob.evaluate(feedback, action_dist, [theirs])


def test_the_manual_maps_all_of_obps_estimators_and_policies_to_names_that_exist():
    page = (Path(__file__).parent.parent / "docs/obp.md").read_text("utf-8")
    finders = {"Online policies": ONLINE.__getitem__, "Learners": parse_learner}
    mapped = set()
    for title, text in re.findall(r"^### (.*)\n([^#]*)", page, re.M):
        for theirs, ours in re.findall(r"^\| (.*?) \|(.*)", text, re.M)[1:]:
            mapped |= set(re.findall(r"^`([A-Z]\w+)`", theirs))
            names = re.findall(r"`(.*?)`", ours)
            assert names or ours.startswith(" none: ")
            for name in names:
                finders.get(title, parse_estimator)(name.replace("λ", "1"))
    classes = vars(ope) | vars(pytest.importorskip("obp.policy"))
    assert mapped == {
        name
        for name, each in classes.items()
        if isinstance(each, type) and not name.startswith("Base")
        if hasattr(each, "estimate_policy_value")
        or hasattr(each, "policy_type")
        or "Learner" in name
    }
