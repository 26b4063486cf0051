"""The record of a registered method of any kind, and the parser of requests for one."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from inspect import getdoc
from itertools import product
from typing import Any, Literal, get_args

import numpy as np

from opebench.core.errors import InputError, unknown
from opebench.core.needs import NEEDS
from opebench.core.sample import Sample, Source
from opebench.core.settings import BETWEEN_REQUESTS, Setting, read_settings, settings_of

type Kind = Literal[
    "estimator",
    "interval",
    "learner",
    "network",
    "fixed policy",
    "online policy",
    "target",
    "assessment",
]
type Grid = Mapping[str, Iterable[Any] | Callable[[Sample], Iterable[Any]]]
"""The values to try for each parameter, or a function of the sample that gives them."""
type Pin = Source | Literal["none"]


@dataclass(frozen=True)
class Method:
    """A registered function, with all that was declared about it."""

    kind: Kind
    name: str
    function: Callable[..., Any]
    """Its first argument depends on the kind. The others are the method's parameters."""
    params: Mapping[str, Setting]
    doc: str = ""
    source: str = ""
    """The paper that it comes from."""
    grid: Grid = field(default_factory=dict)
    tune: str | None = None
    """The selector that chooses from the grid, unless a request names another."""
    propensities: Pin | None = None
    """Where its propensities come from, whatever the job's own source is."""
    needs: tuple[str, ...] = ()
    max_cells: float = np.inf
    """The most rows × actions that it can take."""
    form: Callable[..., Any] | None = None
    """For a weight rule, the function that turns its weights into an estimate."""
    graph: bool = False
    """For a policy, whether it reads a graph."""
    network: str | None = None
    """For a learner, the only network that it trains."""

    @classmethod
    def of(cls, kind: Kind, name: str, function: Callable[..., Any], **declared: Any) -> Method:
        """Record a function, and check what its decorator was told."""
        params, needs = settings_of(function, skip=1), declared.pop("needs", ())
        needs = (needs,) if isinstance(needs, str) else tuple(needs)
        for need in set(needs) - set(NEEDS):
            raise unknown("need", need, NEEDS)
        if (pin := declared.get("propensities")) not in (None, *_PINS):
            raise unknown("source of propensities", str(pin), _PINS)
        grid = _checked_grid(name, declared.pop("grid", None) or {}, params)
        declared.setdefault("doc", getdoc(function) or "")
        return cls(kind, name.lower(), function, params, grid=grid, needs=needs, **declared)


_PINS = ("none", *get_args(Source.__value__))


@dataclass(frozen=True)
class Request:
    """A method as it was asked for: ``uips``, ``uips:gamma=2`` or ``ce:lr=0.01``."""

    label: str
    """The request as it was written, in lower case. It names the rows of its results."""
    method: Method
    params: Mapping[str, Any] = field(default_factory=dict)
    """The method's own parameters that were given."""
    options: Mapping[str, Any] = field(default_factory=dict)
    """What was given besides, such as an estimator's ``tune`` or a learner's ``lr``."""

    @classmethod
    def of(
        cls,
        label: str,
        method: Method,
        given: Mapping[str, Any],
        options: Mapping[str, Setting] | None = None,
    ) -> Request:
        """Check the ``given`` values against the method's parameters and the allowed options."""
        declared = {**(options or {}), **method.params}
        values = read_settings(declared, given, f"parameter of {split_request(label)[0]}")
        for key, setting in method.params.items():
            if setting.required and key not in values and key not in method.grid:
                name = method.name
                raise InputError(f"{name} needs a value for {key}, as in {name}:{key}=1")
        params = {key: values.pop(key) for key in list(values) if key in method.params}
        return cls(label.strip().lower(), method, params, values)

    @classmethod
    def parse(
        cls,
        text: str,
        find: Callable[[str], Method],
        options: Mapping[str, Setting] | None = None,
    ) -> Request:
        """Resolve ``NAME:KEY=VALUE:...``, where ``find`` looks the name up."""
        name, given = split_request(text)
        return cls.of(text, find(name), given, options)

    def __call__(self, *arguments: Any, **chosen: Any) -> Any:
        """Call the method's function with the given parameters and any that were chosen."""
        return self.method.function(*arguments, **{**self.params, **chosen})

    @property
    def arguments(self) -> dict[str, Any]:
        """The value of every parameter that was given or has a default."""
        declared = self.method.params.items()
        return {key: each.default for key, each in declared if not each.required} | {**self.params}

    @property
    def spelled_out(self) -> str:
        """The request with its defaults, which keeps its meaning if they change later."""
        given = (f"{key}={value}" for key, value in self.arguments.items() if value is not None)
        return ":".join([self.method.name, *given])

    def propensities(self, default: Source) -> Pin:
        """Say where its propensities come from, in a job whose own source is ``default``."""
        return self.method.propensities or default

    def view(self, sample: Sample) -> Sample:
        """Return the sample with the propensities that this method uses."""
        pin = self.method.propensities
        return sample if pin is None or pin == "none" else sample.using(pin)

    def axes(self, sample: Sample) -> dict[str, list[Any]]:
        """Return the values to try on a sample, for each parameter that was not given."""
        left = {key: values for key, values in self.method.grid.items() if key not in self.params}
        view = self.view(sample)
        return {
            key: [np.asarray(x).tolist() for x in (values(view) if callable(values) else values)]
            for key, values in left.items()
        }

    def check(self, sample: Sample, where: str, rows: int | None = None) -> None:
        """Refuse a sample that lacks what the method needs. Nothing is fitted to find out.

        Args:
            where: What the message calls the log, such as "digits" or "this log".
            rows: The size of the real log, if the sample is a small stand-in for it.
        """
        if (obstacle := self.obstacle(sample, rows)) is not None:
            raise InputError(f"{self.label} cannot run on {where}: {obstacle}")

    def obstacle(self, sample: Sample, rows: int | None = None) -> str | None:
        """Say why the method cannot run on a sample, or return None if it can."""
        method, view, log = self.method, self.view(sample), sample.log
        if log.lacks.intersection([*method.needs, method.propensities]):
            return f"it does not serve logs of {log.kind}"
        keys = method.needs if method.propensities == "none" else ("propensities", *method.needs)
        unmet = dict.fromkeys(NEEDS[key].description for key in keys if not NEEDS[key].met(view))
        if unmet:
            return f"it needs {' and '.join(unmet)}"
        if (size := (rows or sample.n) * log.n_actions) > method.max_cells:
            return (
                f"it builds dense arrays, and {size:,} rows × actions is past its limit of "
                f"{method.max_cells:,}"
            )
        return None

    def needing(self, *needs: str) -> Request:
        """Return the same request with further needs."""
        return replace(self, method=replace(self.method, needs=(*self.method.needs, *needs)))


