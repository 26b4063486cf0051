"""Each learner's settings on a graph. ``docs/graphs.md`` says how they were chosen."""

# ruff: noqa: C408

from collections.abc import Mapping

from opebench.core.method import Request
from opebench.policies.graph.tasks import SelfSelected
from opebench.policies.task import Task

TUNED: dict[str, dict[str, float]] = {
    "mgpolicy": dict(lr=0.3, decay=30, share=0.01, discount=0.995, cap=2, centre=0.5),
    "mgpolicy-no-mg": dict(lr=0.3, decay=21, share=0.01, discount=0.995, cap=2, centre=1),
    "mgpolicy-no-att": dict(lr=0.12, decay=6.9, share=0.03, discount=0.995, cap=2, centre=1),
    "mgpolicy-ce": dict(lr=0.3, decay=21, share=0.01, discount=0.995),
    "hgt": dict(lr=0.3, decay=12),
    "han": dict(lr=0.19, decay=12),
    "lightgcn": dict(lr=0.6, decay=2),
    "mcrec": dict(lr=0.3, decay=21),
    "bandit-mle": dict(lr=0.075, decay=21),
    "banditnet": dict(lr=0.019, decay=36, b=3),  # b's place in its grid: the log's mean reward
    "poem": dict(lr=0.019, decay=63, kappa=1, cap=20),
    "hucb": dict(alpha=0.3, lam=30, eta=1),
    "kgqr": dict(lr=0.19, decay=12, discount=0.05),
    "mgpolicy-bips": dict(lr=0.12, decay=6.9, share=0.1, discount=0.995, centre=1),
    "mgpolicy-uips": dict(lr=0.075, decay=21, share=0.03, discount=0.995, centre=0.5)
    | dict(gamma=1, eta1=0.5, eta2=100),
}
"""For rows that a logging policy chose."""

TUNED_SELF_SELECTED: dict[str, dict[str, float]] = {
    "mgpolicy": dict(lr=0.37, decay=0.6, share=0.3, discount=1, cap=5, centre=1),
    "hgt": dict(lr=0.55, decay=9.9),
    "han": dict(lr=0.55, decay=9.9),
    "lightgcn": dict(lr=0.6, decay=1),  # the search's choice was still rising in its last round
    "mcrec": dict(lr=0.37, decay=0.6),
    "kgqr": dict(lr=0.37, decay=0.6, discount=0.5),
    "bandit-mle": dict(lr=0.55, decay=9.9),
    "banditnet": dict(lr=0.82, decay=2.4, b=3),
    "poem": dict(lr=0.82, decay=2.4, kappa=3, cap=2),
    "hucb": dict(alpha=0.3, lam=30, eta=3),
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

    A like says far more against a whole catalogue than a reward does, so it needs less penalty.
    """
    if not isinstance(task, SelfSelected):
        return {}
    return {"decay": (0.3, 20.0)} | ({"lr": (0.3, 1.0)} if optimizer == "adagrad" else {})
