"""Any network of the zoo, or a user's, as a scorer of candidates."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn


class PairNetwork(nn.Module):
    """s(x, a) = f(x) · z(a), where f is the network, and z holds a candidate's features and item.

    The network runs once a decision. If candidates have only labels, this is the network itself.
    """

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, features: Tensor, user: Tensor, described: Tensor, item: Tensor) -> Tensor:
        weights, width = self.network(features, user), described.shape[2]
        shared = torch.einsum("cmf,cf->cm", described, weights[:, :width])
        own: Tensor = weights[:, width:].gather(1, item)
        return shared + own

    def parameter_groups(self, lr: float, penalty: float) -> Iterable[Any]:
        hook = getattr(self.network, "parameter_groups", None)
        return [{"params": self.parameters()}] if hook is None else hook(lr, penalty)
