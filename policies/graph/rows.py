"""Batches for a network on a graph: a share of every user's rows, scored at their own actions."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
lazy import torch

from opebench.core.blocks import read_only
from opebench.core.sample import Source
from opebench.datasets.graphs.graph import pair_level
from opebench.policies.batch import Batch, BatchData, Tensor
from opebench.policies.graph.tasks import SelfSelected
from opebench.policies.task import Task

MIN_BATCHES = 10
MAX_ROWS = 2**16


class RowBatchData(BatchData):
    """The rows whose `pair_level` lies within ``span``.

    These rows' edges are left out of message passing, since their rewards are being predicted.
    """

    has_all_scores = False
    scale_batches = 1

    def __init__(
        self,
        task: Task,
        span: tuple[float, float],
        rows: np.ndarray,
        columns: Mapping[str, np.ndarray],
    ) -> None:
        super().__init__(task, np.arange(task.log.n_contexts), rows=rows)
        self.span, self.columns = span, columns

    def batch(self, network: Any, source: Source, baseline: float, device: str) -> Batch:
        kept = self.cached("rows", lambda: self._rows(device))
        rows = {name: tensor.clone() for name, tensor in kept.items()}
        encoding = network.encode(self.span)
        state = network.state(encoding, rows["user"], rows["step"])
        action = rows["action"][:, None]
        if isinstance(self.task, SelfSelected) and network.has_correction:
            scores = network.dot_product(encoding, state, action)[:, 0]
        else:
            scores = network.value(encoding, state, rows["user"], action)[:, 0]
        return RowBatch(
            self, scores, source, baseline, network=network, encoding=encoding, state=state, **rows
        )

    def _rows(self, device: str) -> dict[str, Tensor]:
        return {
            k: torch.tensor(x[self.rows], device=device).long() for k, x in self.columns.items()
        }


@dataclass(frozen=True, eq=False, kw_only=True)
class RowBatch(Batch):
    """A batch for a learner that comes with its own graph network.

    ``scores`` has one entry a row. A user's rows, in order, are their trajectory.
    """

    network: Any
    encoding: Any
    state: Tensor
    user: Tensor
    action: Tensor
    step: Tensor
    """How many of the user's likes the state has seen."""

    time: Tensor
    """How many of the user's rows came before."""

    @property
    def next_step(self) -> Tensor:
        """``step``, once the row's own reward is seen."""
        return (self.step + (self.fraction > 0.5)).clamp(max=self.data.task.space.history.shape[1])

    def thinned(self, most: int) -> RowBatch:
        """Return a batch of about ``most`` evenly spaced rows of this one, for a costly term."""
        data, stride = self.data, self.data.log.n // most
        assert isinstance(data, RowBatchData)
        if stride < 2:
            return self
        # Successive steps of one network take different rows, so that all are used in turn.
        self.network.steps_taken += 1
        some = slice(self.network.steps_taken % stride, None, stride)
        part = data.cached(
            ("thinned", some),
            lambda: RowBatchData(data.task, data.span, data.rows[some], data.columns),
        )
        by_row = ("scores", "state", "user", "action", "step", "time")
        return replace(self, data=part, **{name: getattr(self, name)[some] for name in by_row})

    def at_logged(self, table: Tensor) -> Tensor:
        return table


def split_by_row(task: Task, size: int | None) -> list[BatchData]:
    """Split the rows into minibatches of about ``size``."""
    columns = _trajectories(task)
    level = pair_level(columns["user"], columns["action"])
    count = max(MIN_BATCHES if size is None else 2, -(-task.log.n // (size or MAX_ROWS)))
    spans = pairwise(np.linspace(0, 1, count + 1, dtype=np.float32).tolist())
    found = ((span, np.flatnonzero((span[0] <= level) & (level < span[1]))) for span in spans)
    return [RowBatchData(task, span, rows, columns) for span, rows in found if len(rows)]


def _trajectories(task: Task) -> dict[str, np.ndarray]:
    """Compute `RowBatch`'s columns for the whole log."""
    user, liked = task.inputs.user[task.log.context_index], task.fraction > 0.5
    by_user = pd.Series(liked).groupby(user)
    step = np.minimum(by_user.cumsum().to_numpy() - liked, task.space.history.shape[1])
    time = by_user.cumcount().to_numpy()
    columns = {"user": user, "action": task.log.action, "step": step, "time": time}
    return {name: read_only(column) for name, column in columns.items()}
