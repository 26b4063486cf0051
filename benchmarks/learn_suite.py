"""Each learner's share of the possible gain on two sets of problems, beside obp's learners.

The share runs from the logging policy's value (0) to the optimum (1). `best` was designed on the
first set. The second was drawn at random once the design was fixed. Results are kept in the file
that OPEBENCH_SUITE names, if it is set, so that a run can be resumed.
"""

import io
import json
import os
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import redirect_stderr
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from measure import table
from scipy.stats import gmean
from sklearn.linear_model import LogisticRegression
from threadpoolctl import threadpool_limits
lazy from obp.policy import IPWLearner, NNPolicyLearner

import opebench as ob
from opebench.policies.holdout import own_log_task
from opebench.policies.learners import parse_learner
from opebench.policies.search import Search
from opebench.policies.training import Training
from opebench.synthetic.scenarios.tabular import Tabular

KEYS = ("actions", "columns", "effect", "logging", "propensities", "reward", "n")
DESIGN = [
    (2, "mixed", "linear", "incumbent", "logged", "binary", 5000),
    (2, "mixed", "rules", "softmax", "estimated", "revenue", 10_000),
    (3, "mixed", "smooth", "uniform", "logged", "rare", 20_000),
    (3, "gaussian", "rules", "incumbent", "estimated", "offset", 5000),
    (5, "mixed", "constant", "incumbent", "logged", "binary", 5000),
    (5, "gaussian", "linear", "eps-greedy", "logged", "cost", 2000),
    (5, "mixed", "linear", "uniform", "logged", "revenue", 5000),
    (10, "gaussian", "smooth", "softmax", "logged", "binary", 5000),
    (10, "mixed", "rules", "eps-greedy", "estimated", "binary", 5000),
    (20, "mixed", "smooth", "softmax", "estimated", "cost", 5000),
    (50, "gaussian", "linear", "softmax", "logged", "binary", 5000),
    (200, "mixed", "linear", "uniform", "logged", "offset", 10_000),
]
SINGLE = ["dm", "dm:model=linear", "dm:model=boosted", "dr", "potec", "tree", "ce", "cap", "blend"]
OBP = ["obp-ipw", "obp-nn"]
SEED = 0
LEAST_REGRET = 0.02
"""A smaller regret counts as this, so that one near miss of 0 cannot decide a geometric mean."""

type Probs = Callable[[pd.DataFrame], np.ndarray]


def fresh_settings() -> list[tuple[Any, ...]]:
    """Draw twelve problems, in which each setting takes its values about equally often."""
    rng = np.random.default_rng(2)
    levels = [
        [2, 3, 4, 8, 15, 30, 100, 200],
        ["mixed", "mixed", "gaussian"],
        ["linear", "smooth", "rules", "linear", "smooth", "rules", "constant"],
        ["softmax", "uniform", "eps-greedy", "incumbent"],
        ["logged", "logged", "estimated"],
        ["binary", "rare", "cost", "offset", "revenue"],
    ]
    columns = [rng.permutation(np.resize(each, 12)).tolist() for each in levels]
    rows = zip(*columns, strict=True)
    return [(*row, 10_000 if row[0] >= 100 or row[-1] == "rare" else 4000) for row in rows]


def problems(name: str) -> list[Tabular]:
    rows, first = (DESIGN, 0) if name == "design" else (fresh_settings(), 1000)
    return [
        Tabular(**dict(zip(KEYS, row, strict=True)), contexts=max(20_000, 2 * row[-1]), problem=k)
        for k, row in enumerate(rows, first)
    ]


def ours(log: ob.Log, seed: int) -> Callable[[str], Probs]:
    """Return a function that trains a learner as ``learn`` does. Learners share fitted models."""
    source = "estimated" if log.propensity is None else "logged"
    task, schema = own_log_task(log, source, np.random.default_rng(seed))
    search = Search(task, Training(), seed)

    def train(learner: str) -> Probs:
        policy = search(parse_learner(learner)).policy
        return lambda context: policy.probs(schema.inputs(context))

    return train


