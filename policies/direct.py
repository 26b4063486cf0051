"""The learners that follow from the reward regression, and need no torch: ``dm`` and ``tree``."""

from collections.abc import Sequence
from typing import Annotated

import numpy as np
from annotated_types import Interval

from opebench.core.actions import from_table
from opebench.policies.holdout import doubly_robust_terms, propensities, regression_of, whole_of
from opebench.policies.learners import procedure
from opebench.policies.ranker import Ranker, Scorer
from opebench.policies.regression.stacking import CrossFitted, Model
from opebench.policies.regression.support import Supported
from opebench.policies.search import Learned, Search
from opebench.policies.task import Task
from opebench.policies.tree import TreeSearch

TOLERATED_SHORTFALL = 0.05
SUPPORT_ROWS, STRICTEST = (0, 0.3, 3, 30), 0.25
"""The least propensities that are tried: first these multiples of 1/n, and then this one."""


@procedure("dm", source="Beygelzimer and Langford 2009")
def direct_method(search: Search, model: Model = "stacked") -> Learned:
    """Take the action of the highest predicted reward. By default the reward model is a stack of
    a linear model, an additive one and boosted trees. If the policy's mean weight shows that it
    strays from the log, it keeps to the actions that logging takes."""
    regression = regression_of(search.task)
    policy = Ranker(greedy_scorer(search.task, model))
    by_fold = [greedy_scorer(search.task, model, k) for k in regression.folds]
    chosen = regression.weights(model) if model == "stacked" else {}
    if isinstance(policy.scorer, Supported):
        chosen["least_propensity"] = policy.scorer.least
    return Learned(policy, _validation(search.task, policy, by_fold), chosen)


@procedure("tree", source="Athey and Wager 2021")
def policy_tree(search: Search, depth: Annotated[int, Interval(ge=1, le=6)] = 3) -> Learned:
    """The decision tree, of at most this depth, with the highest sum of doubly robust scores. It
    prints as rules."""
    regression = regression_of(search.task)
    trees = TreeSearch(regression)
    found = []
    for levels in range(depth + 1):
        by_fold = [trees.fit(levels, without=k) for k in regression.folds]
        found.append(_validation(search.task, None, by_fold))
    levels = int(np.argmax(found))
    tree = trees.fit(levels)
    policy = Ranker(tree)
    validation = found[levels] if search.task.holdout else search.task.validate(policy)
    return Learned(policy, validation, {"depth": levels, "leaves": len(tree.values)})


def greedy_scorer(task: Task, model: Model = "stacked", without: int | None = None) -> Scorer:
    """Return a reward model's scores, restricted to what logging does if the model strays from it.

    A policy's importance weights have a mean of 1, less its probability of actions that logging
    never takes. The mildest restriction is used under which the log shows no such shortfall.
    """
    whole, regression = whole_of(task), regression_of(task)
    counts = 1 if whole.log.weight is None else whole.log.weight

    def scorer(least: float, fold: int | None) -> Scorer:
        plain = regression.scorer(model, fold)
        return Supported(plain, regression.preference.logging, least) if least else plain

    def shortfall(least: float, propensity: np.ndarray) -> tuple[float, bool]:
        policies = [Ranker(scorer(least, k)).probs for k in regression.folds]
        probs = from_table(CrossFitted(whole, regression.fold, policies).table)
        weight = whole.log.at_logged(probs) / propensity * counts
        # Where few rows match, their own variance is too low just when the mean is. So it is at
        # least that of weights of the same size whose mean is 1.
        size = weight @ weight / weight.sum() if weight.any() else np.mean(1 / propensity)
        missing, error = 1 - weight.mean(), np.sqrt(max(weight.var(), size - 1) / len(weight))
        # It takes clear evidence to restrict a policy at all, and less to restrict it further.
        return missing, missing >= (error if least else 3 * error + TOLERATED_SHORTFALL)

    def mildest() -> float:
        missing = {}
        for least in (*(rows / whole.log.n for rows in SUPPORT_ROWS), STRICTEST):
            missing[least], is_clear = shortfall(least, propensities(whole))
            if is_clear and not least and whole.source == "logged":  # they may just be wrong
                is_clear = shortfall(least, whole.models.logging("estimated").logged)[1]
            if not is_clear:
                return least
        return min(missing, key=missing.__getitem__)

    return scorer(whole.cached(("least propensity", model), mildest), without)


def fold_terms(task: Task, fold: int, policy: Ranker) -> np.ndarray:
    """Return a policy's doubly robust terms on the rows of one of the regression's folds.

    Each is multiplied by its row's weight, if the log has weights.
    """
    whole, regression = whole_of(task), regression_of(task)
    contexts = np.flatnonzero(regression.fold == fold)
    terms = doubly_robust_terms(
        whole, contexts, lambda some: policy.probs(whole.inputs[some]), regression.prediction
    )
    weight = whole.log.weight
    return terms if weight is None else terms * weight[whole.log.select(contexts)[1]]


def _validation(task: Task, policy: Ranker | None, by_fold: Sequence[Scorer]) -> float:
    """Score a policy on the task's validation users, or else cross-fit its value on the log."""
    if task.holdout is None and policy is not None:
        return task.validate(policy)
    terms = [fold_terms(task, k, Ranker(scorer)) for k, scorer in enumerate(by_fold)]
    return float(np.concatenate(terms).mean())
