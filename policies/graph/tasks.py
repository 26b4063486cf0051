"""Learning tasks on a graph."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from opebench.datasets.graphs.graph import ITEM, USER, Graph
from opebench.policies.schema import HISTORY
from opebench.policies.task import Space, Task


@dataclass(frozen=True, eq=False)
class SelfSelected(Task):
    """In this task users chose what to rate, so an item that they passed over counts against it.

    In any other task a logging policy chose, and only the logged rewards say what users like.
    """


def graph_space(graph: Graph, user: np.ndarray, item: np.ndarray) -> Space:
    """Return the space whose graph and histories hold these likes, which are in order of time."""
    history = np.full((graph.sizes[USER], HISTORY), graph.sizes[ITEM])
    place = pd.Series(user).groupby(user).cumcount().to_numpy()
    early = place < HISTORY
    history[user[early], place[early]] = item[early]
    no_features = np.zeros((graph.sizes[ITEM], 0), np.float32)
    return Space(1, no_features, history, graph.with_likes(user, item))
