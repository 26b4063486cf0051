"""Logs of lists in the form of Open Bandit Pipeline's slate dict. It needs no obp."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from opebench.core import checks
from opebench.core.errors import InputError
from opebench.core.rankings import RankingLog


def from_obp_slates(feedback: Mapping[str, Any]) -> RankingLog:
    """Make a `RankingLog` from the feedback of obp's ``SyntheticSlateBanditDataset``.

    Args:
        feedback: It needs ``slate_id``, ``position``, ``action`` and ``reward``, each (rows,).
            ``context`` has a row for each list. ``pscore_item_position`` and ``pscore_cascade``
            are both read. The click model is independent with the first, and else cascade.

    Returns:
        The log, without true values such as ``expected_reward_factual``.
    """
    if missing := [key for key in ("position", "action", "reward") if feedback.get(key) is None]:
        raise InputError(f"the slate dict has no {missing[0]!r}")
    decision, count = feedback["slate_id"], len(feedback["action"])
    lists = pd.factorize(checks.column("slate_id", decision, count))[0]
    context = feedback.get("context")
    if context is not None and len(context) == lists.max() + 1:
        context = np.asarray(context)[lists]
    marginal, conditional = feedback.get("pscore_item_position"), feedback.get("pscore_cascade")
    if conditional is not None:  # obp has the probability of the whole prefix
        prefix = pd.Series(checks.probabilities("pscore_cascade", conditional, count))
        ordered = prefix.iloc[np.argsort(checks.numbers("position", feedback["position"], count))]
        conditional = (
            prefix / ordered.groupby(lists[ordered.index]).shift(fill_value=1).sort_index()
        )
    elif marginal is None and feedback.get("pscore") is not None:
        raise InputError(
            "the slate dict has only the whole list's pscore. Give pscore_cascade or "
            "pscore_item_position, or leave pscore out to have the propensities estimated"
        )
    is_cascade = marginal is None and conditional is not None
    return RankingLog(
        decision=decision,
        position=feedback["position"],
        action=feedback["action"],
        reward=feedback["reward"],
        context=context,
        actions=feedback.get("n_unique_action"),
        click_model="cascade" if is_cascade else "independent",
        propensity=conditional if is_cascade else marginal,
        other_propensity=None if is_cascade else conditional,
    )