def obps(learner: str, log: ob.Log, seed: int) -> Probs:
    """Run one of obp's learners with its defaults, on inputs that are prepared as it needs them.

    Numbers are standardised and categories are one-hot. Rewards are scaled to [0, 1], since
    IPWLearner refuses negative ones. Missing propensities come from a logistic regression.
    """
    dummies = pd.get_dummies(log.context, dtype=float)
    mean, scale = dummies.mean(), dummies.std()

    def encode(context: pd.DataFrame) -> np.ndarray:
        columns = pd.get_dummies(context, dtype=float).reindex(columns=dummies.columns)
        return ((columns - mean) / scale).fillna(0).to_numpy(copy=True)

    x, action, propensity = encode(log.context), log.action.copy(), log.propensity
    if propensity is None:
        model = LogisticRegression(max_iter=1000).fit(x, action)
        propensity = model.predict_proba(x)[np.arange(log.n), model.classes_.searchsorted(action)]
    if learner == "obp-ipw":
        policy = IPWLearner(log.n_actions, base_classifier=LogisticRegression(max_iter=1000))
    else:
        options = {"dim_context": x.shape[1], "off_policy_objective": "dr", "random_state": seed}
        policy = NNPolicyLearner(log.n_actions, **options)
    with redirect_stderr(io.StringIO()):  # its progress bars
        policy.fit(
            x, action, (log.reward - log.reward.min()) / np.ptp(log.reward), propensity.copy()
        )
    return lambda context: policy.predict(encode(context))[:, :, 0]


def measured(name: str, learners: Sequence[str]) -> Iterator[dict[str, object]]:
    """Yield each learner's share and CPU seconds on one log of each problem of a set."""
    store = Path(os.environ.get("OPEBENCH_SUITE", os.devnull))
    lines = store.read_text().splitlines() if store.exists() else []
    known = {tuple(row["key"]): row for row in map(json.loads, lines)}
    for number, problem in enumerate(problems(name)):
        world = problem.world()
        log = problem.draw(world, np.random.default_rng([number, SEED]))
        train = ours(log, SEED)
        for learner in learners:
            if (key := (name, number, SEED, learner)) not in known:
                start = time.process_time()
                with warnings.catch_warnings(action="ignore"):
                    probs = obps(learner, log, SEED) if learner in OBP else train(learner)
                seconds = time.process_time() - start
                gain = world.value(probs(world.test)) - world.logging_value
                share = gain / (world.optimum - world.logging_value)
                known[key] = {"key": key, "share": share, "seconds": seconds}
                with store.open("a") as file:
                    print(json.dumps(known[key]), file=file)
            yield {"problem": number, "learner": learner} | known[key]


def report(name: str) -> None:
    learners = ["best", *SINGLE, *OBP]  # best is first, so that its time includes all its models
    rows = pd.DataFrame(measured(name, learners))
    shares = rows.pivot_table("share", "problem", "learner")[learners]
    seconds = rows.groupby("learner")["seconds"].mean()[learners]
    labels = [", ".join(str(getattr(each, key)) for key in KEYS) for each in problems(name)]
    lines = [*zip(labels, shares.to_numpy(), strict=True), ("mean", shares.mean())]
    table(
        [f"{name}: {', '.join(KEYS)}", *learners],
        ([label, *(f"{x:.2f}" for x in values)] for label, values in lines),
    )

    of_single = shares["best"] / shares[SINGLE].max(axis=1)
    regrets = (1 - shares).clip(lower=LEAST_REGRET)
    regret = regrets["best"] / regrets[OBP].min(axis=1)
    summary = {
        "best ÷ the best single learner, mean": of_single.mean(),
        "the same, least": of_single.min(),
        "best's regret ÷ the better obp learner's, geometric mean": gmean(regret),
        "best's CPU seconds": seconds["best"],
        "best's time ÷ NNPolicyLearner's": seconds["best"] / seconds["obp-nn"],
    }
    table([name, ""], ([label, f"{value:.2f}"] for label, value in summary.items()))


def main() -> None:
    with threadpool_limits(1):
        report("design")
        report("fresh")
