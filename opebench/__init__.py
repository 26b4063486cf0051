"""A benchmark for off-policy evaluation and learning.

Names load on first use, so that ``opebench --help`` does not wait for NumPy.
"""

lazy from opebench import estimators, policies, report, synthetic
lazy from opebench.core.adaptive import AdaptiveLog
lazy from opebench.core.candidates import CandidateLog
lazy from opebench.core.continuous import ContinuousLog
lazy from opebench.core.errors import InputError
lazy from opebench.core.log import Log
lazy from opebench.core.loggers import PooledLog
lazy from opebench.core.rankers import PlackettLuce
lazy from opebench.core.rankings import RankingLog
lazy from opebench.core.sample import Sample
lazy from opebench.estimators import estimator, weight_rule
lazy from opebench.estimators.interval_registry import interval
lazy from opebench.experiments.check import check
lazy from opebench.experiments.evaluate import evaluate
lazy from opebench.experiments.learn import learn
lazy from opebench.experiments.load import load
lazy from opebench.experiments.run import run
lazy from opebench.io.obp import from_obp, to_obp
lazy from opebench.policies import Batch, Ranker, fixed_policy, learner, policy
lazy from opebench.policies.online import online_policy
lazy from opebench.policies.saved import load_policy
lazy from opebench.targets.simulated import target

__version__ = "0.2.0"

__all__ = [
    "AdaptiveLog",
    "Batch",
    "CandidateLog",
    "ContinuousLog",
    "InputError",
    "Log",
    "PlackettLuce",
    "PooledLog",
    "Ranker",
    "RankingLog",
    "Sample",
    "check",
    "estimator",
    "estimators",
    "evaluate",
    "fixed_policy",
    "from_obp",
    "interval",
    "learn",
    "learner",
    "load",
    "load_policy",
    "online_policy",
    "policies",
    "policy",
    "report",
    "run",
    "synthetic",
    "target",
    "to_obp",
    "weight_rule",
]
