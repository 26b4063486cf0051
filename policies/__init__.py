"""Policies, and the learners that train them. Importing this registers the built-in ones.

Nothing here imports torch until a network is built.
"""

from opebench.policies import best, direct, graph, objectives, potec
from opebench.policies.batch import Batch
from opebench.policies.learners import LEARNERS, learner
from opebench.policies.ranker import Ranker
from opebench.policies.zoo import POLICIES, fixed_policy, policy

__all__ = [
    "LEARNERS",
    "POLICIES",
    "Batch",
    "Ranker",
    "best",
    "direct",
    "fixed_policy",
    "graph",
    "learner",
    "objectives",
    "policy",
    "potec",
]
