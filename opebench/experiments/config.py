"""The config of each command. It is validated, stored with the run, and replayed by its report."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, model_validator

from opebench.experiments.log_options import LogOptions, TargetOptions
from opebench.experiments.options import (
    Methods,
    Names,
    Option,
    Options,
    Paths,
    Whole,
    any_case,
    flat_settings,
    is_number,
)

type Trials = Annotated[Whole, Field(ge=1, le=1_000_000)]
Seed = Annotated[Whole, Field(ge=0, le=2**53), Option("The seed of every random draw.", "N")]
Jobs = Annotated[
    Annotated[Whole, Field(ge=1, le=10_000)] | None,
    Option("Worker processes for trials. By default one a core.", "N", affects_results=False),
]
Plugins = Annotated[
    Paths,
    Option("A Python file that registers methods.", "FILE.py", "repeated", "plugin", path=True),
]

_ON_GRAPH = "random,popularity,item-knn,ease,lightgcn,hgt,han,mgpolicy"
_POSTER = "ips,bips,minvar,stablevar,shrinkage,snips,uips,uips-constant,uips-shuffled"


class Config(Options):
    """The options that every command has."""

    command: ClassVar[str]

    seed: Seed = 0
    plugins: Plugins = []
    out: Annotated[
        Path | None,
        Option("A folder to keep the run in, or resume.", "DIR", path=True, affects_results=False),
    ] = None
    data_dir: Annotated[
        Path | None, Option("Where data sets lie. By default OPEBENCH_DATA.", "DIR", path=True)
    ] = None
    jobs: Jobs = None

    @classmethod
    def read(cls, given: Mapping[str, Any]) -> Self:
        all_cores = str(given.get("jobs")) == "-1"  # as in scikit-learn
        return super().read({**given, "jobs": None} if all_cores else given)


class SweepConfig(Config):
    """The options of a command that repeats trials in each cell of a sweep."""

    scenario: Annotated[Names, Option("Where the logs come from.", "NAME,...", "commas")] = [
        "digits"
    ]
    settings: Annotated[
        dict[str, Any],
        Option(
            "A scenario's setting. Several values make a sweep.", "KEY=V1,V2", "settings", "set"
        ),
    ] = {}
    cells: Annotated[
        list[dict[str, Any]],
        Option(
            "Several sweeps, each of which may override the scenario and settings.", form="cells"
        ),
    ] = []
    backend: Annotated[
        Literal["joblib", "dask"] | None,
        any_case,
        Option("What runs the trials. By default joblib.", "joblib|dask", affects_results=False),
    ] = None
    scheduler: Annotated[
        str | None, Option("The Dask scheduler to join.", "ADDRESS", affects_results=False)
    ] = None

    @classmethod
    def from_keywords(cls, keywords: Mapping[str, Any]) -> Self:
        """Read Python's keywords, of which those that are no option are settings.

        Without a log, that includes a log's options: ``reward`` and ``target`` are settings too.
        """
        has_log = keywords.get("log") is not None
        never_settings = {"log", "reward_range", "min_propensity"}
        of_a_log = () if has_log else TargetOptions.model_fields.keys() - never_settings
        own = [name for name in cls.model_fields if name not in of_a_log]
        options = {name: value for name, value in keywords.items() if name in own}
        settings = {name: value for name, value in keywords.items() if name not in own}
        return cls.read(options | {"settings": {**(options.get("settings") or {}), **settings}})

    @property
    def sweeps(self) -> list[dict[str, Any]]:
        """Each sweep's scenario and settings."""
        common = {"scenario": self.scenario, **flat_settings(self.settings)}
        return [common | flat_settings(each) for each in self.cells or [{}]]


