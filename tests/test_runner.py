"""The one runner and the configs, as `run`, `learn` and `evaluate` share them."""

import json
import warnings
from dataclasses import replace
from typing import Annotated

import numpy as np
import pandas as pd
import pytest
from problems import for_single_actions
from report_cases import user_log

import opebench as ob
from opebench.cli.arguments import read_arguments
from opebench.cli.commands import _File
from opebench.core.errors import FitWarning
from opebench.experiments.config import RunConfig
from opebench.experiments.options import Option, Whole
from opebench.experiments.parallel import container_memory
from opebench.report.figures.run import run_plots
from opebench.synthetic import SCENARIOS, Learning, Simulated, World, learning_scenario, scenario
from opebench.synthetic.learning import CrossFitted, SimulatedLearning
from opebench.synthetic.metrics import Metric, Scores

SMALL = {"n": 300, "contexts": 300, "tau": 0.3}


@pytest.mark.parametrize("source", ["logged", "estimated"])
def test_evaluate_and_run_agree_given_one_log_and_the_same_models(monkeypatch, source):
    names = [x for x in for_single_actions() if not x.startswith(("sn-", "dr-", "sndr-"))]
    settings = {**SMALL, "propensities": source}
    benchmark = ob.run(names, "synthetic", 1, jobs=1, **settings)
    simulated = SCENARIOS["synthetic"](**settings)
    drawn = simulated.draw(world := simulated.world(None), 0, 0)
    monkeypatch.setattr(type(drawn.models), "for_own_log", lambda *_: drawn.models)
    target = simulated.target_policy(world)(drawn.ids)
    found = ob.evaluate(drawn.models.log, target, names, propensities=source, level=0.5)
    assert "auto" in names
    assert not benchmark.failures
    np.testing.assert_allclose(found.table["value"], benchmark.estimates["value"], rtol=1e-4)


def test_one_field_gives_a_flag_a_key_and_a_keyword(tmp_path):
    class Longer(RunConfig):
        warm_up: Annotated[Whole, Option("Trials to discard.", "N")] = 0

    (file := tmp_path / "run.toml").write_text("warm-up = 3")
    for words in (["--warm-up", "3"], ["--config", str(file)]):
        given = read_arguments("run", "", [Longer, _File], words)
        assert Longer.read(given).warm_up == Longer.from_keywords({"warm_up": 3}).warm_up == 3


def test_every_option_is_in_its_functions_docstring():
    assert "backend: What runs the trials" in ob.run.__doc__
    assert "categorical: These context columns" in ob.evaluate.__doc__
    assert "device: Where networks train" in ob.learn.__doc__


def test_columns_on_the_command_line(opebench, tmp_path):
    frame = user_log().assign(code=np.arange(400) % 3).rename(columns={"paid": "-paid"})
    frame.to_csv(file := tmp_path / "log.csv", index=False)
    start = ["evaluate", file, "--action", "offer", "--reward", "-paid", "--target", "uniform"]
    start += ["--estimators", "dm", "--format", "json"]

    def value(*more):
        return json.loads(opebench(*start, *more).out)["targets"][0]["value"]

    assert value("--context", "x", "--context", "code") == value("--context", "x,code")
    assert value("--context", "x,code", "--categorical", "code") != value("--context", "x,code")
    done = opebench(*start, "--action", "town")
    assert (done.code, done.err.count("--action takes one value")) == (2, 1)


@pytest.mark.parametrize("form", ["table", "markdown", "latex", "csv"])
def test_a_warning_is_printed_once(opebench, scratch_registry, form):
    @ob.estimator("wary")
    def wary(sample):
        warnings.warn("Mind the gap", FitWarning, stacklevel=1)
        return 0.5

    options = ["--estimators", "wary", "--set", "tau=1", "--trials", 1, "--format", form]
    done = opebench("run", *options)
    assert (done.out + done.err).count("Mind the gap") == (2 if form == "csv" else 1)


def test_a_sweep_keeps_a_point_that_is_another_sweeps_too():
    cells = [{"n": [50, 100]}, {"unsupported": [0, 0.3]}, {"actions": [10, 20, 40]}]
    result = ob.run("ips", "synthetic", 2, cells=cells, jobs=1, **SMALL | {"n": 50})
    assert result.table[["n", "unsupported", "actions"]].notna().all(axis=None)
    [plot] = (each for each in run_plots(result) if each.name == "mse-actions")
    assert plot.draw().axes[0].lines[0].get_xdata().tolist() == [10, 20, 40]


