"""The ``mq2008`` scenario: simulated clicks on real queries' documents."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import joblib
import numpy as np
import pandas as pd
from annotated_types import Interval

from opebench.core.actions import pick
from opebench.datasets.letor import TOP_GRADE, Judged, read_mq2008
from opebench.synthetic.scenario import scenario
from opebench.synthetic.scenarios.slates import SimulatedLists
from opebench.synthetic.slate_world import SlateWorld
from opebench.synthetic.world import World

LISTS = 10_000
TRAINING_PARTS = 3
LOGGING_FEATURES = 20
"""The first 20 features count terms and measure lengths. BM25, the language models and the links'
features come after them."""
SPREAD = 1.5
"""The standard deviation of each ranker's scores."""


@scenario("mq2008")
@dataclass(frozen=True, kw_only=True)
class MQ2008(SimulatedLists):
    """Real queries and grades of relevance (LETOR 4.0), with simulated clicks.

    Both rankers are ridge regressions of the grade, fitted on parts 1 to 3. The logging policy's
    has only the first 20 features, and also picks each query's candidates. Logs are drawn on the
    queries of parts 4 and 5.
    """

    items: Annotated[int, Interval(ge=2, le=121), "The most candidates that a query has."] = 10
    noise: Annotated[
        float, Interval(ge=0, le=1), "The attraction of an irrelevant document. The best have 1."
    ] = 0.1

    def world(self, data_dir: Path | None) -> SlateWorld:
        judged = read_mq2008(data_dir)
        logging, model = (_fit_ranker(judged, width) for width in (LOGGING_FEATURES, None))
        rank = pd.Series(-logging).groupby(judged.query).rank("first").to_numpy(int) - 1
        kept = np.flatnonzero(rank < self.items)
        offers = np.full((judged.query.max() + 1, self.items), -1)
        offers[judged.query[kept], rank[kept]] = np.arange(len(kept))
        attraction = self.noise + (1 - self.noise) * (2**judged.grade - 1) / (2**TOP_GRADE - 1)

        def by_query(values: np.ndarray) -> np.ndarray:
            return pick(np.broadcast_to(values[kept], (len(offers), len(kept))), offers)

        is_training = judged.part[kept[offers[:, 0]]] < TRAINING_PARTS
        single = World(
            context=np.empty((len(offers), 0), np.float32),
            n_actions=self.items,
            reward=by_query(attraction).__getitem__,
            logging_scores=by_query(logging).__getitem__,
            model_scores=by_query(model).__getitem__,
            train=np.flatnonzero(is_training),
            test=np.flatnonzero(~is_training),
            rows=LISTS,
            data=joblib.hash(judged),
        )
        features = judged.features[kept]
        return SlateWorld(
            single, self.slots, self.clicks, self.decay, self.persistence, offers, features
        )


def _fit_ranker(judged: Judged, width: int | None) -> np.ndarray:
    """Score every document by a ridge regression of the grade on the first ``width`` features."""
    features, rows = judged.features[:, :width].astype(float), judged.part < TRAINING_PARTS
    features -= features[rows].mean(axis=0)
    gram = features[rows].T @ features[rows] + np.eye(features.shape[1])
    scores = features @ np.linalg.solve(gram, judged.grade[rows] @ features[rows])
    return np.asarray(SPREAD * scores / (scores[rows].std() or 1))
