"""The settings of training. Each applies to all learners alike."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Literal

import numpy as np
from annotated_types import Ge, Interval

from opebench.core.settings import Positive
from opebench.policies.ranker import Ranker
from opebench.policies.task import Inputs, Task

OWN = ("policy", "lr", "decay", "average")
"""The settings that can also follow one learner's name, as in ``ce:lr=0.01``."""


@dataclass(frozen=True, kw_only=True)
class Training:
    policy: Annotated[
        str | None, "The network. By default two-tower for known users, else linear or mlp."
    ] = None
    lr: Annotated[Positive | None, "The learning rate. Searched by default."] = None
    optimizer: Annotated[
        Literal["auto", "adam", "adagrad"], "auto is AdaGrad on a graph, as in MGPolicy, else Adam."
    ] = "auto"
    tuned: Annotated[
        bool,
        "On a graph, take the settings that were tuned once, and search only the rest.",
    ] = True
    decay: Annotated[
        float | None,
        Interval(ge=0, le=1e12),
        "The L2 penalty, in rows' worth. Searched by default.",
    ] = None
    budget: Annotated[
        int, Interval(ge=1, le=10_000), "The configurations that each learner may try."
    ] = 8
    average: Annotated[
        int, Ge(1), "Average the scores of this many of the best configurations."
    ] = 1
    rounds: Annotated[
        int,
        Interval(ge=1, le=10**6),
        "The most rounds: a pass over the log, or as many as fit 10 steps.",
    ] = 30
    patience: Annotated[int, Ge(1), "Stop after this many rounds without a gain."] = 5
    race: Annotated[
        bool, "Drop a configuration early if it trails the best one so far. Never on a graph."
    ] = True
    batch: Annotated[
        int | None,
        Ge(1),
        "Contexts in a step, or rows for a graph network. Chosen by the log's size.",
    ] = None
    act: Annotated[
        Literal["greedy", "softmax"], "Whether a trained policy takes its best action, or samples."
    ] = "greedy"
    baseline: Annotated[
        float,
        Interval(ge=-1e12, le=1e12),
        "Taken off each reward. UIPS's code has 0.65 on KuaiRec.",
    ] = 0
    warmup: Annotated[
        Positive | None, "Train the first round by BIPS with this cap, as UIPS's code does."
    ] = None
    softmax: Annotated[
        Literal["full", "batch"],
        "Over all actions, or those of the batch's rows as in UIPS's code.",
    ] = "full"

    def optimizer_on(self, task: Task) -> str:
        usual = "adam" if task.space.graph is None else "adagrad"
        return usual if self.optimizer == "auto" else self.optimizer

    def is_tuned(self, task: Task) -> bool:
        """Whether the settings that were tuned once apply."""
        return self.tuned and task.space.graph is not None and self.optimizer != "adam"

    def ranker(self, scorer: Callable[[Inputs], np.ndarray]) -> Ranker:
        """The policy that acts on trained scores."""
        return Ranker(scorer, tau=float(self.act == "softmax"))
