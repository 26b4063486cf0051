"""Scoring a saved policy only on those rows of a log that did not train it."""

from collections.abc import Mapping
from functools import singledispatch

import numpy as np
import pandas as pd

from opebench.core.candidates import CandidateLog
from opebench.core.log import Log
from opebench.core.overlap import Overlap, find_overlap, row_fingerprints
from opebench.core.policy import Target
from opebench.experiments.fingerprint import log_digest
from opebench.io.columns import fold
from opebench.policies.saved import TrainedPolicy


def unseen_rows(policy: TrainedPolicy, log: Log) -> Overlap | None:
    """Return the rows of a log that did not train a policy, or None if that is all of them."""
    if (training := policy.training_rows) is None:  # format 1 has only a digest
        is_same = policy.about.get("data", "").startswith(log_digest(log))
        return Overlap(log.n, np.zeros(0, np.intp)) if is_same else None
    read = set(map(fold, policy.schema.columns))
    columns = [str(name) for name in pd.DataFrame(log.context) if fold(str(name)) in read]
    return find_overlap(training, row_fingerprints(log, columns))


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
        return Target.of(lambda some: policy.prob(contexts[some]), part.space, prob)

    return part, {name: on_part(each) for name, each in targets.items()}


@on_rows.register
def _on_decisions(
    log: CandidateLog, targets: Mapping[str, Target], rows: np.ndarray
) -> tuple[Log, dict[str, Target]]:
    return log.with_targets_on(rows, targets)
