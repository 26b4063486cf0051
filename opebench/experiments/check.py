"""``check``: quick tests that any sound method passes, on small generated problems."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from opebench.core.errors import InputError
from opebench.core.method import Method, Request, split_request
from opebench.core.plugins import load_plugins
from opebench.core.sample import Sample
from opebench.estimators import ESTIMATORS, apply
from opebench.estimators.intervals import INTERVALS, parse_interval
from opebench.experiments.fingerprint import log_digest, value_digest
from opebench.experiments.isolation import collected_warnings, isolated
from opebench.experiments.outcomes import error_text
from opebench.policies import LEARNERS
from opebench.synthetic.scenarios.generated import Synthetic
lazy from opebench.experiments.learn import learn

ROWS = 2000

type Test = Callable[[Any], None]


def check(method: str | Callable[..., Any], plugins: Iterable[str | Path] = ()) -> pd.DataFrame:
    """Test an estimator, a weight rule, an interval method or a learner, in a few seconds.

    An estimator or an interval must return the right shape on logs of several sizes, give the same
    answer twice, write to nothing that it is given, stay finite under extreme weights, and come
    near the mean reward when the target is the logging policy. A learner must train, give the same
    policy twice, survive extreme weights and beat the uniform policy.

    Args:
        method: A request such as ``mine`` or ``mine:cap=10``, or the function itself. A function
            that is not registered is taken for an estimator.
        plugins: Python files that register it.

    Returns:
        A row for each ``check``, all of which have ``passed``.

    Raises:
        AssertionError: Some check failed. The message names each one, and says what happened.
    """
    with isolated():
        load_plugins(plugins)
    subject, tests = _subject(method)
    failures = {}
    for name, test in tests.items():
        try:
            with isolated(), collected_warnings():
                test(subject)
        except AssertionError as error:
            failures[name] = str(error) or error_text(error)
        except Exception as error:
            failures["no writes" if "read-only" in str(error) else name] = error_text(error)
    if failures:
        lines = "".join(f"\n- {name}: {text}" for name, text in failures.items())
        raise AssertionError(f"{getattr(subject, 'label', subject)} failed these checks:{lines}")
    return pd.DataFrame({"check": list(tests), "passed": True})


def _subject(method: Any) -> tuple[Request | str, dict[str, Test]]:
    if callable(method):
        known = (
            x for kind in (ESTIMATORS, INTERVALS, LEARNERS) for x in map(kind.__getitem__, kind)
        )
        if (name := next((x.name for x in known if x.function is method), None)) is None:
            name = getattr(method, "__name__", "the function")
            return Request.of(name, Method.of("estimator", name, method), {}), _OF_ESTIMATORS
        method = name
    name, _ = split_request(method)
    if name not in ESTIMATORS and name in INTERVALS:
        return parse_interval(method), _OF_ESTIMATORS
    if name not in ESTIMATORS and name in LEARNERS:
        return method, _OF_LEARNERS
    request = apply.parse_estimator(method)
    if apply.selector_of(request) == apply.ORACLE:
        raise InputError(f"{method} needs the true value. Check it without tune=oracle")
    return request, _OF_ESTIMATORS


def _sample(*, on_policy: bool = False, **changes: Any) -> Sample:
    """Draw a log that has all that a method may need: contexts, clusters and embeddings."""
    common: dict[str, Any] = {"n": ROWS, "contexts": ROWS, "features": 3, "propensities": "logged"}
    common["target"] = "model-softmax"
    settings = Synthetic(**common | changes)
    world = settings.world(None)
    assert world.embedding is not None
    world = replace(world, action_features=world.embedding.astype(float))
    target = settings.logging_policy(world) if on_policy else settings.target_policy(world)
    return settings.draw(world, 0, 0).sample(target, settings.propensities)


def _answer(request: Request, sample: Sample) -> tuple[float, float]:
    """Return an interval's two ends, or an estimate twice."""
    if request.method.kind == "estimator":
        return (apply.estimate(request, sample).value,) * 2
    found = request(request.view(sample))
    _require(np.shape(found) == (2,) and found[0] <= found[1], f"{found!r} is not (lower, upper)")
    return float(found[0]), float(found[1])


def _shapes(request: Request) -> None:
    # In the last log, each context has several rows.
    for sample in (
        _sample(),
        _sample(n=61, actions=2, features=1),
        _sample(contexts=50, actions=40),
    ):
        _answer(request, sample)


def _determinism(request: Request) -> None:
    sample = _sample()
    answers = {_answer(request, each) for each in (sample, sample, _sample())}
    advice = "Seed any random draws with sample.models.seed, and keep no state between calls"
    _require(len(answers) == 1, f"one log gave {sorted(x[0] for x in answers)}. {advice}")


def _no_writes(request: Request) -> None:
    def state() -> list[str]:
        arrays = (sample.ratio, sample.target_prob, sample.propensity, sample.context)
        return [log_digest(sample.log), value_digest(arrays)]

    sample = _sample()
    before = state()
    _answer(request, sample)
    _require(state() == before, "it changed arrays that all estimators share. Work on a copy")


def _extreme_weights(request: Request) -> None:
    """Use a target that gives most rows no weight, and then rows of enormous weight."""
    _answer(request, _sample(target="runner-up", epsilon=0, tau=0.05))
    sample = _sample()
    propensity = np.array(sample.propensity)
    propensity[:3] = [1e-12, 1e-9, 1e-6]
    models: Any = sample.models
    log = sample.log._with(propensity=propensity)
    _answer(request, Sample(log, sample.target, replace(models, log=log), "logged"))


def _on_policy(request: Request) -> None:
    sample = _sample(on_policy=True)
    lower, upper = _answer(request, sample)
    mean, margin = sample.reward.mean(), 5 * sample.reward.std() / np.sqrt(sample.n)
    found = f"{lower:.4g}" if lower == upper else f"{lower:.4g} to {upper:.4g}"
    _require(
        lower - margin <= mean <= upper + margin,
        f"with the logging policy as the target it gave {found}, but that is worth {mean:.4g}",
    )


def _learned_values(learner: str, **changes: Any) -> pd.Series[float]:
    small = {"n": ROWS, "contexts": ROWS, "features": 3, "budget": 2, "propensities": "logged"}
    result = learn([learner, "uniform"], "synthetic", 1, jobs=1, device="cpu", **small | changes)
    _require(not result.failures, " ".join(result.failures.values()))
    return result.table.query("metric == 'value'")["mean"]


def _learns_alike(learner: str) -> None:
    _require(_learned_values(learner).equals(_learned_values(learner)), "one log gave two policies")


def _beats_uniform(learner: str) -> None:
    own, uniform = _learned_values(learner)
    _require(own > uniform, f"its policy is worth {own:.4g}, and the uniform one {uniform:.4g}")


def _trains_under_extreme_weights(learner: str) -> None:
    _learned_values(learner, tau=0.05)


def _require(condition: Any, problem: str) -> None:
    if not condition:
        raise AssertionError(problem)


_OF_ESTIMATORS: dict[str, Test] = {
    "shapes": _shapes,
    "determinism": _determinism,
    "no writes": _no_writes,
    "extreme weights": _extreme_weights,
    "on policy": _on_policy,
}
_OF_LEARNERS: dict[str, Test] = {
    "determinism": _learns_alike,
    "extreme weights": _trains_under_extreme_weights,
    "beats uniform": _beats_uniform,
}
