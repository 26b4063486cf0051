"""The logging policy's density, estimated from a log of continuous actions.

It assumes no family of distributions. It is a mixture of two histograms whose bars depend on the
context. One is of the action itself, which suits limits and modes that stay in place. The other is
of the action less its predicted mean, over its predicted spread, which suits a shape that moves.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from scipy.special import ndtr, ndtri

from opebench.core.actions import ActionFn, Actions, from_table
from opebench.core.amounts import amount
from opebench.core.blocks import Index
from opebench.core.continuous import ContinuousLog
from opebench.core.log import Log
from opebench.models.continuous.regression import Rows, knots_of, ramps, regress_on_context
from opebench.models.logging import LoggingModel

RANGES = 10
"""The context decides the probabilities of this many ranges. Within one, all contexts are alike."""
MIN_BAR_ROWS = 8


class Standardised(NamedTuple):
    """The logged action's mean and standard deviation in each context."""

    location: np.ndarray
    scale: np.ndarray

    def score(self, contexts: np.ndarray, action: np.ndarray) -> np.ndarray:
        return np.asarray((action - self.location[contexts]) / self.scale[contexts])


def standardise(rows: Rows) -> Standardised:
    """Predict the mean and the spread of the actions that are no atoms."""
    log, contexts = rows.log, rows.contexts
    action = log.action[rows.sample]
    weight = rows.weight * ~log.is_atom(action)

    def fit(outcome: np.ndarray, weight: np.ndarray) -> Standardised:
        location = regress_on_context(rows, outcome, weight, trees=True)
        size = np.abs(outcome - location[contexts]) + 1e-6 * outcome.std()
        size = np.log(size + 0.1 * np.median(size[weight > 0]))
        scale = np.exp(regress_on_context(rows, size, weight, trees=False))
        scale = scale.clip(*np.quantile(scale, [0.001, 0.999]))
        squares = Standardised(location, scale).score(contexts, outcome) ** 2
        return Standardised(location, scale * np.sqrt(np.average(squares, weights=weight) + 1e-12))

    # Prices that span orders of magnitude vary in proportion to their level.
    if action.min() > 0 and np.mean((action - action.mean()) ** 3) > 1.5 * action.std() ** 3:
        location, scale = fit(np.log(action), weight)
        found = Standardised(np.exp(location), np.exp(location) * scale)
    else:
        found = fit(action, weight)
    return found._replace(scale=np.maximum(found.scale, log.spacing))


@dataclass(frozen=True, eq=False)
class Ranges:
    """Ranges that hold about equal shares of a log's actions. Each atom counts as one more."""

    numbers: ContinuousLog
    edges: np.ndarray

    @classmethod
    def of(cls, log: ContinuousLog, count: int) -> Self:
        spread_out = log.action[~log.is_atom(log.action)]
        inner = np.quantile(spread_out, np.arange(1, count) / count, method="lower")
        return cls(log, np.unique([*log.bounds, *(inner + log.spacing / 2)]))

    @cached_property
    def log(self) -> Log:
        """The log whose action is the range."""
        ends = zip(self.edges[:-1], self.edges[1:], strict=True)
        labels = [f"{amount(low)} to {amount(high)}" for low, high in ends]
        labels += [amount(each) for each in self.numbers.atoms]
        return self.numbers.labelled(self.index(self.numbers.action), pd.Index(labels))

    @property
    def widths(self) -> np.ndarray:
        """The factors that turn a density into the probability of a range. An atom's is 1."""
        return np.append(np.diff(self.edges), np.ones(len(self.numbers.atoms)))

    def index(self, actions: np.ndarray) -> np.ndarray:
        """Return the range of each of some actions."""
        place = np.searchsorted(self.edges[1:-1], actions)
        return _with_atoms(self.numbers, actions, place, len(self.edges) - 1)

    def density(self, probs: ActionFn) -> ActionFn:
        """Spread the probability of each range evenly over it."""

        def density(contexts: Index, actions: Actions | None = None, /) -> np.ndarray:
            assert actions is not None
            place = self.index(actions)
            return np.asarray(probs(contexts, place) / self.widths[place])

        return density


