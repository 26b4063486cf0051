"""Ratings with side information: what every reader of a graph data set returns."""

from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd

from opebench.core.graph import Graph
from opebench.data.ratings import Feedback


@dataclass(frozen=True, eq=False)
class RatedGraph:
    ratings: Feedback
    """One row for each pair that was rated."""

    graph: Graph
    """The side relations, with the data set's own meta graphs. It holds no rating."""

    users: pd.Index
    """Each user's id, as text."""

    items: pd.Index
    """Each item's id, as text."""

    notes: Sequence[str] = ()
    """What any result on it must be read with."""
