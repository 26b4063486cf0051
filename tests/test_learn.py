"""``learn`` on simulated scenarios: its results, its purity and its refusals."""

import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import torch
from learning_data import QUICK

import opebench as ob
from opebench.experiments.cells import expand
from opebench.experiments.learn import with_training
from opebench.experiments.learn_scenario import draw_trial
from opebench.policies.learners import parse_learner
from opebench.policies.search import Search

pytestmark = pytest.mark.usefixtures("scratch_registry")

SMALL = {"scenario": "synthetic", "contexts": 1500, "n": 1500, "actions": 5, "features": 4, **QUICK}
POSTER = (
    "ce,bips-cap,minvar,stablevar,shrinkage,snips,banditnet,poem,poxm,adaptive,approx-knn,"
    "ips-c-ts,uips-p,uips-o,uips"
)


def values(result) -> pd.Series:
    return result.table.query("metric == 'value'").set_index("learner")["mean"]


def small_search(**settings) -> Search:
    given = {key: value for key, value in SMALL.items() if key != "jobs"} | settings
    [cell] = expand(with_training, [given])
    problem, seed = draw_trial(cell, cell.settings.world(None), 0, 0)
    return Search(problem.task, cell.settings, seed)


def test_every_learner_beats_the_random_floor():
    result = ob.learn(
        f"random,{POSTER},ips,bips,dr,bandit-mle,best,dm,tree,potec,log-smoothing",
        trials=1,
        **SMALL,
    )
    found = values(result)
    assert not result.failures
    assert (found.drop("random") > found["random"] + 0.1).all(), found
    assert result.table.query("stand_in")["learner"].unique().tolist() == ["adaptive"]


def test_results_depend_on_neither_the_workers_nor_the_other_learners():
    alone = ob.learn("uips", trials=2, **SMALL).scores
    crowd = ob.learn("poxm,uips,dr", trials=2, **SMALL | {"jobs": 2}).scores
    pd.testing.assert_frame_equal(alone, crowd.query("learner == 'uips'").reset_index(drop=True))
    assert not alone.equals(ob.learn("uips", trials=2, seed=1, **SMALL).scores)


def test_training_leaves_torchs_random_state_alone():
    before = torch.random.get_rng_state()
    small_search()(parse_learner("ce:policy=mlp"))
    assert torch.equal(before, torch.random.get_rng_state())


def test_learners_get_the_same_budget_and_the_same_shared_settings():
    search = small_search(budget=8)
    tried = [search.configurations(parse_learner(name)) for name in POSTER.split(",")]
    assert len(tried[0]) == 8
    assert all(
        [shared for shared, _ in each] == [shared for shared, _ in tried[0]] for each in tried
    )
    pinned = search.configurations(parse_learner("uips:lam=3:lr=0.5"))
    assert {(shared["lr"], own["lam"]) for shared, own in pinned} == {(0.5, 3)}
    assert len({own["gamma"] for _, own in pinned}) > 1


def test_training_stops_early_and_returns_its_best_round():
    learned = small_search(budget=1, rounds=200, patience=3)(parse_learner("bips"))
    assert len(learned.curve) == learned.chosen["round"] + 3
    assert learned.validation == max(learned.curve)


def test_the_unit_of_reward_does_not_matter():
    @ob.learner("test-cents", propensities="none")
    def cents(batch):
        return -(128 * batch.reward * batch.log_prob).mean()

    search = small_search()
    assert search(parse_learner("test-cents")).curve == search(parse_learner("ce")).curve


def test_the_authors_undocumented_choices_reach_every_learner():
    def scores(name, **settings):
        search = small_search(budget=1, **settings)
        return search(parse_learner(name)).policy.scores(search.task.inputs)

    for name in ("ce", "uips"):
        plain = scores(name)
        for setting in ({"baseline": 0.65}, {"warmup": 1}, {"softmax": "batch"}):
            assert not np.allclose(plain, scores(name, **setting)), (name, setting)


def test_a_diverging_learner_fails_alone(tmp_path):
    @ob.learner("test-nan")
    def nan(batch):
        return batch.log_prob.mean() * np.nan

    result = ob.learn("test-nan,ce:lr=1e30,ce", trials=1, out=tmp_path, **SMALL)
    assert all("diverged" in result.failures[name] for name in ("test-nan", "ce:lr=1e30"))
    assert values(result).notna().tolist() == [False, False, True]
    assert [path.name for path in (tmp_path / "policies").iterdir()] == ["ce"]


def test_a_run_resumes_and_grows(tmp_path):
    ob.learn("ce", trials=1, out=tmp_path, **SMALL)
    weights = tmp_path / "policies" / "ce" / "weights.safetensors"
    written = weights.stat().st_mtime_ns
    grown = ob.learn("ce,bips", trials=2, out=tmp_path, **SMALL)
    assert weights.stat().st_mtime_ns == written
    pd.testing.assert_frame_equal(grown.scores, ob.learn("ce,bips", trials=2, **SMALL).scores)
    pd.testing.assert_frame_equal(ob.load(tmp_path).table, grown.table)
    assert set(grown.curves["learner"]) == {"ce", "bips"}
    with pytest.raises(ob.InputError, match="another run"):
        ob.learn("ce", trials=1, out=tmp_path, **SMALL | {"budget": 3})


