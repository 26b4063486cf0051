"""A task from nothing but logged rows, some of which are held out to validate."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import pairwise

import numpy as np

from opebench.core.actions import from_table
from opebench.core.errors import InputError
from opebench.core.log import Log
from opebench.core.loggers import PooledLog
from opebench.core.sample import Prediction, Source
from opebench.models.fitted import FittedModels
from opebench.models.loggers import PooledModels
from opebench.policies.pair_inputs import PairInputs
from opebench.policies.pair_regression import PairRegression
from opebench.policies.ranker import Scorer
from opebench.policies.regression.stacking import CrossFitted, RewardRegression
from opebench.policies.rewards import RewardScale
from opebench.policies.schema import Schema, liked_history
from opebench.policies.task import Inputs, Policy, Space, Task

VALIDATION = 0.2
"""The share of a training log that validates."""
LOG_VALIDATION = "the value on held-out rows of the log"


def split(log: Log, shares: Sequence[float], rng: np.random.Generator) -> list[np.ndarray]:
    """Split the contexts that have rows at random, in ``shares``. A group stays together."""
    contexts = np.flatnonzero(np.bincount(log.context_index))
    unit = np.arange(log.n_contexts)
    if log.group is not None:
        unit[log.context_index] = log.group
    distinct, unit = np.unique(unit[contexts], return_inverse=True)
    ends = np.rint(np.cumsum([0, *shares]) * len(distinct))
    if np.diff(ends).min() < 2:
        kind = "contexts" if log.group is None else "groups"
        raise InputError(f"the log has {len(distinct)} {kind}: too few to hold some out")
    place = rng.permutation(len(distinct))[unit]
    return [contexts[(low <= place) & (place < high)] for low, high in pairwise(ends)]


@dataclass(frozen=True, eq=False)
class Holdout:
    """How a task's training and validation rows were taken from one log.

    Attributes:
        whole: The task of all the log's rows. Learners that cross-fit use it, and need no others.
        training: The contexts of ``whole`` that are trained on.
        validation: Those that validate.
        scale: How the log's rewards were rescaled.
        refit: Whether a network is trained again on all rows, once it is configured.
        fitted: A reward model that has seen no other rows, if there is one already.
    """

    whole: Task
    training: np.ndarray
    validation: np.ndarray
    scale: RewardScale
    refit: bool = False
    fitted: Scorer | None = None

    @classmethod
    def of(cls, whole: Task, scale: RewardScale, rng: np.random.Generator, refit: bool) -> Holdout:
        """Hold out a random share of a task's rows."""
        training, validation = split(whole.log, [1 - VALIDATION, VALIDATION], rng)
        return cls(whole, training, validation, scale, refit)

    @staticmethod
    def no_rows_left(policy: Policy) -> float:
        """Stand in for the validation of a task that has all the rows."""
        raise ValueError("this task trains on all the rows, so none are left to validate")

    def task(self, models: FittedModels, space: Space | None = None) -> Task:
        """Return the task of the training rows, with models that are fitted as ``models`` are."""
        whole, log = self.whole, self.whole.log.select(self.training)[0]
        inputs, own = whole.inputs[self.training], replace(models, log=log)
        space = space or whole.space
        return Task(log, inputs, space, own, whole.source, self.snips, self, whole.split_log)

    def final_task(self) -> Task:
        """Return the task that trains on the validation rows too."""
        every = np.union1d(self.training, self.validation)
        task = Holdout(self.whole, every, every[:0], self.scale).task(self._models)
        is_same = np.array_equal(self.whole.log.context_index, np.arange(self.whole.log.n_contexts))
        return replace(task, models=self._models) if is_same else task

    def without_fold(self, fold: int, rng: np.random.Generator) -> Task:
        """Return a task that neither trains nor validates on one of the regression's folds."""
        whole, regression = self.whole, regression_of(self.whole)
        kept = np.flatnonzero(regression.fold != fold)
        parts = split(whole.log.select(kept)[0], [1 - VALIDATION, VALIDATION], rng)
        fitted = regression.scorer(without=fold)
        holdout = Holdout(whole, kept[parts[0]], kept[parts[1]], self.scale, fitted=fitted)
        log, inputs = whole.log.select(holdout.training)[0], whole.inputs[holdout.training]
        history = liked_history(log, inputs, whole.space.n_users)
        return holdout.task(
            replace(self._models, flexible=False), replace(whole.space, history=history)
        )

    def snips(self, policy: Policy) -> float:
        """Estimate a policy's value on the validation rows by `guarded_snips`."""
        log, inputs, rows = self._held_out
        chosen = log.at_logged(from_table(lambda some: policy.probs(inputs[some])))
        return guarded_snips(chosen / propensities(self.whole)[rows], log.reward, log.weight)

    def doubly_robust(self, policy: Policy) -> float:
        """Estimate it by `doubly_robust_terms`, which is far less noisy with many actions."""
        inputs = self.whole.inputs
        terms = doubly_robust_terms(
            self.whole, self.validation, lambda some: policy.probs(inputs[some]), self.prediction
        )
        return self._held_out[0].mean(terms)

    @cached_property
    def scorer(self) -> Scorer:
        """The reward regression of the training rows."""
        return self.fitted or self._regression.scorer()

    @cached_property
    def prediction(self) -> Prediction:
        """The reward model in all of ``whole``'s contexts, cross-fitted on the training ones."""
        if self._models.reward_model is not None:  # the user's own
            return self._models.reward()
        if not len(self.validation):
            return self._regression.prediction
        if self.fitted is not None:
            one_fold = np.zeros(self.whole.log.n_contexts, int)
            return CrossFitted(self.whole, one_fold, [self.fitted]).prediction()
        regression = self._regression
        scorers = [regression.scorer(without=k) for k in regression.folds]

        def averaged(inputs: Inputs) -> np.ndarray:
            """No fold's model has seen the validation rows, so together they can score those."""
            return np.asarray(np.mean([scorer(inputs) for scorer in scorers], axis=0))

        fold = np.full(self.whole.log.n_contexts, len(scorers))
        fold[self.training] = regression.fold
        return CrossFitted(self.whole, fold, [*scorers, averaged]).prediction()

    @cached_property
    def _regression(self) -> RewardRegression:
        if not len(self.validation):
            return regression_of(self.whole)
        return _new_regression(self.task(self._models))

    @property
    def _models(self) -> FittedModels:
        assert isinstance(self.whole.models, FittedModels)
        return self.whole.models

    @cached_property
    def _held_out(self) -> tuple[Log, Inputs, np.ndarray]:
        log, rows = self.whole.log.select(self.validation)
        return log, self.whole.inputs[self.validation], rows


