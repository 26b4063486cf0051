"""MCRec (Hu et al. 2018): the paths between a user and an item, attended to from both ends."""

from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn

from opebench.datasets.graphs.graph import ITEM, USER, Graph
from opebench.datasets.graphs.metagraph import MetaGraph, Path
from opebench.policies.graph.attention import LevelRange
from opebench.policies.graph.edges import WithConstants
from opebench.policies.graph.network import Encoding, GraphNetwork, pick, with_unknown_user
from opebench.policies.graph.paths import user_to_item
from opebench.policies.task import Space

CHUNK_PAIRS = 2**13


class MCRec(GraphNetwork):
    def __init__(self, space: Space, dim: int, neighbours: int) -> None:
        graph = space.require_graph()
        paths = user_to_item(graph)
        super().__init__(space, [USER, *(step.end for path in paths for step in path)], dim)
        self._paths = [_Instances(graph, path, neighbours) for path in paths]
        self.paths = nn.ModuleList(self._paths)
        self.left, self.right = nn.Linear(dim, dim), nn.Linear(dim, dim, bias=False)
        # From each of the user, the item and the context: the attention's layer, and a gate.
        self.of_user, self.of_item = nn.Linear(dim, 2 * dim), nn.Linear(dim, 2 * dim)
        self.of_path, self.gates = nn.Linear(dim, dim), nn.Linear(dim, 2 * dim)
        self.attend = nn.Linear(dim, 1)
        self.mlp = nn.Sequential(nn.Linear(3 * dim, dim), nn.ReLU(), nn.Linear(dim, 1))

    def encode(self, hidden: LevelRange | None) -> Encoding:
        """A convolution of width 2 is worked out once for each end of each instance."""
        nodes = self.nodes()
        left, right = ({k: x(z) for k, z in nodes.items()} for x in (self.left, self.right))
        windows = tuple(path.windows(left, right) for path in self._paths)
        return Encoding(with_unknown_user(nodes[USER]), nodes[ITEM], windows)

    def value(
        self, encoding: Encoding, state: Tensor, user: Tensor, action: Tensor | None
    ) -> Tensor:
        plain = super().value(encoding, state, user, action)
        if action is None:
            action = torch.arange(len(encoding.items), device=user.device).expand(len(user), -1)
        row = torch.arange(len(user), device=user.device)[:, None].expand_as(action).flatten()
        size = len(row) if torch.is_grad_enabled() else CHUNK_PAIRS * (64 if row.is_cuda else 1)
        users = torch.cat([state, self.of_user(state)], 1)
        items = torch.cat([encoding.items, self.of_item(encoding.items)], 1)
        scores = [
            self._pairs(encoding, user[some], item, pick(users, some), pick(items, item))
            for some, item in torch.split(torch.stack([row, action.flatten()]), size, dim=1)
        ]
        return plain + torch.cat(scores).view_as(plain)

    def _pairs(self, encoding: Encoding, user: Tensor, item: Tensor, *ends: Tensor) -> Tensor:
        (z_user, ask_user, gate_user), (z_item, ask_item, gate_item) = (x.chunk(3, 1) for x in ends)
        paths = zip(self.paths, encoding.more, strict=True)
        by_path = torch.stack([path(windows, user, item) for path, windows in paths])
        weights = self.attend((self.of_path(by_path) + (ask_user + ask_item)).relu_()).softmax(0)
        context = (weights * by_path).sum(0)
        for_user, for_item = self.gates(context).chunk(2, 1)
        gated = [z_user * (gate_user + for_user).relu_(), z_item * (gate_item + for_item).relu_()]
        scores: Tensor = self.mlp(torch.cat([gated[0], context, gated[1]], 1))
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

    def windows(self, left: dict[str, Tensor], right: dict[str, Tensor]) -> Tensor:
        """Stack a row of zeros, each walk's max-pooled windows, and each last step's window."""
        if not self.walks.shape[1]:
            return right[ITEM][:0]
        nodes = list(zip(self.types, self.walks, strict=True))
        along = [
            pick(left[kind], node) + pick(right[after], following)
            for (kind, node), (after, following) in pairwise(nodes)
        ]
        last = pick(left[self.types[-1]], self.last.clamp(min=0)) + right[ITEM][:, None]
        pooled = torch.maximum(*along) if len(along) == 2 else along[0]
        return torch.cat([torch.zeros_like(last[0, :1]), pooled, last.flatten(0, 1)]).relu()

    def forward(self, windows: Tensor, user: Tensor, item: Tensor) -> Tensor:
        """(pairs, dim): the maximum over all windows of all instances between each pair."""
        count, k = self.walks.shape[1], self.last.shape[1]
        if not count:
            return windows.new_zeros(len(user), windows.shape[1])
        wanted = user[:, None] * self.width + self.last.index_select(0, item)
        walk = torch.searchsorted(self.keys, wanted).clamp_(max=len(self.keys) - 1)
        found = pick(self.keys, walk) == wanted
        if self.types[1] == ITEM:  # a walk through the item itself would give its reward away
            walk += (count - len(self.keys)) * (pick(self.walks[1], walk) == item[:, None])
            found &= pick(self.walks[1], walk) != item[:, None]
        step = count + item[:, None] * k + torch.arange(k, device=item.device)
        index = torch.cat([(walk + 1) * found, (step + 1) * found], 1)
        return nn.functional.embedding_bag(index, windows, mode="max", padding_idx=0)