def fit_density(rows: Rows, usual: Standardised) -> ActionFn:
    """Return the mixture of the two histograms that best predicts held-out rows."""
    log = rows.log
    location = (usual.location - usual.location.mean()) / log.action.std()
    summaries = (location, np.log(usual.scale))
    curves = np.hstack([ramps(each, knots_of(each[rows.contexts], 6)) for each in summaries])
    features = np.hstack([rows.features, curves - curves.mean(axis=0)], dtype=np.float32)
    fixed = Standardised(np.zeros(log.n_contexts), np.ones(log.n_contexts))
    if not rows.variables:
        return _histogram(rows, fixed, rows.features)
    first, second = (_histogram(rows, each, features) for each in (fixed, usual))
    fitted = rows.contexts, log.action[rows.sample, None]
    shares = np.linspace(0, 1, 21)
    mixed = first(*fitted) * shares + second(*fitted) * (1 - shares)
    share = shares[np.argmax(rows.weight @ np.log(mixed + 1e-300))]

    def density(contexts: Index, actions: Actions | None = None, /) -> np.ndarray:
        parts = ((share, first), (1 - share, second))
        return np.asarray(sum(k * each(contexts, actions) for k, each in parts if k))

    return density


def _histogram(rows: Rows, usual: Standardised, features: np.ndarray) -> ActionFn:
    """Fit a softmax over a few ranges of the standardised action, and share each among its bars."""
    log, every = rows.log, np.arange(rows.log.n_contexts)
    # Rounded actions are spread over what was rounded to them.
    jitter = log.spacing * np.random.default_rng(rows.seed).uniform(-0.5, 0.5, log.n)
    score = usual.score(log.context_index, log.action + jitter)
    kept = score[is_kept := ~log.is_atom(log.action)]
    # Bars of even width in normal scores resolve the tails, where the weights are largest.
    reach = -ndtri(min(MIN_BAR_ROWS / len(kept), 0.3))
    levels = ndtr(np.linspace(-reach, reach, round(1.5 * len(kept) ** (1 / 3))))
    edges = np.unique(np.quantile(kept, [0, *levels, 1]))
    bar = np.searchsorted(edges[1:-1], score)
    own = is_kept if log.weight is None else is_kept * log.weight
    mass = np.bincount(bar, own, len(edges) - 1) + 1e-3
    count = int(np.clip(len(kept) // 100, 2, RANGES))
    range_of = pd.factorize(((mass.cumsum() - mass / 2) / mass.sum() * count).astype(int))[0]
    height = mass / np.bincount(range_of, mass)[range_of] / np.diff(edges)

    count = range_of[-1] + 1
    labels = pd.RangeIndex(count + len(log.atoms))
    ranges = log.labelled(_with_atoms(log, log.action, range_of[bar], count), labels)
    model = LoggingModel(ranges, features, ranges, features, rows.fold, None, rows.seed)
    probs = from_table(model.table)

    def density(contexts: Index, actions: Actions | None = None, /) -> np.ndarray:
        assert actions is not None
        ids = every[contexts, None]
        bar = np.searchsorted(edges[1:-1], usual.score(ids, actions))
        within = np.where(log.is_atom(actions), 1, height[bar] / usual.scale[ids])
        return np.asarray(probs(contexts, _with_atoms(log, actions, range_of[bar], count)) * within)

    return density


def _with_atoms(
    log: ContinuousLog, actions: np.ndarray, place: np.ndarray, count: int
) -> np.ndarray:
    """Give the actions that are atoms the places after ``count`` ranges."""
    return np.where(log.is_atom(actions), count + np.searchsorted(log.atoms, actions), place)
