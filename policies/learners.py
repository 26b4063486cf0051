"""The registry of learners, and requests for one, such as ``uips`` or ``uips:lam=10``."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from opebench.core.errors import InputError, unknown
from opebench.core.method import Grid, Method, Pin, Request, parse_requests, split_request
from opebench.core.registry import Registry
from opebench.core.sample import Source
from opebench.core.settings import settings_of
from opebench.estimators import RULES
from opebench.policies.batch import Batch, Tensor
from opebench.policies.device_rules import batch_weights
from opebench.policies.pair_inputs import PairInputs
from opebench.policies.pair_regression import FIXED
from opebench.policies.ranker import Scorer
from opebench.policies.task import Task
from opebench.policies.training import OWN, Training
from opebench.policies.zoo import POLICIES, parse_network

LEARNERS: Registry[Method] = Registry("learner")

RECIPES = {"random": "uniform", "popularity": "popularity:tau=0"}
"""Names for requests: the baselines that any learner should beat."""

FAMILIES: dict[str, Callable[[Method], Method]] = {}
"""Further ways to make a learner of any weight rule, by the prefix of its name."""


@dataclass(frozen=True)
class Objective(Method):
    """A loss that rests on the reward model. On a log, it is validated by a doubly robust value."""

    scorer: Callable[..., Scorer] | None = None
    """Makes the policy's scorer from the task, the network and the loss's parameters."""


@dataclass(frozen=True)
class Procedure(Method):
    """A learner that runs its own search. Its function takes a `Search`, and returns `Learned`."""

    uses_torch: bool = False
    """Whether it trains networks. Its function then gets the settings of training that follow its
    name, as keywords."""


def objective[F: Callable[..., Any]](name: str, **declared: Any) -> Callable[[F], F]:
    """Register a built-in `Objective`."""
    return LEARNERS.register(name, partial(Objective.of, "learner", name, **declared), "")


def procedure[F: Callable[..., Any]](name: str, **declared: Any) -> Callable[[F], F]:
    """Register a built-in `Procedure`."""
    return LEARNERS.register(name, partial(Procedure.of, "learner", name, **declared), "")


def learner[F: Callable[..., Any]](
    name: str,
    *,
    grid: Grid | None = None,
    propensities: Pin | None = None,
    needs: Iterable[str] = (),
    source: str = "",
    network: str | None = None,
) -> Callable[[F], F]:
    """Register a training objective. A weight rule is a learner already, and needs none.

    The decorated function takes a `Batch` and its own parameters, and returns the loss as a scalar
    tensor.

    Args:
        name: What to call it. Case is ignored.
        grid: For each parameter, the values that the search chooses from, or a function from a
            `Sample` of the training log to those values.
        propensities: Where its propensities come from, whatever the job's own source is. With
            "none", it uses none.
        needs: What it needs of a log, such as "all-propensities". A log that lacks it is refused.
        source: The paper that the method comes from.
        network: A graph network, which is then the only one that it trains. Its function gets a
            `RowBatch`.
    """
    if str(name).lower() in RECIPES:
        raise InputError(f"the learner {name!r} is built in. Choose another name")
    declared: dict[str, Any] = {
        "grid": grid,
        "propensities": propensities,
        "needs": needs,
        "source": source,
    }
    record = partial(Method.of, "learner", name, network=network, **declared)
    return LEARNERS.register(name, record, '@learner("tempered")')


def weighted(rule: Method, batch: Batch, **params: Any) -> Tensor:
    """−mean[sg(ω) r log π]: weigh the rows under the policy as it stands, then improve it."""
    weight = batch_weights(rule, batch, batch.log_prob, lambda: batch.sample, params)
    return -batch.mean(weight * batch.reward * batch.log_prob)


def from_rule(rule: Method, grid: Grid | None = None) -> Method:
    """Make a weight rule's learner, with ``grid`` in place of the one for evaluation."""
    function = partial(weighted, rule)
    return replace(rule, kind="learner", function=function, grid=grid or rule.grid, form=None)


