"""MCRec (Hu et al. 2018): the paths between a user and an item, attended to from both ends."""

from functools import reduce
from itertools import batched, pairwise

import numpy as np
import torch
from torch import Tensor, nn

from opebench.datasets.graphs.graph import ITEM, USER, Graph
from opebench.datasets.graphs.metagraph import MetaGraph, Path
from opebench.policies.graph.attention import LevelRange, Nodes
from opebench.policies.graph.edges import WithConstants
from opebench.policies.graph.network import (
    Encoding,
    GraphNetwork,
    pick,
    shortlist_first,
    with_unknown_user,
)
from opebench.policies.graph.paths import user_to_item
from opebench.policies.task import Space

CHUNK_PAIRS = 2**13


class MCRec(GraphNetwork):
    """Adds a perceptron of the user, the item and the paths between them to their dot product.

    That is slow, so it ranks only the ``shortlist`` items of the highest dot products. With
    ``authors``, each gate is a softmax over the dimensions.
    """

    has_correction = True

    def __init__(
        self, space: Space, dim: int, neighbours: int, shortlist: int, authors: bool
    ) -> None:
        graph = space.require_graph()
        paths = user_to_item(graph)
        super().__init__(space, [USER, *(step.end for path in paths for step in path)], dim)
        self.shortlist, self.authors = shortlist, authors
        self.paths = nn.ModuleList(_Instances(graph, path, neighbours) for path in paths)
        self.left, self.right = nn.Linear(dim, dim), nn.Linear(dim, dim, bias=False)
        # From each of the user, the item and the context: the attention's layer, and a gate.
        self.of_user, self.of_item = nn.Linear(dim, 2 * dim), nn.Linear(dim, 2 * dim)
        self.of_path, self.gates = nn.Linear(dim, dim), nn.Linear(dim, 2 * dim)
        self.attend = nn.Linear(dim, 1)
        self.mlp = nn.Sequential(nn.Linear(3 * dim, dim), nn.ReLU(), nn.Linear(dim, 1))

    def encode(self, hidden: LevelRange | None) -> Encoding:
        """A convolution of width 2 is a sum of one map of each end, so each node gets both."""
        nodes = self.nodes()
        maps = tuple(side(z) for side in (self.left, self.right) for z in nodes.values())
        return Encoding(with_unknown_user(nodes[USER]), nodes[ITEM], maps)

    def value(
        self, encoding: Encoding, state: Tensor, user: Tensor, action: Tensor | None
    ) -> Tensor:
        plain = self.dot_product(encoding, state, action)
        if action is not None:
            return plain + self.correction(encoding, state, user, action)
        if self.training or not 0 < self.shortlist < plain.shape[1]:
            every = torch.arange(plain.shape[1], device=user.device).expand_as(plain)
            return plain + self.correction(encoding, state, user, every)
        best, chosen = plain.topk(self.shortlist)
        return shortlist_first(plain, chosen, best + self.correction(encoding, state, user, chosen))

    def correction(self, encoding: Encoding, state: Tensor, user: Tensor, action: Tensor) -> Tensor:
        row = torch.arange(len(user), device=user.device)[:, None].expand_as(action).flatten()
        size = len(row) if torch.is_grad_enabled() else CHUNK_PAIRS * (64 if row.is_cuda else 1)
        users = torch.cat([state, self.of_user(state)], 1)
        items = torch.cat([encoding.items, self.of_item(encoding.items)], 1)
        scores = [
            self._pairs(encoding, user[some], item, pick(users, some), pick(items, item))
            for some, item in torch.split(torch.stack([row, action.flatten()]), size, dim=1)
        ]
        return torch.cat(scores).view(action.shape)

    def _pairs(self, encoding: Encoding, user: Tensor, item: Tensor, *ends: Tensor) -> Tensor:
        (z_user, ask_user, gate_user), (z_item, ask_item, gate_item) = (x.chunk(3, 1) for x in ends)
        sides = batched(encoding.more, len(self.types), strict=True)
        left, right = (dict(zip(self.types, side, strict=True)) for side in sides)
        by_path = torch.stack([path(left, right, user, item) for path in self.paths])
        weights = self.attend((self.of_path(by_path) + (ask_user + ask_item)).relu_()).softmax(0)
        context = (weights * by_path).sum(0)
        for_user, for_item = self.gates(context).chunk(2, 1)
        gates = [(gate_user + for_user).relu_(), (gate_item + for_item).relu_()]
        gates = [each.softmax(1) for each in gates] if self.authors else gates
        scores: Tensor = self.mlp(torch.cat([z_user * gates[0], context, z_item * gates[1]], 1))
        return scores


class _Instances(WithConstants):
    """A meta-path's instances, met in the middle: walks from each user that stop one step short,
    and the nodes from which each item is that step away."""

    walks: Tensor
    keys: Tensor
    last: Tensor

    def __init__(self, graph: Graph, path: Path, k: int) -> None:
        super().__init__()
        self.types = [USER, *(step.end for step in path[:-1])]
        self.width = graph.sizes[self.types[-1]] + 1
        table = np.sort(graph.neighbours(MetaGraph.of(*path[:-1]), k), axis=1)
        user, end = np.nonzero(table >= 0)[0], table[table >= 0].astype(np.int64)
        walks = [np.tile(user, 2), np.tile(end, 2)]
        if len(path) == 3:  # keep a second walk, in case the first passes through the scored item
            between = graph.matrix(path[0])[user].multiply(graph.matrix(path[1].back())[end])
            walks.insert(1, between.indices[np.r_[between.indptr[:-1], between.indptr[1:] - 1]])
        if len(path) < 3 or self.types[1] != ITEM:
            walks = [each[: len(user)] for each in walks]
        keys = user * self.width + end
        last = graph.neighbours(path[-1].back(), max(1, k // 4)).astype(np.int64)
        self.constants(walks=np.array(walks, np.int64), keys=keys, last=last)

    def instances(self, user: Tensor, item: Tensor) -> tuple[Tensor, Tensor]:
        """Return (pairs, k) walks that may lead from each user to the item, and whether they do."""
        wanted = user[:, None] * self.width + self.last.index_select(0, item)
        walk = torch.searchsorted(self.keys, wanted).clamp_(max=len(self.keys) - 1)
        found = pick(self.keys, walk) == wanted
        if self.types[1] == ITEM:  # a walk through the item itself would give its reward away
            spare = self.walks.shape[1] - len(self.keys)
            walk += spare * (pick(self.walks[1], walk) == item[:, None])
            found &= pick(self.walks[1], walk) != item[:, None]
        return walk, found

    def forward(self, left: Nodes, right: Nodes, user: Tensor, item: Tensor) -> Tensor:
        """Return the (pairs, dim) maximum over all windows of all instances between each pair."""
        pooled = right[ITEM].new_zeros(len(user), right[ITEM].shape[1])
        if not len(self.keys):
            return pooled
        walk, found = self.instances(user, item)
        # Few pairs have an instance. Picking those out would make a training step wait for a GPU.
        some = slice(None) if self.training else found.any(1).nonzero()[:, 0]
        nodes = [*(pick(each, walk[some]) for each in self.walks), item[some, None]]
        windows = [
            pick(left[kind], node) + pick(right[after], following)
            for (kind, node), (after, following) in pairwise(
                zip([*self.types, ITEM], nodes, strict=True)
            )
        ]
        pooled[some] = (reduce(torch.maximum, windows).relu() * found[some, :, None]).amax(1)
        return pooled
