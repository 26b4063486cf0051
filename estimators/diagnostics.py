"""Whether a log can answer the question, in numbers and in plain words."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from opebench.core.actions import from_table
from opebench.core.blocks import softmax
from opebench.core.log import Log
from opebench.core.sample import Prediction, Sample

FEW_EFFECTIVE_ROWS = 100
CALIBRATION_EDGES = np.array([0, 0.001, 0.003, 0.01, 0.03, 0.1, 0.2, 0.4, 0.6, 0.8])


def weight_diagnostics(sample: Sample) -> dict[str, Any]:
    """Describe the importance weights, and warn of what they show."""
    ratio = sample.ratio
    counts, edges = np.histogram(np.log10(ratio[ratio > 0]), bins=40)
    found: dict[str, Any] = {
        "ess": effective_size(ratio),
        "mean_weight": float(ratio.mean()),
        "max_weight": float(ratio.max()),
        "pareto_k": pareto_k(ratio),
        "unsupported": unsupported_mass(sample),
        "histogram": {"log10_edges": edges.tolist(), "counts": counts.tolist()},
    }
    return found | {"warnings": list(_weight_warnings(sample, **found))}


def effective_size(ratio: np.ndarray) -> float:
    """(Σρ)² / Σρ²: how many on-policy rows would say as much."""
    return float(ratio.sum() ** 2 / (ratio @ ratio)) if ratio.any() else 0.0


def pareto_k(ratio: np.ndarray) -> float:
    """The shape of the weights' tail (Vehtari et al. 2024). Above 0.5, the variance is infinite.

    NaN where the tail has fewer than 5 distinct values, as under uniform logging.
    """
    size = int(np.ceil(min(len(ratio) / 5, 3 * np.sqrt(len(ratio)))))
    if size < 5:
        return np.nan
    cutoff, *largest = np.sort(np.partition(ratio, -size - 1)[-size - 1 :])
    tail = np.array([each - cutoff for each in largest if each > cutoff * (1 + 1e-5)])
    if len(np.unique(tail.round(9))) < 5:
        return np.nan
    size, points = len(tail), 30 + int(np.sqrt(len(tail)))
    spacing = 1 - np.sqrt(points / (np.arange(points) + 0.5))
    theta = 1 / tail[-1] + spacing / (3 * tail[int(size / 4 + 0.5) - 1])
    shapes = np.log1p(-np.outer(theta, tail)).mean(axis=1)
    likelihood = size * (np.log(-theta / shapes) - shapes - 1)
    shape = np.log1p(-(softmax(likelihood[None])[0] @ theta) * tail).mean()
    return float((size * shape + 5) / (size + 10))


def unsupported_mass(sample: Sample) -> float:
    """The target's probability of actions that logging never takes.

    Those are the ones with no propensity where all are logged, and else those that no row has.
    """
    log = sample.log
    if sample.target.policy is None:
        return np.nan
    if (logging := log.logging_probs) is not None:
        return float(
            sample.under_target(from_table(lambda contexts: logging(contexts) == 0)).mean()
        )
    unseen = np.bincount(log.action, minlength=log.n_actions) == 0
    if not unseen.any():
        return 0.0
    return float(
        sample.under_target(
            from_table(np.broadcast_to(unseen, (log.n_contexts, len(unseen))).__getitem__)
        ).mean()
    )


def calibration(log: Log, model: Prediction) -> dict[str, Any]:
    """Compare the logging model's probabilities with how often such actions were taken.

    ``error`` is the share of probability that lies in the wrong bins.
    """
    rows = np.random.default_rng(0).permutation(log.n)[: 2**22 // log.n_actions + 1]
    probs = model.table(log.context_index[rows])
    bins = np.searchsorted(CALIBRATION_EDGES, probs, side="right") - 1
    size = len(CALIBRATION_EDGES)
    cells = np.bincount(bins.ravel(), minlength=size)
    expected = np.bincount(bins.ravel(), probs.ravel(), size)
    observed = np.bincount(bins[np.arange(len(rows)), log.action[rows]], minlength=size)
    gap = np.abs(observed - expected)
    beyond_chance = (gap > 4 * np.sqrt(expected + 1)) & (gap > 0.2 * expected)
    return {
        "error": float(gap.sum() / 2 / len(rows)),
        "poor": bool(beyond_chance.any()),
        "predicted": (expected[cells > 0] / cells[cells > 0]).tolist(),
        "observed": (observed[cells > 0] / cells[cells > 0]).tolist(),
    }


def contradiction(log: Log) -> str | None:
    """Check logged propensities against the data. Over an action's rows, Σ 1/β should be n."""
    assert log.propensity is not None
    inverse = 1 / log.propensity
    totals, squares = (np.bincount(log.action, inverse**k, log.n_actions) for k in (1, 2))
    # Only an excess is proof: a shortfall may be rare rows that did not occur.
    excess = (totals - 1.1 * log.n) / np.sqrt(np.maximum(squares - totals**2 / log.n, log.n))
    if excess.max() > 5:
        action = int(excess.argmax())
        return (
            f"The propensities contradict the log: action {str(log.actions[action])!r} was taken "
            f"{totals[action] / log.n:.2g} times as often as they imply."
        )
    return None


def _weight_warnings(
    sample: Sample,
    ess: float,
    mean_weight: float,
    max_weight: float,
    pareto_k: float,
    unsupported: float,
    **_: Any,
) -> Iterator[str]:
    if ess == 0:
        yield "The target takes none of the logged actions, so the log says nothing about it."
        return
    if ess < FEW_EFFECTIVE_ROWS:
        yield f"The log says only as much about this target as {ess:.0f} of its own rows would."
    if unsupported > 0.005:
        yield (
            f"The target puts {unsupported:.1%} of its probability on actions that logging never "
            "took. The value is a guess for that part, and the interval allows it any reward."
        )
    supported = 1 - np.nan_to_num(unsupported)
    error = sample.ratio.std() / np.sqrt(sample.n)
    if mean_weight < supported - max(0.1, 3 * error):
        yield (
            f"The mean weight is {mean_weight:.2g}, where 1 is expected. Either logging rarely "
            "does what the target does, or the propensities are too high. It widens the interval."
        )
    elif mean_weight > 1 + max(0.1, 3 * error) or mean_weight > 3:
        yield f"The mean weight is {mean_weight:.2g}, where 1 is expected: a propensity is low."
    if (share := max_weight / mean_weight / sample.n) > 0.1 and sample.n > FEW_EFFECTIVE_ROWS:
        yield f"One row, of weight {max_weight:.3g}, carries {share:.0%} of all the weight."
    if pareto_k > min(0.7, 1 - 1 / np.log10(max(sample.n, 100))):
        yield (
            f"The weights have a heavy tail (Pareto k {pareto_k:.2f}), so standard errors are too "
            "small. Go by the interval."
        )
