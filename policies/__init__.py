"""Policies, and the learners that train them. Importing this registers the built-in ones.

Nothing here imports torch until a network is built.
"""

from opebench.policies import graph, objectives
from opebench.policies.batch import Batch
from opebench.policies.learners import LEARNERS, learner
from opebench.policies.ranker import Ranker
from opebench.policies.zoo import POLICIES, fixed_policy, policy

__all__ = [
    "LEARNERS",
    "POLICIES",
    "Batch",
    "Ranker",
    "fixed_policy",
    "graph",
    "learner",
    "objectives",
    "policy",
]
