"""A finite population of contexts in which every action's reward is known."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Annotated, Any

import numpy as np
from annotated_types import Ge

from opebench.core.blocks import MIN_BLOCK, Table, blocks, quantile_actions
from opebench.core.errors import InputError
from opebench.core.log import Log
from opebench.core.settings import NonNegative, Setting


@dataclass(frozen=True, eq=False)
class World:
    """A world is a finite population of contexts, in which every action's reward is known.

    Estimators never see it: they get the logs that `draw` makes. Its three functions each take an
    array of indices into ``context``, and return a (contexts, actions) array.
    """

    context: np.ndarray
    """The (contexts, features) population."""

    n_actions: int
    reward: Table
    """The expected reward."""

    logging_scores: Table
    """The scores whose softmax is the logging policy."""

    model_scores: Table
    """The scores of an imperfect model of the reward, which targets can follow."""

    train: np.ndarray
    """The contexts of logs that are for fitting."""

    test: np.ndarray
    """The contexts of logs that are for evaluation, over which true values are taken."""

    rows: int
    """The size of a log, unless ``n`` is set."""

    data: str = ""
    """A digest of the data that it was built from."""

    noise: float | None = None
    """The standard deviation of Gaussian rewards, which may be 0. Without it, they are 0 or 1."""

    clusters: np.ndarray | None = None
    """Each action's cluster."""

    embedding: np.ndarray | None = None
    """Each action's embedding, as (actions, dimensions) whole categories or real numbers."""

    action_features: np.ndarray | None = None
    """An (actions, features) description of the actions. By default, a real ``embedding``."""

    independent: bool = False
    """Whether each row draws its context. By default, every context gets as many rows."""

    notes: Sequence[str] = ()
    """What the results must be read with, such as how a file was read."""

    trained: dict[str, Any] = field(default_factory=dict, init=False, repr=False)
    """The targets that have been trained on it, which travel with it to the workers."""

    def __post_init__(self) -> None:
        """A plug-in's slip here would otherwise give a wrong true value, and no error."""
        for name in ("n_actions", "rows"):  # NumPy's integers serve as well as Python's
            size = Setting(f"a World's {name}", Annotated[int, Ge(1)]).read(getattr(self, name))
            object.__setattr__(self, name, size)
        noise = Setting("a World's noise", NonNegative, None).read(self.noise)
        object.__setattr__(self, "noise", noise)
        if self.embedding is not None:
            embedding = np.asarray(self.embedding)
            if len(embedding) != self.n_actions:
                raise InputError("a World's embedding needs a row for each action")
            object.__setattr__(self, "embedding", embedding.reshape(self.n_actions, -1))
            if self.action_features is None and embedding.dtype.kind == "f":
                object.__setattr__(self, "action_features", self.embedding)
        for name in ("train", "test"):
            ids = getattr(self, name)
            is_indices = isinstance(ids, np.ndarray) and ids.ndim == 1 and ids.dtype.kind in "iu"
            if not (is_indices and len(ids) and 0 <= ids.min() <= ids.max() < len(self.context)):
                raise InputError(
                    f"a World's {name} must be an array of indices into its "
                    f"{len(self.context):,} contexts"
                )
        probe = self.test[:1]
        for name in ("reward", "logging_scores", "model_scores"):
            if not callable(table := getattr(self, name)):
                raise InputError(
                    f"a World's {name} must be a function, as in lambda ids: array[ids]"
                )
            if (shape := np.shape(table(probe))) != (1, self.n_actions):
                raise InputError(
                    f"a World's {name} must give a row for each context and a column for each of "
                    f"{self.n_actions:,} actions, but gives shape {shape} for one context"
                )

    def value(self, policy: Table) -> float:
        """Return a policy's exact value: its expected reward over the test contexts."""
        parts = (self.test[block] for block in blocks(len(self.test), self.n_actions))
        total = sum(
            np.einsum("ca,ca->c", policy(ids), self.reward(ids)).sum(dtype=float) for ids in parts
        )
        return float(total / len(self.test))

    def draw(
        self, logging: Table, population: np.ndarray, n: int, rng: np.random.Generator
    ) -> tuple[Log, np.ndarray]:
        """Log ``n`` rows on a population's contexts, and return the log with their indices."""
        sizes = self.visits(len(population), n, rng)
        ids, sizes = population[sizes > 0], sizes[sizes > 0]
        index = np.repeat(np.arange(len(ids)), sizes)
        starts, level = np.concatenate([[0], sizes.cumsum()]), rng.random(n)

        action, propensity, mean = np.empty(n, np.intp), np.empty(n), np.empty(n)
        for block in blocks(len(ids), self.n_actions):
            rows = slice(starts[block.start], starts[block.stop])
            place, probs = index[rows] - block.start, logging(ids[block])
            action[rows] = quantile_actions(probs, place, level[rows])
            propensity[rows] = probs[place, action[rows]]
            mean[rows] = self.reward(ids[block])[place, action[rows]]
        reward, embeddings = self.respond(ids[index], action, mean, rng)
        log = Log(
            action=action,
            reward=reward,
            context=self.context[ids],
            context_index=index,
            propensity=propensity,
            logging_probs=lambda contexts: logging(ids[contexts]),
            **self.description,
            **embeddings,
        )
        return log, ids

    @property
    def description(self) -> dict[str, Any]:
        """The arguments of `Log` that describe the actions."""
        return {
            "actions": range(self.n_actions),
            "clusters": self.clusters,
            "action_features": self.action_features,
        }

    def visits(self, contexts: int, n: int, rng: np.random.Generator) -> np.ndarray:
        """Return how many of ``n`` rows each of a population's contexts gets."""
        if self.independent:
            return np.bincount(rng.integers(contexts, size=n), minlength=contexts)
        each, remainder = divmod(n, contexts)
        sizes = np.full(contexts, each)
        sizes[rng.choice(contexts, remainder, replace=False)] += 1  # the rest go to a random few
        return sizes

    def respond(
        self, contexts: np.ndarray, action: np.ndarray, mean: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, dict[str, Any]]:
        """Draw each row's reward. The arguments and the second result are those of `embed`."""
        mean, embeddings = self.embed(contexts, action, mean, rng)
        if self.noise is not None:
            return rng.normal(mean, self.noise), embeddings
        if not (inside := np.abs(mean - 0.5) <= 0.500001).all():
            raise InputError(
                f"a World's reward is {mean[~inside][0]:g} somewhere. Without noise, rewards are "
                "0 or 1, so it must be a probability. For Gaussian rewards, give noise"
            )
        return rng.random(len(mean)) < mean, embeddings

    def embed(
        self, contexts: np.ndarray, action: np.ndarray, mean: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, dict[str, Any]]:
        """Give each row its embedding. A subclass may draw it, and let the reward depend on it.

        Args:
            contexts, action, mean: Each row's index of a context, action and expected reward.

        Returns:
            Each row's expected reward given its embedding, and the arguments of `Log` for it.
        """
        if (embedding := self.embedding) is None:
            return mean, {}
        return mean, {"embedding": embedding[action], "embedding_probs": self._embedding_probs}

    @cached_property
    def _embedding_probs(self) -> np.ndarray | None:
        if (embedding := self.embedding) is None or embedding.dtype.kind == "f":
            return None
        return np.asarray(np.eye(embedding.max() + 1)[embedding])

    @property
    def is_labelled(self) -> bool:
        """Whether the context and the action decide the reward, as a data set's labels do."""
        return not self.noise and bool(np.isin(self.reward(self.test[:MIN_BLOCK]), (0, 1)).all())
