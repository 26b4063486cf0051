"""A simulation of one log under one target.

Its rows have the log's own contexts, actions and propensities, so the weights, and any flaw in the
logging model, are the real ones. Rewards are drawn again, around one of several fitted `shapes`
plus a `missed` effect.
"""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple, Self

import numpy as np
from scipy.optimize import brentq

from opebench.core.blocks import blocks
from opebench.core.errors import InputError
from opebench.core.sample import Sample
from opebench.models.reward import Scale
from opebench.models.row_weights import row_weights
from opebench.synthetic.own_log.kinds import kind_of
from opebench.synthetic.own_log.missed import Posterior, design_of, signals_of
from opebench.synthetic.own_log.noise import Noise
from opebench.synthetic.own_log.pairs import Pairs
from opebench.synthetic.own_log.shapes import fit_shapes
from opebench.synthetic.own_log.thinning import redrawn
from opebench.verdicts.audit import Audit

MIN_ROWS = 50


@dataclass(frozen=True, eq=False)
class Shape:
    """A fitted reward model, with what the log says of the effect that it missed."""

    name: str
    log_odds: np.ndarray
    """The model's prediction at each pair."""
    missed: Posterior


class Trial(NamedTuple):
    """What estimators see in one simulated log."""

    sample: Sample
    baseline: Sample | None
    baseline_excess: float
    """How far the baseline's true value in this trial exceeds `Simulation.baseline_value`."""


@dataclass(frozen=True, eq=False)
class Simulation:
    """The source of simulated logs, in all of which the target has the same true value."""

    audit: Audit
    real: Sample
    pairs: Pairs
    signals: np.ndarray
    """The (pairs, 3) values on which the missed effect depends."""
    scale: Scale
    shapes: list[Shape]
    noise: Noise
    baseline: Sample | None = None

    @classmethod
    def of(cls, audit: Audit, real: Sample, baseline: Sample | None = None) -> Self:
        """Fit a simulation to a log and a target, as `evaluate` has prepared them."""
        log = real.log
        if log.n < MIN_ROWS:
            raise InputError(
                f"a log needs {MIN_ROWS} {log.unit} to be simulated, and this has {log.n}"
            )
        if np.ptp(log.reward) == 0:
            raise InputError(f"every reward is {log.reward[0]:g}, so there is nothing to simulate")
        kind, scale = kind_of(audit.models), Scale.of(log.reward, centred=True)
        pairs = Pairs.of(real, kind.logged_actions, baseline)
        signals = signals_of(real, pairs)
        design, fraction = design_of(signals[: log.n]), scale.fraction(log.reward)
        weight = row_weights(log, fraction)
        shapes = [
            Shape(name, log_odds, Posterior.of(design, log_odds[: log.n], fraction, weight))
            for name, log_odds in fit_shapes(kind, pairs, scale).items()
        ]
        predicted = [scale.reward(x.log_odds[: log.n] + design @ x.missed.mean) for x in shapes]
        noise = Noise.of(log.reward, np.mean(predicted, axis=0), log.group, log.weight)
        return cls(audit, real, pairs, signals, scale, shapes, noise, baseline)

    @cached_property
    def value(self) -> float:
        """The target's true mean reward for a row: the mean of what the shapes make of it."""
        return float(self.pairs.shares @ self._usual_rewards)

    @cached_property
    def baseline_value(self) -> float:
        """The same for the baseline, or 0 without one. Each trial's own differs from it."""
        shares = self.pairs.baseline_shares
        return 0.0 if shares is None else float(shares @ self._usual_rewards)

    @property
    def _usual_rewards(self) -> np.ndarray:
        rewards = (self._reward(self._log_odds(each, each.missed.mean)) for each in self.shapes)
        return np.asarray(sum(rewards) / len(self.shapes))

    @property
    def resamples(self) -> bool:
        """Whether each trial draws the rows with replacement, so that no estimator gains by luck.

        Estimated propensities are balanced on the very rows that they were fitted to, and groups
        must stay whole. Such logs keep their rows.
        """
        return self.real.source == "logged" and self.real.group is None

    def expected_rewards(self, trial: int, rng: np.random.Generator) -> np.ndarray:
        """Draw one trial's expected reward at every pair. The trials take the shapes in turn."""
        shape = self.shapes[trial % len(self.shapes)]
        log_odds = self._log_odds(shape, shape.missed.draw(rng))
        # One true value for all trials lets one table pool them.
        shift = brentq(
            lambda shift: self.pairs.shares @ self._reward(log_odds + shift) - self.value, -99, 99
        )
        return self._reward(log_odds + shift)

    def draw(self, seed: int, trial: int) -> Trial:
        """Return what estimators see in one trial."""
        rng, real = np.random.default_rng([seed, trial]), self.real
        rows = np.sort(rng.integers(real.n, size=real.n)) if self.resamples else np.arange(real.n)
        expected = self.expected_rewards(trial, rng)
        log, rows = redrawn(real.log, partial(self.noise.draw, expected, rng), rng, rows)
        kind = kind_of(self.audit.models)
        models = kind.refitted(log, rows, int(rng.integers(2**31)))

        def on_log(sample: Sample) -> Sample:
            target = kind.target_on(sample.target, sample.target_prob, rows)
            return replace(sample, log=log, target=target, models=models, _cache={})

        if self.baseline is None or (shares := self.pairs.baseline_shares) is None:
            return Trial(on_log(real), None, 0.0)
        return Trial(on_log(real), on_log(self.baseline), shares @ expected - self.baseline_value)

    def _log_odds(self, shape: Shape, slopes: np.ndarray) -> np.ndarray:
        parts = blocks(len(self.signals), len(slopes))
        missed = np.concatenate([design_of(self.signals[part]) @ slopes for part in parts])
        return np.asarray(shape.log_odds + missed)

    def _reward(self, log_odds: np.ndarray) -> np.ndarray:
        lowest, *_, highest = self.noise.means.tolist()
        return np.asarray(self.scale.reward(log_odds.copy()).clip(lowest, highest))
