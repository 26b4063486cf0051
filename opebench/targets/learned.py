"""Policies of the zoo, and those of learners, as targets to evaluate."""

from dataclasses import replace

import numpy as np

from opebench.core.errors import InputError, unknown
from opebench.core.log import Log
from opebench.core.method import Request, split_request
from opebench.core.policy import Target
from opebench.core.sample import Source
from opebench.models.folds import assign_folds
from opebench.policies.acting import Actor, target_of
from opebench.policies.devices import require
from opebench.policies.learners import adapted, check_learner, learner_names, parse_learner, trains
from opebench.policies.log_tasks import log_task
from opebench.policies.saved import TrainedPolicy, trained_policy
from opebench.policies.search import Search
from opebench.policies.training import Training
from opebench.policies.zoo import POLICIES


def parse_target(request: str, others: tuple[str, ...] = (), advice: str = "") -> Request:
    """What makes the target: a fixed policy, `best` for a network, or the learner that is named.

    ``others`` are further names to suggest for a mistyped one, and ``advice`` follows them.
    """
    name, _ = split_request(request)
    if name not in (known := dict.fromkeys([*others, *POLICIES, *learner_names()])):
        error = unknown("target", name, known)
        raise InputError(f"{error} {advice}".strip())
    if name not in POLICIES or POLICIES[name].graph:
        learner = parse_learner(request)
    elif (policy := Request.parse(request, POLICIES.__getitem__)).method.kind == "network":
        best = parse_learner("best")
        learner = replace(best, options={**best.options, "policy": policy.spelled_out})
    else:
        learner = policy
    if trains(learner):
        require("torch", f"the target {name}")
    return learner


def fit_target(learner: Request, log: Log, seed: int, whole: bool = False) -> TrainedPolicy:
    """Train a policy on a log with the default settings, as ``learn`` does if ``whole``.

    Otherwise its models are linear, and a network is not trained again on the validation rows.
    """
    source: Source = "estimated" if log.propensity is None else "logged"
    task, schema = log_task(log, source, np.random.default_rng(seed), thorough=whole)
    check_learner(learner, task, Training(), "this log")
    try:
        learned = Search(task, Training(), seed)(adapted(learner, task))
    except ArithmeticError as error:
        raise InputError(f"the target {learner.label} cannot be trained: {error}") from None
    return trained_policy(
        learned.policy, schema, task.space, {"learner": learner.label, "chosen": learned.chosen}
    )


def cross_fitted(learner: Request, log: Log, seed: int) -> Target:
    """A target made from the very log that evaluates it: no row meets a policy that saw it."""
    fold = assign_folds(log, seed)
    others = (log.select(np.flatnonzero(fold != k))[0] for k in range(fold.max() + 1))
    policies = (fit_target(learner, rest, seed) for rest in others)
    return target_of(log, [Actor(each.ranker, each.schema) for each in policies], fold)
