"""Each learner's settings on a graph. ``docs/graphs.md`` says how they were chosen."""

# ruff: noqa: C408

from collections.abc import Mapping

from opebench.core.method import Request
from opebench.policies.graph.tasks import SelfSelected
from opebench.policies.task import Task

TUNED: dict[str, dict[str, float]] = {
    "mgpolicy": dict(lr=0.22, decay=12, share=0.3, discount=0.995, cap=10, centre=0.5),
    "mgpolicy-no-mg": dict(lr=0.43, decay=32, share=0.1, discount=1, cap=2, centre=0.5),
    "hgt": dict(lr=0.22, decay=12),
    "han": dict(lr=0.43, decay=32),
    "mcrec": dict(lr=0.43, decay=32),
    "bandit-mle": dict(lr=0.11, decay=20),
    "banditnet": dict(lr=0.056, decay=7.6, b=1),  # b is given by its place in the grid
    "poem": dict(lr=0.11, decay=20, kappa=0.1, cap=10),
    "hucb": dict(alpha=0, lam=30, eta=3),
    "kgqr": dict(lr=0.22, decay=12, discount=0.05),
    "lightgcn": dict(lr=0.22, decay=12),
}
"""For rows that a logging policy chose: the choices in ``paper_figs/mgpolicy-tuning.md``."""

TUNED_SELF_SELECTED: dict[str, dict[str, float]] = {
    "mgpolicy": dict(lr=0.35, decay=0.51, share=0.03, discount=0.995, cap=1, centre=1),
    "mgpolicy-no-mg": dict(lr=0.47, decay=4.1, share=0.01, discount=1, cap=5, centre=1),
    "hgt": dict(lr=0.86, decay=12),
    "han": dict(lr=0.86, decay=12),
    "mcrec": dict(lr=0.86, decay=12),
    "bandit-mle": dict(lr=0.47, decay=4.1),
    "banditnet": dict(lr=0.64, decay=1.4, b=2),
    "poem": dict(lr=0.35, decay=0.51, kappa=3, cap=1),
    "hucb": dict(alpha=0, lam=30, eta=3),
    "kgqr": dict(lr=0.35, decay=0.51, discount=0.2),
    "lightgcn": dict(lr=0.64, decay=1.4),
}
"""For ratings that users chose to give: the choices in ``paper_figs/mgpolicy-tuning-real.md``."""


def tuned_settings(learner: Request, task: Task) -> Mapping[str, float]:
    """Return what a learner need not search for. A form of mgpolicy may take mgpolicy's."""
    tuned = TUNED_SELF_SELECTED if isinstance(task, SelfSelected) else TUNED
    return tuned.get(learner.method.name) or tuned.get(
        str(learner.method.network).split(":")[0], {}
    )


def searched_ranges(optimizer: str, task: Task) -> dict[str, tuple[float, float]]:
    """Return the ranges that differ from the usual ones.

    On a graph they are narrow, so that a few configurations cover them. A like says far more
    against a whole catalogue than a reward does, so it needs less penalty.
    """
    if task.space.graph is None:
        return {}
    chose = isinstance(task, SelfSelected)
    rates = {"lr": (0.3, 1.0) if chose else (0.04, 0.6)} if optimizer == "adagrad" else {}
    return {"decay": (0.3, 20.0) if chose else (6.0, 40.0), **rates}