def test_a_method_cannot_change_what_the_others_see(scratch_registry):
    @ob.estimator("scales")
    def scales(sample):
        sample.log.context[:] /= 10
        return 0.5

    both, alone = (ob.run(x, "synthetic", 1, **SMALL) for x in ("scales,dm", "dm"))
    assert "read-only" in both.failures["scales"]
    assert both.table["mse"][1] == alone.table["mse"][0]


class Toy(Simulated):
    def world(self, data_dir):
        mean, ids = np.random.default_rng(0).random((50, 3)), np.arange(50)
        tables = dict.fromkeys(["reward", "logging_scores", "model_scores"], mean.__getitem__)
        return World(mean, np.int64(3), **tables, train=ids, test=ids, rows=np.int32(100))


def test_a_world_with_numpy_integers(scratch_registry, tmp_path):
    scenario("toy")(type("Toy", (Toy,), {"__module__": __name__}))
    assert ob.run("ips", "toy", 1, tau=1, out=tmp_path).table["mse"].item() > 0


def test_no_scenario_shadows_one_of_the_other_kind(scratch_registry):
    class Mine(Learning):
        world = make_trial = None

    with pytest.raises(ob.InputError, match="'digits' is already registered"):
        learning_scenario("digits")(Mine)
    with pytest.raises(ob.InputError, match="'coat' is already registered"):
        scenario("coat")(type("Toy", (Toy,), {}))


def test_a_scenario_can_run_the_learner_again_to_score_it(scratch_registry):
    @learning_scenario("folds")
    class Folds(Toy, SimulatedLearning):
        def make_trial(self, world, rng):
            whole, *folds = (super(Folds, self).make_trial(world, x) for x in rng.spawn(3))

            def score(train):
                values = [x.score(train(x.task)).by_label["value"] for x in folds]
                return Scores([(Metric("spread", users="folds"), np.ptp(values))])

            return replace(whole, score=CrossFitted(score))

    result = ob.learn("popularity", "folds", 1, jobs=1)
    assert result.table["metric"].tolist() == ["spread:folds"]
    assert result.policy("popularity").probs(np.zeros((2, 3))).shape == (2, 3)


def test_a_containers_memory_limit_counts(tmp_path, monkeypatch):
    assert container_memory(tmp_path) == np.inf
    files = {
        "proc/self/cgroup": "4:cpu:/\n0::/pod/job\n",
        "sys/fs/cgroup/pod/job/memory.max": "max\n",
        "sys/fs/cgroup/pod/memory.max": "500000000\n",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    limit = container_memory(tmp_path)
    monkeypatch.setattr("opebench.experiments.parallel.container_memory", lambda: limit)
    with pytest.raises(ob.InputError, match=r"this container has 0\.5 GB"):
        ob.run("ips", n=4_000_000)


def test_a_deprecation_in_a_worker_fails_the_method(scratch_registry):
    @ob.estimator("dated")
    def dated(sample):
        warnings.warn("this is going away", DeprecationWarning, stacklevel=1)
        return 0.5

    assert "going away" in ob.run("dated", "synthetic", 2, jobs=2, **SMALL).failures["dated"]


def test_a_result_in_memory_equals_the_stored_one(tmp_path):
    tables = (ob.run("uips,auto", "synthetic", 1, out=x, **SMALL).table for x in (None, tmp_path))
    pd.testing.assert_frame_equal(*tables, check_exact=True)


@pytest.mark.parametrize("name", ["slates", "continuous", "loggers"])
def test_each_kind_of_scenario_resumes_on_workers_with_the_unbroken_table(name, tmp_path):
    options = {"estimators": "snips,sn-cap", "scenario": name, "n": 300}
    ob.run(trials=1, jobs=1, out=tmp_path, **options)
    resumed = ob.run(trials=3, jobs=2, out=tmp_path, **options)
    assert not resumed.failures
    assert resumed.table.equals(ob.run(trials=3, jobs=1, **options).table)
