"""The pairs of a context and an action at which a simulation needs the expected reward."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from opebench.core.actions import ActionFn, Actions, pick
from opebench.core.blocks import blocks, quantile_actions
from opebench.core.errors import InputError
from opebench.core.log import Log
from opebench.core.sample import Sample

MAX_TARGET_PAIRS, MIN_ACTIONS = 2**17, 4
"""Past this many pairs, a stratified sample of each context's actions stands for the target."""


@dataclass(frozen=True, eq=False)
class Pairs:
    """A log's own rows, followed by the actions of the target and any baseline in each context."""

    log: Log
    actions: Actions
    """These are (contexts, m). A policy that is known only on the logged actions adds none."""
    shares: np.ndarray
    """Each pair's share of the target's value. They sum to 1."""
    baseline_shares: np.ndarray | None = None

    @classmethod
    def of(cls, sample: Sample, baseline: Sample | None = None) -> Self:
        """List the pairs of one log, its target and any baseline."""
        own, actions, mass = _support(sample)
        if baseline is None:
            return cls(sample.log, actions, np.append(own, mass))
        its_own, its_actions, its_mass = _support(baseline)
        shares = np.append(own, np.hstack([mass, 0 * its_mass]))
        its_shares = np.append(its_own, np.hstack([0 * mass, its_mass]))
        return cls(sample.log, np.hstack([actions, its_actions]), shares, its_shares)

    @property
    def context(self) -> np.ndarray:
        """The index of each pair's context."""
        contexts = np.arange(self.log.n_contexts).repeat(self.actions.shape[1])
        return np.append(self.log.context_index, contexts)

    @property
    def action(self) -> np.ndarray:
        """The index of each pair's action."""
        return np.append(self.log.action, self.actions)

    def read(self, logged: np.ndarray, table: ActionFn | None) -> np.ndarray:
        """Return a function's value at each pair, given its values at the log's own rows."""
        if table is None or not self.actions.size:
            return logged
        parts = blocks(self.log.n_contexts, self.log.n_actions)
        return np.concatenate([logged, *(table(x, self.actions[x]).ravel() for x in parts)])


def _support(sample: Sample) -> tuple[np.ndarray, Actions, np.ndarray]:
    """Return the rows' shares of a target's value, its (contexts, m) actions, and their shares."""
    log = sample.log
    weight = np.ones(log.n) if log.weight is None else log.weight
    if sample.target.policy is None:
        if not (mass := sample.ratio * weight).any():
            raise InputError("the target takes none of the logged actions")
        none = np.empty((log.n_contexts, 0), int)
        return mass / mass.sum(), none, none
    most = max(MIN_ACTIONS, MAX_TARGET_PAIRS // log.n_contexts)
    rng = np.random.default_rng(sample.models.seed)
    parts = [
        _at_most(*sample.policy.support(block), most, rng)
        for block in blocks(log.n_contexts, log.n_actions)
    ]
    actions, probs = map(np.concatenate, zip(*parts, strict=True))
    mass = probs * np.bincount(log.context_index, weight, log.n_contexts)[:, None]
    return np.zeros(log.n), actions, mass / mass.sum()


def _at_most(
    actions: Actions | None, probs: np.ndarray, most: int, rng: np.random.Generator
) -> tuple[Actions, np.ndarray]:
    """Cut a block of a policy's support down to ``most`` actions for each context."""
    count, width = probs.shape
    if actions is None:
        actions = np.broadcast_to(np.arange(width), probs.shape)
    if width <= most:
        return actions.clip(0), probs.astype(float)  # the padding has no probability
    levels = (np.arange(most) + rng.random((count, 1))) / most
    places = quantile_actions(probs, np.arange(count).repeat(most), levels.ravel())
    return pick(actions, places.reshape(count, most)), np.full((count, most), 1 / most)