class RunConfig(SweepConfig, TargetOptions):
    """The options of ``opebench run``."""

    command = "run"

    estimators: Annotated[
        Methods, Option("As in uips,shrinkage:lam=10. See `opebench list`.", "NAME,...", "commas")
    ] = _POSTER.split(",")
    trials: Annotated[Trials, Option("The number of logs for each cell.", "N")] = 20
    intervals: Annotated[
        Methods,
        Option("Also measure these intervals' coverage, as in el,bootstrap.", "NAME,...", "commas"),
    ] = []

    @model_validator(mode="after")
    def _has_a_log_or_a_scenario(self) -> Self:
        given = self.model_fields_set
        if self.log is None and (of_a_log := given & TargetOptions.model_fields.keys()):
            raise ValueError(
                f"--{min(of_a_log).replace('_', '-')} needs a log of your own: opebench run LOG "
                "... A scenario's settings go after --set, or under [set] in a config"
            )
        if self.log is not None and ("scenario" in given or self.settings or self.cells):
            raise ValueError("a log makes its own simulations: leave out the scenario and settings")
        return self


class LearnConfig(SweepConfig, LogOptions):
    """The options of ``opebench learn``."""

    command = "learn"

    learners: Annotated[
        Methods, Option("As in ce,uips:lam=10,best. See `opebench list`.", "NAME,...", "commas")
    ] = ["random", "popularity", "ce", "bips-cap", "uips", "dr", "best"]
    trials: Annotated[Trials, Option("The number of logs for each cell of a scenario.", "N")] = 5
    device: Annotated[
        Literal["auto", "cpu", "cuda"], any_case, Option("Where networks train.", "auto|cpu|cuda")
    ] = "auto"
    graph: Annotated[
        Path | None,
        Option("Edge lists that describe your log's users and items.", "DIR", path=True),
    ] = None

    @classmethod
    def read(cls, given: Mapping[str, Any]) -> Self:
        if given.get("graph") is not None and given.get("learners") is None:
            given = {**given, "learners": _ON_GRAPH}
        if is_number(baseline := given.get("baseline")):  # the learners' setting, and no target
            settings = {**(given.get("settings") or {}), "baseline": baseline}
            given = {**given, "baseline": None, "settings": settings}
        return super().read(given)

    @model_validator(mode="after")
    def _has_a_log_or_a_scenario(self) -> Self:
        given = self.model_fields_set
        if self.log is None:
            for name in (*LogOptions.model_fields, "graph"):
                if name in given and getattr(self, name) not in ([], False):
                    flag = name.replace("_", "-")
                    raise ValueError(f"--{flag} needs a log of your own: opebench learn LOG ...")
        elif "scenario" in given or ("trials" in given and self.trials != 1):
            raise ValueError("a log is one trial of its own: leave out the scenario and the trials")
        return self


class EvaluateConfig(Config, TargetOptions):
    """The options of ``opebench evaluate``."""

    command = "evaluate"

    estimators: Annotated[
        Methods | None,
        Option("The first gives the value. By default auto and some rivals.", "NAME,...", "commas"),
    ] = None

    @model_validator(mode="after")
    def _has_a_log(self) -> Self:
        if self.log is None:
            raise ValueError("name the log: opebench evaluate LOG --action COL --reward COL ...")
        return self


class VerdictsConfig(Options):
    """The options of ``opebench verdicts``."""

    suite: Annotated[
        Literal["development", "held-out"], Option("Which scenarios.", "development|held-out")
    ] = "development"
    only: Annotated[str, Option("Only the scenarios with this in their name.", "TEXT")] = ""
    logs: Annotated[
        Trials | None,
        Option("Logs a scenario. By default 300 with logged propensities, and 120 without.", "N"),
    ] = None
    doubleml: Annotated[
        Whole, Field(ge=0), Option("Run DoubleML on this many of each scenario's logs.", "N")
    ] = 0
    seed: Seed = 0
    jobs: Jobs = None


CONFIGS: dict[str, type[Config]] = {x.command: x for x in (RunConfig, LearnConfig, EvaluateConfig)}
