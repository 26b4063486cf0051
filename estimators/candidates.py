"""What the estimators and the intervals need of a log with a row for each candidate."""

import numpy as np

from opebench.core.candidate_sets import CandidatePolicy
from opebench.core.candidates import CandidateSample
from opebench.core.sample import Prediction
from opebench.estimators.auto import logging_feature
from opebench.estimators.evidence import Evidence, Unsupported, evidence_of


@logging_feature.register
def _logging_feature(sample: CandidateSample) -> Prediction:
    """The propensities themselves serve where every candidate has one, which spares a model."""
    is_known = sample.source != "logged" or sample.log.candidate_probs is not None
    return sample.models.logging(sample.source if is_known else "held-out")


@evidence_of.register
def _evidence(sample: CandidateSample, model: bool = True) -> Evidence:
    return sample.cached(
        ("evidence", sample.source, model),
        lambda: Evidence.of(sample, model, unsupported=_unsupported(sample)),
    )


def _unsupported(sample: CandidateSample) -> Unsupported | None:
    log, policy = sample.log, sample.target.policy
    if not isinstance(policy, CandidatePolicy):
        return None
    if log.candidate_probs is None:
        return Unsupported(np.zeros(log.n))
    prob = log.sets.sum(np.where(log.candidate_probs == 0, policy.probs, 0)).astype(float)
    return Unsupported(prob, "candidates whose propensity is 0", is_certain=True)
