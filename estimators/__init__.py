"""Estimators of a policy's value. Importing this registers the built-in ones."""

from opebench.estimators import auto, baselines, embeddings, model_based, obp_adapter, uips, weights
from opebench.estimators.registry import ESTIMATORS, RULES, estimator, weight_rule
from opebench.estimators.uips import uips_phi

__all__ = [
    "ESTIMATORS",
    "RULES",
    "auto",
    "baselines",
    "embeddings",
    "estimator",
    "model_based",
    "obp_adapter",
    "uips",
    "uips_phi",
    "weight_rule",
    "weights",
]
