"""The base of the scenarios that have a graph, with the settings of their two protocols."""

from abc import abstractmethod
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Literal

import joblib
import numpy as np
import pandas as pd
from annotated_types import Ge, Interval

from opebench.core.errors import InputError
from opebench.core.log import Log
from opebench.core.settings import Positive
from opebench.datasets.graphs.graph import Graph
from opebench.datasets.graphs.rated_graph import RatedGraph
from opebench.models.softmax import fit_softmax
from opebench.policies.schema import Schema
from opebench.synthetic.learning import Learning, LearningTrial
from opebench.synthetic.real_feedback import RealWorld, real_trial
from opebench.synthetic.simulated_feedback import SimulatedWorld, simulated_trial
from opebench.synthetic.simulator import fit_simulator
from opebench.synthetic.unbiased import user_factors

POSITIVES, DRAWS = 10, range(20, 401, 20)
USUAL_ROWS, MAX_ROWS = 2_000_000, 20_000_000
"""The most logged rows: by default, and when ``draws`` is given."""

SIMULATOR_SETTINGS = ("draws", "logging", "tau", "simulator", "precision")

MetaGraphs = Annotated[
    str | None, "In place of the data set's own: item-{genre & year}-item; item-user-item."
]


def with_metagraphs(graph: Graph, given: str | None) -> Graph:
    """Return the graph with the meta graphs of the setting ``metagraphs``, if it was given."""
    if given is not None:
        graph = replace(graph, patterns=[x for x in given.split(";") if x.strip()])
    if not graph.patterns:
        raise InputError("name at least one meta graph, as in metagraphs=item-user-item")
    return graph


def user_schema(data: RatedGraph, column: str) -> Schema:
    """Return the schema of a policy that reads a user's id in one column, and picks an item."""
    users = pd.DataFrame({column: data.users})
    nobody = Log(
        action=data.items[:1], reward=[0], actions=data.items, context=users, context_index=[0]
    )
    return Schema.fit(nobody, column)


@dataclass(frozen=True, kw_only=True)
class Interactive(Learning[RealWorld | SimulatedWorld]):
    """Extend this with `read` to add a data set of ratings on a graph."""

    slow_learners = True

    feedback: Annotated[
        Literal["simulated", "real"],
        "Log and test on a simulator of the users, as MGPolicy's paper does, or on their ratings.",
    ] = "simulated"
    scored_users: Annotated[int, Ge(1), "The most users who rank the catalogue in the test."] = 2000
    metagraphs: MetaGraphs = None
    propensities: Annotated[
        Literal["logged", "estimated"] | None,
        "What learners use, unless they pin a source. Real feedback has no logged ones.",
    ] = None
    draws: Annotated[
        int | None,
        Interval(ge=8, le=10_000),
        "Simulated rows a user, of which a quarter validate. By default, enough for the median "
        "user to have ten training positives, within 2 million rows in all.",
    ] = None
    logging: Annotated[
        Literal["uniform", "skewed"],
        "The simulated logging policy. Skewed is a softmax fitted to what users chose to rate.",
    ] = "uniform"
    tau: Annotated[Positive, "The skewed logging policy's temperature."] = 1.0
    simulator: Annotated[
        Literal["ids", "attributes"], "What it sees. The paper's has attributes, which suit graphs."
    ] = "ids"
    precision: Annotated[
        float | None,
        Interval(ge=0, le=1),
        "Sets the simulator's threshold. The paper reports 0.9. By default 5% of pairs are liked.",
    ] = None

    def __post_init__(self) -> None:
        if self.feedback != "real":
            return
        for name in SIMULATOR_SETTINGS:
            if getattr(self, name) != getattr(Interactive, name):
                raise InputError(
                    f"{name} is a setting of the simulator, and feedback=real has none"
                )
        if self.propensities == "logged":
            raise InputError(
                "with feedback=real no propensities were logged, since users chose what to rate. "
                "They are estimated"
            )

    @abstractmethod
    def read(self, data_dir: Path | None) -> RatedGraph:
        """Read the data set's files."""

    def world(self, data_dir: Path | None) -> RealWorld | SimulatedWorld:
        data = self.read(data_dir)
        graph = with_metagraphs(data.graph, self.metagraphs)
        schema = user_schema(data, "user")
        edges = [each.edges for each in graph.relations.values()]
        digest = joblib.hash([data.ratings, edges, graph.patterns])
        if self.feedback == "real":
            return RealWorld(graph, schema, data.ratings, list(data.notes), digest)
        return self._simulated(replace(data, graph=graph), schema, digest)

    def make_trial(
        self, world: RealWorld | SimulatedWorld, rng: np.random.Generator
    ) -> LearningTrial:
        if isinstance(world, RealWorld):
            return real_trial(world, self.scored_users, rng)
        return simulated_trial(world, self.propensities or "logged", rng)

    def _simulated(self, data: RatedGraph, schema: Schema, digest: str) -> SimulatedWorld:
        count = len(data.users)
        if count * (self.draws or DRAWS[0]) > MAX_ROWS:
            raise InputError(f"users × draws is past the limit of {MAX_ROWS:,} logged rows")
        simulator = fit_simulator(data, self.simulator == "attributes", self.precision)
        scored = np.sort(np.random.default_rng(0).permutation(count)[: self.scored_users])
        labels = simulator.table(scored)
        share = labels.sum(axis=1) / len(data.items)

        context, exposure = np.ones((count, 1), np.float32), None
        if self.logging == "skewed":
            rated = abs(simulator.known).astype(np.float32)
            context = np.column_stack([context, user_factors(rated) * count**0.5])
            context = context.astype(np.float32)
            exposure = fit_softmax(context, rated).weights
        note = (
            f"The simulator marks {share.mean():.1%} of all pairs as liked. Its held-out precision "
            f"is {simulator.precision:.1%}, where {data.ratings.liked.mean():.1%} of the ratings "
            "are likes."
        )
        draws = self.draws or _usual_draws(count, len(data.items), float(np.median(share)))
        return SimulatedWorld(
            data.graph,
            schema,
            simulator,
            context,
            exposure,
            self.tau,
            scored,
            labels,
            draws,
            [note, *data.notes],
            digest,
        )


def _usual_draws(users: int, items: int, liked: float) -> int:
    """Return enough draws for `POSITIVES` likes, if the log and the catalogue have room."""
    allowed = [n for n in DRAWS if users * n <= USUAL_ROWS and 2 * n <= items]
    enough = (n for n in allowed if 0.75 * n * liked >= POSITIVES)
    return next(enough, max(allowed, default=DRAWS[0]))
