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
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from measure import table
from sklearn.linear_model import LogisticRegression
from threadpoolctl import threadpool_limits
lazy from obp.policy import IPWLearner, NNPolicyLearner

import opebench as ob
from opebench.policies.targets import fit_target, parse_target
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
SINGLE = ["dm:model=linear", "dm:model=boosted", "dr", "potec", "tree", "ce", "cap", "blend"]
OBP = ["obp-ipw", "obp-nn"]
LOGS = 2
"""For each problem. NNPolicyLearner, which is slow, gets only the first."""

type Probs = Callable[[pd.DataFrame], np.ndarray]


def problems(name: str) -> list[Tabular]:
    rows = DESIGN
    return [
        Tabular(**dict(zip(KEYS, row, strict=True)), contexts=max(20_000, 2 * row[-1]), problem=k)
        for k, row in enumerate(rows)
    ]


def ours(learner: str, log: ob.Log, seed: int) -> Probs:
    return fit_target(parse_target(learner), log, seed, whole=True).probs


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
    """Yield each learner's share and CPU seconds on each log of a set."""
    store = Path(os.environ.get("OPEBENCH_SUITE", os.devnull))
    lines = store.read_text().splitlines() if store.exists() else []
    known = {tuple(row["key"]): row for row in map(json.loads, lines)}
    for number, problem in enumerate(problems(name)):
        world = problem.world()
        for seed, learner in ((seed, each) for seed in range(LOGS) for each in learners):
            if learner == "obp-nn" and seed:
                continue
            if (key := (name, number, seed, learner)) not in known:
                log = problem.draw(world, np.random.default_rng([number, seed]))
                start = time.process_time()
                with warnings.catch_warnings(action="ignore"):
                    probs = partial(obps if learner in OBP else ours, learner)(log, seed)
                seconds = time.process_time() - start
                gain = world.value(probs(world.test)) - world.logging_value
                share = gain / (world.optimum - world.logging_value)
                known[key] = {"key": key, "share": share, "seconds": seconds}
                with store.open("a") as file:
                    print(json.dumps(known[key]), file=file)
            yield {"problem": number, "seed": seed, "learner": learner} | known[key]


def report(name: str, learners: Sequence[str]) -> pd.DataFrame:
    rows = pd.DataFrame(measured(name, learners))
    shares = rows.pivot_table("share", "problem", "learner")[list(learners)]
    labels = [" ".join(str(getattr(each, key)) for key in KEYS) for each in problems(name)]
    body = [
        [label, *(f"{x:.2f}" for x in row)]
        for label, row in zip(labels, shares.values, strict=True)
    ]
    seconds = rows.groupby("learner")["seconds"].mean()[list(learners)]
    means = [["mean", *(f"{x:.2f}" for x in shares.mean())]]
    table([f"{name}: {' '.join(KEYS)}", *learners], [*body, *means, ["CPU s", *seconds.round(1)]])
    return rows


def main() -> None:
    with threadpool_limits(1):
        report("design", ["best", "ce", "dr", *OBP])
