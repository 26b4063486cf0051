"""The task of learning from a log of any kind: single actions, candidates or ranked lists."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from opebench.core.actions import Actions
from opebench.core.candidate_sets import CandidateSets
from opebench.core.candidates import CandidateLog
from opebench.core.errors import InputError
from opebench.core.log import Log
from opebench.core.rankings import RankingLog
from opebench.core.sample import Source
from opebench.models.candidates.fitted import CandidateModels
from opebench.models.fitted import FittedModels
from opebench.policies.holdout import Holdout, logged_task, own_log_task, rescaled
from opebench.policies.list_batch import split_by_list
from opebench.policies.pair_inputs import PairInputs, PairSchema
from opebench.policies.restated import RestatedLog, RestatedModels
from opebench.policies.rewards import RewardScale
from opebench.policies.schema import SLOT, Schema
from opebench.policies.task import Inputs, Space, Task
lazy from opebench.models.described_items import models_for

PADDING, SMALL_CELLS = 4, 2**20
"""Padding may multiply the number of candidates by the first, or bring it up to the second."""


class Lists(NamedTuple):
    """What a ranker is given for some lists.

    Attributes:
        context: A row a list.
        labels: The label of every item.
        offers: The (lists, m) items on offer, padded with -1. By default all are.
        features: The (items, features) description of the items.
    """

    context: pd.DataFrame
    labels: pd.Index
    offers: Actions | None = None
    features: np.ndarray | None = None

    @classmethod
    def of(cls, log: RankingLog) -> Lists:
        return cls(log.list_context, log.actions, log.offers, log.action_features)

    def take(self, lists: np.ndarray) -> Lists:
        """Return some of the lists alone."""
        offers = None if self.offers is None else self.offers[lists]
        return self._replace(context=self.context.iloc[lists], offers=offers)

    def candidates(self) -> CandidateSets | None:
        """Return the offers as candidates, in the order of ``offers``, if they have features."""
        if self.offers is None or self.features is None:
            return None
        owner, item = np.nonzero(self.offers >= 0)[0], self.offers[self.offers >= 0]
        labels = pd.Index(self.labels.to_numpy())
        return CandidateSets.group(owner, item, labels, pd.DataFrame(self.features[item]))


def log_task(
    log: Log,
    source: Source,
    rng: np.random.Generator,
    user_column: str | None = None,
    thorough: bool = True,
) -> tuple[Task, Schema]:
    """Make the task of training on most of a log and validating on the rest.

    Args:
        user_column: The context column that holds a user's id.
        thorough: Whether the models are flexible, and each policy is finally trained on all rows.
    """
    if not isinstance(log, CandidateLog | RankingLog):
        return (own_log_task if thorough else logged_task)(
            log, source, rng, user_column=user_column
        )
    if user_column is not None:
        raise InputError(
            f"the setting user serves logs of single actions, and not of {log.kind}. "
            "Keep the users' ids in the context, as categories"
        )
    (log, scale), seed = rescaled(log), int(rng.integers(2**31))
    if isinstance(log, CandidateLog):
        log = _without_huge_sets(log, rng)
        schema, whole = _of_candidates(log, _models(CandidateModels, log, source, seed, thorough))
    else:
        _check_lists(log)
        schema, whole = _of_lists(log, _models(models_for(log), log, source, seed, thorough))
        scale = RewardScale(
            scale.origin * log.rows_per_decision, scale.unit * log.rows_per_decision
        )
    holdout = Holdout.of(replace(whole, source=source), scale, rng, refit=thorough)
    assert isinstance(whole.models, FittedModels)
    return holdout.task(whole.models), schema


def _models(
    kind: type[FittedModels], log: Log, source: Source, seed: int, thorough: bool
) -> FittedModels:
    return kind.for_own_log(log, source, seed) if thorough else kind(log, seed)


def _of_candidates(log: CandidateLog, models: FittedModels) -> tuple[Schema, Task]:
    context, sets = pd.DataFrame(log.context), log.sets
    if sets.sizes.max() == 1:
        raise InputError("every decision has one candidate: there is nothing to choose between")
    schema = PairSchema.of(context, sets)
    if not len(schema.actions) and schema.candidate.encoder.width == 1:
        raise InputError(
            "nothing tells the candidates apart: they have no features, and no item is offered "
            "often. Name the columns that describe them (--action-features)"
        )
    inputs = PairInputs.of(*schema.encoded(context, sets), rows := sets.padded(slice(None)))
    place, is_known = log.chosen - sets.starts[:-1], log.candidate_probs is not None
    return schema, _task(models, schema, inputs, place, rows, is_known)


def _of_lists(log: RankingLog, models: FittedModels) -> tuple[Schema, Task]:
    """A reward model reads each row's slot. A policy is always given the top one."""
    lists, is_known = Lists.of(log), log.ranker is not None
    context = lists.context.iloc[log.decision].assign(**{SLOT: log.slot.astype(str)})
    if (sets := lists.candidates()) is None:
        schema = Schema.fit(log.with_context(context))
        offers = None if log.offers is None else log.offers[log.decision]
        top = schema.inputs(lists.context, log.offers)[log.decision]
        inputs = replace(schema.inputs(context, offers), slot=log.slot, top=top)
        return schema, _task(models, schema, inputs, log.action, None, is_known)

    assert log.offers is not None
    schema = PairSchema.of(context, sets)
    rows = np.where(log.offers < 0, -1, (log.offers >= 0).cumsum().reshape(log.offers.shape) - 1)
    at_top = PairInputs.of(*schema.encoded(lists.context, sets), rows)
    features = schema.encoded_context(context)
    inputs = PairInputs.of(features, at_top.table, rows[log.decision])
    inputs = replace(inputs, slot=log.slot, top=at_top[log.decision])
    place, offers = log.to_rows(log.columns), log.offers[log.decision]
    return schema, _task(models, schema, inputs, place, offers, is_known)


