"""MGPolicy's simulator, after Ma et al. 2020: a classifier that fills in the rating matrix."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse
from scipy.special import expit
lazy import torch
lazy from torch import nn

from opebench.core.blocks import blocks
from opebench.core.errors import InputError
from opebench.datasets.graphs.graph import ITEM, LIKES, USER
from opebench.datasets.graphs.rated_graph import RatedGraph
lazy from opebench.policies.graph.edges import Edges
lazy from opebench.policies.trainer import reproducible

DIM, WIDTHS = 10, (100, 50)
LEAST_SHARE = 0.05
"""The threshold lets at least this share of held-out ratings through, whatever their precision."""

HELD_OUT = 0.1
"""The share of ratings that stops training and sets the threshold. As many again measure it."""

MIN_RATINGS = 100
BATCH_SHARE, EPOCHS, PATIENCE = 1 / 128, 30, 2


@dataclass(frozen=True, eq=False)
class Simulator:
    """Whether any user likes any item: their real rating if there is one, else the classifier's."""

    users: np.ndarray
    items: np.ndarray
    """These two are each node's share of the first layer, which is linear in its embedding."""

    layers: Sequence[tuple[np.ndarray, np.ndarray]]
    known: sparse.csr_array
    """(users, items): 1 for a real like, and -1 for any other real rating."""

    threshold: float = 0.0
    precision: float = np.nan
    """On ratings that neither trained it nor set its threshold."""

    def log_odds(self, user: np.ndarray, item: np.ndarray) -> np.ndarray:
        odds = np.empty(len(user), np.float32)
        for block in blocks(len(user), 2 * self.users.shape[1]):
            hidden = self.users[user[block]] + self.items[item[block]]
            for weights, bias in self.layers:
                hidden = np.maximum(hidden, 0, out=hidden) @ weights
                hidden += bias
            odds[block] = hidden[:, 0]
        return odds

    def likes(self, user: np.ndarray, item: np.ndarray) -> np.ndarray:
        real = self.known[user, item]
        return np.where(real == 0, self.log_odds(user, item) > self.threshold, real > 0)

    def row(self, user: int) -> np.ndarray:
        """`likes` for one user and every item."""
        count = len(self.items)
        liked = self.log_odds(np.full(count, user), np.arange(count)) > self.threshold
        own = slice(*self.known.indptr[user : user + 2])
        liked[self.known.indices[own]] = self.known.data[own] > 0
        return liked

    def __str__(self) -> str:
        return (
            f"The simulator's held-out precision is {self.precision:.1%}, "
            f"at a threshold of {expit(self.threshold):.3f}."
        )


def fit_simulator(data: RatedGraph, attributes: bool, wanted: float) -> Simulator:
    """Take the lowest threshold whose precision is as ``wanted``. No trial or seed has a say."""
    user, item, liked = data.ratings
    if len(user) < MIN_RATINGS:
        raise InputError(f"a simulator needs {MIN_RATINGS} ratings, and there are {len(user)}")
    order = np.random.default_rng(0).permutation(len(user))
    held, measured, train = np.split(order, [round(k * HELD_OUT * len(order)) for k in (1, 2)])
    shape = len(data.users), len(data.items)
    known = sparse.csr_array((np.where(liked, 1, -1).astype(np.int8), (user, item)), shape)
    model = Simulator(*_train(data, attributes, train, held), known)

    odds = model.log_odds(user[held], item[held])
    best_first = np.argsort(-odds)
    precision = liked[held][best_first].cumsum() / np.arange(1, len(held) + 1)
    passed = np.flatnonzero(precision >= wanted).max(initial=int(LEAST_SHARE * len(held)))
    threshold = float(odds[best_first[passed]])
    predicted = model.log_odds(user[measured], item[measured]) > threshold
    right = liked[measured][predicted].sum() / max(predicted.sum(), 1)
    return replace(model, threshold=threshold, precision=float(right))


def _train(
    data: RatedGraph, attributes: bool, train: np.ndarray, held: np.ndarray
) -> tuple[np.ndarray, np.ndarray, list[tuple[np.ndarray, np.ndarray]]]:
    user, item, liked = (torch.tensor(each) for each in data.ratings)
    with reproducible(0, "cpu"):
        bags = [Edges(_descriptions(data, kind, attributes)) for kind in (USER, ITEM)]
        tables = nn.ParameterList(0.01 * torch.randn(bag.shape[1], DIM) for bag in bags)
        sizes = zip((2 * DIM, *WIDTHS), (*WIDTHS, 1), strict=True)
        first, *later = layers = [nn.Linear(*pair) for pair in sizes]
        network = nn.Sequential(first, *(x for layer in later for x in (nn.ReLU(), layer)))
        optimizer = torch.optim.Adam([*tables, *network.parameters()], 0.005, fused=True)

        def embedded() -> list[torch.Tensor]:
            return [bag.sums(bag.label, table) for bag, table in zip(bags, tables, strict=True)]

        def loss(rows: torch.Tensor) -> torch.Tensor:
            ends = zip(embedded(), (user, item), strict=True)
            odds = network(torch.cat([z.index_select(0, node[rows]) for z, node in ends], 1))
            return nn.functional.binary_cross_entropy_with_logits(odds[:, 0], liked[rows].float())

        def array(tensor: torch.Tensor) -> np.ndarray:
            return tensor.detach().numpy().copy()

        losses: list[float] = []
        while len(losses) < EPOCHS and len(losses) - np.argmin(losses or 0) <= PATIENCE:
            shuffled = torch.tensor(train)[torch.randperm(len(train))]
            for rows in torch.split(shuffled, max(32, round(BATCH_SHARE * len(train)))):
                optimizer.zero_grad()
                torch.autograd.backward(loss(rows))
                optimizer.step()
            losses.append(loss(torch.tensor(held)).item())
            if losses[-1] == min(losses):
                (users, items), (left, right) = embedded(), first.weight.T.chunk(2)
                rest = [(array(layer.weight.T), array(layer.bias)) for layer in layers[1:]]
                best = array(users @ left + first.bias), array(items @ right), rest
    return best


def _descriptions(data: RatedGraph, kind: str, attributes: bool) -> sparse.csr_array:
    """(nodes, embeddings): a node's own id, and the mean of its neighbours in each relation."""
    graph = data.graph
    parts = [sparse.eye_array(graph.sizes[kind])]
    for step in graph.steps if attributes else ():
        if step.start == kind and step.relation != LIKES:
            matrix = graph.matrix(step)
            parts.append(sparse.diags_array(1 / np.maximum(matrix.sum(axis=1), 1)) @ matrix)
    return sparse.csr_array(sparse.hstack(parts, format="csr"))
