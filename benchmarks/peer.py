"""The same job in opebench and in the real obp, on the same log and one thread.

The job: fit the logging model, cross-fit the default reward model in 3 folds, and compute BIPS,
SNIPS, DM, DR, SNDR, Switch-DR and DRos. Each side runs in a process of its own. Imports and the
making of the log are not timed. The target is a function of the context, which obp has to be given
as an array; making that is not timed either.
"""

import json
import sys
import time
from collections.abc import Callable, Iterator

import numpy as np
from measure import python, table

SHAPES = {(10_000, 10): 20, (30_000, 30): 4, (100_000, 100): 2, (100_000, 1000): 1}
"""Rows and actions, and the number of logs to average over."""

FEATURES, THRESHOLD = 10, 100.0
PREDICTED_CELLS = 10**7
"""Past this, obp's reward model predicts for a part of the rows, and that time is scaled up."""


def problem(rows: int, actions: int, seed: int) -> tuple[dict, Callable, float]:
    """A log, a target, and its true value on the log's contexts."""
    law, rng = np.random.default_rng(0), np.random.default_rng(seed + 1)
    reward, logging, target = law.normal(size=(3, FEATURES, actions)) / FEATURES**0.5
    context = rng.normal(size=(rows, FEATURES))

    def policy(x: np.ndarray, weights: np.ndarray = reward + target) -> np.ndarray:
        scores = np.exp(x.astype(np.float32) @ weights.astype(np.float32))
        return scores / scores.sum(axis=1, keepdims=True)

    action, chance, value = [], [], 0.0
    for x in np.array_split(context, rows // 500):
        mean = 1 / (1 + np.exp(-x @ reward))
        cumulative = policy(x, logging + reward / 2).cumsum(axis=1)
        action += list((cumulative[:, :-1] < rng.random((len(x), 1))).sum(axis=1))
        chance += list(mean[np.arange(len(x)), action[-len(x) :]])
        value += (policy(x) * mean).sum() / rows
    clicks = (rng.random(rows) < chance).astype(int)
    return {"context": context, "action": np.array(action), "reward": clicks}, policy, value


def ours(log: dict, policy: Callable, actions: int) -> tuple[float, list[float]]:
    from opebench import Log, evaluate

    names = f"bips,snips,dm,dr,sndr,switch-dr:tau={THRESHOLD},dros:lam={THRESHOLD}"
    start = time.process_time()
    values = evaluate(Log(**log), policy, names).table["value"].tolist()
    return time.process_time() - start, values


def theirs(log: dict, policy: Callable, actions: int) -> tuple[float, list[float]]:
    from obp import ope
    from sklearn.linear_model import LogisticRegression

    saved = 0.0

    class Regression(ope.RegressionModel):
        def predict(self, context: np.ndarray) -> np.ndarray:
            """obp's own, or for a large log the same numbers by a short cut, at obp's cost."""
            nonlocal saved
            if len(log["action"]) * actions <= PREDICTED_CELLS:
                return super().predict(context)
            part, start = context[: PREDICTED_CELLS // actions // 6], time.process_time()
            expected = super().predict(part)
            saved += (time.process_time() - start) * len(context) / len(part)
            [model] = self.base_model_list
            slopes, offsets = np.split(model.coef_[0], [FEATURES])
            q = 1 / (1 + np.exp(-(context @ slopes + model.intercept_)[:, None] - offsets))
            assert np.allclose(q[: len(part)], expected[:, :, 0])
            saved -= time.process_time() - start
            return q[:, :, None]

    dist = policy(log["context"]).astype(float)[:, :, None]
    dist /= dist.sum(axis=1, keepdims=True)
    start = time.process_time()
    fitted = ope.PropensityScoreEstimator(LogisticRegression(), actions, calibration_cv=1)
    pscore = fitted.fit_predict(log["context"], log["action"])
    q = Regression(LogisticRegression(), actions).fit_predict(**log, n_folds=3, random_state=0)
    estimators = [
        ope.InverseProbabilityWeighting(),
        ope.SelfNormalizedInverseProbabilityWeighting(),
        ope.DirectMethod(),
        ope.DoublyRobust(),
        ope.SelfNormalizedDoublyRobust(),
        ope.SwitchDoublyRobust(lambda_=THRESHOLD),
        ope.DoublyRobustWithShrinkage(lambda_=THRESHOLD),
    ]
    evaluation = ope.OffPolicyEvaluation({**log, "pscore": pscore, "position": None}, estimators)
    values = list(evaluation.estimate_policy_values(dist, q).values())
    return time.process_time() - start + saved, values


def side(name: str, rows: int, actions: int, logs: int) -> None:
    """Print one side's median CPU seconds, and each estimator's root mean squared error."""
    seconds, errors, job = [], [], {"ours": ours, "theirs": theirs}[name]
    job(*problem(1000, 10, 0)[:2], 10)  # which makes the imports that wait for a first call
    for seed in range(logs):
        log, policy, value = problem(rows, actions, seed)
        spent, values = job(log, policy, actions)
        seconds.append(spent)
        errors.append(np.subtract(values, value))
    print(json.dumps([np.median(seconds), np.sqrt(np.mean(np.square(errors), axis=0)).tolist()]))


def main() -> None:
    errors = []

    def rows() -> Iterator[list[str]]:
        for shape, logs in SHAPES.items():
            both = [python(__file__, x, *shape, logs, one_thread=True) for x in ("ours", "theirs")]
            (mine, my_errors), (other, other_errors) = (json.loads(u.output) for u in both)
            name = "{:,} × {:,}".format(*shape)
            pairs = zip(my_errors, other_errors, strict=True)
            errors.append([name, logs, *(f"{a:.4f} / {b:.4f}" for a, b in pairs)])
            note = " (extrapolated)" * (np.prod(shape) > PREDICTED_CELLS).item()
            memory = [f"{usage.megabytes:,.0f}" for usage in both]
            yield [name, f"{mine:.3g}", f"{other:.3g}{note}", f"{other / mine:.1f}", *memory]

    table(["rows × actions", "our CPU s", "obp's CPU s", "ratio", "our MB", "obp's MB"], rows())
    print("Root mean squared error, ours / obp's:\n")
    names = ["BIPS", "SNIPS", "DM", "DR", "SNDR", "Switch-DR", "DRos"]
    table(["rows × actions", "logs", *names], errors)


if __name__ == "__main__":
    side(sys.argv[1], *map(int, sys.argv[2:]))
