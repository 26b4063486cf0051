"""An online policy as the logging policy of a simulated world."""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from opebench.core.adaptive import AdaptiveLog
from opebench.core.blocks import Index, Table, quantile_actions
from opebench.core.method import Request
from opebench.models.features import Encoder
from opebench.policies.online import OnlinePolicy, Sizes, batch_sizes, probs_of, row_blocks
from opebench.synthetic.world import World

MAX_KEPT_CELLS = 2**24
"""Up to this many rows × actions, a log keeps every action's propensity."""
SNAPSHOTS = 16
"""The log keeps this many of its past policies, and more of the early ones."""
ENCODED_CONTEXTS = 2000


@dataclass(frozen=True, eq=False)
class OnlineLogging:
    """Runs an online policy in a world."""

    request: Request
    world: World
    offered: Table | None
    """The mask of the actions that it may take in each context, if not all."""

    def draw(
        self, population: np.ndarray, n: int, rng: np.random.Generator
    ) -> tuple[AdaptiveLog, np.ndarray]:
        """Log ``n`` rows on a population's contexts, and return the log with their indices."""
        return self._run(population, n, rng)[:2]

    def final_policy(self, n: int) -> Table:
        """Return the policy that one run of ``n`` rows on the training contexts ends with."""
        return self._run(self.world.train, n, np.random.default_rng(0))[2]

    def _run(
        self, population: np.ndarray, n: int, rng: np.random.Generator
    ) -> tuple[AdaptiveLog, np.ndarray, Table]:
        world = self.world
        ids = rng.permutation(np.repeat(population, world.visits(len(population), n, rng)))
        encoder = Encoder.fit(world.context[world.train[:ENCODED_CONTEXTS]])
        context, sizes = world.context[ids], Sizes(world.n_actions, encoder.width)
        features, level = encoder.transform(context).astype(float), rng.random(n)
        policy: OnlinePolicy = self.request(sizes)

        action, propensity, reward = np.empty(n, np.intp), np.empty(n), np.empty(n)
        kept = (
            np.empty((n, sizes.actions), np.float32)
            if n * sizes.actions <= MAX_KEPT_CELLS
            else None
        )
        embeddings: list[dict[str, Any]] = []
        past: dict[int, Table] = {}
        start, schedule = 0, batch_sizes(self.request)
        while start < n:
            if start >= n * (len(past) / SNAPSHOTS) ** 2:
                past[start] = self._table(copy.deepcopy(policy), ids, features.__getitem__, sizes)
            stop = min(start + next(schedule), n)
            for rows in row_blocks(start, stop, sizes):
                contexts, place = ids[rows], np.arange(rows.stop - rows.start)
                offered = self.offered and self.offered(contexts)
                probs = probs_of(policy, features[rows], offered, sizes)
                own = place % len(probs)  # one row of probabilities may serve all
                action[rows] = taken = quantile_actions(probs, own, level[rows])
                propensity[rows] = probs[own, taken]
                mean = world.reward(contexts)[place, taken]
                reward[rows], embedding = world.respond(contexts, taken, mean, rng)
                embeddings.append(embedding)
                if kept is not None:
                    kept[rows] = probs
            policy.update(features[start:stop], action[start:stop], reward[start:stop])
            start = stop

        embedded = embeddings[0]
        if embedded:
            embedded["embedding"] = np.concatenate([each["embedding"] for each in embeddings])
        log = AdaptiveLog(
            action=action,
            reward=reward,
            context=context,
            propensity=propensity,
            logging_probs=None if kept is None else kept.__getitem__,
            past_policies=past,
            **world.description,
            **embedded,
        )
        every = np.arange(len(world.context))
        final = self._table(policy, every, lambda x: encoder.transform(world.context[x]), sizes)
        return log, ids, final

    def _table(
        self,
        policy: OnlinePolicy,
        ids: np.ndarray,
        features: Callable[[Index], np.ndarray],
        sizes: Sizes,
    ) -> Table:
        """Return a policy's probabilities as a function of places in ``ids``."""

        def table(places: Index) -> np.ndarray:
            x, contexts = features(places), ids[places]
            probs = np.empty((len(x), sizes.actions))
            for rows in row_blocks(0, len(x), sizes):
                probs[rows] = policy.probs(x[rows], self.offered and self.offered(contexts[rows]))
            return probs

        return table
