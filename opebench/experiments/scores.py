"""Statistics of estimators' errors. All estimators see the same logs, so differences are paired."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

CVAR_LEVEL = 0.7
WITHIN = (0.01, 0.05, 0.2)
"""The relative errors at which the leaderboard reads the error's CDF."""

EXACT = 1e-12
"""Squared errors below this share of the squared truth are rounding, and count as this."""


IDENTICAL = 1e-6
"""Results that differ by less than this share of their size differ only by rounding, and tie."""


def error_summary(errors: pd.Series[float], truth: float) -> dict[str, Any]:
    """Return the MSE and its two parts, bias² and variance, with standard errors over trials."""
    squared = errors**2
    return {
        "mse": squared.mean(),
        "mse_se": squared.sem(),
        "relative_mse": squared.mean() / truth**2 if truth else np.nan,
        "bias": errors.mean(),
        "bias_se": errors.sem(),
        "variance": errors.var(ddof=0),
        "variance_se": ((errors - errors.mean()) ** 2).sem(),
        "trials": len(errors),
    }


def against_best(errors: pd.Series[float], best: pd.Series[float], truth: float) -> dict[str, Any]:
    """Compare an estimator's errors with the best one's, trial by trial.

    ``best`` says that it has the same estimates. ``tied`` says that its MSE is within two standard
    errors of the best. Both the paired error and the best's own must allow that, since a single
    wild estimate makes the paired one as large as the gap.
    """
    excess, apart = (errors**2 - best**2).dropna(), (errors - best).dropna().abs()
    paired, own = np.array([excess.sem(), (best**2).sem()], float)
    if len(apart) and (apart <= IDENTICAL * (best + truth).abs().max()).all():
        return {"best": True, "tied": True, "gap": 0.0, "gap_se": 0 * paired}
    tied = bool(excess.mean() <= 2 * min(paired, own))
    return {"best": False, "tied": tied, "gap": excess.mean(), "gap_se": paired}


def coverage(bounds: Sequence[tuple[float, float]], truth: float) -> dict[str, Any]:
    """Return the share of intervals that hold the true value, and their mean width."""
    lower, upper = np.reshape(bounds, (-1, 2)).T
    covered, width = (
        pd.Series((lower <= truth) & (truth <= upper), dtype=float),
        pd.Series(upper - lower),
    )
    return {
        "coverage": covered.mean(),
        "coverage_se": covered.sem(),
        "width": width.mean(),
        "trials": len(bounds),
    }


def leaderboard(errors: Sequence[pd.DataFrame], truths: Sequence[float]) -> pd.DataFrame:
    """Rank estimators over cells, given each cell's (trials, estimators) errors.

    ``relative_mse`` is the geometric mean of an estimator's MSE over the cell's best, and
    ``worst`` the largest such ratio. ``versus_leader`` is the ratio to the first row, with its
    paired standard error by the delta method. The rest follows IEOE (Saito et al. 2021): ``cvar``
    is like ``relative_mse`` for the worst 30% of trials, ``within_*`` the CDF of the relative
    error, and ``au_cdf`` the area under the squared relative error's CDF up to 0.2², scaled to 1.
    """
    labels = [label for label in errors[0] if all(label in cell for cell in errors)]
    trials = [trial for trial in errors[0].index if all(trial in cell.index for cell in errors)]
    if not labels or not trials:
        return pd.DataFrame()
    scale = np.array([abs(truth) or 1 for truth in truths])[:, None, None]
    relative = np.abs([cell.loc[trials, labels] for cell in errors]) / scale
    squared = np.maximum(relative**2, EXACT)  # (cells, trials, estimators)
    mse = squared.mean(axis=1)
    tail = np.sort(squared, axis=1)[:, int(CVAR_LEVEL * len(trials)) :].mean(axis=1)
    ratio, tail_ratio = (each / each.min(axis=1, keepdims=True) for each in (mse, tail))
    overall = np.exp(np.log(ratio).mean(axis=0))
    influence = (squared / mse[:, None]).mean(axis=0)
    versus = overall / overall.min()
    board = {
        "estimator": labels,
        "relative_mse": overall,
        "versus_leader": versus,
        "versus_leader_se": versus
        * pd.DataFrame(influence - influence[:, [overall.argmin()]]).sem(),
        "worst": ratio.max(axis=0),
        "cvar": np.exp(np.log(tail_ratio).mean(axis=0)),
        **{f"within_{100 * x:g}": (relative <= x).mean(axis=(0, 1)) for x in WITHIN},
        "au_cdf": np.maximum(1 - squared / WITHIN[-1] ** 2, 0).mean(axis=(0, 1)),
    }
    return pd.DataFrame(board).sort_values("relative_mse", kind="stable", ignore_index=True)


def selection(estimates: Sequence[pd.DataFrame], truths: np.ndarray) -> list[dict[str, Any]]:
    """Score each estimator as a judge of targets, from their (trials, estimators) estimates.

    ``rank_correlation`` is Spearman's, 0 where the estimates all tie. ``regret`` is the true value
    lost by taking the target with the highest estimate, ties being broken at random.
    """
    rows = []
    tolerance = IDENTICAL * np.abs(truths).max()
    true_ranks = _centred_ranks(truths[None], tolerance)[0]
    for label in (label for label in estimates[0] if all(label in each for each in estimates)):
        values = pd.concat([each[label] for each in estimates], axis=1, ignore_index=True).dropna()
        ranks = pd.DataFrame(_centred_ranks(values.to_numpy(), tolerance))
        lengths = np.sqrt((ranks**2).sum(axis=1) * (true_ranks @ true_ranks))
        correlation = ((ranks @ true_ranks) / lengths).fillna(0)
        picked = values.ge(values.max(axis=1) - tolerance, axis=0)
        regret = (picked @ (truths.max() - truths)) / picked.sum(axis=1)
        rows.append(
            {
                "estimator": label,
                "targets": len(truths),
                "rank_correlation": correlation.mean(),
                "rank_correlation_se": correlation.sem(),
                "regret": regret.mean(),
                "regret_se": regret.sem(),
            }
        )
    return rows


def _centred_ranks(values: np.ndarray, tolerance: float) -> np.ndarray:
    """Rank each row around 0. Values within ``tolerance`` of each other tie."""
    ahead = values[:, :, None] - values[:, None, :]
    return np.asarray((np.sign(ahead) * (np.abs(ahead) > tolerance)).sum(axis=2) / 2)
