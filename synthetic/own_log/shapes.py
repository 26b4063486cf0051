"""Expected rewards of differing shapes, each fitted to a log and scored on rows that it never saw.

The first two are models that estimators use. The other two are outside all of those.
"""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from scipy.special import logit

from opebench.core.blocks import blocks
from opebench.core.sample import Prediction
from opebench.models.boosting import fit_trees
from opebench.models.flexible import MAX_ROWS
from opebench.models.reward import Scale
from opebench.models.row_weights import row_weights
from opebench.synthetic.own_log.kinds import SingleActions
from opebench.synthetic.own_log.noise import Noise
from opebench.synthetic.own_log.pairs import Pairs
from opebench.synthetic.own_log.thinning import redrawn

MIN_FRACTION, MAX_LOST = 1e-5, 3
_TREES = {"learning_rate": 0.3, "num_leaves": 16}
_RANDOM_TREES = {"learning_rate": 0.3, "num_leaves": 32, "extra_trees": True}


def fit_shapes(kind: SingleActions, pairs: Pairs, scale: Scale) -> dict[str, np.ndarray]:
    """Return by name each shape's log-odds at the pairs, on a ``scale`` of the rewards."""
    log, models, fitted = pairs.log, kind.models, kind.models.reward_models()
    usual = _log_odds(models.reward(), pairs, scale)
    shapes = {"evaluate's reward model": usual}
    if kernel := fitted.get("kernel"):  # without a context there is none
        shapes["a kernel model"] = _log_odds(kernel, pairs, scale)

    context, action = pairs.context, pairs.action
    fold, fraction = models.fold[context], scale.fraction(log.reward)
    start = float(logit(log.mean(fraction)))
    training = np.random.default_rng(models.seed).permutation(log.n)[:MAX_ROWS]
    weight = row_weights(log, fraction)[training]

    def grown(extra: list[np.ndarray], settings: dict[str, Any]) -> np.ndarray:
        def inputs(some: np.ndarray) -> np.ndarray:
            columns = kind.tree_inputs(context[some], action[some])
            return np.column_stack([*columns, *(each[some] for each in extra)])

        scores, rows = np.full(len(context), start, np.float32), inputs(training)
        for part in range(fold.max() + 1):
            held_out, members = fold[training] == part, np.flatnonzero(fold == part)
            if held_out.all() or not held_out.any():
                continue
            given = rows, fraction[training], np.full(len(rows), start), held_out
            trees = fit_trees(*given, "cross_entropy", kind.categorical, weight, **settings)
            for block in blocks(len(members), rows.shape[1]):
                scores[members[block]] += trees(inputs(members[block]))
        return scores

    shapes["boosted trees"] = grown([usual], _TREES)
    shapes["randomised trees"] = grown([], _RANDOM_TREES)
    lost = _lost_signals(kind, pairs, scale)
    return {name: each + next(lost) for name, each in shapes.items()}


def _lost_signals(kind: SingleActions, pairs: Pairs, scale: Scale) -> Iterator[np.ndarray]:
    """Yield draws of what a linear fit loses of the true log-odds, by a parametric bootstrap.

    A fit is flatter than the truth. Without these, a model of the simulated rewards would be shrunk
    twice, and look more biased than it is on the real log.
    """
    log, rng = pairs.log, np.random.default_rng(kind.models.seed)
    real = kind.linear_fit(log, np.arange(log.n))
    noise, truth = (
        Noise.of(log.reward, real.logged, None, log.weight),
        _log_odds(real, pairs, scale),
    )
    while True:
        again = redrawn(log, partial(noise.draw, real.logged, rng), rng)
        lost = truth - _log_odds(kind.linear_fit(*again), pairs, scale)
        yield (lost - lost[: log.n].mean()).clip(-MAX_LOST, MAX_LOST)


def _log_odds(model: Prediction, pairs: Pairs, scale: Scale) -> np.ndarray:
    fraction = scale.fraction(pairs.read(model.logged, model.table))
    return np.array(logit(fraction.clip(MIN_FRACTION, 1 - MIN_FRACTION)), np.float32)
