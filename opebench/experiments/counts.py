"""A table of counts, in which identical rows were merged, as the log that it stands for."""

from dataclasses import replace

import numpy as np
import pandas as pd

from opebench.core.log import Log
from opebench.experiments.unseen import on_rows
from opebench.io.builder import LoggedData

MAX_ROWS = 5_000_000


def unmerged(data: LoggedData) -> LoggedData:
    """Repeat each row as often as its weight says, if the weights are evidently counts.

    Read as sampling weights they would give the same values, but far wider intervals.
    """
    if (counts := data.whole_weights) is None or type(data.log) is not Log or not _is_merged(data):
        return data
    if (total := int(counts.sum())) > MAX_ROWS:
        note = (
            f"The weights seem to count merged rows, but {total:,} is past the limit of "
            f"{MAX_ROWS:,}. They are taken as sampling weights, so the intervals are too wide."
        )
        return replace(data, notes=[*data.notes, note])
    rows = np.repeat(np.arange(data.log.n), counts.astype(np.intp))
    np.random.default_rng(0).shuffle(rows)  # merging lost their order
    log, targets = on_rows(data.log.unweighted(), data.targets, rows)
    note = f"The weights count identical rows, so this table stands for a log of {total:,} rows."
    rewards = {name: reward[rows] for name, reward in data.rewards.items()}
    return LoggedData(log, targets, [*data.notes, note], rewards)


def _is_merged(data: LoggedData) -> bool:
    """Rows have so few possible values that some would be identical, and yet none are."""
    log = data.log
    known = pd.DataFrame(log.context).assign(**{" segment": log.segment, " time": log.time})
    outcomes = pd.DataFrame(dict(data.rewards) or {"": log.reward})
    if any(2 * len(each.drop_duplicates()) > log.n for each in (known, outcomes)):
        return False
    taken = [log.action, log.propensity, log.group]
    for target in data.targets.values():
        taken.append(target.prob if target.policy is None else log.at_logged(target.policy.prob))
    others = pd.DataFrame(dict(enumerate(taken)))
    return not pd.concat([known, outcomes, others], axis=1, ignore_index=True).duplicated().any()