PLUGIN = """
import numpy as np
import torch
import opebench as ob

@ob.weight_rule("test-soft", grid={"cap": [1, 10]})
def soft(sample, cap=10.0):
    return cap * np.tanh(sample.ratio / cap)

class Wide(torch.nn.Linear):
    def forward(self, features, user):
        return super().forward(features)

@ob.policy("test-wide")
def wide(space):
    return Wide(space.n_features, space.n_actions)

@ob.fixed_policy("test-first")
def first(task):
    return ob.Ranker(lambda inputs: np.tile(-np.arange(5.0), (len(inputs), 1)))
"""


def test_a_plugins_rule_and_policies_need_no_further_code(tmp_path):
    (tmp_path / "mine.py").write_text(PLUGIN)
    learners = "random,test-first,test-soft:policy=test-wide"
    result = ob.learn(
        learners, trials=1, plugins=[tmp_path / "mine.py"], out=tmp_path / "run", **SMALL
    )
    assert values(result).idxmax() == "test-soft:policy=test-wide"
    assert "cap=" in result.table["chosen"].iloc[-1]
    assert "test-first was not saved" in result.warnings[0]
    assert result.policy("test-soft:policy=test-wide").recommend(np.zeros((2, 4))).shape == (2, 1)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"learners": "uisp"}, "Did you mean uips"),
        ({"learners": "ce,CE"}, "twice"),
        ({"learners": " "}, "at least one learner"),
        ({"learners": "uips:lam=-1"}, "lam must be"),
        ({"learners": "ce:lam=1"}, "parameter of ce"),
        ({"learners": "random:lr=1"}, "parameter of random"),
        ({"learners": "ce:policy=uniform"}, "is fixed"),
        ({"policy": "mlp:hidden=0"}, "hidden must be"),
        ({"budget": 0}, "budget must be"),
        ({"target": "uniform"}, "opebench run"),
        ({"device": "tpu"}, "auto, cpu, cuda"),
        ({"scenario": "coatt"}, "Did you mean coat"),
        ({"reward_range": "0,1"}, "log of your own"),
    ],
)
def test_bad_input_names_its_cause(arguments, message):
    with pytest.raises(ob.InputError, match=message):
        ob.learn(**{"learners": "ce", **SMALL, **arguments})


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")
def test_cuda_without_a_gpu_is_an_error():
    with pytest.raises(ob.InputError, match="no GPU"):
        ob.learn("ce", device="cuda", **SMALL)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
def test_a_gpu_learns_what_the_cpu_does(tmp_path):
    learners = "uips,poxm,dr,adaptive,best"
    on_gpu = ob.learn(learners, trials=1, device="cuda", out=tmp_path, **SMALL)
    on_cpu = ob.learn(learners, trials=1, device="cpu", **SMALL)
    np.testing.assert_allclose(values(on_gpu), values(on_cpu), atol=0.02)
    assert on_gpu.policy("best").recommend(np.zeros((1, 4))).shape == (1, 1)


def test_without_torch_only_training_is_refused():
    script = """
import sys
import opebench as ob
from opebench.report.catalogue import catalogue
catalogue()
small = dict(scenario="synthetic", contexts=200, n=200, trials=1, jobs=1)
assert not ob.learn("random,popularity,softmax", **small).failures
assert not ob.run("snips", target="popularity", **small).failures
assert "torch" not in sys.modules
sys.modules["torch"] = None
ob.learn("ce", **small)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "InputError: training a policy needs torch" in done.stderr
    assert "[learn]" in done.stderr


def test_the_command_prints_flat_rows_and_tests_against_the_strongest_rival(opebench):
    command = "learn --learners random,ce,adaptive,ce:lr=1e30 --trials 2 --jobs 1 --versus ce"
    command += " --set budget=1 --set rounds=2 --set n=500 --set tau=1,2 --format"
    done = opebench(*command.split(), "json")
    assert done.code == 1, "one learner failed"
    printed = json.loads(done.out)
    table = pd.DataFrame(printed["rows"])
    assert {"scenario", "tau", "learner", "metric", "mean", "se", "trials"} <= set(table)
    assert {"p@5", "r@5", "ndcg@5", "map@5", "value", "ndcg@5:high"} <= set(table["metric"])
    cell = table.query("tau == 1 and metric == 'ndcg@5' and trials == 2").set_index("learner")
    for name, row in cell.iterrows():
        assert row["rival"] == cell["mean"].drop(name).idxmax()
        assert row["gap"] == pytest.approx(row["mean"] - cell["mean"][row["rival"]])
    assert {row["learner"] for row in printed["versus"]} == {"ce"}
    text = opebench(*command.split(), "markdown").out
    assert "adaptive (stand-in)" in text
    assert "| ce:lr=1e30 | failed |" in text