def logged_task(
    log: Log,
    source: Source,
    rng: np.random.Generator,
    fit: Callable[..., FittedModels] = FittedModels,
    user_column: str | None = None,
    refit: bool = False,
) -> tuple[Task, Schema]:
    """Make the task of training on most of a log and validating on the rest.

    Args:
        fit: Makes a log's models, given the log and a seed.
        user_column: The context column that holds a user's id.
        refit: Whether each policy is finally trained on all the rows.
    """
    log, scale = rescaled(log)
    training, validation = split(log, [1 - VALIDATION, VALIDATION], rng)
    train, _ = log.select(training)
    models = fit(train, seed=int(rng.integers(2**31)))
    schema = Schema.fit(log if refit else train, user_column)
    inputs = schema.inputs_of(log)
    # One fit to all the rows: out of sample, rare actions would get wild weights.
    all_models = replace(models, log=log, logging_fit="same")
    space = schema.space(train, inputs[training], log.action_features)
    whole = Task(log, inputs, space, all_models, source, Holdout.no_rows_left)
    holdout = Holdout(whole, training, validation, scale, refit)
    return holdout.task(models), schema


def rescaled[L: Log](log: L) -> tuple[L, RewardScale]:
    """Return a log as learners see it: a bad reward is 0 and a good one 1, whichever is higher."""
    scale = RewardScale.of(log.gain)
    if log.minimize:
        scale = RewardScale(-scale.origin, -scale.unit)
    return log._with(reward=scale.apply(log.reward) + 0.0, minimize=False), scale