def _task(
    models: FittedModels,
    schema: Schema,
    inputs: Inputs,
    action: np.ndarray,
    columns: Actions | None,
    knows_logging: bool,
) -> Task:
    """Return the task of all the rows of the models' log. See `RestatedModels` for ``columns``."""
    original = models.log
    restated: RestatedModels
    log = RestatedLog.of(
        original,
        knows_logging,
        lambda rows: restated.logging("logged").table(rows),
        action=action,
        actions=original.n_actions if columns is None else columns.shape[1],
        candidates=inputs.candidates,
        context=original.contexts(original.context_index),
    )
    restated = RestatedModels(log, models.seed, original=models, columns=columns)
    space: Space
    if isinstance(schema, PairSchema):
        space = schema.pair_space()
    else:
        space = schema.space(log, inputs, original.action_features)
    batches = None if inputs.slot is None else split_by_list
    return Task(log, inputs, space, restated, "logged", Holdout.no_rows_left, split_log=batches)


def _check_lists(log: RankingLog) -> None:
    is_by_slot = log.offers is None and log.click_model == "independent" and not log.has_gaps
    if not (log.is_one_draw or is_by_slot):
        raise InputError(
            "a ranker fills a list from the top with distinct items of one offer, but some lists "
            "of this log skip a slot, repeat an item, or have slots with items of their own. "
            "Leave out --decision to learn a policy for each slot"
        )


def _without_huge_sets(log: CandidateLog, rng: np.random.Generator) -> CandidateLog:
    """Cut the few sets that would make padding costly down to the chosen and some random others."""
    sets = log.sets
    most = max(2, max(PADDING * sets.n_rows, SMALL_CELLS) // sets.n)
    if sets.sizes.max() <= most:
        return log
    draw = np.where(log.was_chosen, -1, rng.random(sets.n_rows))
    rank = np.arange(sets.n_rows) - sets.spread(sets.starts[:-1])
    kept = np.sort(np.lexsort((draw, sets.owner))[rank < most])
    features = sets.features.take(kept)
    smaller = CandidateSets.group(sets.owner[kept], sets.item[kept], sets.labels, features)
    chosen, propensity, probs = np.searchsorted(kept, log.chosen), log.propensity, None
    # Given such a sample, a choice's probabilities keep their ratios (McFadden 1978).
    if log.candidate_probs is not None:
        probs = smaller.normalised(log.candidate_probs[kept])
        propensity = probs[chosen]
    elif propensity is not None:
        others = (1 - propensity) * (smaller.sizes - 1) / np.maximum(sets.sizes - 1, 1)
        propensity = np.where(sets.sizes > most, propensity / (propensity + others), propensity)
    return log._with(
        sets=smaller,
        chosen=chosen,
        propensity=propensity,
        candidate_probs=probs,
        logging_probs=None if probs is None else smaller.table(probs),
    )
