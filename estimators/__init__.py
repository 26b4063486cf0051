"""Estimators of a policy's value. Importing this registers the built-in ones."""

from opebench.estimators import (
    adaptive,
    auto,
    balancing,
    baselines,
    candidates,
    continuous,
    cressie_read,
    embeddings,
    loggers,
    model_based,
    obp_adapter,
    rankings,
    sequences,
    uips,
    weights,
)
from opebench.estimators.registry import ESTIMATORS, RULES, estimator, weight_rule
from opebench.estimators.uips import uips_phi

__all__ = [
    "ESTIMATORS",
    "RULES",
    "adaptive",
    "auto",
    "balancing",
    "baselines",
    "candidates",
    "continuous",
    "cressie_read",
    "embeddings",
    "estimator",
    "loggers",
    "model_based",
    "obp_adapter",
    "rankings",
    "sequences",
    "uips",
    "uips_phi",
    "weight_rule",
    "weights",
]
