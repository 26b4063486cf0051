"""The scenarios of ranked lists."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from annotated_types import Ge, Interval

from opebench.core.method import Request
from opebench.core.rankers import PlackettLuce
from opebench.core.ranking_sample import RankingSample
from opebench.core.rankings import MAX_SLOTS
from opebench.core.sample import Source
from opebench.core.settings import Positive
from opebench.models.described_items import models_for
from opebench.models.rankings import RankingModels
from opebench.synthetic.scenario import Estimation, Propensities, Uncertainty, scenario
from opebench.synthetic.scenarios.generated import Synthetic
from opebench.synthetic.slate_world import SlateWorld
from opebench.targets.simulated import find_target, target_table


@dataclass(frozen=True)
class DrawnLists:
    """One trial's log, with the models that all its targets share."""

    models: RankingModels
    ids: np.ndarray
    """The world's index of each list's context."""

    def sample(self, policy: PlackettLuce, source: Source) -> RankingSample:
        """Return what estimators see, given a ranker of the world's contexts."""
        log = self.models.log
        return RankingSample(log, policy.on(log, self.ids), self.models, source)


@dataclass(frozen=True, kw_only=True)
class SimulatedLists(Estimation[SlateWorld, PlackettLuce]):
    """The base of a scenario in which a Plackett-Luce ranker logs lists."""

    n: Annotated[
        int | None, Interval(ge=10, le=10**12), "Lists in a log. Each scenario has a default."
    ] = None
    slots: Annotated[int, Interval(ge=1, le=MAX_SLOTS), "The length of a list."] = 3
    clicks: Annotated[Literal["position-based", "independent", "cascade"], "How users click."] = (
        "position-based"
    )
    decay: Annotated[
        float, Interval(ge=0, le=10), "Position-based users examine slot k with chance 1/k^decay."
    ] = 1.0
    persistence: Annotated[
        float, Interval(ge=0, le=1), "The chance that a cascade user reads on after a click."
    ] = 0.0
    click_model: Annotated[
        Literal["independent", "cascade", "whole"], "What the weight rules assume of the clicks."
    ] = "independent"
    tau: Annotated[Positive, "The logging policy's temperature. Lower is sharper."] = 1.0
    target: Annotated[
        Any, "A policy of single items, whose probabilities are the ranker's weights."
    ] = "model-softmax"
    target_order: Annotated[
        Literal["sampled", "sorted"], "Whether the target draws by its weights or sorts by them."
    ] = "sampled"
    epsilon: Annotated[float, Interval(ge=0, le=1), "How often a greedy target explores."] = 0.05
    propensities: Propensities = "logged"
    logging_fit: Annotated[
        Literal["separate", "same"], "Fit the logging model on a separate log, or on the same one."
    ] = "same"
    uncertainty: Uncertainty = "per-action"
    logging_model: Annotated[object, "A scikit-learn classifier, or its import path."] = None
    reward_model: Annotated[object, "A scikit-learn model, or its import path."] = None

    def default_estimators(self) -> Sequence[str]:
        weightings = [f"{form}{name}" for name in ("sips", "rips", "iips") for form in ("", "sn-")]
        return ["auto", *weightings, "dr-iips", "cascade-dr"]

    def memory(self) -> float:
        return 2e8 + 1000 * (self.n or 0) * self.slots

    def trial_settings(self) -> list[str]:
        of_the_world = ("slots", "clicks", "decay", "persistence")
        return [each.name for each in fields(SimulatedLists) if each.name not in of_the_world]

    def draw(self, world: SlateWorld, seed: int, trial: int) -> DrawnLists:
        for_log, for_separate, for_models = np.random.default_rng([seed, trial]).spawn(3)
        logging, n, single = world.logging(self.tau), self.n or world.rows, world.single
        log, ids = world.draw(logging, single.test, n, for_log, self.click_model)
        models = models_for(log)(
            log,
            int(for_models.integers(2**31)),
            logging_fit=self.logging_fit,
            separate=lambda: world.draw(logging, single.train, n, for_separate)[0],
            uncertainty_form=self.uncertainty,
            logging_model=self.logging_model,
            reward_model=self.reward_model,
        )
        return DrawnLists(models, ids)

    def target_request(self, **parameters: Any) -> Request:
        return find_target(self.target, self.epsilon, parameters)

    def target_policy(self, world: SlateWorld, **parameters: Any) -> PlackettLuce:
        table = target_table(self.target_request(**parameters), world.single, self.epsilon)
        scores = np.log(np.maximum(table(slice(None)), 1e-30), dtype=float)
        return world.ranker(scores, 0 if self.target_order == "sorted" else 1)


@scenario("slates")
@dataclass(frozen=True, kw_only=True)
class Slates(SimulatedLists):
    """Lists from one catalogue, with position-based, independent or cascade clicks.

    An item's attraction and the policies' scores are those of the scenario synthetic.
    """

    items: Annotated[int, Interval(ge=2, le=10_000), "The number of items."] = 10
    features: Annotated[int, Interval(ge=1, le=1000), "The context's dimensions."] = 5
    contexts: Annotated[int, Interval(ge=10, le=10**8), "The size of the population."] = 10_000
    reward: Annotated[
        Literal["linear", "nonlinear"],
        "Whether an attraction's log-odds are linear in the context.",
    ] = "linear"
    offset: Annotated[
        float, Interval(ge=-15, le=15), "Added to the log-odds. -5 makes clicks rare."
    ] = -1
    problem: Annotated[int, Ge(0), "Seeds the population, which --seed leaves alone."] = 0

    def memory(self) -> float:
        return super().memory() + self.contexts * self.items * 16 * (self.slots + 3)

    def world(self, data_dir: Path | None) -> SlateWorld:
        shared = ("features", "contexts", "reward", "offset", "problem")
        single = Synthetic(actions=self.items, **{name: getattr(self, name) for name in shared})
        return SlateWorld(
            single.world(data_dir), self.slots, self.clicks, self.decay, self.persistence
        )
