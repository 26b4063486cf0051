"""Logs with a row for each candidate: the intervals' coverage and width, and the cost of 10M rows.

The rival is what a user would write by hand: a doubly robust estimate with a Wald interval, from
scikit-learn's logistic regression on the context, the features and their products.
"""

import re
import tempfile
import warnings
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
from measure import opebench, table
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

import opebench as ob
from opebench.core.candidate_sets import Runs

LOGS, SEED = 30, 1000
DOUBTS = "does not fit the log|contradict the log|The mean weight is"


@dataclass(frozen=True)
class Problem:
    """A way to draw logs. Each log has a new world, so no figure rests on one lucky draw."""

    logging: str = "linear"
    """The form of the logging policy's score, which the reward shares in part."""
    sharpness: float = 0.8
    exploration: float | None = None
    """With this, logging is ε-greedy."""
    decisions: int = 3000
    sizes: tuple[int, int] = (2, 10)
    features: int = 4
    items: int | None = None
    """The size of the catalogue. By default no item is offered twice."""
    hidden: int = 0
    """The number of features that the log lacks, and that only the items' labels stand for."""
    offset: float = -1.5
    revenue: bool = False

    def draw(self, rng: np.random.Generator) -> pd.DataFrame:
        """Return a log, with each candidate's expected reward as `mean`."""
        sizes = rng.integers(self.sizes[0], self.sizes[1] + 1, self.decisions)
        sets = Runs(np.concatenate([[0], sizes.cumsum()]))
        x = sets.spread(rng.normal(size=(sets.n, 3)))
        if self.items is None:
            item, z = np.arange(sets.n_rows), rng.normal(size=(sets.n_rows, self.features))
        else:
            steps = rng.integers(1, self.items // sizes.max() + 1, sets.n_rows).cumsum()
            item = (steps + sets.spread(rng.integers(self.items, size=sets.n))) % self.items
            z = rng.normal(size=(self.items, self.features))[item]
        logging, other = self._score(self.logging, x, z, rng), self._score("products", x, z, rng)
        mean = expit(self.offset + 0.7 * logging + 0.6 * other + 0.4 * x[:, 0])
        if self.exploration is None:
            p = sets.softmax(self.sharpness * logging)
        else:
            p = (1 - self.exploration) * sets.greedy(logging) + self.exploration * sets.uniform()
        shown = sets.greedy(np.log(p) + rng.gumbel(size=len(p))) > 0
        reward = 1.0 * (rng.random(len(p)) < mean)
        if self.revenue:
            reward *= rng.lognormal(-0.5, 1, len(p))  # whose mean is 1
        frame = pd.DataFrame(np.hstack([x, z]), columns=[*CONTEXT, *self._names(self.features)])
        return frame.assign(
            request=sets.owner,
            item=item,
            p=p,
            shown=shown,
            reward=np.where(shown, reward, np.nan),
            new=sets.softmax(1.2 * other),
            mean=mean,
        )

    @property
    def known_features(self) -> list[str]:
        return self._names(self.features - self.hidden)

    @staticmethod
    def _names(count: int) -> list[str]:
        return [f"z{k}" for k in range(count)]

    @staticmethod
    def _score(form: str, x: np.ndarray, z: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        score = z @ rng.normal(size=z.shape[1])
        if form == "products":
            score += np.einsum("rc,rc->r", x, z @ rng.normal(size=(z.shape[1], 3)))
        elif form == "curves":
            score = (
                0.3 * score - np.abs(z[:, 0] - 0.5) * 2 + np.sin(2 * z[:, 1]) + z[:, 2] * z[:, 3]
            )
        elif form == "rules":
            cuts = rng.normal(size=4) / 2
            score = np.where(x[:, 1] > cuts[0], z[:, 0] > cuts[1], z[:, 1] < cuts[2]) * 1.0
            score += (z[:, 2] > cuts[3]) * (z[:, 3] > 0)
        elif form == "network":
            inputs = np.hstack([x, z])
            hidden = inputs @ rng.normal(size=(inputs.shape[1], 16)) * 2 / inputs.shape[1] ** 0.5
            score = np.maximum(hidden + rng.normal(size=16), 0) @ rng.normal(size=16)
        return (score - score.mean()) / score.std()


CONTEXT = ["x0", "x1", "x2"]
PROBLEMS = {
    "linear": Problem(),
    "context × features": Problem("products"),
    "curves": Problem("curves"),
    "rules": Problem("rules", sharpness=1),
    "neural network": Problem("network", sharpness=1.2),
    "ε-greedy": Problem("products", exploration=0.3),
    "ε-greedy network": Problem("network", exploration=0.3),
    "30 items, no features": Problem("products", items=30, hidden=4),
    "1,000 items, hidden quality": Problem(items=1000, hidden=2),
    "heavy weights": Problem("products", sharpness=2.5),
    "rare clicks": Problem(offset=-5),
    "skewed revenue": Problem("products", revenue=True),
    "200 decisions": Problem("products", decisions=200),
}
COLUMNS = {"decision": "request", "chosen": "shown", "action": "item", "reward": "reward"}


def by_hand(frame: pd.DataFrame, features: list[str], logged: bool) -> tuple[float, float]:
    """Return the doubly robust Wald interval, with a reward model cross-fitted on two folds."""
    x = frame[CONTEXT].to_numpy()
    z = frame[features].to_numpy() if features else pd.get_dummies(frame["item"]).to_numpy(float)
    design = np.hstack([x, z, (x[:, :, None] * z[:, None]).reshape(len(x), -1)])
    shown, request = frame["shown"].to_numpy(), frame["request"].to_numpy()
    reward, q = frame["reward"].to_numpy(), np.empty(len(frame))
    for fold in (0, 1):
        train, test = shown & (request % 2 != fold), request % 2 == fold
        earned = reward[train] > 0
        model = LogisticRegression().fit(design[train], earned)
        q[test] = model.predict_proba(design[test])[:, 1] * reward[train][earned].mean()
    p = frame["p"].to_numpy()
    if not logged:
        p = np.exp(LogisticRegression().fit(design, shown).decision_function(design))
        p /= np.bincount(request, p)[request]
    new = frame["new"].to_numpy()
    terms = np.bincount(request, new * q) + (new / p * (reward - q))[shown]
    half = 1.96 * terms.std(ddof=1) / len(terms) ** 0.5
    return terms.mean() - half, terms.mean() + half


def coverage(name: str, source: str, logs: int = LOGS, seed: int = SEED) -> np.ndarray:
    """Return a row of outcomes for each log."""
    problem, found = PROBLEMS[name], []
    for rng in np.random.default_rng([seed, list(PROBLEMS).index(name)]).spawn(logs):
        frame, features = problem.draw(rng), problem.known_features
        truth, logging = frame[["new", "p"]].T @ frame["mean"] / problem.decisions
        with warnings.catch_warnings(action="ignore"):
            ours = ob.evaluate(
                frame,
                estimators="auto",
                target_prob="new",
                propensity="p" if source == "logged" else None,
                context=CONTEXT,
                action_features=features,
                **COLUMNS,
            ).targets.iloc[0]
            lower, upper = by_hand(frame, features, source == "logged")
        found.append(
            [
                ours["lower"] <= truth <= ours["upper"],
                ours["lift_lower"] <= truth - logging <= ours["lift_upper"],
                lower <= truth <= upper,
                ours["verdict"] == ("worse" if truth > logging else "better"),
                bool(re.search(DOUBTS, " ".join(ours["warnings"]))),
                (ours["upper"] - ours["lower"]) / (upper - lower),
                (ours["value"] - truth) ** 2,
                ((lower + upper) / 2 - truth) ** 2,
            ]
        )
    return np.array(found, float)


def summary(found: np.ndarray) -> list[str]:
    *shares, _, error, rivals = found.mean(axis=0)
    width = np.median(found[:, 5])
    return [*(f"{x:.1%}" for x in shares), f"{width:.2f}", f"{error / rivals:.2f}"]


def coverages() -> Iterator[list[str]]:
    for source in ("logged", "estimated"):
        every = []
        for name in PROBLEMS:
            every.append(coverage(name, source))
            yield [source, name, *summary(every[-1])]
        yield [source, "all", *summary(np.concatenate(every))]


def write_large(path: Path, decisions: int) -> None:
    """Write 20 candidates a decision with 10 features, in random order. No item recurs."""
    problem = Problem("products", decisions=decisions, sizes=(20, 20), features=10)
    rng = np.random.default_rng(SEED)
    frame = problem.draw(rng).sample(frac=1, random_state=rng)
    duckdb.from_df(frame).write_parquet(str(path))


def costs() -> Iterator[list[str]]:
    options = " ".join(f"--{key} {value}" for key, value in COLUMNS.items())
    options += f" --context {','.join(CONTEXT)} --target-prob new"
    options += f" --action-features {','.join(f'z{k}' for k in range(10))}"
    with tempfile.TemporaryDirectory() as folder:
        for decisions in (50_000, 500_000):
            with ProcessPoolExecutor(1) as pool:  # or the command would inherit this peak of memory
                pool.submit(write_large, path := Path(folder, "log.parquet"), decisions).result()
            for source, more in (("logged", "--propensity p"), ("estimated", "")):
                usage = opebench(f"evaluate {path} {options} {more}")
                figures = (f"{x:.0f}" for x in (usage.seconds, usage.cpu, usage.megabytes))
                yield [f"{20 * decisions:,}", source, *figures]


def main() -> None:
    header = ["propensities", "logging", "value covered", "lift covered", "by hand, covered"]
    header += ["wrong verdicts", "verdicts withheld", "width ratio", "MSE ratio"]
    table(header, coverages())
    table(["rows", "propensities", "seconds", "CPU seconds", "peak MB"], costs())
