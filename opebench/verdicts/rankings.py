"""The checks of a user's log of lists, and of rows whose position is known but not their list."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from opebench.core.log import Log
from opebench.core.policy import Target
from opebench.core.ranking_sample import RankingSample
from opebench.core.rankings import ClickModel, RankingLog
from opebench.core.sample import Sample, Source
from opebench.io.labels import listed
from opebench.models.described_items import DescribedModels
from opebench.models.fitted import FittedModels
from opebench.models.rankings import RankingModels, top_slots
from opebench.models.variables import variables_of
from opebench.verdicts.audit import Audit, audit_log
from opebench.verdicts.dependence import correlated_ids
from opebench.verdicts.repeats import repeated_item

WEIGHTINGS: dict[ClickModel, str] = {"independent": "iips", "cascade": "rips", "whole": "sips"}
MIN_CORRELATION = 0.05
"""Clicks that depend less than this on those above them draw no warning."""


@dataclass(frozen=True, eq=False)
class SlotAudit(Audit):
    """The audit of rows that have a position, as Open Bandit's do. A value is that of one row."""

    def doubts(self, target: Target) -> list[str]:
        if (item := repeated_item(Sample(self.log, target, self.models, self.source))) is None:
            return super().doubts(target)
        return [
            *super().doubts(target),
            f"The target shows one item, such as {item!r}, in several slots of a list, and its "
            "value counts that item's reward in each. Give each position an item of its own. If "
            "the slots may repeat an item, give the position as context and not as --position.",
        ]


@dataclass(frozen=True, eq=False)
class RankingAudit(Audit):
    """The audit of a log of lists."""

    models_class: ClassVar[type[FittedModels]] = RankingModels

    log: RankingLog
    models: RankingModels

    def sample(self, target: Target) -> RankingSample:
        return RankingSample(self.log, target, self.models, self.source)

    def default_estimators(self, sample: Sample) -> list[str]:
        assert isinstance(sample, RankingSample)
        own = WEIGHTINGS[sample.click_model]
        names = ["auto", own, f"sn-{own}", *(["uips"] if self.source != "logged" else [])]
        if sample.target.policy is not None:
            names += ["dm", "cascade-dr" if own == "rips" else f"sndr-{own}"]
        others = (x for x in WEIGHTINGS if x not in (sample.click_model, "whole"))
        return names + [f"sn-{WEIGHTINGS[x]}" for x in others if sample.serves(x)]

    def doubts(self, target: Target) -> list[str]:
        found = [*super().doubts(target), *self._repeats(target)]
        if self.source == "logged" and any("propensities" in each for each in found):
            given = "marginal" if self.log.view == "marginal" else "given the items above it"
            found.append(
                f"Under the click model {self.log.click_model}, a propensity is the probability of "
                f"that slot's item alone, {given}."
            )
        return found

    @cached_property
    def warnings(self) -> list[str]:
        """What any result from this log must be read with."""
        found, is_compared = super().warnings, self.models.knows("conditional", self.source)
        if self.log.click_model == "independent" and not is_compared and _looks_cascade(self.log):
            return [
                *found,
                "A reward in one slot goes with less reward below it, as if users stopped reading. "
                "If so, the click model independent is wrong. Use --click-model cascade, with each "
                "item's probability given those above it.",
            ]
        return found

    def _repeats(self, target: Target) -> Iterator[str]:
        """A target that is known in full was checked when it was read."""
        log = self.log
        is_unchecked = target.policy is None and log.view == "marginal" and not log.has_repeats
        if is_unchecked and (item := repeated_item(self.sample(target))) is not None:
            yield (
                f"By its probabilities, the target shows the item {item!r} in several slots of "
                "one list, so it is no valid list."
            )


class DescribedAudit(RankingAudit):
    """The audit of lists whose items have features."""

    models_class = DescribedModels


@audit_log.register
def _audit_rows(log: Log, source: Source, *arguments: Any, **options: Any) -> Audit:
    return (Audit if log.position is None else SlotAudit).of(log, source, *arguments, **options)


@audit_log.register
def _audit_lists(log: RankingLog, source: Source, *arguments: Any, **options: Any) -> Audit:
    notes, slots = [], getattr(log.context, "attrs", {}).get("position")
    if varying := log.varying_context:
        log = log.with_context(pd.DataFrame(log.context).drop(columns=varying))
    if lost := [str(x) for x in varying if x != slots]:
        notes.append(
            f"The models leave out {listed(lost)}, since context is what all "
            "slots of a list share. Give what describes an item as --action-features."
        )
    lists = top_slots(log).with_reward(np.bincount(log.decision, log.reward))
    found = (x for x in correlated_ids(lists, variables_of(lists.context)) if not x.fixes_action)
    if lists.group is None and (ids := min(found, key=lambda x: x.group.max(), default=None)):
        log = log.with_group(ids.group[log.decision])
        name = ids.variable.name
        notes.append(f"Lists with the same {name} are correlated, so they count as a group.")
    kind = RankingAudit if log.action_features is None else DescribedAudit
    audit = kind.of(log, source, *arguments, **options)
    return replace(audit, notes=[*notes, *audit.notes])


def _looks_cascade(log: RankingLog) -> bool:
    """Test for rewards that fall after those above them, beyond what the items explain."""
    pair = pd.factorize(log.action * log.n_slots + log.slot)[0]
    residual = log.by_list(log.reward - (np.bincount(pair, log.reward) / np.bincount(pair))[pair])
    below, above = residual[:, 1:], residual.cumsum(axis=1)[:, :-1]
    products = (below * above).sum(axis=1)
    least = MIN_CORRELATION * np.linalg.norm(below) * np.linalg.norm(above)
    return bool(-products.sum() > max(least, 5 * np.linalg.norm(products)))
