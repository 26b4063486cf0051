"""Targets that are named by text: ``always:LABEL``, and whatever ``--baseline`` is given."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from opebench.core.continuous import ContinuousLog
from opebench.core.errors import InputError, unknown
from opebench.core.log import Log
from opebench.core.method import split_request
from opebench.core.rankings import RankingLog
from opebench.io.builder import LoggedData
from opebench.io.columns import fold
from opebench.io.labels import listed
from opebench.policies.learners import learner_names
from opebench.policies.online import ONLINE
from opebench.policies.zoo import POLICIES
from opebench.targets.arrays import Choices, spelled_like
from opebench.targets.policies import load_policies

ALWAYS = "always:"


def always_label(target: Any) -> str | None:
    """Return the LABEL of ``always:LABEL``, or None for any other target."""
    is_always = isinstance(target, str) and target.strip().lower().startswith(ALWAYS)
    return target.strip()[len(ALWAYS) :].strip() if is_always else None


def label_of(target: str) -> str:
    """Return the name that a target's text has in the results. An action's label keeps its case."""
    return target.lower() if (label := always_label(target)) is None else ALWAYS + label


def find_label(label: str, actions: pd.Index) -> int:
    """Return the place of the action that a label means. An exact match comes first."""
    if (place := actions.get_indexer(spelled_like(pd.Index([label]), actions))[0]) >= 0:
        return int(place)
    names = [str(each) for each in actions]
    if len(alike := [k for k, name in enumerate(names) if fold(name) == fold(label)]) != 1:
        raise InputError(f"the log has no action {label!r}. It has {listed(names)}")
    return alike[0]


def name_baseline(baseline: Any, data: LoggedData, given: dict[str, Any]) -> str | None:
    """Return the baseline's name, and add it to the ``given`` targets if it is not one yet.

    Text is tried in turn as a target's name, a column of actions, a saved policy, a policy of the
    zoo and an action's label. "logging" is the logging policy, for which the name is None.
    """
    if baseline is None:
        return None
    if not isinstance(baseline, str | Path):
        same = [name for name, each in given.items() if each is baseline]
        if not same:
            is_by_row = np.ndim(baseline) == 1
            given["baseline"] = Choices(baseline) if is_by_row else baseline
        return same[0] if same else "baseline"
    text, names = str(baseline), [*given, *data.targets]
    if alike := [x for x in names if x == text] or [x for x in names if fold(x) == fold(text)]:
        return alike[0]
    if fold(text) == "logging":
        return None
    if always_label(text) is None and Path(text).is_dir():
        if len(saved := load_policies(text)) > 1:
            raise InputError(f"the baseline {text} holds {len(saved)} policies. Name one's folder")
        given |= saved
        return next(iter(saved))
    if text in data.aliases:
        text = ALWAYS + text
    if always_label(text) is None and not _is_policy(text):
        try:
            text = ALWAYS + _as_logged(text, data.log)
        except InputError:
            known = [*names, "logging", "uniform", *(f"{ALWAYS}{x}" for x in data.log.actions[:10])]
            raise unknown("baseline", text, dict.fromkeys(known)) from None
    given.setdefault(label_of(text), text)
    return label_of(text)


def _as_logged(text: str, log: Log) -> str:
    """Spell an action as the log does. It may also be a list such as A+B, or a number."""
    if isinstance(log, ContinuousLog):
        with suppress(ValueError):
            return f"{float(text):.15g}"
    is_list = isinstance(log, RankingLog) and text not in log.actions.astype(str)
    labels = text.split("+") if is_list else [text]
    return "+".join(str(log.actions[find_label(each, log.actions)]) for each in labels)


def _is_policy(text: str) -> bool:
    with suppress(InputError):
        return split_request(text)[0] in ("uniform", *POLICIES, *ONLINE, *learner_names())
    return False
