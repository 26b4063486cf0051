"""A user's own log, with edge lists that describe its users and items, as a scenario."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from typing import Any, Self

import joblib
import numpy as np
import pandas as pd

from opebench.core.blocks import blocks
from opebench.core.errors import InputError
from opebench.core.log import Log
from opebench.core.overlap import row_fingerprints
from opebench.core.policy import Deterministic, Target
from opebench.datasets.graphs.graph import ITEM, USER, Graph
from opebench.datasets.graphs.rated_graph import Ids
from opebench.experiments.config import LearnConfig
from opebench.experiments.learn_estimates import PolicyEstimates, Questions
from opebench.experiments.learn_log import WIDENING, Logged, OwnLog
from opebench.io.columns import find, fold
from opebench.policies.schema import Schema, as_text
from opebench.policies.task import Inputs, Policy, Task
from opebench.synthetic.impressions import VALIDATION, Impressions
from opebench.synthetic.interactive import MetaGraphs, user_schema, with_metagraphs
from opebench.synthetic.learning import CrossFitted, LearningTrial
from opebench.synthetic.metrics import Scores
lazy from opebench.datasets.graphs.edge_lists import read_log_graph

FOLDS = 3
NAME_THE_USER = "--graph needs the log's column of users. Name it with --set user=COL"


@dataclass(frozen=True, eq=False)
class GraphLog(OwnLog):
    """A log, and a graph whose nodes include all of its users and items."""

    graph: Graph
    schema: Schema
    user: np.ndarray
    item: np.ndarray
    """These two are each row's nodes."""

    @classmethod
    def read(cls, config: LearnConfig) -> Self:
        assert config.graph is not None
        own, column = _with_users(config)
        log, context = own.log, pd.DataFrame(own.log.context).rename(columns=str)
        if type(log) is not Log:
            raise InputError(f"--graph needs a log of single actions, and not one of {log.kind}")
        if log.candidates is not None:
            raise InputError("--graph cannot yet use a log whose rows offer different actions")
        users = as_text(context[column]).to_numpy()[log.context_index]
        if (missing := pd.isna(users)).any():
            raise InputError(f"{missing.sum():,} rows have no user in the column {column!r}")
        items = as_text(log.actions.to_series()).to_numpy()[log.action]
        ids = (
            Ids(k, pd.Categorical(x), "row {}".format) for k, x in [(USER, users), (ITEM, items)]
        )
        found = read_log_graph(config.graph.expanduser(), *ids)
        notes = [*found.notes, *own.notes]
        if others := [str(name) for name in context if name != column]:
            notes.append(
                f"The policies read only the column {column}. The estimates of their values also "
                f"adjust for {', '.join(others)}."
            )
        if unseen := len(found.items) - len(set(items)):
            notes.append(
                f"{unseen:,} of the graph's items are not in the log. The policies can recommend "
                "them. The log cannot show what that is worth, so each value is that of the policy "
                "when it is offered only the logged items."
            )
        nodes = found.users.get_indexer(pd.Index(users)), found.items.get_indexer(pd.Index(items))
        return cls(log, own.questions, notes, found.graph, user_schema(found, column), *nodes)

    @cached_property
    def data(self) -> str:
        edges = {name: each.edges for name, each in self.graph.relations.items()}
        labels = [self.schema.users.tolist(), self.schema.actions.tolist()]
        return f"{super().data} {joblib.hash([edges, self.graph.patterns, labels, self.user])}"


def _with_users(config: LearnConfig) -> tuple[OwnLog, str]:
    """Read the log with its users' ids among the contexts, and name their column.

    That is the setting ``user``, or a context or group column with a name such as ``user_id``, or
    the only context column, or the group column, or else any column called ``user`` or ``user_id``.
    """
    given = np.ravel(config.settings.get("user") or []).tolist()
    if len(given) > 1:
        raise InputError("a log has one column of users, so user cannot have several values")
    if isinstance(config.log, Log):
        own = OwnLog.read(config)
        names = [str(name) for name in pd.DataFrame(own.log.context)]
        if not (found := given or _user_columns(names, None)):
            raise InputError(NAME_THE_USER)
        return own, names[find(names, found[0])]

    def reading(name: str) -> tuple[OwnLog, str]:
        context = [name, *(each for each in config.context if fold(each) != fold(name))]
        changes = {"context": context, "categorical": [*config.categorical, name]}
        own = OwnLog.read(config.model_copy(update=changes))
        names = [str(each) for each in pd.DataFrame(own.log.context)]
        return own, names[find(names, name)]

    if found := given or _user_columns(config.context, config.group):
        return reading(found[0])
    for name in ("user", "user_id"):
        try:
            return reading(name)
        except InputError:
            continue
    OwnLog.read(config)  # any other fault of the log is named first
    raise InputError(NAME_THE_USER)