def own_log_task(
    log: Log, source: Source, rng: np.random.Generator, user_column: str | None = None
) -> tuple[Task, Schema]:
    """Make the task of a user's log, whose models are flexible and whose rows are all used."""
    models = PooledModels if isinstance(log, PooledLog) else FittedModels
    fit = partial(models.for_own_log, source=source)
    return logged_task(log, source, rng, fit, user_column, refit=True)


def whole_of(task: Task) -> Task:
    """Return the task of all the logged rows, those that validate included."""
    return task if task.holdout is None else task.holdout.whole


def regression_of(task: Task) -> RewardRegression:
    """Return the reward regression on all of a task's logged rows, which its learners share."""
    whole = whole_of(task)
    return whole.cached("regression", lambda: _new_regression(whole))


def _new_regression(task: Task) -> RewardRegression:
    return (PairRegression if isinstance(task.inputs, PairInputs) else RewardRegression)(task)


def reward_scorer(task: Task) -> Scorer:
    """Return a reward model for new contexts, which has not seen the task's validation data."""
    return regression_of(task).scorer() if task.holdout is None else task.holdout.scorer


def reward_model(task: Task) -> Prediction:
    """Return the cross-fitted q̂ that a task's objectives use."""
    if (holdout := task.holdout) is None:
        return task.models.reward()
    whole, contexts = holdout.prediction, holdout.training
    rows = holdout.whole.log.select(contexts)[1]
    return Prediction(whole.logged[rows], from_table(lambda some: whole.table(contexts[some])))


def propensities(task: Task) -> np.ndarray:
    """Return each row's propensity, from the task's own source."""
    return task.models.logging(task.source).logged


def doubly_robust_terms(
    task: Task,
    contexts: np.ndarray,
    probs: Callable[[np.ndarray], np.ndarray],
    reward: Prediction,
) -> np.ndarray:
    """Return q̂(x,π) + min(ρ, √n)(r − q̂) for the rows of some contexts, in order of context.

    The cap (Ionides 2008) keeps one lucky row from deciding between two policies.

    Args:
        probs: Gives the policy's probabilities in some of the task's contexts.
    """
    log, rows = task.log.select(contexts)
    direct, chosen = np.empty((2, log.n))
    for block, own, place in log.blocks():
        policy = probs(contexts[block])
        direct[own] = np.einsum("ca,ca->c", policy, reward.table(contexts[block]))[place]
        chosen[own] = policy[place, log.action[own]]
    weight = np.minimum(chosen / propensities(task)[rows], np.sqrt(log.n))
    return np.asarray(direct + weight * (log.reward - reward.logged[rows]))


def guarded_snips(ratio: np.ndarray, reward: np.ndarray, counts: np.ndarray | None = None) -> float:
    """Return SNIPS, guarded against the two kinds of policy that would fool a search.

    A policy may match a few lucky rows, so one imaginary row is added, with the greatest weight and
    the lowest reward. A policy may stray from what was logged, which gives it a mean weight below
    1, so any shortfall beyond two standard errors earns the lowest reward too.

    Args:
        counts: How much each row counts, with a mean of 1.
    """
    lowest, weight = reward.min(), ratio if counts is None else ratio * counts
    above = weight @ (reward - lowest) / (weight.sum() + (weight.max() or 1))
    covered = min(1, weight.mean() + 2 * weight.std() / np.sqrt(len(weight)))
    return float(lowest + covered * above)