def split_request(text: str) -> tuple[str, dict[str, str]]:
    """Split ``uips:lam=10:gamma=2`` into the name and its parameters."""
    name, *pairs = (part.strip() for part in text.lower().split(":"))
    params: dict[str, str] = {}
    for pair in pairs:
        key, _, value = (part.strip() for part in pair.partition("="))
        if not key or not value:
            raise InputError(f"in {text!r}, write each parameter as :KEY=VALUE")
        if key in params:
            raise InputError(f"in {text!r}, {key} is given twice")
        params[key] = value
    return name, params


def list_requests(text: str) -> Iterator[str]:
    """Split requests at their commas. ``cap:cap=1,10`` is short for ``cap:cap=1,cap:cap=10``."""
    for request in filter(str.strip, re.split(BETWEEN_REQUESTS, text)):
        name, *pairs = request.split(":")
        choices = []
        for pair in pairs:
            key, equals, values = pair.partition("=")
            choices.append([key + equals + value for value in values.split(",")])
        for chosen in product(name.split(","), *choices):
            yield ":".join(chosen)


def with_parameters(
    requests: Iterable[Request], values: Mapping[str, Any], parse: Callable[[str], Request]
) -> list[Request]:
    """Give requests the parameters that were set for them, which leaves their labels as they are.

    Args:
        values: Each is named by its method and its parameter, as in ``dros.lam``.
        parse: It resolves a request's text.
    """
    found, unused = [], dict.fromkeys(values)
    for request in requests:
        name, own = split_request(request.label)
        prefix = f"{name}."
        given = {key: key.removeprefix(prefix) for key in values if key.startswith(prefix)}
        pairs = [f"{param}={values[key]}" for key, param in given.items() if param not in own]
        unused = {key: None for key in unused if key not in given or given[key] in own}
        changed = parse(":".join([request.label, *pairs])) if pairs else request
        found.append(replace(changed, label=request.label))
    for key in unused:
        name, _, param = key.rpartition(".")
        raise InputError(f"{key} is set, but no method named {name} is run with {param} left open")
    return found


def parse_requests(given: Any, parse: Callable[[Any], Request], kind: str) -> list[Request]:
    """Resolve a list of requests, or one text with commas between them."""
    listed = given if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    requests: dict[str, Request] = {}
    for each in listed:
        for part in list_requests(each) if isinstance(each, str) else [each]:
            request = parse(part)
            if requests.setdefault(request.label, request) is not request:
                raise InputError(f"{request.label} is asked for twice")
    if not requests:
        raise InputError(f"name at least one {kind}. `opebench list` shows them")
    return list(requests.values())


def _checked_grid(name: str, grid: Grid, params: Mapping[str, Setting]) -> Grid:
    checked = {}
    for key, values in grid.items():
        if key not in params:
            raise unknown(f"parameter of {name}", key, params)
        if isinstance(values, str) or not (callable(values) or isinstance(values, Iterable)):
            raise InputError(f"the grid of {name} needs a list of values for {key}")
        checked[key] = values if callable(values) else tuple(values)
        if not checked[key]:
            raise InputError(f"the grid of {name} has no values for {key}")
    return checked
