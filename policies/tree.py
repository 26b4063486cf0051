"""Policy trees (Athey and Wager 2021; Zhou, Athey and Wager 2023).

Each row gets a doubly robust score for every action. The tree with the highest sum of scores is
found exactly up to depth 2, among binned thresholds. A deeper tree takes the root of the best tree
of depth 2, and repeats the search on each side.
"""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from opebench.core.actions import offer_mask
from opebench.policies.holdout import propensities
from opebench.policies.ranker import Ranker
from opebench.policies.regression.rules import Condition, Rules
from opebench.policies.regression.screening import quadrant_sums
from opebench.policies.regression.stacking import RewardRegression
from opebench.policies.schema import Schema

MAX_ENTRIES, MAX_ROWS = 2**23, 50_000
"""The most rows × actions, and the most rows, on which a tree is searched."""
MAX_ACTIONS, MAX_SPLITS = 12, 128
LEVELS = np.arange(1, 16) / 16
MIN_LEAF_SHARE, MIN_LEAF_ROWS = 0.02, 10
SPLIT_COST = 1.0
"""What a split must add to the sum of scores, in standard deviations of one row's score."""

type Leaves = list[tuple[tuple[Condition, ...], np.ndarray]]
"""Each leaf's conditions, and its score for each action."""


@dataclass(frozen=True, eq=False)
class Tree(Rules):
    """These rules are the leaves of one tree, so that each context meets exactly one."""

    saved_as: ClassVar[str] = "tree"

    def text(self, schema: Schema) -> str:
        """Write each leaf as a sentence, such as "If age > 55 and town is Oslo, choose tea."."""
        lines = []
        for leaf, action in enumerate(schema.actions[self.values.argmax(axis=1)]):
            # A later condition on the same side of a feature implies the earlier one.
            binding = {(each.column, each.above): each for each in self.conditions(leaf)}
            parts = [schema.condition(*each) for each in binding.values()]
            named = {name for name, verb, _ in parts if verb == "is"}
            parts = [each for each in parts if each[1] != "is not" or each[0] not in named]
            conditions = " and ".join(" ".join(each) for each in parts)
            opening = f"If {conditions}," if conditions else "Always"
            lines.append(f"{opening} choose {action}.")
        return "\n".join(lines)


def rules_of(policy: Ranker, schema: Schema) -> str | None:
    """Return a policy's rules in words if it is a tree, and otherwise None."""
    return policy.scorer.text(schema) if isinstance(policy.scorer, Tree) else None


