"""How much of a well-specified model's gain ``learn`` reaches, on logs of candidates.

The well-specified model is scikit-learn's logistic regression on the very functions of which the
true log-odds are a sum, with a cross-validated penalty. For revenue, it knows the prices too. The
plain tools are that regression on the context, the features and their products, and LightGBM.
Every policy is scored on new decisions, by its true gain on the logging policy.
"""

import time
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import lightgbm
import numpy as np
import pandas as pd
from measure import table
from scipy.special import expit
from sklearn.linear_model import LogisticRegressionCV

import opebench as ob
from opebench.core.candidate_sets import Runs
from opebench.targets.learned import fit_target, parse_target

SEED, LOGS, TESTED = 500, 2, 4000


@dataclass(frozen=True)
class Problem:
    """A way to draw a world and its decisions."""

    form: str = "sparse"
    decisions: int = 8000
    sizes: tuple[int, int] = (2, 12)
    width: tuple[int, int] = (4, 6)
    """The numbers of context columns and of candidates' features."""
    items: int | None = None
    """The size of a catalogue whose items have effects of their own. By default none recurs."""
    exploration: float | None = None
    """With this, logging is ε-greedy on a score that knows part of the truth."""
    offset: float = -1.5
    revenue: bool = False

    def draw(self, rng: np.random.Generator) -> tuple[pd.DataFrame, np.ndarray]:
        """Return the logged decisions and then the tested ones, with the true functions."""
        sizes = rng.integers(self.sizes[0], self.sizes[1] + 1, self.decisions + TESTED)
        sets = Runs(np.append(0, sizes.cumsum()))
        x = sets.spread(rng.normal(size=(sets.n, self.width[0])))
        z, item = rng.normal(size=(sets.n_rows, self.width[1])), np.arange(sets.n_rows)
        frame = pd.DataFrame(x).add_prefix("x").join(pd.DataFrame(z).add_prefix("z"))
        basis = self._basis(x, z, frame, sets, rng)
        effect = basis @ (rng.choice([-1, 1], k := basis.shape[1]) * rng.uniform(0.5, 1.5, k))
        if self.items is not None:
            steps = rng.integers(1, self.items // sizes.max() + 1, sets.n_rows).cumsum()
            item = (steps + sets.spread(rng.integers(self.items, size=sets.n))) % self.items
            effect = effect / effect.std() + rng.normal(size=self.items)[item]
            basis = np.hstack([basis, np.eye(self.items, dtype=np.float32)[item]])
        effect = (effect - effect.mean()) / effect.std()
        chance = expit(self.offset + 0.8 * effect + 0.5 * x[:, 0])
        price = np.exp(0.4 * z[:, -1]) if self.revenue else np.ones(len(z))

        score = 0.6 * effect + z @ rng.normal(size=z.shape[1]) / z.shape[1] ** 0.5
        p = sets.softmax(score)
        if self.exploration is not None:
            p = (1 - self.exploration) * sets.greedy(score) + self.exploration * sets.uniform()
        shown = sets.greedy(np.log(p) + rng.gumbel(size=len(p))) > 0
        reward = (rng.random(len(p)) < chance) * price
        reward *= rng.lognormal(-0.32, 0.8, len(p)) if self.revenue else 1
        columns = {"request": sets.owner, "item": item, "p": p, "shown": shown, "price": price}
        frame = frame.assign(**columns, reward=reward, mean=chance * price)
        return frame, np.column_stack([basis, x[:, 0]])

    def _basis(
        self,
        x: np.ndarray,
        z: np.ndarray,
        frame: pd.DataFrame,
        sets: Runs,
        rng: np.random.Generator,
    ) -> np.ndarray:
        match self.form:
            case "linear":
                return z
            case "dense":
                return np.hstack([z, (x[:, :, None] * z[:, None]).reshape(len(z), -1)])
            case "curves":
                parts = [np.abs(z[:, 0] - 0.5), np.sin(2 * z[:, 1]), z[:, 2] * z[:, 3], z[:, 4]]
            case "rules":
                parts = [(x[:, 1] > 0) & (z[:, 0] > 0.3), (x[:, 1] <= 0) & (z[:, 1] < 0)]
                parts += [z[:, 2] > 1]
            case "distance":
                parts = [((x[:, :3] - z[:, :3]) ** 2).sum(axis=1)]
            case "skewed":
                frame[["z0", "z1"]] = np.exp(1.5 * z[:, :2])
                parts = [z[:, 0], z[:, 1] * x[:, 1], z[:, 2]]
            case "genres":
                taste, genre = (
                    sets.spread(rng.integers(8, size=sets.n)),
                    rng.integers(8, size=len(z)),
                )
                frame["x_taste"], frame["z_genre"] = (
                    np.array([*"abcdefgh"])[k] for k in (taste, genre)
                )
                parts = [3.0 * (taste == genre), z[:, 0]]
            case _:
                parts = [z[:, 0], z[:, 1], x[:, 1] * z[:, 2], x[:, 2] * z[:, 0]]
        return np.column_stack(parts).astype(float)


PROBLEMS = {
    "linear": Problem("linear"),
    "two products": Problem(),
    "all products": Problem("dense"),
    "20 × 30 columns, two products": Problem(width=(20, 30)),
    "curves": Problem("curves"),
    "rules": Problem("rules"),
    "distance to the user": Problem("distance"),
    "skewed features": Problem("skewed"),
    "matching genres": Problem("genres"),
    "40 items": Problem(items=40),
    "600 items": Problem(items=600),
    "ε-greedy, ε = 0.1": Problem(exploration=0.1),
    "rare clicks": Problem(offset=-4.2),
    "revenue": Problem(revenue=True),
    "1,000 decisions": Problem(decisions=1000),
}


def one_log(problem: Problem, rng: np.random.Generator, learner: str) -> list[float]:
    """Return each policy's gain as a share of the well-specified model's, and our CPU seconds."""
    frame, basis = problem.draw(rng)
    is_new = (frame["request"] >= problem.decisions).to_numpy()
    old, new, train = frame[~is_new], frame[is_new], frame["shown"].to_numpy() & ~is_new
    context, features = (frame.filter(regex=f"^{letter}").columns for letter in "xz")

    def gain(scores: np.ndarray) -> float:
        best = pd.Series(scores).groupby(new["request"].to_numpy()).idxmax()
        return float(new["mean"].iloc[best].sum() - new["mean"] @ new["p"])

    def by_regression(design: np.ndarray) -> np.ndarray:
        model: Any = LogisticRegressionCV(Cs=5, cv=3, scoring="neg_log_loss")
        model.fit(design[train], frame["reward"][train] > 0)
        return np.asarray(model.predict_proba(design[is_new])[:, 1] * new["price"])

    gains, start = [], time.process_time()
    for propensity in (old["p"], None):
        log = ob.CandidateLog(
            **{"decision": old["request"], "chosen": old["shown"], "action": old["item"]},
            **{"context": old[context], "action_features": old[features]},
            reward=old["reward"],
            propensity=propensity,
        )
        policy = fit_target(parse_target(learner), log, 0, whole=True)
        gains.append(
            gain(policy.scores(new.rename(columns={"request": "decision", "item": "action"})))
        )
    seconds = (time.process_time() - start) / 2

    x, z = (pd.get_dummies(frame[each]).to_numpy(np.float32) for each in (context, features))
    items = basis[:, -1 - problem.items : -1] if problem.items else x[:, :0]
    products = (x[:, :, None] * z[:, None]).reshape(len(x), -1)
    gains.append(gain(by_regression(np.hstack([x, z, products, items]))))
    plain = np.hstack([x, z, frame[["item"]] % (problem.items or 1)])
    trees = lightgbm.LGBMRegressor(n_jobs=1, verbosity=-1)
    trees.fit(plain[train], frame["reward"][train], categorical_feature=[plain.shape[1] - 1])
    gains.append(gain(np.asarray(trees.predict(plain[is_new]))))
    return [*(np.array(gains) / gain(by_regression(basis))), seconds]


def rows(seed: int = SEED, logs: int = LOGS, learner: str = "best") -> Iterator[list[str]]:
    for number, (name, problem) in enumerate(PROBLEMS.items()):
        rngs = np.random.default_rng([seed, number]).spawn(logs)
        *shares, seconds = np.mean([one_log(problem, rng, learner) for rng in rngs], axis=0)
        yield [name, *(f"{share:.2f}" for share in shares), f"{seconds:.1f}"]


def main() -> None:
    header = ["problem", "logged", "estimated", "logistic regression", "LightGBM", "CPU seconds"]
    with warnings.catch_warnings(action="ignore"):
        table(header, rows())
