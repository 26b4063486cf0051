"""What a paper's experiment section needs: standard set-ups, targets, sweeps and fair tables."""

import json
import re

import numpy as np
import pandas as pd
import pytest
from manual_files import flowers
from problems import needs_data

import opebench as ob
from opebench.estimators.action_regression import one_step, two_step
from opebench.estimators.apply import estimate, parse_estimator
from opebench.experiments import scores
from opebench.models.fitted import FittedModels
from opebench.report.tables.learn import learn_document
from opebench.report.tables.run import run_document
from opebench.synthetic import SCENARIOS

SMALL = {"n": 300, "contexts": 300, "tau": 1, "jobs": 1}
FEW = {"actions": 40, "contexts": 200, "jobs": 1}


def test_a_table_with_words_categories_and_gaps(tmp_path, opebench):
    flowers().to_csv(path := tmp_path / "flowers.csv", sep=";", decimal=",", index=False)
    world = SCENARIOS["table"](path=str(path), label="species", exclude="id", categorical="plot")
    assert world.world(None).context.shape == (300, 2 + 3 + 3)
    settings = [f"path={path}", "label=species", "exclude=id", "tau=1", "epsilon=0"]
    options = [
        word for each in [*settings, "target=uniform,model-greedy"] for word in ("--set", each)
    ]
    done = opebench(
        "run", "--scenario", "table", *options, "--estimators", "ips", "--format", "json"
    )
    uniform, greedy = json.loads(done.out)["rows"]
    assert uniform["truth"] == pytest.approx(1 / 3)
    assert greedy["truth"] > 0.6


@pytest.mark.parametrize(
    ("change", "label", "message"),
    [
        ({}, "specie", "Did you mean Species"),
        ({}, "id", "300 distinct values in 300 rows"),
        ({"Species": "iris"}, "species", "at least two classes"),
        ({"Species": ["iris", None, "rose"] * 100}, "species", "line 3 .* the class is missing"),
    ],
)
def test_a_table_that_cannot_serve(tmp_path, change, label, message):
    flowers().assign(**change).to_csv(path := tmp_path / "flowers.csv", index=False)
    with pytest.raises(ob.InputError, match=message):
        ob.run("ips", "table", path=path, label=label)


@needs_data
def test_the_uci_tables():
    result = ob.run("ips", "letter,optdigits", 1, tau=1, n=100, target="uniform", jobs=1)
    assert result.table["truth"].tolist() == pytest.approx([1 / 26, 1 / 10])


@pytest.mark.parametrize("scenario", ["mips", "offcem"])
def test_ips_is_unbiased_in_the_papers_environments(scenario):
    table = ob.run("ips,mips", scenario, 60, n=2000, beta=[-0.1, 0, 0.2], **FEW).table
    assert "tau" not in table
    assert (table["bias"].abs() < 3.5 * table["bias_se"]).all()
    assert table["truth"].nunique() == 1


def test_in_mips_the_embedding_alone_decides_the_reward():
    settings = SCENARIOS["mips"](actions=30, contexts=10, noise=0, dimensions=2, categories=2)
    sample = settings.sample(settings.world(None))
    rewards = pd.Series(sample.reward).groupby([sample.log.context_index, *sample.embedding.T])
    assert rewards.std().max() < 1e-9
    assert pd.Series(sample.embedding[:, 0]).groupby(sample.action).nunique().min() == 2


def test_hidden_dimensions_bias_mips():
    shape = {"dimensions": 4, "categories": 2, "unobserved": [0, 3], "noise": 0.1, "n": 3000}
    seen, hidden = ob.run("mips", "mips", 10, **shape, **FEW).table.to_dict("records")
    assert abs(seen["bias"]) < 3.5 * seen["bias_se"]
    assert abs(hidden["bias"]) > 5 * hidden["bias_se"]
    with pytest.raises(ob.InputError, match="less than dimensions"):
        ob.run("mips", "mips", unobserved=3)


