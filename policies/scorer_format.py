"""Scorers as plain data: a JSON description, and the arrays that it names.

A scorer that can be saved has a ``saved_as`` name. It is described by its dataclass fields, or by
what its ``saved_fields`` method returns, and these may hold further scorers.
"""

from collections.abc import Callable, Mapping
from dataclasses import fields
from typing import Any

import numpy as np

from opebench.core.errors import InputError
from opebench.policies.devices import require
from opebench.policies.graph.designs import with_later_parameters
from opebench.policies.graph.hucb import PathBandit
from opebench.policies.graph.item_models import EASE, ItemKNN
from opebench.policies.pair_regression import PairScore
from opebench.policies.potec import TwoStage
from opebench.policies.ranker import Linear, Mixture
from opebench.policies.regression.additive import Additive
from opebench.policies.regression.rules import Rules
from opebench.policies.regression.stacking import Stacked
from opebench.policies.regression.support import Correction, Preference, Supported
from opebench.policies.regression.terms import Term
from opebench.policies.regression.users import UserEffects
from opebench.policies.task import Space
from opebench.policies.tree import Tree
from opebench.policies.zoo import parse_network
lazy from opebench.policies.networks import Networks


def _networks(space: Space, specs: list[str], weights: Mapping[str, np.ndarray]) -> Networks:
    require("torch", "a network")
    requests = [parse_network(with_later_parameters(str(each))) for each in specs]
    return Networks.restored(requests, space, weights)


_REGRESSIONS = (Additive, Correction, Preference, Rules, Stacked, Supported, Term, UserEffects)
_FROM_FIELDS: dict[str, Any] = {
    kind.saved_as: kind for kind in (Linear, Mixture, PairScore, Tree, TwoStage, *_REGRESSIONS)
}
_FROM_SPACE: dict[str, Callable[..., Any]] = {
    "networks": _networks,
    PathBandit.saved_as: lambda space, arrays: PathBandit(space.require_graph(), arrays),
    ItemKNN.saved_as: lambda space, **given: ItemKNN(space.require_graph(), **given),
    EASE.saved_as: lambda space, **given: EASE(space.require_graph(), **given),
}


class Writer:
    """A writer describes scorers, and collects their arrays.

    Attributes:
        needs_graph: Whether any of them is rebuilt from the policy's space, and so from its graph.
    """

    def __init__(self) -> None:
        self.arrays: dict[str, np.ndarray] = {}
        self.needs_graph = False

    def describe(self, value: Any, name: str = "scorer") -> Any:
        if isinstance(value, np.ndarray):
            self.arrays[name] = value
            return {"array": name}
        if isinstance(value, list | tuple):
            return [self.describe(each, f"{name}.{k}") for k, each in enumerate(value)]
        if isinstance(value, Mapping):
            return {"items": {k: self.describe(each, f"{name}.{k}") for k, each in value.items()}}
        if value is None or isinstance(value, str | int | float):
            return value
        if (kind := getattr(value, "saved_as", None)) in _FROM_SPACE:
            self.needs_graph, own = True, value.saved_fields()
        elif kind in _FROM_FIELDS:
            own = {each.name: getattr(value, each.name) for each in fields(value)}
        else:
            raise InputError(
                "only networks and opebench's own scorers, such as Linear, can be saved"
            )
        return {"type": kind, **self.describe(own, name)}


def restore(described: Any, arrays: Mapping[str, np.ndarray], space: Space) -> Any:
    """Rebuild what a `Writer` described."""
    if isinstance(described, list):
        return tuple(restore(each, arrays, space) for each in described)
    if not isinstance(described, dict):
        return described
    if "array" in described:
        return arrays[described["array"]]
    items = {key: restore(each, arrays, space) for key, each in described["items"].items()}
    if (kind := described.get("type")) is None:
        return items
    return _FROM_SPACE[kind](space, **items) if kind in _FROM_SPACE else _FROM_FIELDS[kind](**items)


def restore_format_1(
    specs: list[str] | None, arrays: Mapping[str, np.ndarray], space: Space
) -> Any:
    """Rebuild a scorer of format 1, which knew three kinds and told them by their arrays' names."""

    def under(prefix: str) -> dict[str, np.ndarray]:
        return {k.removeprefix(prefix): v for k, v in arrays.items() if k.startswith(prefix)}

    if under("bandit."):
        return PathBandit(space.require_graph(), under("bandit."))
    return Linear(arrays["linear"]) if specs is None else _networks(space, specs, under("module."))