def parse_learner(text: str) -> Request:
    """Resolve a request. Its options are the settings of training that it gives for itself."""
    asked, given = split_request(text)
    if asked not in learner_names():
        raise unknown("learner", asked, learner_names())
    name, preset = split_request(RECIPES.get(asked, asked))
    given = preset | given
    if (method := _objective(name)) is None:
        return Request.of(text, POLICIES[name], given)

    if isinstance(method, Procedure) and not method.uses_torch:
        return Request.of(text, method, given)

    allowed = {key: each for key, each in settings_of(Training).items() if key in OWN}
    if method.network is not None:
        del allowed["policy"]
    if not (named := method.network or given.get("policy")):
        return Request.of(text, method, given, allowed)

    # A network's own parameters follow the learner's name too, as in ce:policy=mlp:hidden=32.
    network = parse_network(named)
    request = Request.of(text, method, given, {**network.method.params, **allowed})
    options = {key: value for key, value in request.options.items() if key in allowed}
    sizes = {**network.params, **{k: v for k, v in request.options.items() if k not in allowed}}
    spelled = replace(network, params=sizes).spelled_out if sizes else network.method.name
    return replace(request, options=options | {"policy": spelled})


def parse_learners(given: str | Iterable[str]) -> list[Request]:
    """Resolve a list of requests, or one text with commas between them."""
    return parse_requests(given, parse_learner, "learner")


def trains(request: Request) -> bool:
    """Say whether a learner trains a network, and so needs torch."""
    method = request.method
    return method.uses_torch if isinstance(method, Procedure) else method.kind == "learner"


def source_of(request: Request, task: Task) -> Source | None:
    """Say where a learner's propensities come from, if it uses any."""
    pin = request.propensities(task.source) if request.method.kind == "learner" else "none"
    return None if pin == "none" else pin


def check_learner(request: Request, task: Task, training: Training, where: str) -> None:
    """Refuse a task that lacks what a learner needs. Nothing is fitted to find out."""
    named = request.options.get("policy", training.policy)
    policy = request if not trains(request) else parse_network(named) if named else None
    if policy and policy.method.graph and task.space.graph is None:
        raise InputError(
            f"{request.label} cannot run on {where}: it needs a graph, "
            "as in `opebench learn --scenario graph`"
        )
    if "catalogue" in task.log.lacks:
        _check_kind(request, task, training, where)
    sizes = policy.arguments if policy else {}
    if sizes.get("layers") and sizes.get("dim", 0) % sizes.get("heads", 1):
        raise InputError(f"in {request.label}, dim must be a multiple of heads={sizes['heads']}")
    if trains(request):
        if training.softmax == "batch" and source_of(request, task) is not None:
            request = request.needing("all-propensities")
        request.check(task.sample(), where)


def _check_kind(request: Request, task: Task, training: Training, where: str) -> None:
    """Refuse what only a log of single actions allows."""
    method, opening = request.method, f"{request.label} cannot run on {where}, which is of"
    is_foreign = method.kind == "fixed policy" and method.name not in FIXED
    if method.name in ("tree", "potec") or (is_foreign and isinstance(task.inputs, PairInputs)):
        raise InputError(
            f"{opening} {task.log.kind}: it picks one action from a fixed catalogue. "
            "Use best, dm, dr or any weight rule"
        )
    if trains(request) and training.softmax == "batch":
        raise InputError(f"{opening} {task.log.kind}: softmax=batch needs single actions")


def adapted(request: Request, task: Task) -> Request:
    """Return a learner in the form that suits a task. Fixed policies have one for candidates."""
    if request.method.kind != "fixed policy" or not isinstance(task.inputs, PairInputs):
        return request
    return replace(request, method=replace(request.method, function=FIXED[request.method.name]))


def learner_names() -> list[str]:
    fixed = [name for name in POLICIES if POLICIES[name].kind == "fixed policy"]
    ruled = [prefix + rule for prefix in ("", *FAMILIES) for rule in RULES]
    return list(dict.fromkeys([*RECIPES, *LEARNERS, *ruled, *fixed]))


def _objective(name: str) -> Method | None:
    if name in LEARNERS:
        return LEARNERS[name]
    for prefix, make in {"": from_rule, **FAMILIES}.items():
        if name.startswith(prefix) and name.removeprefix(prefix) in RULES:
            return make(RULES[name.removeprefix(prefix)])
    return None
