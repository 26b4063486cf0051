"""Running a weight rule where the network is, so that a step need not wait for a copy to the host.

A rule that keeps to the array API works on tensors as it does on arrays. Any other rule, such as a
plug-in that calls NumPy, runs on the host.
"""

import warnings
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

lazy import torch

from opebench.core.method import Method
from opebench.core.sample import Sample
from opebench.estimators.apply import rule_weights
from opebench.policies.batch import Batch, Tensor


@dataclass(frozen=True, eq=False)
class DeviceSample:
    """The vectors of a `Sample` that weight rules read, as float64 tensors on a batch's device."""

    batch: Batch
    target_prob: Tensor

    @property
    def n(self) -> int:
        return self.batch.data.log.n

    @cached_property
    def ratio(self) -> Tensor:
        return self.target_prob / self.propensity

    @property
    def propensity(self) -> Tensor:
        return self.batch.propensity.double()

    @property
    def reward(self) -> Tensor:
        return self.batch.constant("logged reward", lambda: self.batch.data.log.reward).double()

    @property
    def uncertainty(self) -> Tensor:
        return self.batch.constant("uncertainty", self.batch.data.uncertainty).double()


def batch_weights(
    rule: Method,
    batch: Batch,
    log_prob: Tensor,
    on_host: Callable[[], Sample],
    params: Mapping[str, Any],
) -> Tensor:
    """Return a rule's weight for each row of a batch, without gradients.

    A rule stays on the device if, on its first batch, it gave the host's weights there.

    Args:
        log_prob: The policy's log-probability of each row's action.
        on_host: Makes the batch's `Sample`, which copies the policy's probabilities to the host.
    """

    def from_host() -> Tensor:
        return batch.tensor(rule_weights(rule, on_host(), **params))

    def from_device() -> Tensor:
        weights: Tensor = rule.function(
            DeviceSample(batch, log_prob.detach().double().exp()), **params
        )
        return weights.to(log_prob.dtype)

    def agree() -> bool:
        expected = from_host()
        with suppress(Exception), warnings.catch_warnings(action="error"):
            return (found := from_device()).shape == expected.shape and torch.allclose(
                found, expected, rtol=1e-3
            )
        return False

    key = ("runs on the device", rule.function, repr(params))
    if is_host(log_prob) or not batch.data.task.cached(key, agree):
        return from_host()
    return from_device()


def is_host(tensor: Tensor) -> bool:
    """Say whether NumPy reads a tensor without a transfer."""
    return tensor.device.type == "cpu"
