"""Each estimator through ``ob.evaluate``, in CPU seconds, with its tuning and all its fits."""

import time
from collections.abc import Iterator

from measure import table

import opebench as ob
from opebench.estimators import RULES
from opebench.estimators.apply import able_estimators
from opebench.synthetic import SCENARIOS

SHAPES = [(2000, 7), (200_000, 40), (20_000, 2000)]


def rows() -> Iterator[list[str]]:
    samples = []
    for n, actions in SHAPES:
        settings = SCENARIOS["synthetic"](
            n=n, contexts=n, actions=actions, features=16, target="model-softmax"
        )
        samples.append(settings.sample(settings.world(None)))
    targets = [sample.policy.prob(slice(None)) for sample in samples]
    forms = {prefix + name for name in RULES for prefix in ("sn-", "dr-", "sndr-")}
    for name in able_estimators(samples[0]):
        if name not in forms and not name.startswith("obp-"):
            seconds = []
            for sample, target in zip(samples, targets, strict=True):
                start = time.process_time()
                _ = ob.evaluate(sample.log, target, name).value
                seconds.append(f"{time.process_time() - start:.2f}")
            yield [f"`{name}`", *seconds]


def main() -> None:
    table(["estimator", *("{:,} × {:,}".format(*shape) for shape in SHAPES)], rows())
