"""Refusing a target that is no valid list, since it shows an item in several slots."""

import numpy as np

from opebench.core import checks
from opebench.core.blocks import blocks
from opebench.core.policy import Deterministic, Stochastic, Target
from opebench.core.rankings import RankingLog

ROUNDING = 0.02
"""How far rounded probabilities may pass what a valid list allows."""


def check_lists(field: str, target: Target, log: RankingLog) -> None:
    """Raise a `RowError` for ``field`` if the target repeats an item, where the log never does."""
    if log.has_repeats:
        return
    if isinstance(policy := target.policy, Deterministic):
        checks.refuse(
            field,
            log.repeated(policy.choice),
            lambda row: (
                f"the target shows the item {str(log.actions[policy.choice[row]])!r} twice in this "
                "list. Give each slot an item of its own"
            ),
        )
    elif isinstance(policy, Stochastic) and log.view == "marginal":
        _check_marginals(field, policy, log)
    elif isinstance(policy, Stochastic):
        _check_conditionals(field, policy, log)


def _check_marginals(field: str, policy: Stochastic, log: RankingLog) -> None:
    item, times = np.zeros(log.n, np.intp), np.zeros(log.n)
    for block in blocks(log.n_lists, log.n_actions):
        rows, top = log.rows[block], log.first_rows[block]
        total = np.zeros((len(rows), log.n_actions))
        for of_slot in rows.T:
            if (has := of_slot >= 0).any():
                total[has] += policy.prob(of_slot[has])
        item[top], times[top] = total.argmax(axis=1), total.max(axis=1)
    checks.refuse(
        field,
        times > 1 + ROUNDING,
        lambda row: (
            f"the target's probabilities of the item {str(log.actions[item[row]])!r} sum to "
            f"{times[row]:.3g} over this list's slots, but a list shows an item at most once. "
            "Give each slot's marginal probabilities, or the target's scores (--target-scores)"
        ),
    )


def _check_conditionals(field: str, policy: Stochastic, log: RankingLog) -> None:
    across = log.across(policy.prob)
    own = across[np.arange(log.n), log.slot]
    reached = log.by_list(log.above(log.product(own, "cascade")) > 0, False)[log.decision]
    again = (across * reached * (np.arange(log.n_slots) > log.slot[:, None])).max(axis=1)
    checks.refuse(
        field,
        again > ROUNDING,
        lambda row: (
            f"the target may show this row's item, {str(log.actions[log.action[row]])!r}, again "
            f"lower in the list. Under the click model {log.click_model}, give its probabilities "
            "given the items above, or its scores (--target-scores)"
        ),
    )
