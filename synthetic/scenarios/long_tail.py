"""The ``long-tail`` scenario: the kind of log that UIPS was made for."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import numpy as np
from annotated_types import Ge, Interval

from opebench.core.blocks import Table, sigmoid
from opebench.synthetic.scenario import Simulated, scenario
from opebench.synthetic.world import World

CONTEXTS, ROWS = 20_000, 5_000


@scenario("long-tail")
@dataclass(frozen=True, kw_only=True)
class LongTail(Simulated):
    """A few actions fill most of the log, so the logging model knows little of the others.

    The logging policy's scores are the log of an action's popularity, which follows Zipf's law,
    plus a linear function of a Gaussian context. The rewards' log-odds rise with popularity. The
    targets' model knows how the context moves the rewards, and nothing of popularity, so the
    default target often takes rare actions.
    """

    actions: Annotated[int, Interval(ge=2, le=10_000), "The number of actions."] = 200
    features: Annotated[int, Interval(ge=1, le=100), "The context's dimensions."] = 10
    zipf: Annotated[
        float, Interval(ge=0, le=4), "The k-th action's popularity is 1/k to this power."
    ] = 1.5
    rise: Annotated[
        float,
        Interval(ge=-3, le=3),
        "What a standard deviation of log popularity adds to the rewards' log-odds.",
    ] = 1.0
    problem: Annotated[int, Ge(0), "Seeds the population, which --seed leaves alone."] = 0
    target: Annotated[str, "The policy to evaluate."] = "model-softmax"

    def world(self, data_dir: Path | None) -> World:
        rng = np.random.default_rng(self.problem)
        context = rng.standard_normal((CONTEXTS, self.features), np.float32)
        shape = (self.features, self.actions)
        weights = rng.normal(size=shape)
        log_rank = np.log(np.arange(1, self.actions + 1))

        def scores(correlation: float, offsets: np.ndarray | float) -> Table:
            """Return scores whose weights have this correlation with those of the rewards."""
            own = correlation * weights + np.sqrt(1 - correlation**2) * rng.normal(size=shape)
            slopes = np.array(own / np.sqrt(self.features), np.float32)
            intercepts = np.array(offsets, np.float32)
            return lambda contexts: context[contexts] @ slopes + intercepts

        log_odds = scores(1, self.rise * (log_rank.mean() - log_rank) / log_rank.std() - 1)
        return World(
            context=context,
            n_actions=self.actions,
            reward=lambda contexts: sigmoid(log_odds(contexts)),
            logging_scores=scores(0.5, -self.zipf * log_rank),
            model_scores=scores(0.7, 0),
            train=np.arange(CONTEXTS),
            test=np.arange(CONTEXTS),
            rows=ROWS,
        )
