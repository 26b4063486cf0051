"""What an estimator may need of a log, beyond actions and rewards.

The estimators of another kind of log add the need for that kind to `NEEDS`.
"""

from collections.abc import Callable
from dataclasses import dataclass
from importlib.util import find_spec

from opebench.core.sample import Sample


@dataclass(frozen=True)
class Need:
    description: str
    met: Callable[[Sample], bool]
    """Answers without fitting anything."""


NEEDS = {
    "propensities": Need(
        "logged propensities",
        lambda sample: sample.source != "logged" or sample.log.propensity is not None,
    ),
    "all-propensities": Need(
        "the propensities of all actions, logged or estimated",
        lambda sample: sample.source != "logged" or sample.log.logging_probs is not None,
    ),
    "all-target-probs": Need(
        "the target's probabilities of all actions",
        lambda sample: sample.target.policy is not None,
    ),
    "reward-model": Need(
        "the target's probabilities of all actions",
        lambda sample: sample.target.policy is not None,
    ),
    "catalogue": Need("one catalogue of actions, of which a row takes one", lambda _: True),
    "context": Need("a context", lambda sample: sample.log.context.shape[1] > 0),
    "embedding": Need("action embeddings", lambda sample: sample.log.embedding is not None),
    "clusters": Need("action clusters", lambda sample: sample.log.clusters is not None),
    "obp": Need("obp, installed as docs/obp.md shows", lambda _: find_spec("obp") is not None),
}
