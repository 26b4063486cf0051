"""What a log would have said at each of several moments, by the confidence sequence."""

from dataclasses import dataclass, replace

import numpy as np

from opebench.core.adaptive import time_order
from opebench.core.log import Log
from opebench.estimators.evidence import Evidence
from opebench.estimators.sequences import time_uniform
from opebench.verdicts.verdict import UNCLEAR, Judgement, Question, Verdict

SHARES = (np.arange(1, 17) / 16) ** 2
"""The shares of the log that are looked at. They are closer early, when the sequence narrows."""
FIRST_LOOK = 100


@dataclass(frozen=True)
class Look:
    """The confidence sequences of a target's value and lift, on the rows up to one moment."""

    rows: int
    time: str | None
    """The time of the last of those rows, if the log has times."""
    verdict: Verdict
    value: float
    lower: float
    upper: float
    lift: float
    lift_lower: float
    lift_upper: float


def looks_at(
    log: Log,
    evidence: Evidence,
    baseline: Evidence | None,
    question: Question,
    shares: np.ndarray = SHARES,
) -> list[Look]:
    """Return the looks at a growing log, of which the last is at all of it.

    The sequences have the question's joint level, and its doubts rule out any verdict.
    """
    order = time_order(log)
    sizes = np.unique((log.n * shares).astype(int))
    looks = []
    for size in sizes[sizes >= min(FIRST_LOOK, log.n)].tolist():
        if not evidence.weight[rows := order[:size]].any():
            continue
        part = evidence.take(rows)
        score = time_uniform(part, replace(question.limits, level=question.joint_level))
        value, lift = score.value(), score.lift(baseline and baseline.take(rows))
        figures = np.array([value.centre, *value.bounds, lift.centre, *lift.bounds])
        verdict = UNCLEAR if question.doubts else Judgement.decide(lift.bounds, question.minimize)
        time = None if log.time is None else _as_text(log.time[rows[-1]])
        looks.append(Look(size, time, verdict, *(part.rows_per_decision * figures).tolist()))
    return looks


def _as_text(time: np.datetime64 | np.float64) -> str:
    if isinstance(time, np.datetime64):
        return str(np.datetime_as_string(time, unit="auto")).replace("T", " ")
    return f"{time:.12g}"
