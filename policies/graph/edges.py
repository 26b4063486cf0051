"""Sums over a graph's edges, with no (edges, dimensions) tensor in either direction.

Two sparse products do all the work: one takes a dot product for each edge, and the other a
weighted sum for each node. Each is the other's gradient.
"""

import warnings
from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor, nn

HIDDEN = -1e30
"""The logit of an edge that is to get no attention."""


class WithConstants(nn.Module):
    """A module whose constant arrays follow it to its device, and are rebuilt, never saved."""

    def constants(self, **arrays: np.ndarray) -> None:
        for name, array in arrays.items():
            self.register_buffer(name, torch.tensor(array), persistent=False)


class Edges(WithConstants):
    """Edges from sources to targets, each repeated for every head.

    Node vectors are (nodes, heads × width) tensors. Edge values are in one flat tensor.
    """

    starts: Tensor
    source: Tensor
    target: Tensor
    label: Tensor
    starts_back: Tensor
    order_back: Tensor
    target_back: Tensor

    def __init__(self, matrix: sparse.csr_array, heads: int = 1) -> None:
        """``matrix`` is (targets, sources). Its entries become each edge's ``label``."""
        super().__init__()
        wide = sparse.csr_array(sparse.kron(matrix, sparse.eye_array(heads), format="csr"))
        wide.sort_indices()
        self.heads, self.shape = heads, wide.shape
        target = np.repeat(np.arange(wide.shape[0]), np.diff(wide.indptr))
        back = sparse.csr_array(
            (np.arange(wide.nnz), wide.indices, wide.indptr), wide.shape
        ).tocsc()
        indices = {
            "starts": wide.indptr,
            "source": wide.indices,
            "target": target,
            "starts_back": back.indptr,
            "order_back": back.data,
            "target_back": back.indices,
        }
        self.constants(**{name: each.astype(np.int32) for name, each in indices.items()})
        self.constants(label=wide.data.astype(np.float32))

    def dots(self, targets: Tensor, sources: Tensor) -> Tensor:
        """For each edge and head, the dot product of its two ends."""
        dots: Tensor = _Dots.apply(self, self._split(targets), self._split(sources))
        return dots

    def softmax(self, logits: Tensor) -> Tensor:
        """Over each target's edges. One whose edges are all `HIDDEN` gives no weight to any."""
        weights: Tensor = _Softmax.apply(self, logits)
        return weights

    def sums(self, weights: Tensor, sources: Tensor) -> Tensor:
        """For each target and head, the weighted sum of its sources."""
        sums: Tensor = _Sums.apply(self, weights, self._split(sources))
        return sums.view(-1, sources.shape[1])

    def _split(self, nodes: Tensor) -> Tensor:
        return nodes.reshape(-1, nodes.shape[1] // self.heads)

    def _dots(self, targets: Tensor, sources: Tensor) -> Tensor:
        with warnings.catch_warnings(action="ignore"):  # that sparse tensors are in beta
            zeros = targets.new_zeros(len(self.source))
            pattern = torch.sparse_csr_tensor(
                self.starts, self.source, zeros, self.shape, check_invariants=False
            )
            dots: Tensor = torch.sparse.sampled_addmm(pattern, targets, sources.T).values()
        return dots

    def _to_targets(self, weights: Tensor, sources: Tensor) -> Tensor:
        return weighted_sums(self.source, self.starts, weights, sources)

    def _to_sources(self, weights: Tensor, targets: Tensor) -> Tensor:
        weights = weights.index_select(0, self.order_back)
        return weighted_sums(self.target_back, self.starts_back, weights, targets)

    def _shared(self, values: Tensor, how: str, least: float) -> Tensor:
        """Reduce each target's values, and hand the result back to its edges."""
        reduced = torch.segment_reduce(values, how, offsets=self.starts, unsafe=True)
        return reduced.clamp_(min=least).index_select(0, self.target)


def weighted_sums(index: Tensor, starts: Tensor, weights: Tensor, vectors: Tensor) -> Tensor:
    """Multiply the CSR matrix (``weights``, ``index``, ``starts``) by vectors, with no gradient."""
    return nn.functional.embedding_bag(
        index,
        vectors.detach().contiguous(),
        starts,
        mode="sum",
        per_sample_weights=weights.detach().contiguous(),
        include_last_offset=True,
    )


class _Dots(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, edges: Edges, targets: Tensor, sources: Tensor) -> Tensor:
        ctx.edges = edges
        ctx.save_for_backward(targets, sources)
        return edges._dots(targets, sources)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[None, Tensor, Tensor]:
        targets, sources = ctx.saved_tensors
        return None, ctx.edges._to_targets(grad, sources), ctx.edges._to_sources(grad, targets)


class _Sums(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, edges: Edges, weights: Tensor, sources: Tensor) -> Tensor:
        ctx.edges = edges
        ctx.save_for_backward(weights, sources)
        return edges._to_targets(weights, sources)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[None, Tensor | None, Tensor]:
        weights, sources = ctx.saved_tensors
        by_weight = ctx.edges._dots(grad.contiguous(), sources) if ctx.needs_input_grad[1] else None
        return None, by_weight, ctx.edges._to_sources(weights, grad)


class _Softmax(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, edges: Edges, logits: Tensor) -> Tensor:
        weights = (logits - edges._shared(logits, "max", HIDDEN / 2)).exp_()
        weights /= edges._shared(weights, "sum", 1)
        ctx.edges = edges
        ctx.save_for_backward(weights)
        return weights

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[None, Tensor]:
        (weights,) = ctx.saved_tensors
        pull = grad * weights
        return None, pull.addcmul_(weights, ctx.edges._shared(pull, "sum", -torch.inf), value=-1)
