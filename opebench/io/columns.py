"""Which columns of a table play which part in a log."""

import re
import unicodedata
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from fractions import Fraction
from typing import Any

import numpy as np
import pandas as pd

from opebench.core.errors import InputError, unknown

_WORD_JOINTS = re.compile(r"(?<=\S)[\s_-]+(?=\S)")


@dataclass(frozen=True)
class Columns:
    """The column options of ``opebench evaluate``."""

    action: str | None = None
    reward: str | None = None
    propensity: str | None = None
    context: Sequence[str] = ()
    group: str | None = None
    position: str | None = None

    target_action: Sequence[str] = ()
    """The columns with the action that a deterministic target takes."""

    target_prob: Sequence[str] = ()
    """The columns with a target's probability of the logged action."""

    target_probs: Sequence[str] = ()
    """The prefixes of targets whose columns are each named PREFIX + an action's label."""

    categorical: Sequence[str] = ()
    """The context columns that are categories, whatever their values look like."""

    decision: str | None = None
    """What the rows of one decision share, where each is a candidate or a slot of a list."""

    chosen: str | None = None
    action_features: Sequence[str] = ()
    click_model: str | None = None
    target_scores: Sequence[str] = ()
    logging_scores: str | None = None
    """These two are prefixes of Plackett-Luce policies' scores, in the columns PREFIX + item."""

    continuous: bool = False
    logger: str | None = None
    logger_probs: str | None = None
    """The prefix of the columns with each logger's probability of the logged action."""

    adaptive: bool = False
    weight: str | None = None
    by: str | None = None
    time: str | None = None
    minimize: bool = False

    baseline: str | None = None
    """The baseline as it was given, which may be a column of actions."""

    more_rewards: Sequence[str] = ()
    fixed_propensity: float | None = None
    """These two are filled in by `as_in`."""

    @property
    def rewards(self) -> list[str]:
        return [*filter(None, [self.reward]), *self.more_rewards]

    @property
    def names(self) -> list[str]:
        """The columns that are asked for by their whole names."""
        single = (self.action, *self.rewards, self.propensity, self.group, self.position)
        single += (self.decision, self.chosen, self.logger, self.weight, self.by, self.time)
        several = (self.context, self.categorical, self.action_features)
        targets = (self.target_action, self.target_prob)
        return [*filter(None, single), *(name for names in several + targets for name in names)]

    def as_in(self, names: Sequence[str]) -> Columns:
        """Settle what depends on a table's header, in which any column's name means that column.

        Otherwise a reward with commas is several, and a propensity may be a number such as 1/3. A
        baseline that is a column becomes a target.
        """
        known, found = set(map(fold, names)), self
        if self.reward and fold(self.reward) not in known:
            first, *more = dict.fromkeys(part.strip() for part in self.reward.split(","))
            found = replace(found, reward=first, more_rewards=list(filter(None, more)))
        if self.propensity and fold(self.propensity) not in known:
            with suppress(ValueError, ZeroDivisionError):
                number = float(Fraction(self.propensity))
                found = replace(found, propensity=None, fixed_propensity=number)
        targets = (*self.target_action, *self.target_prob, *self.target_probs, *self.target_scores)
        if self.baseline and fold(self.baseline) in known - set(map(fold, targets)):
            found = replace(found, target_action=[*self.target_action, self.baseline])
        return found

    def over(self, defaults: Columns) -> Columns:
        """Return these options, with ``defaults`` for those that were left out."""
        return replace(defaults, **{part: given for part, given in vars(self).items() if given})


@dataclass(frozen=True)
class Layout:
    """What a well-known kind of log says about itself."""

    columns: Columns = field(default_factory=Columns)
    notes: Sequence[str] = ()

    categories: Collection[str] = ()
    """The context columns that are categories, whatever their values look like."""

    costs: Collection[str] = ()
    """The columns in which less is better."""

    actions: Sequence[str] = ()
    """The actions that were on offer, logged or not."""

    aliases: Mapping[str, str] = field(default_factory=dict)
    """Other names of the actions, such as their tags, with the label that each means."""

    log_arguments: Callable[[pd.Index, np.ndarray | None], dict[str, Any]] | None = None
    """Returns further arguments of ``Log``, given its actions and the logged propensities."""


def tidy(text: str) -> str:
    """Drop what cannot be seen: padding, and the way in which accents are encoded."""
    return unicodedata.normalize("NFC", text.strip("\0").strip())


def fold(name: str) -> str:
    """Drop what differs between spellings of one name: letter case, and how words are joined."""
    name = tidy(name).casefold()
    return name if name.isalnum() else _WORD_JOINTS.sub("_", name)


def find(names: Sequence[str], name: str) -> int:
    """Return the place of the one column that ``name`` means. An exact match comes first."""
    places = [place for place, known in enumerate(names) if known == name] or [
        place for place, known in enumerate(names) if fold(known) == fold(name)
    ]
    if not places:
        raise unknown("column", name, filter(None, names))
    if len(places) > 1:
        numbers = " and ".join(str(place + 1) for place in places)
        raise InputError(f"columns {numbers} are all named {name!r}. Rename all but one")
    return places[0]


def with_prefix(names: Sequence[str], prefix: str) -> dict[int, str]:
    """Return the place of each column that starts with ``prefix``, and the rest of its name."""
    loose = re.compile("[ _-]".join(map(re.escape, re.split("[ _-]", prefix))), re.IGNORECASE)
    matches = {place: loose.match(name) for place, name in enumerate(names)}
    rests = {
        place: names[place][match.end() :].strip() for place, match in matches.items() if match
    }
    return {place: rest for place, rest in rests.items() if rest}
