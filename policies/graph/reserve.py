"""The rows from which MGPolicy's count ranker learns, and the pilot that has not seen them.

A network fits its own training rows too well, and a like is among the instances that lead to its
own item. So the ranker learns from some reserved rows alone, on the graph without their likes. A
LightGCN that never saw them, the pilot, stands in for the network, which can then use every row.
"""

from dataclasses import replace

import numpy as np

from opebench.datasets.graphs.graph import LIKES, pair_level
from opebench.policies.graph.network import GraphNetwork
from opebench.policies.graph.tasks import SelfSelected
from opebench.policies.learners import parse_learner
from opebench.policies.networks import Networks
from opebench.policies.search import Search
from opebench.policies.task import Task
from opebench.policies.training import Training

RESERVED_SHARE, RESERVING_USERS = 0.125, 3000
"""About this many users reserve this share of their rows."""

PILOT_ROWS = 5_000_000
"""The pilot stops once it has trained on about this many rows, counting each round's."""


def is_reserved(user: np.ndarray, item: np.ndarray, n_users: int) -> np.ndarray:
    """Say which pairs are reserved. It follows from a hash, which `pair_level` does not share."""
    reserves = pair_level(user, np.full(1, 2**31)) * n_users < RESERVING_USERS
    return np.asarray(reserves & (pair_level(item + 2**24, user) < RESERVED_SHARE))


def fitted_rows(task: Task, reserved: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the ``reserved`` rows that the ranker is fitted to, in order of user, and weights.

    Counting costs the same for every user, and those without a reserved like say the least. So no
    more of them are kept than there are others, and they stand for the rest. If users chose what
    to rate, only likes are returned.
    """
    user, liked = task.inputs.user[task.log.context_index], task.fraction > 0.5
    rows = np.flatnonzero(reserved & liked if isinstance(task, SelfSelected) else reserved)
    fans = np.unique(user[reserved & liked])
    others = np.setdiff1d(user[rows], fans)
    stride = max(1, -(-len(others) // len(fans)))
    rows = rows[np.isin(user[rows], np.append(fans, others[::stride]))]
    rows = rows[np.argsort(user[rows], kind="stable")]
    return rows, np.where(np.isin(user[rows], fans), 1.0, stride)


def train_pilot(task: Task, reserved: np.ndarray, device: str) -> GraphNetwork:
    """Train a LightGCN on the log, and on the graph, without the rows that are ``reserved``."""
    graph = task.space.require_graph()
    user, item = graph.relations[LIKES].edges
    kept = ~is_reserved(user, item, task.space.n_users)
    space = replace(task.space, graph=graph.with_likes(user[kept], item[kept]))
    rest = replace(task, log=task.log.take(np.flatnonzero(~reserved)), space=space)
    training = Training(rounds=min(Training.rounds, -(-PILOT_ROWS // rest.log.n)), patience=2)
    search = Search(rest, training, task.models.seed, device)
    networks = search(parse_learner("lightgcn")).policy.scorer
    assert isinstance(networks, Networks)
    (pilot,) = networks.modules
    assert isinstance(pilot, GraphNetwork)
    return pilot