class TreeSearch:
    """The doubly robust scores of a log's rows, and the splits that a tree may make of them."""

    def __init__(self, regression: RewardRegression) -> None:
        task, log = regression.task, regression.task.log
        rows = regression.order[: min(MAX_ROWS, MAX_ENTRIES // log.n_actions)]
        contexts, model = log.context_index[rows], regression.prediction
        self.fold = regression.fold[contexts]
        self.predicted = np.array(model.table(contexts), np.float32)
        if log.candidates is not None:  # a leaf whose action is not on offer takes another
            offered = offer_mask(log.candidates[contexts], log.n_actions)
            other = self.predicted.mean(axis=1, where=offered, keepdims=True)
            self.predicted = np.where(offered, self.predicted, other)
        # The cap trades a little bias for trees that do not chase single rows.
        weight = np.minimum(1 / propensities(task)[rows], np.cbrt(len(rows)))
        scores = self.predicted.copy()
        scores[np.arange(len(rows)), log.action[rows]] += weight * (log.reward - model.logged)[rows]
        self.actions = _shortlist(self.predicted)
        self.scores = scores[:, self.actions] - scores[:, self.actions].mean(axis=1, keepdims=True)
        if log.weight is not None:
            self.scores *= log.weight[rows, None]
        self.splits, self.above = self._splits(task.inputs.features[contexts])
        self.min_rows = max(MIN_LEAF_ROWS, MIN_LEAF_SHARE * len(rows))
        self.cost = SPLIT_COST * float(self.scores.std()) + 1e-6
        self._roots: dict[tuple[object, ...], int | None] = {}

    def fit(self, depth: int, without: int | None = None) -> Tree:
        """Return the best tree on all rows, or ``without`` those of one fold."""
        return Tree.of(self._grow(np.flatnonzero(self.fold != without), depth, (), without))

    def _grow(
        self, rows: np.ndarray, depth: int, met: tuple[Condition, ...], without: int | None
    ) -> Leaves:
        if (key := (without, met, min(depth, 2))) not in self._roots:
            self._roots[key] = self._root(rows, look_ahead=depth > 1) if depth else None
        if (split := self._roots[key]) is not None:
            leaves: Leaves = []
            for above in (False, True):
                side = rows[self.above[rows, split] == above]
                condition = Condition(*self.splits[split], above)
                leaves += self._grow(side, depth - 1, (*met, condition), without)
            if len({int(values.argmax()) for _, values in leaves}) > 1:
                return leaves
        # The other actions follow in order of their predicted rewards.
        values = self.predicted[rows].mean(axis=0)
        values[self.actions[self.scores[rows].sum(axis=0).argmax()]] = values.max() + 1e-3
        return [(met, values)]

    def _root(self, rows: np.ndarray, look_ahead: bool) -> int | None:
        """Return the first split of the best tree of depth 1 or 2, if any is worth its cost."""
        above, scores = self.above[rows], self.scores[rows]
        sums, size = above.T @ scores, above.sum(axis=0)
        sides = np.array([sums.max(axis=1), (scores.sum(axis=0) - sums).max(axis=1)])
        if look_ahead and len(size):
            best = np.full((4, len(size), len(size)), -np.inf)
            for column in scores.T:
                np.maximum(best, quadrant_sums(above, column), out=best)
            best[quadrant_sums(above, np.ones(len(rows), np.float32)) < self.min_rows] = -np.inf
            sides = np.maximum(sides, (best[::2] + best[1::2]).max(axis=2) - self.cost)
        total = sides.sum(axis=0) - self.cost
        total[np.minimum(size, len(rows) - size) < self.min_rows] = -np.inf
        return int(total.argmax()) if (total > scores.sum(axis=0).max()).any() else None

    def _splits(self, features: np.ndarray) -> tuple[list[tuple[int, float]], np.ndarray]:
        """List the thresholds, keeping those across which the scores differ most if need be."""
        splits, strength = [], []
        centred = self.scores - self.scores.mean(axis=0)
        for column, values in enumerate(features.T):
            cuts = np.unique(np.quantile(values, [0, *LEVELS], method="lower"))
            cuts = cuts[cuts < values.max()]
            above = (values > cuts[:, None]).astype(np.float32)
            share = above.mean(axis=1)
            splits += [(column, cut) for cut in cuts.tolist()]
            strength += list(((above @ centred) ** 2).sum(axis=1) / (share * (1 - share)))
        kept = [splits[k] for k in np.sort(np.argsort(strength, kind="stable")[-MAX_SPLITS:])]
        above = np.array([features[:, column] > cut for column, cut in kept], np.float32)
        return kept, above.reshape(len(kept), len(features)).T.copy()


def _shortlist(predicted: np.ndarray) -> np.ndarray:
    """Choose the actions that a leaf may take, each for what it adds to the best of the others."""
    if predicted.shape[1] <= MAX_ACTIONS:
        return np.arange(predicted.shape[1])
    chosen, best = list[int](), predicted.min(axis=1, keepdims=True)
    for _ in range(MAX_ACTIONS):
        gain = np.maximum(predicted, best).sum(axis=0)
        gain[chosen] = -np.inf
        chosen.append(int(gain.argmax()))
        best = np.maximum(best, predicted[:, chosen[-1:]])
    return np.sort(chosen)
