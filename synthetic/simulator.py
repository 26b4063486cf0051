"""A simulator of personal tastes, which fills in a rating matrix."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse
lazy from sklearn.preprocessing import normalize
lazy from sklearn.utils.extmath import randomized_svd

from opebench.core.blocks import blocks
from opebench.core.errors import InputError
from opebench.datasets.graphs.graph import ITEM, LIKES, USER, Graph
from opebench.datasets.graphs.rated_graph import RatedGraph
from opebench.datasets.ratings import Feedback

TASTES = 5
"""The number of dimensions in which users' tastes differ."""

APPEAL = 0.5
"""The standard deviation of the items' appeal to everyone. That of personal taste is 1."""

LIKED_SHARE, LEAST_SHARE = 0.05, 0.005
"""The share of all pairs that are liked: by default, and at any precision."""

HELD_OUT = 0.1
"""The share of ratings that may set the threshold. As many again measure its precision."""

MIN_RATINGS, SAMPLED_PAIRS = 100, 100_000


@dataclass(frozen=True, eq=False)
class Simulator:
    """A simulator says whether any user likes any item.

    A real rating keeps its label. Any other pair is liked if its affinity passes a threshold.
    """

    users: np.ndarray
    items: np.ndarray
    """These two have a vector for each node. A pair's affinity is their dot product."""

    known: sparse.csr_array
    """(users, items): 1 for a real like, and -1 for any other real rating."""

    threshold: float = 0.0
    precision: float = np.nan
    """It is measured on ratings that neither fitted the vectors nor set the threshold."""

    def affinity(self, user: np.ndarray, item: np.ndarray) -> np.ndarray:
        """Return the affinity of each pair of a user and an item."""
        shares = blocks(len(user), self.users.shape[1])
        return np.concatenate([np.vecdot(self.users[user[k]], self.items[item[k]]) for k in shares])

    def likes(self, user: np.ndarray, item: np.ndarray) -> np.ndarray:
        """Say whether each user likes the item that is paired with them."""
        real = self.known[user, item]
        return np.where(real == 0, self.affinity(user, item) > self.threshold, real > 0)

    def table(self, users: np.ndarray) -> sparse.csr_array:
        """Return `likes` for some users and every item."""
        rows = []
        for block in blocks(len(users), len(self.items)):
            real = self.known[users[block]].toarray()
            simulated = self.users[users[block]] @ self.items.T > self.threshold
            rows.append(sparse.csr_array(np.where(real == 0, simulated, real > 0)))
        return sparse.csr_array(sparse.vstack(rows, format="csr"))


def fit_simulator(data: RatedGraph, attributes: bool, precision: float | None) -> Simulator:
    """Fit a simulator to a data set. No trial or seed has a say.

    Args:
        attributes: Whether tastes follow from the graph's side relations too.
        precision: Take the lowest threshold that is this precise on held-out ratings. Without it,
            the threshold is the one that `LIKED_SHARE` of all pairs pass.
    """
    user, item, liked = data.ratings
    if len(user) < MIN_RATINGS:
        raise InputError(f"a simulator needs {MIN_RATINGS} ratings, and there are {len(user)}")
    rng, shape = np.random.default_rng(0), (len(data.users), len(data.items))
    ends = [round(k * HELD_OUT * len(user)) for k in (1, 2)]
    held, measured, fitted = np.split(rng.permutation(len(user)), ends)
    known = sparse.csr_array((np.where(liked, 1, -1).astype(np.int8), (user, item)), shape)
    model = Simulator(*_vectors(data.ratings.where(fitted), data.graph, attributes, rng), known)

    typical = model.affinity(*rng.integers(shape, size=(SAMPLED_PAIRS, 2)).T)
    threshold, highest = np.quantile(typical, [1 - LIKED_SHARE, 1 - LEAST_SHARE])
    if precision is not None:
        affinity = model.affinity(user[held], item[held])
        order = np.argsort(-affinity)
        reached = liked[held][order].cumsum() / np.arange(1, len(held) + 1)
        threshold = affinity[order][reached >= precision].min(initial=highest)
    predicted = model.affinity(user[measured], item[measured]) > threshold
    right = liked[measured][predicted].sum() / max(predicted.sum(), 1)
    return replace(model, threshold=float(threshold), precision=float(right))


def _vectors(
    ratings: Feedback, graph: Graph, attributes: bool, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return users' and items' vectors: the leading singular vectors of the likes, and an appeal.

    Tastes are centred and have one length, so that no item suits everybody's.
    """
    user, item, liked = ratings
    shape = graph.sizes[USER], graph.sizes[ITEM]
    likes = sparse.csr_array((liked.astype(np.float64), (user, item)), shape)
    by_user, by_item = np.bincount(user, liked, shape[0]), np.bincount(item, liked, shape[1])
    # Adding the mean degree keeps small, isolated communities from taking the leading vectors.
    rows, columns = (sparse.diags_array((x + x.mean() + 1) ** -0.5) for x in (by_user, by_item))
    left, _, right = randomized_svd(rows @ likes @ columns, min(TASTES + 1, *shape), random_state=0)

    def tastes(kind: str, vectors: np.ndarray) -> np.ndarray:
        # The first vector follows the degrees. The noise gives a node without likes a direction.
        own = normalize(vectors[:, 1:] + 1e-9 * rng.normal(size=vectors[:, 1:].shape))
        own = own + _shared(graph, kind, own) if attributes else own
        return np.asarray(normalize(own - own.mean(axis=0)))

    rate = (by_item + 5 * liked.mean()) / (np.bincount(item, minlength=shape[1]) + 5)
    appeal = APPEAL * (rate - rate.mean()) / (rate.std() or 1)
    users = np.column_stack([tastes(USER, left) * TASTES**0.5, np.ones(shape[0])])
    return users, np.column_stack([tastes(ITEM, right.T), appeal])


def _shared(graph: Graph, kind: str, tastes: np.ndarray) -> np.ndarray:
    """Return the direction of the mean taste of the nodes that share each node's attributes."""
    total = np.zeros_like(tastes)
    for step in graph.steps:
        if step.start == kind and step.relation != LIKES:
            there, back = (normalize(graph.matrix(x), "l1") for x in (step, step.back()))
            total += there @ (tastes if step.end == kind else back @ tastes)
    return np.asarray(normalize(total))
