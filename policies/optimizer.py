"""Adam and AdaGrad, by torch's functions.

torch's classes do the same arithmetic. But on networks this small their bookkeeping is a fifth of
a step, and the first one that is built imports torch's compiler, which takes seconds.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.optim.adagrad import adagrad
from torch.optim.adam import adam


class Optimizer:
    """An optimizer holds the running sums of some groups of weights.

    Args:
        kind: "adam" or "adagrad".
        groups: Each has its ``params``, and may have its own ``lr`` and ``weight_decay``.
    """

    def __init__(
        self, kind: str, groups: Sequence[Mapping[str, Any]], lr: float, weight_decay: float
    ) -> None:
        self.kind = kind
        usual = {"lr": lr, "weight_decay": weight_decay, "maximize": False}
        self.groups = [usual | {k: x for k, x in each.items() if k != "params"} for each in groups]
        self.weights = [[x for x in each["params"] if x.requires_grad] for each in groups]
        self.state = [[self._start(x) for x in each] for each in self.weights]

    def step(self, loss: Tensor) -> None:
        """Move the weights that ``loss`` depends on down its gradient."""
        every = [x for each in self.weights for x in each]
        found = iter(torch.autograd.grad(loss, every, allow_unused=True))
        with torch.no_grad():
            for settings, state in zip(self.groups, self.state, strict=True):
                used = [
                    (weight, gradient.contiguous(), *sums)
                    for (weight, *sums), gradient in zip(state, found, strict=False)
                    if gradient is not None
                ]
                if used:
                    self._move(settings, *map(list, zip(*used, strict=True)))

    def _start(self, weight: Tensor) -> list[Tensor]:
        sums = [torch.zeros_like(weight) for _ in range(2 if self.kind == "adam" else 1)]
        device = weight.device if self.kind == "adam" else "cpu"
        return [weight, *sums, torch.zeros((), device=device)]

    def _move(self, settings: dict[str, Any], *lists: list[Tensor]) -> None:
        weights, gradients, *sums, steps = lists
        if self.kind == "adam":
            fixed: dict[str, Any] = {"beta1": 0.9, "beta2": 0.999, "eps": 1e-8, "amsgrad": False}
            adam(weights, gradients, sums[0], sums[1], [], steps, fused=True, **fixed, **settings)
        else:
            fused = weights[0].is_cpu or None  # few releases of torch can fuse it on a GPU
            adagrad(weights, gradients, sums[0], steps, fused, lr_decay=0, eps=1e-10, **settings)