def test_each_context_lacks_its_own_actions():
    settings = SCENARIOS["offcem"](actions=50, unsupported=0.7, beta=0)
    probs = settings.logging_policy(settings.world(None))(np.arange(200))
    assert set((probs > 0).sum(axis=1)) == {15}
    assert probs.max() == pytest.approx(1 / 15)
    assert (probs > 0).any(axis=0).all()


def test_mips_on_real_vectors_beats_ips_where_similar_actions_earn_alike():
    errors = []
    for rng in np.random.default_rng(0).spawn(20):
        place, action = np.linspace(0, 1, 400)[:, None] + 0.001, rng.integers(400, size=1500)
        log = ob.Log(
            action=action,
            reward=rng.normal(1 + np.sin(4 * place[action, 0]), 0.3),
            logging_probs=np.full((1500, 400), 1 / 400),
            embedding=place[action],
            action_features=place,
        )
        table = ob.evaluate(log, estimators="ips,mips", target_action=np.full(1500, 300)).table
        errors.append(table["value"] - 1 - np.sin(4 * place[300, 0]))
    ips, mips = np.square(errors).mean(axis=0)
    assert log.embedding.dtype == float
    assert mips < ips / 2


def test_mips_runs_on_the_environments_vectors_and_drops_idle_dimensions():
    table = ob.run("mips", "mips", 1, n=500, embedding="vectors", **FEW).table
    assert table["chosen"].item().startswith("bandwidth=")
    wide = {"dimensions": 16, "categories": 2, "n": 2000, **FEW, "actions": 400}
    whole, pruned = ob.run("mips,mips-slope", "mips", 10, **wide).table["mse"]
    assert pruned < whole


def test_the_two_step_model_learns_differences_that_a_clusters_effect_hides():
    rng = np.random.default_rng(0)
    features, clusters = rng.normal(size=(60, 2)), np.arange(60) % 4
    user, action = rng.integers(90, size=3000), rng.integers(60, size=3000)
    context, effect = rng.normal(size=(90, 2)), rng.normal(0, 30, (90, 4))
    own = context @ features.T
    log = ob.Log(
        action=action,
        reward=own[user, action] + effect[user, clusters[action]],
        context=context[user],
        logging_probs=np.full((3000, 60), 1 / 60),
        clusters=clusters,
        action_features=features,
    )
    sample = ob.Sample(log, None, FittedModels(log), "logged")

    def local_error(model):
        return (model.table(slice(None)) - own[user])[:, clusters == 0].std(axis=1).mean()

    assert local_error(two_step(sample)) < 0.1 < local_error(one_step(sample))


def test_an_explicit_noise_of_0_is_noiseless():
    def rewards(**noise):
        settings = SCENARIOS["synthetic"](n=200, contexts=200, **noise)
        return settings.sample(settings.world(None)).reward

    assert set(rewards()) == {0, 1}
    assert rewards(noise=0) == pytest.approx(rewards(noise=1e-9))


def test_a_targets_parameters_are_given_and_swept():
    def truths(**options):
        return ob.run("ips", "synthetic", 1, **SMALL, **options).table["truth"].tolist()

    swept = truths(target="model-softmax", settings={"target.tau": [0.5, 2]})
    assert swept == truths(target=["model-softmax:tau=0.5", "model-softmax:tau=2"])
    assert swept[0] > swept[1]
    assert truths(target="eps-greedy:epsilon=0.5") == truths(epsilon=0.5)
    assert truths(target="reward-softmax:beta=0") == pytest.approx(truths(target="uniform"))


