"""Saved policies and those of the zoo, as targets of ``evaluate``."""

import warnings
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from opebench.core.blocks import Index, Table
from opebench.core.candidates import CandidateLog
from opebench.core.errors import FitWarning, InputError
from opebench.core.log import Log
from opebench.core.policy import Target
from opebench.core.rankings import RankingLog
from opebench.io.builder import LoggedData
from opebench.policies.acting import Actor, target_of
from opebench.policies.fixed import uniform
from opebench.policies.pair_inputs import PairSchema
from opebench.policies.saved import TrainedPolicy, load_policy, policy_folders
from opebench.policies.schema import as_text, listing
from opebench.targets.learned import cross_fitted, parse_target

_OTHER_FORMS = (
    "For one action everywhere, give always:LABEL. For a column of the log, use --target-action "
    "or --target-prob"
)


def load_policies(folders: str | Path | Iterable[str | Path]) -> dict[str, TrainedPolicy]:
    """By folder. That of a run stands for all the policies in it."""
    listed = [folders] if isinstance(folders, str | Path) else folders
    return {str(path): load_policy(path) for each in listed for path in policy_folders(each)}


def add_policies(
    data: LoggedData, policies: Mapping[str, str | TrainedPolicy], seed: int
) -> LoggedData:
    """Add a target for each trained policy, and for each name of one that is to be made."""
    log, notes, made = data.log, list(data.notes), dict(data.targets)
    for name, policy in policies.items():
        if isinstance(policy, TrainedPolicy):
            try:
                made[name], log = _trained(policy, log)
            except InputError as error:
                raise InputError(f"the policy {name} does not match the log: {error}") from None
            if isinstance(log, RankingLog) and len(absent := _unlogged(policy, log)):
                notes.append(
                    f"{name} is kept to this log's items, so it never shows {listing(absent)}."
                )
            if share := policy.schema.unknown_users(log.context)[log.context_index].mean():
                notes.append(
                    f"{share:.1%} of the rows are of users that {name} was not trained on. "
                    "It knows no history of theirs."
                )
        elif policy.strip().lower() == "uniform":
            made[name] = Target.of(uniform(log.n_contexts, data.log.n_actions), data.log.space)
        else:
            # The log's own models will give any warnings again.
            with warnings.catch_warnings(action="ignore", category=FitWarning):
                made[name] = cross_fitted(parse_target(policy, advice=_OTHER_FORMS), data.log, seed)
            notes.append(
                f"{name} was made from this log, three times, and each row is scored by the one "
                "that did not see it. Its interval leaves out how that policy varies with the log."
            )
    if log.n_actions > data.log.n_actions:
        made = {name: _padded(each, log) for name, each in made.items()}
    return replace(data, log=log, targets=made, notes=notes)


def _trained(policy: TrainedPolicy, log: Log) -> tuple[Target, Log]:
    """The target, and the log with any actions that only the policy has put after its own."""
    schema, actor = policy.schema, Actor(policy.ranker, policy.schema)
    if isinstance(log, CandidateLog) and isinstance(schema, PairSchema):
        schema.check(log)
    if isinstance(log, CandidateLog | RankingLog):
        schema.check_categories(log.context)
        return target_of(log, [actor]), log
    if isinstance(schema, PairSchema):
        raise InputError("it ranks candidates, so the log needs a row for each (--chosen)")
    own, logged = (pd.Index(as_text(each.to_series())) for each in (policy.actions, log.actions))
    taken = np.bincount(log.action, minlength=log.n_actions) > 0
    if (strange := taken & ~logged.isin(own)).any():
        raise InputError(
            f"the log has actions that it does not know: {listing(logged[strange])}. "
            f"It was trained on {listing(own)}"
        )
    policy.schema.check_categories(log.context)
    if (unlogged := ~own.isin(logged)).any():
        log = log.with_actions([*log.actions, *policy.actions[unlogged]])
    labels, candidates = logged.append(own[unlogged]), log.candidates
    if candidates is not None:  # the padding stays, and hides the actions that it does not know
        candidates = np.append(own.get_indexer(labels), -1)[candidates]
    place, table, width = labels.get_indexer(own), policy.on(log.context, candidates), log.n_actions

    def reordered(contexts: Index) -> np.ndarray:
        block = table(contexts)
        probs = np.zeros((len(block), width), block.dtype)
        probs[:, place] = block
        return probs

    return Target.of(reordered, log.space), log


def _unlogged(policy: TrainedPolicy, log: Log) -> pd.Index:
    """Return the items of a policy's catalogue that a log without offers never shows."""
    own = policy.actions if log.candidates is None else policy.actions[:0]
    return own[~as_text(own.to_series()).isin(as_text(log.actions.to_series()))]


def _padded(target: Target, log: Log) -> Target:
    width = log.n_actions

    def pad(table: Table) -> Table:
        return lambda contexts: np.pad((p := table(contexts)), [(0, 0), (0, width - p.shape[1])])

    return Target.of(pad(target.policy.prob), log.space) if target.policy else target
