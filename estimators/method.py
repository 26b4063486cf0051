"""An estimator as it was asked for: ``uips``, ``uips:gamma=2`` or ``uips:tune=oracle``."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

import numpy as np

from opebench.core.errors import InputError, unknown
from opebench.core.registry import parse_request
from opebench.core.sample import Sample
from opebench.core.settings import read_settings
from opebench.estimators.estimate import Estimate
from opebench.estimators.needs import NEEDS
from opebench.estimators.obp_adapter import adapt
from opebench.estimators.registry import ESTIMATORS, Estimator
from opebench.estimators.tuning import SELECTORS

ORACLE = "oracle"
"""Tuning against the true value. The runner does it, from every candidate's estimates."""


@dataclass(frozen=True)
class Method:
    label: str
    estimator: Estimator
    params: Mapping[str, Any]
    tune: str | None
    """How the parameters that were not given are chosen; None if there are none to choose."""

    @classmethod
    def parse(cls, request: str) -> Method:
        name, given = parse_request(request)
        estimator = ESTIMATORS[name]
        tune = given.pop("tune", None)
        params = read_settings(estimator.params, given, f"parameter of {name}")
        for key, setting in estimator.params.items():
            if setting.required and key not in params and key not in estimator.grid:
                raise InputError(f"{name} needs a value for {key}, as in {name}:{key}=1")
        if tune not in (None, ORACLE, *SELECTORS):
            raise unknown("selector", str(tune), [*SELECTORS, ORACLE])
        if set(estimator.grid) - set(params):
            tune = tune or estimator.tune or ("balance" if estimator.form else "ocv")
        elif tune:
            raise InputError(f"{request} has no parameter left to tune")
        return cls(request.strip().lower(), estimator, params, tune)

    @property
    def code(self) -> tuple[Any, ...]:
        """All that decides its results, apart from its label."""
        found = self.estimator
        return found.function, found.grid, found.propensities, found.form, self.tune

    @property
    def uses_reward_model(self) -> bool:
        return "reward-model" in self.estimator.needs or self.estimator.name == "auto"

    def propensities(self, default: str) -> str:
        """Where its propensities come from, in a job whose own source is ``default``."""
        return self.estimator.propensities or default

    def check(self, sample: Sample, where: str, rows: int | None = None) -> None:
        """Refuse a sample that lacks what it needs. Nothing is fitted to find out.

        ``rows`` is the size of the real log, if the sample is a small stand-in.
        """
        found, view = self.estimator, self._view(sample)
        needs = [
            NEEDS[key] for key in ["propensities"] * (found.propensities != "none") + [*found.needs]
        ]
        if unmet := dict.fromkeys(need.description for need in needs if not need.met(view)):
            raise InputError(f"{self.label} cannot run on {where}: it needs {' and '.join(unmet)}")
        if (cells := (rows or sample.n) * sample.log.n_actions) > found.max_cells:
            raise InputError(
                f"{self.label} cannot run on {where}: it builds dense arrays, and {cells:,} "
                f"rows × actions is past its limit of {found.max_cells:,}"
            )

    def grid(self, sample: Sample) -> list[dict[str, Any]]:
        """Every combination of the parameters that are left to choose."""
        axes = {
            key: values(self._view(sample)) if callable(values) else values
            for key, values in self.estimator.grid.items()
            if key not in self.params
        }
        plain = ([np.asarray(value).tolist() for value in values] for values in axes.values())
        return [dict(zip(axes, point, strict=True)) for point in product(*plain)]

    def at(self, sample: Sample, point: Mapping[str, Any]) -> Estimate:
        """The estimate at one point of the grid."""
        return self.estimator(self._view(sample), **self.params, **point)

    def __call__(self, sample: Sample) -> Estimate:
        """Tune on the sample, then estimate."""
        chosen: dict[str, Any] = {}
        if self.tune is not None:
            grid = self.grid(sample)
            candidates = (self.at(sample, point) for point in grid)
            chosen = grid[SELECTORS[self.tune](self._view(sample), candidates)]
        estimate = self.at(sample, chosen)
        if not np.isfinite(estimate.value):
            raise ValueError(f"it returned {estimate.value}")
        return replace(estimate, chosen={**chosen, **estimate.chosen})

    def _view(self, sample: Sample) -> Sample:
        pin = self.estimator.propensities
        return sample if pin is None or pin == "none" else sample.using(pin)


def parse_methods(requests: str | Iterable[Any]) -> list[Method]:
    """Resolve a list of requests and obp's estimator objects, or one text with commas."""
    listed = (
        requests if isinstance(requests, Iterable) and not isinstance(requests, str) else [requests]
    )
    methods = []
    for each in listed:
        if isinstance(each, str):
            methods += [Method.parse(request) for request in each.split(",") if request.strip()]
        elif hasattr(each, "estimate_policy_value"):
            methods.append(Method((adapted := adapt(each)).name, adapted, {}, None))
        else:
            raise InputError(f"{each!r} is not the name of an estimator")
    labels = [method.label for method in methods]
    if not labels:
        raise InputError("name at least one estimator. `opebench list` shows them")
    if twice := [label for label in labels if labels.count(label) > 1]:
        raise InputError(f"{twice[0]} is asked for twice")
    return methods