def _user_columns(context: Sequence[str], group: str | None) -> list[str]:
    named = [*context, *([group] if group else [])]
    likely = [name for name in named if re.fullmatch(r"user[\W_]?(id)?", fold(name))]
    return likely or ([*context] if len(context) == 1 and not group else named[len(context) :])


@dataclass(frozen=True, kw_only=True)
class LoggedOnGraph(Logged):
    """Your own log and graph. Values are cross-fitted by row, so they are those of known users."""

    slow_learners = True

    metagraphs: MetaGraphs = None

    def make_trial(self, world: OwnLog, rng: np.random.Generator) -> LearningTrial:
        assert isinstance(world, GraphLog)
        log, source, seed = world.log, self.source(world.log), int(rng.integers(2**31))
        graph = with_metagraphs(world.graph, self.metagraphs)
        rows = Impressions(log, world.user, world.item, graph, world.schema, source, seed)
        level = rows.levels(rng)
        seen = np.flatnonzero(level >= (self.test or 0))
        tested = np.flatnonzero(level < (self.test or 1))
        if not (len(seen) and len(tested)):
            raise InputError(f"the log has too few rows to hold a share of {self.test} out")

        @cache
        def estimates() -> PolicyEstimates:
            described, held_out = rows.described(), None if self.test is None else tested
            return PolicyEstimates(_asked_of(described, world), described, source, seed, held_out)

        offers = np.broadcast_to(rows.logged_items, (log.n, len(rows.logged_items)))
        inputs = replace(rows.inputs[world.user], candidates=offers)

        score: Callable[[Policy], Scores] | CrossFitted
        if self.test is None:
            part = (level * FOLDS).astype(int)
            tasks = cache(lambda: [rows.task(np.flatnonzero(part != k)) for k in range(FOLDS)])

            def cross_fit(train: Callable[[Task], Policy]) -> Scores:
                target = _target(list(map(train, tasks())), part, inputs, estimates().log)
                return estimates().of(target, WIDENING)

            score = CrossFitted(cross_fit)
            note = (
                f"Values are cross-fitted: each learner was run {FOLDS} more times, and each row "
                "is scored by the policy that did not see it. The saved policies used all rows."
            )
        else:

            def score(policy: Policy) -> Scores:
                part = np.zeros(log.n, int)
                return estimates().of(_target([policy], part, inputs, estimates().log))

            note = f"Values are estimated on {len(tested):,} held-out rows."
        notes = [
            note,
            f"The meta graphs are {', '.join(graph.patterns)}.",
            *world.notes,
        ]
        fingerprints = partial(row_fingerprints, log.take(seen))
        return LearningTrial(
            rows.task(seen), world.schema, score, VALIDATION, notes, training_rows=fingerprints
        )


def _asked_of(described: Log, world: GraphLog) -> Questions:
    """Restate any baseline for the same rows, whose actions are in the order of the graph."""
    questions, log = world.questions, world.log
    if questions.baseline is None or (policy := questions.baseline.policy) is None:
        return questions
    place = pd.Index(as_text(log.actions.to_series())).get_indexer(described.actions)
    table = Target.of(lambda x: policy.prob(log.context_index[x])[:, place], described.space)
    return replace(questions, baseline=table)


def _target(policies: Sequence[Policy], part: np.ndarray, inputs: Inputs, log: Log) -> Target:
    """Return the target that acts on each row as the policy of its ``part`` does.

    Every row offers the same items, which are the log's actions.
    """
    assert inputs.candidates is not None
    logged = inputs.candidates[0]

    def probs(rows: Any) -> np.ndarray:
        parts, some = part[rows], inputs[rows]
        block = np.empty((len(parts), log.n_actions), np.float32)
        for k in np.unique(parts):
            block[parts == k] = policies[k].probs(some[parts == k])[:, logged]
        return block

    # A user's rows in one part share their action, which is therefore worked out once.
    _, first, of_row = np.unique(part * (inputs.user.max() + 1) + inputs.user, True, True)
    choice = np.empty(len(first), np.intp)
    for block in blocks(len(first), log.n_actions):
        if (table := probs(first[block])).max(axis=1).min() < 1:
            return Target.of(probs, log.space)
        choice[block] = table.argmax(axis=1)
    return Target(Deterministic(choice[of_row], log.n_actions))
