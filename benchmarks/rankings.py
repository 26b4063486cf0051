"""``auto`` against the real obp's seven slate estimators, on the problems of list_problems.py.

``auto`` was designed on problems 0 to 27, and is measured on those from 1,001. obp gets the exact
probabilities of both policies. Its Cascade-DR is run with the tree of its own example, and with a
ridge regression. ``auto`` is not told the click model. It is also run as on a
file, where it is told the click model, but has only the logged items' propensities.
"""

import logging
import warnings
from collections.abc import Iterator

import numpy as np
import pandas as pd
from list_problems import STRUCTURES, Problem
from measure import table
from obp import ope
from sklearn.linear_model import Ridge
from sklearn.tree import DecisionTreeRegressor

from opebench.core.ranking_sample import RankingSample
from opebench.estimators.apply import estimate, parse_estimator

PROBLEMS, TRIALS = range(1001, 1036), 4
WEIGHTINGS = ("Standard", "Independent", "RewardInteraction")
SUFFIXES = {"whole": "", "independent": "_item_position", "cascade": "_cascade"}
Q_MODELS = {"tree": DecisionTreeRegressor(max_depth=3, random_state=0), "ridge": Ridge()}


def obp_estimates(sample: RankingSample) -> Iterator[tuple[str, float]]:
    log, slots = sample.log, sample.log.n_slots
    given = {"slate_id": log.decision, "position": log.slot, "reward": log.reward}
    for click_model, suffix in SUFFIXES.items():
        view = sample.assuming(click_model)
        given[f"pscore{suffix}"] = view.propensity.clip(max=1)
        # obp's regression refuses the zeros of a deterministic target.
        given[f"evaluation_policy_pscore{suffix}"] = view.target_prob.astype(float).clip(1e-12, 1)
    for name in WEIGHTINGS:
        for prefix in ("", "SelfNormalized"):
            peer = getattr(ope, f"{prefix}Slate{name}IPS")(slots)
            yield type(peer).__name__, peer.estimate_policy_value(**given)

    probs = sample.slots("conditional").policy.prob(slice(None)).ravel().astype(float)
    shared = {"action": log.action, "evaluation_policy_action_dist": probs}
    for name, base in Q_MODELS.items():
        q_hat = ope.SlateRegressionModel(base, slots, log.n_actions, "iw").fit_predict(
            context=log.list_context.to_numpy(float),
            **{key: given[key] for key in given if key == "reward" or key.endswith("cascade")},
            **shared,
        )
        peer = ope.SlateCascadeDoublyRobust(slots, log.n_actions)
        yield f"Cascade-DR, {name}", peer.estimate_policy_value(q_hat=q_hat, **given, **shared)


def errors(problem: Problem) -> pd.Series:
    """Return each estimator's MSE. One that fails on a log gets that log's mean reward."""
    found = []
    for trial in range(TRIALS):
        sample, in_file = problem.samples(trial)
        values = pd.Series(dict(obp_estimates(sample)))
        values = values.where(np.isfinite(values), sample.reward.sum() / problem.lists)
        values["auto"] = estimate(parse_estimator("auto"), sample).value
        values["file"] = estimate(parse_estimator("auto"), in_file).value
        found.append((values - problem.truth) ** 2)
    return pd.DataFrame(found).mean()


def main() -> None:
    logging.disable(logging.INFO)
    problems = [Problem(number) for number in PROBLEMS]
    with warnings.catch_warnings(action="ignore"):
        logs = np.log(pd.DataFrame([errors(each) for each in problems]))
    ratios = logs.drop(columns=["auto", "file"]).sub(logs["auto"], axis=0)
    best, structure = ratios.mean().idxmin(), np.array([each.structure for each in problems])

    def row(name: str, part: pd.DataFrame) -> list[object]:
        figures = part[best].mean(), part.mean().min(), part.min(axis=1).mean()
        figures += ((logs[best] - logs["file"])[part.index].mean(),)
        return [name, len(part), *(f"{np.exp(each):.1f}" for each in figures)]

    print("obp's MSE over that of auto, as a geometric mean over problems.\n")
    header = [
        "Clicks",
        "Problems",
        best,
        "obp's best for these clicks",
        "its best for each problem",
    ]
    header.append("the first, over auto on a file")
    table(header, [*(row(x, ratios[structure == x]) for x in STRUCTURES), row("all", ratios)])
    table(["obp's estimator", "MSE over auto's"], np.exp(ratios.mean()).round(1).items())
    error = ratios[best].std() / len(ratios) ** 0.5
    print(f"The standard error of the log ratio to {best} is {error:.2f}.")


if __name__ == "__main__":
    main()
