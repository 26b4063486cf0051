"""The reward regression of the learners: linear, additive and boosted models, stacked."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, Literal, NamedTuple

import numpy as np
from scipy.special import expit
lazy from scipy.optimize import nnls

from opebench.core.actions import from_table
from opebench.core.blocks import Index, Table
from opebench.core.sample import Prediction
from opebench.models.folds import assign_folds
from opebench.models.logistic import MergedRows, fit_logistic
from opebench.models.row_weights import row_weights
from opebench.policies.ranker import Linear, Ranker, Scorer
from opebench.policies.regression.additive import fit_additive, fit_multiplier
from opebench.policies.regression.rules import fit_boosted
from opebench.policies.regression.support import Correction, Preference
from opebench.policies.regression.terms import Dictionary
from opebench.policies.task import Inputs, Shared, Task

type Model = Literal["stacked", "linear", "additive", "boosted"]

PRIOR_WEIGHTS = {"linear": 0.1, "additive": 0.7, "boosted": 0.2}
PRIOR_STRENGTH = 10
"""The precision of the Gaussian prior on each stacking weight."""
MAX_BOOSTED_ACTIONS = 2000
DICTIONARY_ROWS = 20_000
HEAVY_KURTOSIS = 12


class Bounds(NamedTuple):
    """The rewards that the models see as 0 and as 1. Those beyond are clipped."""

    zero: float
    one: float
    heavy: bool = False
    """Whether so much is clipped that a multiplier must restore the rewards' means."""

    @classmethod
    def of(cls, reward: np.ndarray) -> Bounds:
        """Keep nearly all of the range of light-tailed rewards, and the bulk of heavy ones."""
        centred, low, high = reward - reward.mean(), reward.min(), reward.max()
        if np.all((reward == low) | (reward == high)):
            return cls(float(low), float(max(high, low + 1e-6)))
        if np.mean(centred**4) < HEAVY_KURTOSIS * np.mean(centred**2) ** 2:
            return cls(*np.quantile(reward, [0.002, 0.998]).tolist())
        offset = reward - np.median(reward)
        side = 1 if np.sign(offset) @ np.sqrt(np.abs(offset)) >= 0 else -1  # of the long tail
        upright = side * reward
        zero = np.quantile(upright[upright < upright.max()], 0.1, method="lower")
        return cls(
            float(side * zero), float(side * np.quantile(upright[upright > zero], 0.75)), True
        )


@dataclass(frozen=True, eq=False)
class Stacked(Shared):
    """These scores are expected rewards.

    Attributes:
        members: Each gives the log-odds of the clipped reward.
        weights: The weights with which their predictions are averaged.
        correction: Adjusts that average for the actions that were seldom logged.
        multiplier: Turns it into the mean of the unclipped reward.
        zero: The reward that the result's 0 stands for.
        span: The reward that its 1 stands for, less ``zero``.
    """

    saved_as: ClassVar[str] = "stacked"
    members: Sequence[Scorer]
    weights: Sequence[float]
    correction: Correction | None
    multiplier: Scorer | None
    zero: float
    span: float

    def __call__(self, inputs: Inputs) -> np.ndarray:
        return self._combined(lambda scorer: scorer(inputs))

    def at(self, inputs: Inputs, actions: np.ndarray) -> np.ndarray:
        """Score each context's own (contexts, m) actions. Only a correction scores the others."""
        return self._combined(lambda scorer: Ranker(scorer).scores_at(inputs, actions))

    def _combined(self, scores: Callable[[Scorer], np.ndarray]) -> np.ndarray:
        parts = zip(self.weights, self.members, strict=True)
        mean = np.asarray(sum(weight * expit(scores(member)) for weight, member in parts))
        if self.correction is not None:
            mean = self.correction.apply(mean, scores(self.correction.preference))
        if self.multiplier is not None:
            mean = mean * scores(self.multiplier)
        return np.asarray(self.zero + self.span * mean, np.float32)


@dataclass(frozen=True, eq=False)
class CrossFitted:
    """Scorers that were each fitted without one fold of a task's contexts."""

    task: Task
    fold: np.ndarray
    scorers: Sequence[Scorer]

    def table(self, contexts: Index) -> np.ndarray:
        """Score each context by the scorer that did not see it."""
        inputs, fold = self.task.inputs[contexts], self.fold[contexts]
        scores = np.empty((len(inputs), self.task.log.n_actions), np.float32)
        for k in np.unique(fold):
            scores[fold == k] = self.scorers[k](inputs[fold == k])
        return scores

    def prediction(self) -> Prediction:
        """Return the scores as a reward model's output. A small log's are computed only once."""
        table: Table = self.table
        if self.task.is_small:
            table = self.table(slice(None)).__getitem__
        return Prediction(self.task.log.at_logged(from_table(table)), from_table(table))