def test_a_target_may_be_a_users_function(scratch_registry, tmp_path):
    @ob.target("blend")
    def blend(context, reward, n_actions, share: float = 0.5):
        return share * np.eye(n_actions)[reward.argmax(axis=1)] + (1 - share) / n_actions

    def first(context):
        return np.eye(10)[np.zeros(len(context), int)]

    targets = ["blend:share=0.95", "eps-greedy", first]
    result = ob.run("ips", "synthetic", 2, **SMALL | {"jobs": 2}, target=targets, out=tmp_path)
    own, built_in, fixed = result.table["truth"]
    world = SCENARIOS["synthetic"](contexts=300).world(None)
    assert (own, fixed) == pytest.approx((built_in, world.reward(world.test)[:, 0].mean()))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target": lambda x: np.ones((len(x), 10))}, "is no policy: .* sum to 10"),
        ({"target": lambda x: np.ones((len(x), 1))}, "has shape"),
        ({"target": lambda x: 1 / 0}, "failed: ZeroDivisionError"),
        ({"settings": {"target.tua": 1}, "target": "model-softmax"}, "Did you mean tau"),
        ({"settings": {"dros.lam": 1}}, "no method named dros"),
        ({"settings": {"cap.cap": -1}}, "cap must be greater"),
    ],
)
def test_a_bad_target_or_parameter(options, message):
    with pytest.raises(ob.InputError, match=message):
        ob.run("cap", "synthetic", 1, **SMALL, **options)


def test_an_estimators_parameter_is_swept_as_a_setting_or_as_rows(tmp_path, opebench):
    rows = ob.run("sn-cap:cap=1,5,ips", "synthetic", 2, **SMALL).table
    assert rows["estimator"].tolist() == ["sn-cap:cap=1", "sn-cap:cap=5", "ips"]
    config = 'estimators = "sn-cap,ips"\nscenario = "synthetic"\ntrials = 2\njobs = 1\n'
    config += "[set]\nn = 300\ncontexts = 300\ntau = 1\nsn-cap.cap = [1, 5]"
    (tmp_path / "run.toml").write_text(config)
    done = opebench("run", "--config", tmp_path / "run.toml", "--out", tmp_path / "run")
    assert "against sn-cap.cap" in done.out
    assert ob.load(tmp_path / "run").table["mse"].tolist() == rows["mse"][[0, 2, 1, 2]].tolist()


def test_the_papers_table_has_a_column_for_each_level(opebench):
    arguments = ["run", "--scenario", "synthetic", "--estimators", "ips,cap:cap=inf,minvar"]
    arguments += ["--set", "propensities=logged", "--set", "tau=1", "--set", "contexts=300"]
    arguments += ["--set", "n=3000,1000", "--trials", 8, "--jobs", 1, "--format"]
    rows = json.loads(opebench(*arguments, "json").out)["rows"]
    latex = opebench(*arguments, "latex").out
    table = latex[latex.index(r"\label{tab:mse-n}") :].partition(r"\bottomrule")[0]
    assert r"estimator & n=1000 & n=3000 \\" in table
    assert [table.count(rf"\textbf{{{row['mse']:.2e}") for row in rows] == [2, 2, 0] * 2
    assert len(labels := re.findall(r"\\label\{.*", latex)) == len(set(labels)) == 3
    assert [row["best"] for row in rows] == [True, True, False] * 2
    assert rows[0]["relative_mse"] == pytest.approx(rows[0]["mse"] / rows[0]["truth"] ** 2)
    assert rows[0]["bias_se"] == pytest.approx((rows[0]["variance"] / 7) ** 0.5)


def test_one_wild_estimate_is_no_tie():
    best, wild = pd.Series([1.0, -1.1] * 10), pd.Series([1.0, -1.1] * 9 + [1, 300])
    assert not scores.against_best(wild, best, 5)["tied"]
    assert scores.against_best(best[::-1].reset_index(drop=True) * 1.001, best, 5)["tied"]


def test_the_papers_figure_has_three_panels():
    result = ob.run("ips,dm", "synthetic", 3, **SMALL | {"n": [100, 200]})
    axes = result.plot("bias-variance-n").axes
    assert [ax.get_title() for ax in axes] == ["MSE", "squared bias", "variance"]
    mse, bias, variance = (ax.lines[0].get_ydata() for ax in axes)
    assert mse == pytest.approx(bias + variance)


