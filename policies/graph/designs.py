"""The graph policies' entries in the zoo."""

from typing import Annotated, Any

from annotated_types import Ge, Interval

from opebench.core.method import split_request
from opebench.core.settings import NonNegative, Positive
from opebench.policies.graph.hucb import replay
from opebench.policies.graph.item_models import EASE, ItemKNN
from opebench.policies.ranker import Ranker
from opebench.policies.task import Space, Task
from opebench.policies.zoo import STAND_IN, Width, fixed_policy, policy
lazy from opebench.policies.graph.mcrec import MCRec
lazy from opebench.policies.graph.mgpolicy import MGPolicy
lazy from opebench.policies.graph.rivals import HAN, HGT, KGQR, LightGCN

Depth = Annotated[int, Interval(ge=1, le=8)]
Heads = Annotated[int, Interval(ge=1, le=64)]
Neighbours = Annotated[int, Interval(ge=1, le=256)]
DIM, LAYERS, HEADS, NEIGHBOURS = 32, 1, 2, 16

FORMAT_1: dict[str, dict[str, int]] = {
    "mgpolicy": {"counts": False, "memory": 20, "passes": 0},
    "hgt": {"authors": False},
    "han": {"authors": False},
    "mcrec": {"shortlist": 0, "authors": False},
}
"""The parameters that saved policies of format 1 lack, at the values that give their networks."""


def with_later_parameters(spec: str) -> str:
    """Complete a saved network's request, if it is older than some of its parameters."""
    name, given = split_request(spec)
    lacking = (f"{k}={v}" for k, v in FORMAT_1.get(name, {}).items() if k not in given)
    return ":".join([spec, *lacking])


@policy("mgpolicy", graph=True)
def mgpolicy(
    space: Space,
    dim: Width = DIM,
    layers: Annotated[int, Interval(ge=0, le=8)] = LAYERS,
    heads: Heads = 1,
    neighbours: Neighbours = 4,
    memory: Annotated[int, Interval(ge=1, le=20)] = 4,
    candidates: Annotated[int, Interval(ge=1, le=4096)] = 40,
    strict: bool = False,
    attentive: bool = True,
    guided: bool = True,
    profile: bool = True,
    counts: bool = True,
    passes: Annotated[int, Interval(ge=0, le=8)] = 3,
) -> Any:
    """Meta-graph attention, a GRU state of `memory` likes, and a nominator of candidates for a
    ranker. With `strict`, neighbours of the user's likes are nominated first. Four additions are
    ours: `guided` lets the nominator start from the ranker's scores, `profile` adds the user's own
    node to the state, `passes` averages the nodes' vectors along the likes, and `counts` ranks
    candidates by the meta graphs' instance counts too."""
    sizes = dict(locals())
    return MGPolicy(**sizes)


@policy("hgt", graph=True)
def hgt(
    space: Space,
    dim: Width = DIM,
    layers: Depth = LAYERS,
    heads: Heads = HEADS,
    neighbours: Neighbours = NEIGHBOURS,
    authors: bool = True,
) -> Any:
    """Typed attention along every relation. `authors` adds their gated skip, LayerNorm and
    dropout."""
    return HGT(space, dim, layers, heads, neighbours, authors)


@policy("han", graph=True)
def han(
    space: Space,
    dim: Width = DIM,
    layers: Depth = LAYERS,
    heads: Heads = HEADS,
    neighbours: Neighbours = NEIGHBOURS,
    authors: bool = True,
) -> Any:
    """Attention over each meta-path's neighbours, and then over the meta-paths. With `authors`,
    each meta-path has its own projection."""
    return HAN(space, dim, layers, heads, neighbours, authors)


@policy("mcrec", graph=True)
def mcrec(
    space: Space,
    dim: Width = DIM,
    neighbours: Neighbours = NEIGHBOURS,
    shortlist: Annotated[int, Ge(0)] = 256,
    authors: bool = True,
) -> Any:
    """Convolved path instances between a user and an item, with co-attention, on a `shortlist`
    of items, or with 0 on all. With `authors`, the gates are their softmaxes."""
    return MCRec(space, dim, neighbours, shortlist, authors)


@policy("lightgcn", graph=True)
def lightgcn(space: Space, dim: Width = DIM, layers: Depth = 3) -> Any:
    """Degree-normalised passes over the likes, with no weights but the embeddings."""
    return LightGCN(space, dim, layers)


@policy("kgqr", graph=True)
def kgqr(
    space: Space,
    dim: Width = DIM,
    layers: Depth = LAYERS,
    neighbours: Neighbours = NEIGHBOURS,
    strict: bool = False,
) -> Any:
    """A GCN on items, a GRU state and a dueling Q-network. With `strict`, two-hop neighbours of
    the user's likes come first."""
    return KGQR(space, dim, layers, neighbours, strict)


@fixed_policy(
    "hucb",
    graph=True,
    grid={"alpha": (0, 0.1, 0.3, 1), "lam": (1, 3, 10, 30), "eta": (0, 0.3, 1, 3)},
    source=STAND_IN,
)
def hucb(task: Task, alpha: NonNegative = 0.1, lam: Positive = 10, eta: NonNegative = 1) -> Ranker:
    """A stand-in for Zhang, Xie and Lui 2021: LinUCB on each meta-path, mixed for each user by
    exponential weights."""
    return Ranker(replay(task, alpha, lam, eta))


@fixed_policy(
    "item-knn",
    graph=True,
    grid={"k": (30, 100, 300, 1000), "shrink": (0, 5)},
    source="Deshpande and Karypis 2004",
)
def item_knn(task: Task, k: Annotated[int, Ge(1)] = 100, shrink: NonNegative = 0) -> Ranker:
    """Each liked item votes for the `k` items whose fans are the most like its own."""
    return Ranker(ItemKNN(task.space.require_graph(), k, shrink))


@fixed_policy("ease", graph=True, grid={"lam": (30, 100, 300, 1000)}, source="Steck 2019")
def ease(task: Task, lam: Positive = 300) -> Ranker:
    """A ridge regression of each item's likes on those of all other items."""
    return Ranker(EASE(task.space.require_graph(), lam))