class RewardRegression:
    """The reward models of one task, each fitted on first use: once a fold, and on all rows."""

    def __init__(self, task: Task) -> None:
        self.task, log = task, task.log
        self.fold = assign_folds(log, task.models.seed)
        self.folds = range(self.fold.max() + 1)
        self.bounds = Bounds.of(log.reward)
        self.outcome = (log.reward - self.bounds.zero) / (self.bounds.one - self.bounds.zero)
        self.fraction = self.outcome.clip(0, 1)
        self.row_weight = row_weights(log, self.fraction)
        self.order = np.random.default_rng(task.models.seed).permutation(log.n)

    def scorer(self, model: Model = "stacked", without: int | None = None) -> Stacked:
        """Return the expected rewards as fitted on all rows, or ``without`` those of one fold."""
        weights = self.weights(model)
        members = tuple(self._member(name, without) for name in weights)
        adjustments = self.task.cached(("adjustments", model), lambda: self._adjustments(model))
        zero, one, _ = self.bounds
        return Stacked(members, tuple(weights.values()), *adjustments, zero, one - zero)

    @cached_property
    def prediction(self) -> Prediction:
        """The stacked model's cross-fitted predictions."""
        scorers = [self.scorer(without=k) for k in self.folds]
        return CrossFitted(self.task, self.fold, scorers).prediction()

    def weights(self, model: Model = "stacked") -> dict[str, float]:
        """Return the weight of each member of a model."""
        return dict(self._stacking_weights) if model == "stacked" else {model: 1.0}

    @cached_property
    def preference(self) -> Preference:
        return Preference.fit(self.task)

    @cached_property
    def dictionary(self) -> Dictionary:
        return Dictionary(self._features(self.order[:DICTIONARY_ROWS]))

    @cached_property
    def _stacking_weights(self) -> dict[str, float]:
        """Find the convex combination with the least cross-fitted squared error."""
        prior = dict(PRIOR_WEIGHTS)
        if self.task.log.n_actions > MAX_BOOSTED_ACTIONS:
            del prior["boosted"]
        errors = np.array([self._held_out(name) - self.fraction for name in prior])
        errors *= np.sqrt(self.row_weight)
        noise = np.sum(errors**2, axis=1).min() / self.row_weight.sum() + 1e-12
        # Only the members' differences count, which keeps the sum of the weights well determined.
        mean = errors.mean(axis=0)
        x = np.vstack([(errors - mean).T / noise**0.5, PRIOR_STRENGTH**0.5 * np.eye(len(prior))])
        y = np.r_[-mean / noise**0.5, PRIOR_STRENGTH**0.5 * np.array([*prior.values()])]
        firm = 100 * np.linalg.norm(x)
        weights = nnls(np.vstack([x, np.full(len(prior), firm)]), np.r_[y, firm])[0].round(3)
        return {name: float(w) for name, w in zip(prior, weights, strict=True) if w > 0}

    def _held_out(self, name: str) -> np.ndarray:
        """Return a member's cross-fitted prediction of each row's clipped reward."""

        def compute() -> np.ndarray:
            members = CrossFitted(self.task, self.fold, [self._member(name, k) for k in self.folds])
            return np.asarray(expit(self.task.log.at_logged(from_table(members.table))))

        return self.task.cached(("held-out predictions", name), compute)

    def _adjustments(self, model: Model) -> tuple[Correction | None, Scorer | None]:
        """Fit what follows the members to their held-out predictions, once for all folds."""
        preference = self.preference
        logged = self.task.cached("preference", lambda: preference.at_logged(self.task))
        weights = self.weights(model).items()
        predicted = np.asarray(sum(weight * self._held_out(name) for name, weight in weights))
        if correction := Correction.fit(
            preference, logged, predicted, self.fraction, self.row_weight
        ):
            predicted = correction.apply(predicted, logged)
        return correction, self._multiplier(predicted) if self.bounds.heavy else None

    def _multiplier(self, predicted: np.ndarray) -> Scorer:
        """Fit what turns each row's ``predicted`` clipped reward into the unclipped one's mean."""
        log, rows = self.task.log, self.order
        predicted = np.maximum(predicted, 0.1 * log.mean(self.fraction))
        data = self._features(rows), log.action[rows], self.outcome[rows], predicted[rows]
        return fit_multiplier(*data, log.n_actions, self.dictionary, self.row_weight[rows])

    def _member(self, name: str, without: int | None) -> Scorer:
        def fit() -> Scorer:
            log, kept = self.task.log, self.fold != without
            if name == "linear":
                pairs = MergedRows.merge(log, self.fraction)
                features = self.task.inputs.features
                return Linear(
                    fit_logistic(features, pairs, kept[pairs.context], log.n_actions).weights
                )
            rows = self.order[kept[log.context_index[self.order]]]
            data = self._features(rows), log.action[rows], self.fraction[rows]
            if name == "additive":
                return fit_additive(*data, log.n_actions, self.dictionary, self.row_weight[rows])
            return fit_boosted(*data, self.task.space.action_features, self.row_weight[rows])

        return self.task.cached(("reward model", name, without), fit)

    def _features(self, rows: np.ndarray) -> np.ndarray:
        return np.asarray(self.task.inputs.features[self.task.log.context_index[rows]])