def test_a_method_that_reads_the_rewards_off_the_target_is_an_oracle(scratch_registry):
    @ob.estimator("peeks")
    def peeks(sample):
        return sample.sum_over_actions(lambda target, logging, q: target * (target > 0.5))

    result = ob.run("auto,peeks,snips", trials=3, tau=1, n=600, target=["eps-greedy", "uniform"])
    leaky, fair = (result.table.query("target == @x") for x in ("eps-greedy", "uniform"))
    assert leaky["tuning"].tolist()[:2] == ["oracle"] * 2
    assert leaky["best"].tolist() == [False, False, True]
    assert not fair["reads_target"].any()
    assert set(result.leaderboard["cells"]) == {1}


def test_a_leaderboard_keeps_the_sources_of_propensities_apart():
    def boards(**options):
        board = ob.run("ips,sn-ips,bips,snips,dm", "synthetic", 2, **SMALL, **options).leaderboard
        return {source: set(x) for source, x in board.groupby("propensities")["estimator"]}

    assert boards() == {"estimated": {"bips", "snips", "dm"}, "logged": {"ips", "sn-ips"}}
    assert boards(propensities=["logged", "estimated"]) == {
        "estimated": {"bips", "snips", "dm"},
        "logged": {"ips", "sn-ips", "snips", "dm"},
    }


def test_estimates_near_0_are_explained():
    def notes(names):
        parts = run_document(ob.run(names, "synthetic", 1, **SMALL)).parts
        return " ".join(part for part in parts if isinstance(part, str))

    assert "estimates of minvar and stablevar are near 0" in notes("minvar,stablevar,sn-minvar")
    assert "near 0" not in notes("sn-minvar")


def test_a_plugin_adds_an_interval(scratch_registry):
    @ob.interval("around")
    def around(sample, half: float = 1.0):
        middle = estimate(parse_estimator("snips"), sample).value
        return middle - half, middle + half

    result = ob.run("ips", "synthetic", 3, intervals="around:half=1e-9,1", **SMALL)
    assert result.intervals["coverage"].tolist() == [0, 1]
    assert ob.check(around)["passed"].all()


@pytest.mark.parametrize(
    "name", ["snips", "dros", "uips", "mips-slope", "offcem:model=two-step", "normal", "ce"]
)
def test_built_in_methods_pass_the_check(name):
    assert ob.check(name)["passed"].all()


def writes(sample):
    sample.ratio[0] = 1


def writes_by_force(sample):
    sample.ratio.base[0] += 1
    return sample.reward


@pytest.mark.parametrize(
    ("method", "failed"),
    [
        (lambda sample: sample.reward[:2000:2], "shapes"),
        (lambda sample: sample.reward + np.random.default_rng().normal() / 1e4, "determinism"),
        (writes, "no writes"),
        (writes_by_force, "no writes"),
        (lambda sample: sample.reward * sample.ratio / sample.ratio, "extreme weights"),
        (lambda sample: sample.reward * sample.target_prob, "on policy"),
    ],
)
def test_the_check_names_what_is_wrong(method, failed):
    with pytest.raises(AssertionError, match=f"\n- {failed}: "):
        ob.check(method)


def test_list_is_short_until_it_is_asked_for_more(opebench):
    assert len(opebench("list").out.splitlines()) < 40
    assert "Su et al. 2020" in opebench("list", "SN-Shrinkage").out
    detail = opebench("list", "mips").out
    assert all(text in detail for text in ("Saito and Joachims", "unobserved", "Default: 2.5"))
    kinds = {
        x["kind"] for x in json.loads(opebench("list", "scenarios", "--format", "json").out)["rows"]
    }
    assert kinds == {"scenario", "learning scenario"}
    assert "Did you mean uips" in opebench("list", "upis").err


def test_learners_tie_and_their_parameters_are_swept():
    options = {**SMALL, "settings": {"softmax.tau": [1, 2]}}
    result = ob.learn("random,uniform,softmax", "synthetic", 2, **options)
    values = result.table.query("learner == 'softmax' and metric == 'value'")["mean"]
    assert values.nunique() == 2
    scores, by_uncertainty = learn_document(
        ob.learn("random,uniform", "synthetic", 2, **SMALL)
    ).parts[:2]
    assert scores.best == [0, 1]
    assert by_uncertainty.header == ["learner", "high U", "low U"]
