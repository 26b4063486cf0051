"""Small graphs, with nodes that have no edges, and small learning problems on a graph."""

import numpy as np

from opebench.datasets.graphs.graph import Graph, Relation
from opebench.experiments.learn import with_training
from opebench.policies.learners import parse_learner
from opebench.policies.search import Search
from opebench.policies.task import Space

FORMS = ["mgpolicy", "mgpolicy-no-mg", "mgpolicy-no-att", "mgpolicy-ce"]
NETWORKS = [*FORMS, "hgt", "han", "mcrec", "kgqr", "lightgcn"]
FIXED = ["hucb", "item-knn", "ease"]
ALL = [*NETWORKS, *FIXED, "bandit-mle", "banditnet", "poem"]
SMALL = {"users": 80, "items": 120, "draws": 40, "budget": 1}
REAL = {"feedback": "real", "draws": None}


def scenario(**settings):
    return with_training("graph")(**{**SMALL, "rounds": 2, **settings})


def make_trial(world, **settings):
    return scenario(**settings).make_trial(world, np.random.default_rng(0))


def scores_after(learner, problem, device="cpu"):
    policy = Search(problem.task, scenario(), 0, device)(parse_learner(learner)).policy
    return policy.scores(problem.task.inputs)


def small_graph(seed, items=9):
    rng = np.random.default_rng(seed)
    sizes = {"user": 7, "item": items, "genre": 3, "year": 2, "town": 3}

    def relation(start, end, count):
        return Relation(
            start,
            end,
            np.array(
                [rng.integers(sizes[x] - (x in ("user", "item")), size=count) for x in (start, end)]
            ),
        )

    relations = {
        "likes": relation("user", "item", 2 * items),
        "genre": relation("item", "genre", items + 3),
        "year": relation("item", "year", items),
        "town": relation("user", "town", 6),
        "friend": relation("user", "user", 5),
    }
    patterns = ["item-{genre & year}-item", "item-{user & genre}-item", "user-{town}-user-item"]
    return Graph(sizes, relations, patterns)


def space_of(graph, length=5):
    history = np.full((graph.sizes["user"], length), graph.sizes["item"])
    user, item = graph.relations["likes"].edges
    for each in range(len(history)):
        own = item[user == each][:length]
        history[each, : len(own)] = own
    return Space(1, np.zeros((graph.sizes["item"], 0)), history, graph)
