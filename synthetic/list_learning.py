"""How a scenario of ranked lists becomes one of ``learn``."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from opebench.core.rankers import PlackettLuce
from opebench.policies.acting import Actor, list_scores
from opebench.policies.holdout import LOG_VALIDATION
from opebench.policies.log_tasks import Lists, log_task
from opebench.policies.ranker import Ranker
from opebench.synthetic.learning import Learning, LearningTrial
from opebench.synthetic.metrics import VALUE, Scores
from opebench.synthetic.scenarios.slates import SimulatedLists
from opebench.synthetic.slate_world import SlateWorld


@dataclass(frozen=True, kw_only=True)
class ListLearning(Learning[SlateWorld]):
    """Added to a `SimulatedLists` scenario: its log is drawn on the training contexts."""

    def make_trial(self, world: SlateWorld, rng: np.random.Generator) -> LearningTrial:
        assert isinstance(self, SimulatedLists)
        (for_log, for_task), single, logging = rng.spawn(2), world.single, world.logging(self.tau)
        log, _ = world.draw(logging, single.train, self.n or world.rows, for_log, self.click_model)
        task, schema = log_task(log, self.propensities, for_task, thorough=False)
        context = pd.DataFrame(single.context).add_prefix("x")
        every = Lists(context, log.actions, world.offers, world.action_features)

        def score(policy: Ranker) -> Scores:
            ranker = PlackettLuce(*list_scores(Actor(policy, schema), every))
            return Scores([(VALUE, world.value(ranker))])

        def known_values() -> tuple[float, float]:
            return world.value(logging), world.value(world.ranker(world.attraction, 0))

        notes = ["A value is a list's expected clicks, on contexts that the log lacks."]
        return LearningTrial(
            task, schema, score, LOG_VALIDATION, notes, known_values, size=log.size
        )
