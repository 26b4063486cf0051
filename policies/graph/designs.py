"""The graph policies' entries in the zoo."""

from typing import Annotated, Any

from annotated_types import Interval

from opebench.core.settings import NonNegative, Positive
from opebench.policies.graph.hucb import replay
from opebench.policies.ranker import Ranker
from opebench.policies.task import Space, Task
from opebench.policies.zoo import STAND_IN, Width, fixed_policy, policy
lazy from opebench.policies.graph.mcrec import MCRec
lazy from opebench.policies.graph.mgpolicy import MGPolicy
lazy from opebench.policies.graph.rivals import HAN, HGT, KGQR

Depth = Annotated[int, Interval(ge=1, le=8)]
Heads = Annotated[int, Interval(ge=1, le=64)]
Neighbours = Annotated[int, Interval(ge=1, le=256)]
DIM, LAYERS, HEADS, NEIGHBOURS = 32, 1, 2, 16


@policy("mgpolicy", graph=True)
def mgpolicy(
    space: Space,
    dim: Width = DIM,
    layers: Annotated[int, Interval(ge=0, le=8)] = LAYERS,
    heads: Heads = HEADS,
    neighbours: Neighbours = NEIGHBOURS,
    candidates: Annotated[int, Interval(ge=1, le=4096)] = 40,
    strict: bool = False,
    attentive: bool = True,
    guided: bool = True,
    profile: bool = True,
) -> Any:
    """Meta-graph attention, a GRU state, and a nominator of candidates for a ranker. With `strict`,
    neighbours of the user's likes are nominated first. `guided` lets the nominator start from the
    ranker's scores, and `profile` adds the user's own node to the state."""
    sizes = dict(locals())
    return MGPolicy(**sizes)


@policy("hgt", graph=True)
def hgt(
    space: Space,
    dim: Width = DIM,
    layers: Depth = LAYERS,
    heads: Heads = HEADS,
    neighbours: Neighbours = NEIGHBOURS,
) -> Any:
    """Typed attention along every relation."""
    return HGT(space, dim, layers, heads, neighbours)


@policy("han", graph=True)
def han(
    space: Space,
    dim: Width = DIM,
    layers: Depth = LAYERS,
    heads: Heads = HEADS,
    neighbours: Neighbours = NEIGHBOURS,
) -> Any:
    """Attention over each meta-path's neighbours, and then over the meta-paths."""
    return HAN(space, dim, layers, heads, neighbours)


@policy("mcrec", graph=True)
def mcrec(space: Space, dim: Width = DIM, neighbours: Neighbours = NEIGHBOURS) -> Any:
    """Convolved path instances between a user and an item, with co-attention."""
    return MCRec(space, dim, neighbours)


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
