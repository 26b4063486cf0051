"""Scoring a policy by how some users rank a whole catalogue."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from opebench.core.blocks import blocks
from opebench.policies.ranker import Linear, Ranker, top
from opebench.policies.task import Inputs, Policy
from opebench.synthetic.metrics import Metric, Scores
from opebench.synthetic.ranking import METRICS, metrics_of
from opebench.synthetic.scoring import finite_scores

CUTOFFS = (10, 5, 20, 40)
GROUPS = 4


@dataclass(frozen=True, eq=False)
class Catalogue:
    """Each of some users ranks every item that is not left out for them.

    Attributes:
        inputs: The users, each of whom has a positive.
        positives: (users, items): which items they like, of those that they rank.
        left_out: (users, items): which items they do not rank.
        history: Each user's number of training positives, by which they are grouped.
        seed: It breaks ties.
    """

    inputs: Inputs
    positives: sparse.csr_array
    left_out: sparse.csr_array
    history: np.ndarray
    seed: int

    def __call__(self, policy: Policy) -> Scores:
        values = self._by_user(policy, CUTOFFS)
        by_user = {
            Metric(name, k): values[CUTOFFS.index(k), METRICS.index(name)]
            for name, cutoffs in [("ndcg", CUTOFFS), ("map", sorted(CUTOFFS))]
            for k in cutoffs
        }
        count = len(self.inputs)
        sparsest = np.lexsort((np.random.default_rng(self.seed).random(count), self.history))
        for number, members in enumerate(np.array_split(sparsest, min(GROUPS, count))):
            by_user[Metric("ndcg", 10, f"group{number + 1}")] = by_user[Metric("ndcg", 10)][members]
        return Scores([(metric, float(each.mean())) for metric, each in by_user.items()])

    def ndcg(self, policy: Policy, k: int = 20) -> float:
        """Return the users' mean NDCG@k."""
        return float(self._by_user(policy, [k])[0, METRICS.index("ndcg")].mean())

    def best_single_order(self) -> Ranker:
        """Return the oracle that reads the positives, and gives every user the same order.

        It sorts the items by what each would add to the NDCG@10 of those who like it.
        """
        ideal = np.cumsum(1 / np.log2(np.arange(2, 12)))
        worth = 1 / ideal[self.positives.sum(axis=1).clip(1, 10) - 1] @ self.positives
        return Ranker(Linear(worth[:, None].astype(np.float32)))

    def single_order_note(self) -> str:
        """Say how much of the score needs no knowledge of the user."""
        scores = self(self.best_single_order()).by_label
        return (
            "The best single order for all users, which reads the test labels, has an NDCG@10 of "
            f"{scores['ndcg@10']:.3f} and an NDCG@20 of {scores['ndcg@20']:.3f} in the first "
            "trial. A perfect ranking has 1."
        )

    def _by_user(self, policy: Policy, cutoffs: Sequence[int]) -> np.ndarray:
        """Return (cutoffs, metrics, users) scores."""
        rng, width, parts = np.random.default_rng(self.seed), self.positives.shape[1], []
        for block in blocks(len(self.inputs), width):
            # Shuffling the columns breaks ties at random, for much less than a draw for each score.
            order = rng.permutation(width)
            scores = finite_scores(policy, self.inputs[block]).take(order, axis=1)
            user, item = self.left_out[block].nonzero()
            scores[user, np.argsort(order)[item]] = -np.inf
            best, positives = order[top(scores, max(cutoffs))], self.positives[block]
            ranked = np.take_along_axis(positives.toarray(), best, axis=1)
            total = positives.sum(axis=1)
            ideal = np.arange(ranked.shape[1]) < total[:, None]
            parts.append([metrics_of(ranked, ideal, total, k) for k in cutoffs])
        return np.concatenate(parts, axis=2)


def pair_table(user: np.ndarray, item: np.ndarray, shape: tuple[int, int]) -> sparse.csr_array:
    """Return the (users, items) table in which these pairs are True."""
    return sparse.csr_array((np.ones(len(user), bool), (user, item)), shape)
