"""``best``: the learner that chooses among unlike learners, by their cross-fitted values."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from opebench.core.method import Request
from opebench.policies.direct import fold_terms, greedy_scorer
from opebench.policies.holdout import regression_of
from opebench.policies.learners import parse_learner, procedure
from opebench.policies.ranker import Mixture, Ranker
from opebench.policies.regression.users import fit_user_effects
from opebench.policies.search import Learned, Search
from opebench.policies.task import Task

REGRESSIONS = ("dm", "dm:model=linear", "dm:model=additive", "dm:model=boosted")
NETWORKS = {"dr": "dr:anchor=1:cap=10", "blend:average=6": "blend:mu=0.5", "cap": "cap:cap=10"}
"""The learners that train a network, each with the one configuration in which it is tried."""
TRIAL = {"budget": 1, "rounds": 15, "patience": 3}
"""The limits on training while a network is only being tried."""
ON_RATINGS = "blend:average=6"
USER_EFFECT_SHARES = (1.0, 0.5)
"""The spreads of the mixed model's scores that are tried, relative to the network's."""
SPREAD_CONTEXTS = 512
MARGIN = 3.0
"""The standard errors by which a candidate must lead the first one, if it is to replace it.
There are six rivals, and a cross-fitted lead is noisier than its standard error says."""
FIRST_MARGIN = 0.5
"""Those by which a network must lead on the first fold, if it is to be tried on the others."""


@procedure("best", uses_torch=True, source="ours")
def best(search: Search, **options: Any) -> Learned:
    """Choose among reward regressions, dr, blend and capped IPS, by a cross-fitted doubly robust
    value on the log. With `policy` given, choose among those that train it. On a rating set,
    average blend's six best configurations and a mixed model of users, by the validation users."""
    has_network = options.get("policy", search.training.policy) is not None
    if search.task.holdout is None:
        learned = _run(search, ON_RATINGS, options)
        return learned if has_network else _with_user_effects(search.task, learned)
    names = [*([] if has_network else REGRESSIONS), *NETWORKS]
    trials = _Trials(search, options)
    first = np.concatenate([trials.terms(names[0], k) for k in trials.folds])
    values = {names[0]: (0.0, first.mean())}
    for name in names[1:]:
        if (terms := trials.challenge(name, names[0])) is not None:
            values[name] = _lower_bound(terms - first, MARGIN), terms.mean()
    winner = max(values, key=lambda name: values[name][0])
    return replace(_run(search, winner, options), validation=float(values[winner][1]))


class _Trials:
    """Each candidate's doubly robust terms on each fold, from a policy that did not see it."""

    def __init__(self, search: Search, options: dict[str, Any]) -> None:
        self.search, self.folds = search, regression_of(search.task).folds
        network = "two-tower" if search.task.space.n_users else "mlp"
        self.options = {"policy": search.training.policy or network, **options, "average": 1}
        self._terms: dict[tuple[str, int], np.ndarray] = {}
        self._searches: dict[int, Search] = {}

    def terms(self, name: str, fold: int) -> np.ndarray:
        if (name, fold) not in self._terms:
            self._terms[name, fold] = fold_terms(self.search.task, fold, self._policy(name, fold))
        return self._terms[name, fold]

    def challenge(self, name: str, first: str) -> np.ndarray | None:
        """Return a candidate's terms on all folds, unless it is a network that drops out early."""
        try:
            if name in NETWORKS:
                lead = self.terms(name, 0) - self.terms(first, 0)
                if _lower_bound(lead, FIRST_MARGIN) <= 0:
                    return None
            return np.concatenate([self.terms(name, k) for k in self.folds])
        except ArithmeticError:  # its training diverged
            return None

    def _policy(self, name: str, fold: int) -> Ranker:
        if name in REGRESSIONS:
            return Ranker(
                greedy_scorer(self.search.task, **parse_learner(name).params, without=fold)
            )
        if fold not in self._searches:
            search, holdout = self.search, self.search.task.holdout
            assert holdout is not None
            task = holdout.without_fold(fold, np.random.default_rng([search.seed, fold]))
            limits: dict[str, Any] = {
                k: min(x, getattr(search.training, k)) for k, x in TRIAL.items()
            }
            training = replace(search.training, act="greedy", **limits)
            self._searches[fold] = replace(search, task=task, training=training)
        return self._searches[fold].rescaled(_request(NETWORKS[name], self.options)).policy


def _run(search: Search, name: str, options: dict[str, Any]) -> Learned:
    """Give the chosen learner its whole search, and say in the result which it was."""
    learner = _request(name, {} if name in REGRESSIONS else options)
    if (holdout := search.task.holdout) is not None and name in NETWORKS:
        search = replace(search, task=replace(search.task, holdout=replace(holdout, refit=True)))
    learned = search.rescaled(learner)
    chosen = {"learner": name, **learned.chosen}
    return replace(learned, chosen=chosen)


def _with_user_effects(task: Task, learned: Learned) -> Learned:
    """Add the mixed model to a network's scores, with the weight that validates best."""
    members, some = (learned.policy.scorer, fit_user_effects(task)), task.inputs[:SPREAD_CONTEXTS]
    network, effects = (float(member(some).std(axis=1).mean()) for member in members)
    for share in USER_EFFECT_SHARES if effects else ():
        policy = replace(learned.policy, scorer=Mixture(members, (1.0, share * network / effects)))
        if (validation := task.validate(policy)) > learned.validation:
            chosen = {**learned.chosen, "learner": f"{ON_RATINGS}+users", "users": share}
            learned = replace(learned, policy=policy, validation=validation, chosen=chosen)
    return learned


def _request(name: str, options: dict[str, Any]) -> Request:
    request = parse_learner(name)
    return replace(request, options={**request.options, **options})


def _lower_bound(lead: Sequence[float] | np.ndarray, margin: float) -> float:
    return float(np.mean(lead) - margin * np.std(lead) / np.sqrt(len(lead)))
