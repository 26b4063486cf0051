"""The options that describe a user's log and its targets, which several commands share."""

from typing import Annotated, Any, Literal

from pydantic import Field

from opebench.experiments.options import (
    Joined,
    Name,
    Names,
    Option,
    Options,
    Paths,
    Range,
    Repeated,
    any_case,
)

type Column = Name | None


class LogOptions(Options):
    """The options that describe a user's own log."""

    log: Annotated[
        Any,
        Option(
            "Your log: CSV, Parquet, JSON, Excel or Vowpal Wabbit's, or a folder of parts.",
            "LOG",
            "argument",
            path=True,
            data=True,
        ),
    ] = None
    action: Annotated[Column, Option("The column of actions.", "COL", column=True)] = None
    reward: Annotated[
        Joined | None, Option("The column of rewards, or several.", "COL,...", column=True)
    ] = None
    propensity: Annotated[
        Column,
        Option(
            "The column of propensities, or a number such as 1/3. By default they are estimated.",
            "COL",
            column=True,
        ),
    ] = None
    context: Annotated[
        Names,
        Option("The columns that were known before each action.", "COL,...", "commas", column=True),
    ] = []
    categorical: Annotated[
        Names,
        Option(
            "These context columns are categories, whatever they look like.",
            "COL,...",
            "commas",
            column=True,
        ),
    ] = []
    group: Annotated[
        Column,
        Option("The column that marks related rows, such as one user's.", "COL", column=True),
    ] = None
    position: Annotated[
        Column, Option("The column of the slot in which the action was shown.", "COL", column=True)
    ] = None
    decision: Annotated[
        Column,
        Option(
            "The column of the request's id, if each row is a candidate or a slot.",
            "COL",
            column=True,
        ),
    ] = None
    chosen: Annotated[
        Column, Option("The column that marks the chosen candidate.", "COL", column=True)
    ] = None
    action_features: Annotated[
        Names, Option("The columns that describe each candidate.", "COL,...", "commas", column=True)
    ] = []
    click_model: Annotated[
        Literal["independent", "cascade", "whole"] | None,
        any_case,
        Option(
            "Which slots of a list may sway a slot's reward. By default, only its own.",
            "independent|cascade|whole",
            column=True,
        ),
    ] = None
    logging_scores: Annotated[
        Column,
        Option(
            "For lists, a Plackett-Luce logging policy's scores, in the columns PREFIX + item.",
            "PREFIX",
            column=True,
        ),
    ] = None
    continuous: Annotated[
        bool,
        Option(
            "Whether actions are numbers, and propensities densities.", form="switch", column=True
        ),
    ] = False
    logger: Annotated[
        Column, Option("The column of the logging policy that made each row.", "COL", column=True)
    ] = None
    logger_probs: Annotated[
        Column,
        Option(
            "Each logger's probability of the logged action, in the columns PREFIX + logger.",
            "PREFIX",
            column=True,
        ),
    ] = None
    adaptive: Annotated[
        bool,
        Option("Whether the logging policy learned from earlier rows.", form="switch", column=True),
    ] = False
    weight: Annotated[
        Column, Option("The column of the rows' sampling weights or counts.", "COL", column=True)
    ] = None
    minimize: Annotated[
        bool, Option("Whether a lower reward is better.", form="switch", column=True)
    ] = False
    baseline: Annotated[
        Any,
        Option("The target to compare with, in place of the logging policy.", "TARGET", data=True),
    ] = None
    by: Annotated[
        Column, Option("Also give the lift in each segment of this column.", "COL", column=True)
    ] = None
    time: Annotated[
        Column, Option("Also give the lift in each period of this column.", "COL", column=True)
    ] = None
    level: Annotated[
        float, Field(ge=0.5, le=0.9999), Option("The intervals' confidence level.", "P")
    ] = 0.95
    reward_range: Annotated[
        Range | None, Option("The lowest and the highest possible reward.", "LO,HI")
    ] = None
    min_propensity: Annotated[
        Annotated[float, Field(ge=1e-12, le=1)] | None,
        Option("The lowest probability that logging gives any action that a target takes.", "P"),
    ] = None

    @property
    def columns(self) -> dict[str, Any]:
        """The column options that were given."""
        names = (name for name, option in self.options().items() if option.column)
        return {name: getattr(self, name) for name in names if getattr(self, name)}


class TargetOptions(LogOptions):
    """The options that name the targets on a user's own log, and the models to fit to it."""

    target: Annotated[
        Any,
        Option(
            "always:LABEL, a built-in policy such as uniform, or an online policy to replay.",
            "NAME",
            "repeated",
            data=True,
        ),
    ] = None
    target_action: Annotated[
        Any, Option("The action that a target takes.", "COL", "repeated", data=True)
    ] = None
    target_prob: Annotated[
        Any, Option("A target's probability of the logged action.", "COL", "repeated", data=True)
    ] = None
    target_probs: Annotated[
        Repeated,
        Option(
            "A target's probabilities, in the columns PREFIX + action.",
            "PREFIX",
            "repeated",
            column=True,
        ),
    ] = []
    target_scores: Annotated[
        Repeated,
        Option(
            "For lists, a Plackett-Luce target's scores, in the columns PREFIX + item.",
            "PREFIX",
            "repeated",
            column=True,
        ),
    ] = []
    target_policy: Annotated[
        Paths, Option("A policy that `learn --out` saved.", "DIR", "repeated", path=True)
    ] = []
    propensities: Annotated[
        Literal["logged", "estimated"] | None,
        any_case,
        Option(
            "Which propensities to use. By default the logged ones, if the log has them.",
            "logged|estimated",
        ),
    ] = None
    reward_model: Annotated[
        Any, Option("A scikit-learn model, or its import path.", "CLASS", data=True)
    ] = None
    logging_model: Annotated[
        Any, Option("A scikit-learn classifier, or its import path.", "CLASS", data=True)
    ] = None
