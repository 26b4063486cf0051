"""The pairs of a context and an action at which a simulation needs the expected reward."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from opebench.core.actions import ActionFn, Actions, pick
from opebench.core.blocks import quantile_actions
from opebench.core.errors import InputError
from opebench.core.log import Log
from opebench.core.sample import Sample

MAX_TARGET_PAIRS, MIN_ACTIONS = 2**17, 4
"""Past this many pairs, a stratified sample of each context's actions stands for the target."""


@dataclass(frozen=True, eq=False)
class Pairs:
    """A log's own rows, followed by the actions of the target and any baseline in each context."""

    log: Log
    logged: np.ndarray
    """The action of each of the log's own rows."""
    actions: Actions
    """These are (contexts, m). A policy that is known only on the logged actions adds none."""
    shares: np.ndarray
    """Each pair's share of the target's value. They sum to 1."""
    baseline_shares: np.ndarray | None = None

    @classmethod
    def of(cls, sample: Sample, logged: np.ndarray, baseline: Sample | None = None) -> Self:
        """List the pairs of one log, its target and any baseline."""
        own, actions, mass = _support(sample)
        if baseline is None:
            return cls(sample.log, logged, actions, np.append(own, mass))
        its_own, its_actions, its_mass = _support(baseline)
        shares = np.append(own, np.hstack([mass, 0 * its_mass]))
        its_shares = np.append(its_own, np.hstack([0 * mass, its_mass]))
        return cls(sample.log, logged, np.hstack([actions, its_actions]), shares, its_shares)

    @property
    def context(self) -> np.ndarray:
        """The index of each pair's context."""
        contexts = np.arange(self.log.n_contexts).repeat(self.actions.shape[1])
        return np.append(self.log.context_index, contexts)

    @property
    def action(self) -> np.ndarray:
        """The index of each pair's action."""
        return np.append(self.logged, self.actions)

    def read(self, logged: np.ndarray, table: ActionFn | None) -> np.ndarray:
        """Return a function's value at each pair, given its values at the log's own rows."""
        if table is None or not self.actions.size:
            return logged
        values = np.empty(self.actions.shape)
        for block in self.log.context_blocks():
            values[block] = table(block, self.actions[block])
        return np.append(logged, values)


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
    parts = [(x, *_at_most(*sample.policy.support(x), most, rng)) for x in log.context_blocks()]
    shape = log.n_contexts, max(own.shape[1] for _, own, _ in parts)
    actions, probs = np.zeros(shape, np.intp), np.zeros(shape)
    for block, own, its_probs in parts:
        actions[block, : own.shape[1]], probs[block, : own.shape[1]] = own, its_probs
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
