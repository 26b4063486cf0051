"""What trained policies do on a log of any kind, as a target whose value can be estimated."""

from collections.abc import Sequence
from functools import singledispatch
from typing import NamedTuple

import numpy as np
import pandas as pd

from opebench.core.actions import pick
from opebench.core.blocks import Index, blocks
from opebench.core.candidates import CandidateLog
from opebench.core.errors import InputError
from opebench.core.log import Log
from opebench.core.policy import Deterministic, Target
from opebench.core.rankers import PlackettLuce
from opebench.core.rankings import RankingLog
from opebench.policies.log_tasks import Lists
from opebench.policies.pair_inputs import PairSchema
from opebench.policies.ranker import Ranker
from opebench.policies.schema import Schema, as_text, listing


class Actor(NamedTuple):
    """A policy, with the schema by which it reads a log."""

    policy: Ranker
    schema: Schema


def target_of(log: Log, actors: Sequence[Actor], fold: np.ndarray | None = None) -> Target:
    """Return the target that acts in context ``i`` as ``actors[fold[i]]`` does.

    Args:
        fold: The rows of a list must share one. By default the only actor acts everywhere.
    """
    return _target(log, actors, np.zeros(log.n_contexts, np.intp) if fold is None else fold)


@singledispatch
def _target(log: Log, actors: Sequence[Actor], fold: np.ndarray) -> Target:
    """The policies' actions must be the log's, in its order."""
    members = [np.flatnonzero(fold == k) for k in range(len(actors))]
    inputs = [
        x.schema.inputs(log.contexts(own), log.space.offered(own))
        for x, own in zip(actors, members, strict=True)
    ]
    place = pd.Series(fold).groupby(fold).cumcount().to_numpy()

    def probs(contexts: Index) -> np.ndarray:
        folds, places = fold[contexts], place[contexts]
        block = np.empty((len(folds), log.n_actions), np.float32)
        for k in np.unique(folds):
            block[folds == k] = actors[k].policy.probs(inputs[k][places[folds == k]])
        return block

    choice = np.empty(log.n_contexts, np.intp)
    for contexts in blocks(log.n_contexts, log.n_actions):
        if (block := probs(contexts)).max(axis=1).min() < 1:
            return Target.of(probs, log.space)
        choice[contexts] = block.argmax(axis=1)
    return Target(Deterministic(choice, log.n_actions))  # which need not be scored again


@_target.register
def _of_candidates(log: CandidateLog, actors: Sequence[Actor], fold: np.ndarray) -> Target:
    probs = np.empty(log.sets.n_rows)
    for k, (policy, schema) in enumerate(actors):
        decisions = np.flatnonzero(fold == k)
        context, sets = log.contexts(decisions), log.sets.take(decisions)
        if isinstance(schema, PairSchema):
            own = schema.by_candidate(policy.probs, context, sets)
        else:  # it was trained on a catalogue, which must hold these items
            item, own = _places(schema, sets.labels, sets.item), np.empty(sets.n_rows)
            for block in blocks(sets.n, len(schema.actions)):
                rows = sets.padded(block)
                offers = np.where(rows < 0, -1, item[rows])
                found = policy.probs(schema.inputs(log.contexts(decisions[block]), offers))
                own[rows[rows >= 0]] = pick(found, offers)[rows >= 0]
        probs[log.sets.rows_of(decisions)[0]] = sets.normalised(own)
    return log.target(probs)


@_target.register
def _of_lists(log: RankingLog, actors: Sequence[Actor], fold: np.ndarray) -> Target:
    if log.offers is not None and not log.is_one_draw:
        raise InputError("it ranks one offer, but the slots of some lists have items of their own")
    lists, fold = Lists.of(log), fold[log.first_rows]
    logits = np.empty((log.n_lists, log.n_actions if log.offers is None else log.offers.shape[1]))
    temperature = 0.0
    for k, actor in enumerate(actors):
        logits[fold == k], own = list_scores(actor, lists.take(np.flatnonzero(fold == k)))
        temperature = max(temperature, own)
    if (np.isfinite(logits).sum(axis=1)[log.decision] <= log.slot).any():
        raise InputError("it knows too few of the items to fill the lists")
    if log.offers is None and not np.ptp(logits, axis=0).any():  # all lists then share the work
        return PlackettLuce(logits[:1], temperature).on(log, np.zeros(log.n_lists, np.intp))
    return PlackettLuce(logits, temperature).on(log, np.arange(log.n_lists))


def list_scores(actor: Actor, lists: Lists) -> tuple[np.ndarray, float]:
    """Return the (lists, offer) scores and the temperature of a policy's Plackett-Luce ranker."""
    policy, schema = actor
    if isinstance(schema, PairSchema):
        if (sets := lists.candidates()) is None or lists.offers is None:
            raise InputError("it scores candidates by their features, which these lists lack")
        scores = np.full(lists.offers.shape, -np.inf)
        scores[lists.offers >= 0] = schema.by_candidate(policy.scores, lists.context, sets)
        return policy.as_list(scores)
    place = _text(schema.actions).get_indexer(_text(lists.labels))
    columns = place[None] if lists.offers is None else np.append(place, -1)[lists.offers]
    inputs = schema.inputs(lists.context)
    columns = np.broadcast_to(columns, (len(inputs), columns.shape[1]))
    parts = [pick(policy.scores(inputs[x]), columns[x]) for x in blocks(len(inputs), len(place))]
    return policy.as_list(np.where(columns < 0, -np.inf, np.concatenate(parts)))


def _places(schema: Schema, labels: pd.Index, item: np.ndarray) -> np.ndarray:
    places = _text(schema.actions).get_indexer(_text(labels))[item]
    if len(strange := np.unique(item[places < 0])):
        raise InputError(
            f"the log has candidates that it does not know: {listing(labels[strange])}. To rank "
            "new ones, a policy must be learned from a log with a row for each candidate"
        )
    return np.asarray(places)


def _text(labels: pd.Index) -> pd.Index:
    texts: pd.Index = pd.Index(as_text(labels.to_series()))
    return texts
