"""The registry of learners, and a learner as it was asked for: ``uips`` or ``uips:lam=10``."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

from opebench.core.errors import InputError, unknown
from opebench.core.registry import Registry, parse_request
from opebench.core.sample import Source
from opebench.core.settings import read_settings, settings_of
from opebench.core.task import Task
from opebench.estimators import RULES
from opebench.estimators.method import Method
from opebench.estimators.registry import Estimator, Grid, Pin, declaration
from opebench.policies.batch import Batch, Tensor
from opebench.policies.training import SEARCHED, Training, network_blueprint
from opebench.policies.zoo import POLICIES, Blueprint

F = TypeVar("F", bound=Callable[..., Any])

LEARNERS: Registry[Estimator] = Registry("learner")
"""Objectives. They are declared as estimators are, but their functions take a `Batch`."""

FLOORS = {"random": "uniform", "popularity": "popularity:tau=0"}
"""The fixed policies that any learner should beat."""

STAND_IN = "a stand-in of ours"
"""The source of a method whose published formula is not available."""


def learner(
    name: str,
    *,
    grid: Grid | None = None,
    propensities: Pin | None = None,
    needs: Iterable[str] = (),
    source: str = "",
) -> Callable[[F], F]:
    """Register a function from a `Batch` to the loss. The arguments are `estimator`'s.

    A weight rule is a learner as it is. Use this for any other objective.
    """
    declare = declaration(name, grid, None, propensities, needs, source)

    def register(loss: F) -> F:
        LEARNERS.add({name: declare(loss)}, loss.__module__)
        return loss

    return register


def weighted(rule: Estimator, batch: Batch, **params: Any) -> Tensor:
    """−mean[sg(ω) r log π]: weigh the rows under the policy as it stands, then improve it."""
    weight = batch.tensor(rule.weights(batch.sample, **params))
    return -(weight * batch.reward * batch.log_prob).mean()


def from_rule(rule: Estimator, grid: Grid | None = None) -> Estimator:
    """A weight rule's objective, with ``grid`` in place of the one that it has for evaluation."""
    return replace(rule, function=partial(weighted, rule), grid=grid or rule.grid, form=None)


@dataclass(frozen=True)
class Learner:
    label: str
    objective: Estimator | None
    params: Mapping[str, Any]
    """The objective's parameters and the `SEARCHED` settings that were given."""

    fixed: Blueprint | None = None
    """The policy that stands in for training, if there is no objective."""

    @classmethod
    def parse(cls, request: str) -> Learner:
        label, (name, given) = request.strip().lower(), parse_request(request)
        if name in LEARNERS or name in RULES:
            objective = LEARNERS[name] if name in LEARNERS else from_rule(RULES[name])
        else:
            fixed = [each for each in POLICIES if not POLICIES[each].trainable]
            if name not in (*FLOORS, *fixed):
                raise unknown("learner", name, dict.fromkeys([*LEARNERS, *RULES, *FLOORS, *fixed]))
            policy = ":".join([FLOORS.get(name, name), *label.split(":")[1:]])
            return cls(
                label, None, {}, Blueprint.parse(label if given and name in fixed else policy)
            )
        shared = {key: each for key, each in settings_of(Training).items() if key in SEARCHED}
        params = read_settings({**shared, **objective.params}, given, f"parameter of {name}")
        for key, setting in objective.params.items():
            if setting.required and key not in params and key not in objective.grid:
                raise InputError(f"{name} needs a value for {key}, as in {name}:{key}=1")
        if "policy" in params and "policy" not in objective.params:
            network_blueprint(params["policy"])
        return cls(label, objective, params)

    @property
    def code(self) -> tuple[Any, ...]:
        """All that decides its results, apart from its label and the settings."""
        if self.objective is None:
            return (self.fixed and self.fixed.design.build,)
        return self.objective.function, self.objective.grid, self.objective.propensities

    @property
    def stand_in(self) -> bool:
        return self.objective is not None and self.objective.source == STAND_IN

    def source(self, task: Task) -> Source | None:
        """Where its propensities come from, if it uses any."""
        pin = "none" if self.objective is None else self.objective.propensities
        return None if pin == "none" else pin or task.source

    def check(self, task: Task, training: Training, where: str) -> None:
        """Refuse a task that lacks what this needs. Nothing is fitted to find out."""
        if self.objective is not None:
            in_batch = ("all-propensities",) * (
                training.softmax == "batch" and self.source(task) is not None
            )
            needy = replace(self.objective, needs=(*self.objective.needs, *in_batch))
            Method(self.label, needy, {}, None).check(task.sample(), where)


def parse_learners(requests: str | Iterable[str]) -> list[Learner]:
    """Resolve a list of requests, or one text with commas between them."""
    listed = requests.split(",") if isinstance(requests, str) else requests
    learners: dict[str, Learner] = {}
    for each in map(Learner.parse, filter(str.strip, listed)):
        if learners.setdefault(each.label, each) is not each:
            raise InputError(f"{each.label} is asked for twice")
    if not learners:
        raise InputError("name at least one learner. `opebench list` shows them")
    return list(learners.values())
