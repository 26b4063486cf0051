"""The zoo's torch modules. Each starts at, or very near, the uniform policy.

A network is any module that maps (features, user) to scores. It may also define these hooks:

- ``parameter_groups(lr, penalty)`` gives the optimiser's groups, if its weights differ in kind.
- ``scores_at_actions(features, user, actions)`` scores (contexts, m) actions without the others.
- ``split_log(task, size)``, a static method, makes the minibatches of a learner that is registered
  for this network alone.
- ``finish(task)`` fits whatever such a learner's steps do not, once the best round is chosen.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from opebench.core.blocks import blocks
from opebench.core.method import Request
from opebench.policies.ranker import from_catalogue
from opebench.policies.task import Inputs, Space

INITIAL_SCALE = 0.03
"""The standard deviation of a new embedding's entries."""
FEW_ACTIONS = 16
"""Fewer scores than this fill no vector register, so each action's are laid side by side."""
MAX_DENSE_ACTIONS, MAX_DENSE_ENTRIES = 512, 2**20


@dataclass(frozen=True, eq=False)
class Networks:
    """The mean of one or more modules' scores, as a scorer of NumPy inputs."""

    saved_as: ClassVar[str] = "networks"
    modules: nn.ModuleList
    specs: Sequence[str]
    device: str = "cpu"

    @classmethod
    def mean(cls, members: Sequence[Networks]) -> Networks:
        modules = nn.ModuleList(module for each in members for module in each.modules)
        return cls(modules, [name for each in members for name in each.specs], members[0].device)

    @classmethod
    def restored(
        cls, specs: Sequence[Request], space: Space, weights: Mapping[str, np.ndarray]
    ) -> Networks:
        """Build networks on the CPU, and give them the weights of `saved_fields`."""
        with torch.random.fork_rng(devices=[]):
            modules = nn.ModuleList(map(space.build, specs))
        modules.load_state_dict({name: torch.tensor(each) for name, each in weights.items()})
        return cls(modules.eval(), [spec.spelled_out for spec in specs])

    def saved_fields(self) -> dict[str, Any]:
        weights = {name: each.cpu().numpy() for name, each in self.modules.state_dict().items()}
        return {"specs": list(self.specs), "weights": weights}

    def __call__(self, inputs: Inputs) -> np.ndarray:
        return self._mean(list(self.modules), inputs)

    def at(self, inputs: Inputs, actions: np.ndarray) -> np.ndarray:
        """Score (contexts, m) actions, without the others if the modules can."""
        hooks: list[Any] = [getattr(module, "scores_at_actions", None) for module in self.modules]
        if not all(hooks):
            return from_catalogue(self, inputs, actions)
        asked = torch.tensor(actions, device=self.device)
        shares = blocks(len(inputs), actions.shape[1] * 8)
        return np.concatenate([self._mean(hooks, inputs[some], asked[some]) for some in shares])

    def _mean(self, functions: Sequence[Any], inputs: Inputs, *actions: Tensor) -> np.ndarray:
        with torch.no_grad():
            each = (score(*to_tensors(inputs, self.device), *actions) for score in functions)
            scores: Tensor = reduce(torch.add, each)
        return scores.div(len(functions)).contiguous().cpu().numpy()


def to_tensors(inputs: Inputs, device: str) -> tuple[Tensor, ...]:
    return tuple(torch.tensor(each, device=device) for each in inputs.arrays())


class Perceptron(nn.Module):
    """A linear map of the features, and of ``hidden`` rectifiers if there are any."""

    def __init__(self, space: Space, hidden: int) -> None:
        super().__init__()
        self.hidden = nn.Linear(space.n_features, hidden, bias=False) if hidden else None
        self.output = nn.Parameter(torch.zeros(space.n_features + hidden, space.n_actions))

    def forward(self, features: Tensor, user: Tensor) -> Tensor:
        parts = [features]
        if self.hidden is not None:
            parts.append((features @ self.hidden.weight.T).relu_())
        sizes = [each.shape[1] for each in parts]
        weights = self.output.split_with_sizes(sizes) if len(parts) > 1 else [self.output]
        pairs = zip(parts, weights, strict=True)
        if self.output.shape[1] >= FEW_ACTIONS:
            return reduce(torch.add, (x @ w for x, w in pairs))
        return reduce(torch.add, (w.T @ x.T for x, w in pairs)).T


class TwoTower(nn.Module):
    """s(u, a) = z_u · v_a + c_a, where each vector is a sum of embeddings."""

    action_features: Tensor
    history: Tensor
    liked: Tensor | None

    def __init__(self, space: Space, dim: int) -> None:
        super().__init__()
        # One extra user stands for all unknown users. It has no history and no id embedding.
        unknown = np.full((1, space.history.shape[1]), space.n_actions)
        history = torch.tensor(np.concatenate([space.history, unknown]))
        self.register_buffer("history", history, persistent=False)
        features = torch.tensor(space.action_features, dtype=torch.float32)
        self.register_buffer("action_features", features, persistent=False)
        self.register_buffer("liked", _liked_shares(history, space.n_actions), persistent=False)
        self.by_user = _embeddings(space.n_users + 1, dim)
        self.by_feature = _embeddings(space.n_features, dim)
        self.by_liked = _embeddings(space.n_actions + 1, dim)
        self.by_action = _embeddings(space.n_actions, dim + 1)
        self.by_action_feature = _embeddings(features.shape[1], dim + 1)

    def forward(self, features: Tensor, user: Tensor) -> Tensor:
        known = self.by_user.index_select(0, user) * (user < len(self.history) - 1)[:, None]
        if self.liked is None:
            liked = nn.functional.embedding_bag(
                self.history[user], self.by_liked, mode="mean", padding_idx=len(self.by_action)
            )
        else:
            liked = self.liked.index_select(0, user) @ self.by_liked
        # Scaled to about unit length, like an id, so that the penalty weighs on both alike.
        users = torch.addmm(
            known + liked, features, self.by_feature, alpha=len(self.by_feature) ** -0.5
        )
        actions = torch.addmm(self.by_action, self.action_features, self.by_action_feature)
        # The constant feature meets the actions' last entry, which is thus c_a.
        return torch.cat([users, features[:, :1]], dim=1) @ actions.T


def _liked_shares(history: Tensor, n_actions: int) -> Tensor | None:
    """Return the matrix that averages each user's liked actions, if that is the faster way."""
    if n_actions > MAX_DENSE_ACTIONS or len(history) * n_actions > MAX_DENSE_ENTRIES:
        return None
    counts = torch.zeros(len(history), n_actions + 1)
    counts.scatter_add_(1, history.long(), (history < n_actions).float())
    return counts / counts.sum(dim=1, keepdim=True).clamp(min=1)


def _embeddings(count: int, dim: int) -> nn.Parameter:
    return nn.Parameter(INITIAL_SCALE * torch.randn(count, dim))
