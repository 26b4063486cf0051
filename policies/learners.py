"""The registry of learners, and a learner as it was asked for: ``uips`` or ``uips:lam=10``."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, TypeVar

from opebench.core.errors import InputError, unknown
from opebench.core.registry import Registry, parse_request
from opebench.core.sample import Source
from opebench.core.settings import read_settings, settings_of
from opebench.estimators import RULES
from opebench.estimators.method import Method
from opebench.estimators.registry import Estimator, Grid, Pin, declaration
from opebench.policies.batch import Batch, Tensor
from opebench.policies.task import Task
from opebench.policies.training import OWN, Training, network_spec
from opebench.policies.zoo import POLICIES, STAND_IN, PolicySpec

F = TypeVar("F", bound=Callable[..., Any])

LEARNERS: Registry[Estimator] = Registry("learner")
"""Objectives. They are declared as estimators are, but their functions take a `Batch`."""

RECIPES = {"best": "blend:average=6", "random": "uniform", "popularity": "popularity:tau=0"}
"""Names for requests: the learner that we recommend, and the floors that any should beat."""

FAMILIES: dict[str, Callable[[Estimator], Estimator]] = {}
"""By prefix, further ways to make a learner of any weight rule."""


def learner(
    name: str,
    *,
    grid: Grid | None = None,
    propensities: Pin | None = None,
    needs: Iterable[str] = (),
    source: str = "",
    network: str | None = None,
) -> Callable[[F], F]:
    """Register a function from a `Batch` to the loss. The other arguments are `estimator`'s.

    A weight rule is a learner as it is. Use this for any other objective. One that names a graph
    ``network`` trains only that, and gets a `RowBatch`.
    """
    declare = declaration(name, grid, None, propensities, needs, source)
    if name.lower() in RECIPES:
        raise InputError(f"the learner {name!r} is built in. Choose another name")

    def register(loss: F) -> F:
        LEARNERS.add({name: replace(declare(loss), network=network)}, loss.__module__)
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
    fixed: PolicySpec | None = None
    """The policy that takes the place of training, if there is no objective."""

    params: Mapping[str, Any] = field(default_factory=dict)
    """The objective's parameters that were given."""

    shared: Mapping[str, Any] = field(default_factory=dict)
    """The settings of training that were given for this learner alone."""

    @classmethod
    def parse(cls, request: str) -> Learner:
        label, (asked, given) = request.strip().lower(), parse_request(request)
        if asked not in learner_names():
            raise unknown("learner", asked, learner_names())
        name, preset = parse_request(RECIPES.get(asked, asked))
        given = preset | given
        if (objective := _objective(name)) is None:
            fixed = PolicySpec.of(name, given)
            return cls(label, None, fixed, {key: fixed.params[key] for key in given})
        own = {key: each for key, each in settings_of(Training).items() if key in OWN}
        if objective.network is not None:
            del own["policy"]
        network = objective.network or given.get("policy")
        shape = settings_of(network_spec(network).design.build, skip=1) if network else {}
        params = read_settings({**shape, **own, **objective.params}, given, f"parameter of {asked}")
        shared = {key: params.pop(key) for key in list(params) if key not in objective.params}
        for key, setting in objective.params.items():
            if setting.required and key not in params and key not in objective.grid:
                raise InputError(f"{name} needs a value for {key}, as in {name}:{key}=1")
        if network:
            kind, preset = parse_request(network)
            sizes = preset | {key: shared.pop(key) for key in list(shared) if key not in own}
            shared["policy"] = str(PolicySpec.of(kind, sizes)) if sizes else kind
        return cls(label, objective, None, params, shared)

    @property
    def name(self) -> str:
        """That of its objective or its fixed policy."""
        return (self.objective or self.fixed).name  # type: ignore[union-attr]

    @property
    def code(self) -> tuple[Any, ...]:
        """All that decides its results, apart from its label and the settings."""
        if (found := self.objective) is None:
            return (self.fixed and (self.fixed.design.build, self.fixed.design.grid),)
        network = "policy" in self.shared and network_spec(self.shared["policy"]).design.build
        return found.function, found.grid, found.propensities, network

    @property
    def stand_in(self) -> bool:
        return (self.objective or self.fixed.design).source == STAND_IN  # type: ignore[union-attr]

    def source(self, task: Task) -> Source | None:
        """Where its propensities come from, if it uses any."""
        pin = "none" if self.objective is None else self.objective.propensities
        return None if pin == "none" else pin or task.source

    def check(self, task: Task, training: Training, where: str) -> None:
        """Refuse a task that lacks what this needs. Nothing is fitted to find out."""
        network = self.shared.get("policy", training.policy)
        spec = self.fixed or (network and network_spec(network))
        if spec and spec.design.graph and task.space.graph is None:
            raise InputError(
                f"{self.label} cannot run on {where}: it needs a graph, "
                "as in `opebench learn --scenario graph`"
            )
        sizes = spec.params if spec else {}
        if sizes.get("layers") and sizes.get("dim", 0) % sizes.get("heads", 1):
            raise InputError(f"in {self.label}, dim must be a multiple of heads={sizes['heads']}")
        if self.objective is not None:
            in_batch = ("all-propensities",) * (
                training.softmax == "batch" and self.source(task) is not None
            )
            needy = replace(self.objective, needs=(*self.objective.needs, *in_batch))
            Method(self.label, needy, {}, None).check(task.sample(), where)


def _objective(name: str) -> Estimator | None:
    if name in LEARNERS:
        return LEARNERS[name]
    for prefix, make in {"": from_rule, **FAMILIES}.items():
        if name.startswith(prefix) and name.removeprefix(prefix) in RULES:
            return make(RULES[name.removeprefix(prefix)])
    return None


def learner_names() -> list[str]:
    fixed = [name for name in POLICIES if not POLICIES[name].trainable]
    ruled = [prefix + rule for prefix in ("", *FAMILIES) for rule in RULES]
    return list(dict.fromkeys([*RECIPES, *LEARNERS, *ruled, *fixed]))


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
