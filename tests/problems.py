"""Small bandit problems with known values, and ways to call the command line."""

import json
import os
import subprocess
import sys
from dataclasses import dataclass

import numpy as np
import pytest

import opebench as ob
from opebench.core.blocks import quantile_actions, sigmoid, softmax
from opebench.core.policy import Target
from opebench.estimators.apply import (
    able_estimators,
    estimate,
    parse_estimator,
)
from opebench.models.fitted import FittedModels
from opebench.synthetic import SCENARIOS

needs_data = pytest.mark.skipif(
    not os.environ.get("OPEBENCH_DATA"), reason="OPEBENCH_DATA is not set"
)


@dataclass
class Problem:
    context: np.ndarray
    action: np.ndarray
    reward: np.ndarray
    logging: np.ndarray
    target: np.ndarray
    mean: np.ndarray

    @property
    def propensity(self):
        return self.logging[np.arange(len(self.action)), self.action]

    @property
    def truth(self):
        return (self.target * self.mean).sum(axis=1).mean()

    def log(self, **changes):
        fields = {
            "action": self.action,
            "reward": self.reward,
            "context": self.context,
            "propensity": self.propensity,
        }
        return ob.Log(**fields | changes)

    def sample(self, source="logged", **changes):
        log = self.log(**{"logging_probs": self.logging} | changes)
        return ob.Sample(
            log, Target.of(self.target.__getitem__, log.space), FittedModels(log), source
        )


def for_single_actions():
    """The names of our own estimators that a log of single actions can have all the needs of."""
    settings = SCENARIOS["synthetic"](n=10, contexts=10)
    sample = settings.sample(settings.world(None))
    return [name for name in able_estimators(sample) if not name.startswith("obp-")]


def problem(seed=0, n=600, actions=4, sharpness=1.0, features=3):
    """Logistic rewards. ``seed`` changes the rows, and never the policies or the rewards' law."""
    law, rng = np.random.default_rng(99), np.random.default_rng(seed)
    context = rng.normal(size=(n, features))
    mean, logging, target = (
        context @ law.normal(size=(features, actions)) / features**0.5 for _ in range(3)
    )
    logging, target = softmax(sharpness * logging), softmax(target + mean)
    mean = sigmoid(2 * mean)
    action = quantile_actions(logging, np.arange(n), rng.random(n))
    reward = (rng.random(n) < mean[np.arange(n), action]).astype(float)
    return Problem(context, action, reward, logging, target, mean)


def weighted_sample(ratio, reward):
    """A sample with exactly these importance weights."""
    ratio = np.asarray(ratio, dtype=float)
    propensity = np.full(len(ratio), 1 / max(ratio.max(), 1))
    log = ob.Log(action=np.zeros(len(ratio), int), reward=reward, propensity=propensity)
    return ob.Sample(log, Target(prob=ratio * propensity), FittedModels(log), "logged")


def value(request, sample):
    return estimate(parse_estimator(request), sample).value


def command(*arguments):
    return [sys.executable, "-m", "opebench", *map(str, arguments)]


def cli(*arguments, **options):
    """Run opebench in a process of its own."""
    return subprocess.run(command(*arguments), capture_output=True, text=True, **options)


def rows_of(*arguments, **options):
    done = cli(*arguments, "--format", "json", **options)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)["rows"]
