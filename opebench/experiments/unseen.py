"""Scoring a saved policy only on those rows of a log that did not train it."""

from collections.abc import Mapping
from dataclasses import replace
from functools import singledispatch

import numpy as np

from opebench.core.candidates import CandidateLog
from opebench.core.log import Log
from opebench.core.overlap import Overlap, find_overlap
from opebench.core.policy import Deterministic, Target
from opebench.core.rankers import OnLists
from opebench.core.rankings import RankingLog
from opebench.experiments.fingerprint import log_digest
from opebench.policies.saved import TrainedPolicy


def unseen_rows(policy: TrainedPolicy, log: Log) -> Overlap | None:
    """Return the rows of a log that did not train a policy, or None if that is all of them."""
    if (training := policy.training_rows) is None:  # format 1 has only a digest
        is_same = policy.about.get("data", "").startswith(log_digest(log))
        return Overlap(log.n, np.zeros(0, np.intp)) if is_same else None
    found = find_overlap(training, policy.schema.fingerprints(log))
    if found is None or log.decision is None:
        return found
    seen = np.delete(log.decision, found.fresh)  # a list is scored whole or not at all
    return Overlap(found.count, np.flatnonzero(~np.isin(log.decision, seen)))


@singledispatch
def on_rows(
    log: Log, targets: Mapping[str, Target], rows: np.ndarray
) -> tuple[Log, dict[str, Target]]:
    """Keep only some rows of a log and of its targets. Another kind of log may register its own."""
    part, contexts = log.take(rows).per_row(), log.context_index[rows]

    def on_part(target: Target) -> Target:
        prob = None if target.prob is None else target.prob[rows]
        if (policy := target.policy) is None:
            return Target(prob=prob)
        if isinstance(policy, Deterministic):
            return Target(Deterministic(policy.choice[contexts], policy.n_actions), prob)
        return Target.of(lambda some: policy.prob(contexts[some]), part.space, prob)

    return part, {name: on_part(each) for name, each in targets.items()}


@on_rows.register
def _on_decisions(
    log: CandidateLog, targets: Mapping[str, Target], rows: np.ndarray
) -> tuple[Log, dict[str, Target]]:
    return log.with_targets_on(rows, targets)


@on_rows.register
def _on_lists(
    log: RankingLog, targets: Mapping[str, Target], rows: np.ndarray
) -> tuple[Log, dict[str, Target]]:
    part, kept = on_rows.dispatch(Log)(log, targets, rows)
    assert isinstance(part, RankingLog)
    for name, target in targets.items():
        if isinstance(policy := target.policy, OnLists):
            index = policy.index[log.decision[rows[part.first_rows]]]
            kept[name] = Target(replace(policy, log=part, index=index))
    return part, kept
