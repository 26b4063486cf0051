"""A benchmark for off-policy evaluation and learning.

Names load on first use, so that ``opebench --help`` does not wait for NumPy.
"""

from importlib import import_module
from typing import TYPE_CHECKING

__version__ = "0.1.0"

if TYPE_CHECKING:
    from opebench import estimators as estimators
    from opebench.core.errors import InputError as InputError
    from opebench.core.feedback import from_obp as from_obp
    from opebench.core.feedback import to_obp as to_obp
    from opebench.core.log import Log as Log
    from opebench.core.sample import Sample as Sample
    from opebench.estimators import estimator as estimator
    from opebench.estimators import weight_rule as weight_rule
    from opebench.experiments.evaluate import evaluate as evaluate
    from opebench.experiments.learn import learn as learn
    from opebench.experiments.load import load as load
    from opebench.experiments.run import run as run
    from opebench.policies import Batch as Batch
    from opebench.policies import Ranker as Ranker
    from opebench.policies import fixed_policy as fixed_policy
    from opebench.policies import learner as learner
    from opebench.policies import policy as policy
    from opebench.policies.saved import load_policy as load_policy
    from opebench.report.write import report as report

_HOMES = {
    "InputError": "core.errors",
    "Log": "core.log",
    "Sample": "core.sample",
    "estimator": "estimators",
    "weight_rule": "estimators",
    "from_obp": "core.feedback",
    "to_obp": "core.feedback",
    "evaluate": "experiments.evaluate",
    "learn": "experiments.learn",
    "load": "experiments.load",
    "run": "experiments.run",
    "Batch": "policies",
    "Ranker": "policies",
    "fixed_policy": "policies",
    "learner": "policies",
    "policy": "policies",
    "load_policy": "policies.saved",
}
_PACKAGES = ["estimators", "policies", "report", "synthetic"]


def __getattr__(name: str) -> object:
    if name in _PACKAGES:
        return import_module(f"opebench.{name}")
    if name in _HOMES:
        return getattr(import_module(f"opebench.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'opebench' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*_HOMES, *_PACKAGES]
