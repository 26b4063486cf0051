"""The scenarios that have a graph."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import numpy as np
import pandas as pd
from annotated_types import Interval
from scipy.special import expit

from opebench.core.blocks import quantile_actions, softmax
from opebench.datasets.graphs.graph import ITEM, USER, Graph, Relation
from opebench.datasets.graphs.rated_graph import RatedGraph
from opebench.datasets.ratings import LIKED_RATING, Feedback
from opebench.synthetic.interactive import Interactive
from opebench.synthetic.learning import learning_scenario
lazy from opebench.datasets.graphs.atomic import read_atomic
lazy from opebench.datasets.graphs.edge_lists import read_edge_lists
lazy from opebench.datasets.graphs.hin import read_douban, read_yelp
lazy from opebench.datasets.graphs.movielens import read_ml1m, read_ml100k


@learning_scenario("ml-100k")
class MovieLens100K(Interactive):
    """943 people's ratings of 1,682 films, with genres, years, ages and occupations."""

    def read(self, data_dir: Path | None) -> RatedGraph:
        return read_ml100k(data_dir)


@learning_scenario("ml-1m")
class MovieLens1M(Interactive):
    """The same for 6,040 people and 3,883 films, as in MGPolicy's paper."""

    def read(self, data_dir: Path | None) -> RatedGraph:
        return read_ml1m(data_dir)


@learning_scenario("douban-book")
class DoubanBook(Interactive):
    """13,024 readers and 22,347 books, with authors, publishers, years, places and friends."""

    def read(self, data_dir: Path | None) -> RatedGraph:
        return read_douban(data_dir)


@learning_scenario("yelp")
class Yelp(Interactive):
    """16,239 reviewers and 14,284 businesses, with categories, cities, friends and compliments."""

    def read(self, data_dir: Path | None) -> RatedGraph:
        return read_yelp(data_dir)


@dataclass(frozen=True, kw_only=True)
class OwnFiles(Interactive):
    path: Annotated[str, "The folder of the files."]
    threshold: Annotated[float, "The lowest rating that is a like."] = LIKED_RATING


@learning_scenario("recbole")
class RecBole(OwnFiles):
    """Any data set in RecBole's atomic files."""

    def read(self, data_dir: Path | None) -> RatedGraph:
        return read_atomic(Path(self.path).expanduser(), self.threshold)


@learning_scenario("edges")
class EdgeLists(OwnFiles):
    """Your own ratings, and a table of edges for each relation."""

    def read(self, data_dir: Path | None) -> RatedGraph:
        return read_edge_lists(Path(self.path).expanduser(), self.threshold)


@learning_scenario("graph")
@dataclass(frozen=True, kw_only=True)
class Generated(Interactive):
    """Generated ratings. Half of each node's taste and appeal comes from its attributes."""

    users: Annotated[int, Interval(ge=10, le=20_000)] = 500
    items: Annotated[int, Interval(ge=20, le=5_000)] = 600

    def read(self, data_dir: Path | None) -> RatedGraph:
        rng = np.random.default_rng(0)
        sizes = {USER: self.users, ITEM: self.items, "age": 6, "region": 10, "genre": 12}
        sizes["maker"] = self.items // 8
        relations, traits = {}, {}
        for kind, attributes in {USER: ("age", "region"), ITEM: ("genre", "maker")}.items():
            traits[kind] = rng.normal(size=(sizes[kind], 5)) / 2**0.5
            for name in attributes:
                value = rng.integers(sizes[name], size=sizes[kind])
                relations[name] = Relation(kind, name, np.array([np.arange(len(value)), value]))
                traits[kind] += rng.normal(size=(sizes[name], 5))[value] / 2
        # The first trait is a user's generosity, or an item's appeal. The others must match.
        odds = (
            traits[USER][:, 1:] @ traits[ITEM][:, 1:].T + traits[USER][:, :1] + traits[ITEM][:, 0]
        )
        user = np.repeat(np.arange(self.users), min(80, self.items // 2))
        item = quantile_actions(softmax(odds / 4), user, rng.random(len(user)))
        user, item = np.unique([user, item], axis=1)
        ratings = Feedback(user, item, rng.random(len(user)) < expit(odds[user, item] - 1))
        patterns = ["item-{genre & maker}-item", "item-{user & genre}-item"]
        graph = Graph(sizes, relations, [*patterns, "user-{age & region}-user-item"])
        users, items = (pd.Index(np.arange(sizes[kind]).astype(str)) for kind in (USER, ITEM))
        return RatedGraph(ratings, graph, users, items)
