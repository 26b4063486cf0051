"""Decision trees as lists of rules, which score all actions in one matrix product."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from opebench.core.blocks import blocks
from opebench.models.boosting import fit_trees
from opebench.models.logistic import scores_at
from opebench.policies.regression.additive import mean_log_odds
from opebench.policies.task import Inputs, Shared

STOPPING_SHARE = 0.15
"""The share of the rows that decide when boosting stops."""
SETTINGS = {"num_leaves": 12, "max_depth": 5, "learning_rate": 0.15, "max_bin": 63}


class Condition(NamedTuple):
    """That a feature is above a threshold, or that it is not."""

    column: int
    threshold: float
    above: bool


ALWAYS = Condition(0, 0.0, True)
"""The first feature is the constant 1, so this condition pads a short rule."""


@dataclass(frozen=True, eq=False)
class Rules(Shared):
    """These scores are the sum of the values of all rules whose conditions a context meets.

    Attributes:
        column: (rules, depth): the feature that each of a rule's conditions reads.
        threshold: (rules, depth): what it is compared with.
        above: (rules, depth): whether it must be above the threshold, or must not be.
        values: (rules, actions): what each rule adds to each action's score.
    """

    saved_as: ClassVar[str] = "rules"
    column: np.ndarray
    threshold: np.ndarray
    above: np.ndarray
    values: np.ndarray

    @classmethod
    def of(cls, rules: Sequence[tuple[Sequence[Condition], np.ndarray]]) -> Self:
        """Make a scorer from pairs of a rule's conditions and its value for each action."""
        depth = max(1, *(len(each) for each, _ in rules))
        padded = np.array([[*each, *[ALWAYS] * (depth - len(each))] for each, _ in rules])
        column, threshold, above = np.moveaxis(padded, 2, 0)
        values = np.array([value for _, value in rules], np.float32)
        return cls(column.astype(np.int64), threshold.copy(), above.astype(bool), values)

    def conditions(self, rule: int) -> list[Condition]:
        """List one rule's conditions."""
        parts = (each[rule].tolist() for each in (self.column, self.threshold, self.above))
        return [each for each in map(Condition, *parts, strict=True) if each != ALWAYS]

    def __call__(self, inputs: Inputs) -> np.ndarray:
        return self.at(inputs, None)

    def at(self, inputs: Inputs, actions: np.ndarray | None) -> np.ndarray:
        # Rules share most of their comparisons, and each distinct one is made once.
        tests, which = np.unique(self.column + 1j * self.threshold, return_inverse=True)
        which = which.reshape(self.column.shape) + len(tests) * self.above
        weights = np.ascontiguousarray(self.values.T)
        scores = np.empty(
            (len(inputs), len(weights) if actions is None else actions.shape[1]), "f4"
        )
        for block in blocks(len(inputs), len(self.values) // 4):
            above = inputs.features[block].T[tests.real.astype(np.intp)] > tests.imag[:, None]
            met = np.concatenate([~above, above])[which.T].all(axis=0)
            own = None if actions is None else actions[block]
            scores[block] = scores_at(weights, met.T.astype(np.float32), own)
        return scores


def fit_boosted(
    features: np.ndarray,
    action: np.ndarray,
    fraction: np.ndarray,
    action_features: np.ndarray,
    weight: np.ndarray | None = None,
) -> Rules:
    """Boost trees on the context, the action and the action's features. They give log-odds.

    Args:
        features: (rows, features), in random order.
        fraction: Each row's reward, from 0 to 1.
        action_features: (actions, features), by which trees may group the actions.
        weight: How much each row counts, by default 1.
    """
    base = mean_log_odds(fraction, weight)
    of_action = np.column_stack([np.arange(len(action_features)), action_features]).astype("f4")
    trees = fit_trees(
        np.hstack([of_action[action], features]),
        fraction,
        np.full(len(action), base),
        np.arange(len(action)) < STOPPING_SHARE * len(action),
        "cross_entropy",
        categorical=[0],
        weight=weight,
        **SETTINGS,
    )
    every = np.ones(len(of_action), bool)
    rules: dict[tuple[Condition, ...], Any] = {(): base * every}
    for tree in trees.booster.dump_model()["tree_info"]:
        for conditions, values in _leaves(tree["tree_structure"], of_action, (), every):
            rules[conditions] = rules.get(conditions, 0) + values
    return Rules.of(list(rules.items()))


def _leaves(
    node: dict[str, Any], of_action: np.ndarray, met: tuple[Condition, ...], reached: np.ndarray
) -> Iterator[tuple[Any, np.ndarray]]:
    """Yield each leaf's conditions on the context, and its value for the actions that reach it."""
    if "leaf_value" in node:
        yield met, node["leaf_value"] * reached
        return
    column, threshold = node["split_feature"], node["threshold"]
    for child, above in [(node["left_child"], False), (node["right_child"], True)]:
        if column >= of_action.shape[1]:
            condition = Condition(column - of_action.shape[1], threshold, above)
            yield from _leaves(child, of_action, (*met, condition), reached)
            continue
        if column == 0:
            right = np.ones(len(reached), bool)
            right[list(map(int, str(threshold).split("||")))] = False
        else:
            right = of_action[:, column] > np.float64(threshold)
        yield from _leaves(child, of_action, met, reached & (right == above))
