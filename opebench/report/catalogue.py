"""The layout of what is registered."""

from collections.abc import Mapping
from inspect import getdoc
from typing import Any

from opebench.core.method import Method
from opebench.core.settings import Setting, settings_of
from opebench.estimators import ESTIMATORS, RULES
from opebench.estimators.estimate import FORMS
from opebench.estimators.intervals import INTERVALS
from opebench.estimators.tuning import SELECTORS
from opebench.experiments.learn_log import Logged
from opebench.policies import LEARNERS, POLICIES
from opebench.policies.learners import FAMILIES, RECIPES
from opebench.policies.training import Training
from opebench.report.document import Document, Table
from opebench.synthetic import LEARNING, SCENARIOS, Simulated
from opebench.synthetic.learning import SimulatedLearning
from opebench.synthetic.targets import TARGETS


def catalogue() -> Document:
    forms = {prefix + name for name in RULES for prefix in FORMS}
    others = sorted(set(ESTIMATORS) - forms, key=lambda name: (name.startswith("obp-"), name))
    common = settings_of(Simulated)
    sections: dict[str, list[dict[str, str]]] = {
        "weight rule": [_method(RULES[name]) for name in RULES],
        "form": [{"name": f"{p}RULE", "formula": _summary(form)} for p, form in FORMS.items()],
        "estimator": [_method(ESTIMATORS[name]) for name in others],
        "interval": [
            {"name": k, "description": _summary(INTERVALS[k].function)} for k in INTERVALS
        ],
        "selector": [{"name": k, "description": _summary(f)} for k, f in SELECTORS.items()],
        "scenario": [
            {"name": name, "description": _summary(SCENARIOS[name])} for name in SCENARIOS
        ],
        "setting": [_setting(each, "all") for each in common.values()]
        + [
            _setting(each, name)
            for name in SCENARIOS
            for key, each in settings_of(SCENARIOS[name]).items()
            if key not in common
        ],
        "target": [{"name": name, "description": _summary(TARGETS[name])} for name in TARGETS],
        **_learning(),
    }
    tables = [_table(kind, rows) for kind, rows in sections.items()]
    legend = (
        "π is the target, β the logging policy, β̂ its estimate, ρ = π/β, U the logging model's "
        "uncertainty, q̂ the reward model and ω a rule's weight. Give parameters after colons, "
        "as in uips:lam=10:gamma=2, and settings as --set tau=1,2."
    )
    rows = [{"kind": kind, **row} for kind, listed in sections.items() for row in listed]
    return Document([*tables, legend], rows)


def _table(kind: str, rows: list[dict[str, str]]) -> Table:
    """Two columns, which suit any width: the name, and the rest as sentences."""

    def describe(row: dict[str, str]) -> str:
        main = row.get("formula") or row.get("description", "")
        others = {k: v for k, v in row.items() if v and k not in ("name", "formula", "description")}
        sentences = [main, *(f"{key.capitalize()}: {value}" for key, value in others.items())]
        return " ".join(f"{each.rstrip('.')}." for each in sentences if each)

    title = "Policies" if kind == "policy" else f"{kind.capitalize()}s"
    return Table(
        title, ["name", "description"], [[r["name"], describe(r)] for r in rows], left=(0, 1)
    )


def _learning() -> dict[str, list[dict[str, str]]]:
    own = {name: settings_of(LEARNING[name]) for name in LEARNING}
    own |= {"simulated": settings_of(SimulatedLearning), "your log": settings_of(Logged)}
    return {
        "learner": [_method(LEARNERS[name]) for name in LEARNERS if name not in RULES]
        + [_recipe(name, f"Short for {request}.") for name, request in RECIPES.items()]
        + [_recipe("RULE", "Maximise mean[sg(ω) r log π], for any weight rule.")]
        + [_recipe(f"{prefix}RULE", _summary(make)) for prefix, make in FAMILIES.items()],
        "policy": [
            {
                "name": name,
                "description": _summary(POLICIES[name].function),
                "parameters": _parameters(POLICIES[name].params, {}),
                "made by": "a learner" if POLICIES[name].kind == "network" else "itself",
            }
            for name in POLICIES
        ],
        "learning scenario": [{"name": k, "description": _summary(LEARNING[k])} for k in LEARNING],
        "learning setting": [_setting(each, "all") for each in settings_of(Training).values()]
        + [_setting(each, name) for name, settings in own.items() for each in settings.values()],
    }


def _recipe(name: str, formula: str) -> dict[str, str]:
    return {"name": name, "formula": formula}


def _method(method: Method) -> dict[str, str]:
    pin = [f"{method.propensities} propensities"] * (method.propensities not in (None, "none"))
    return {
        "name": method.name,
        "formula": " ".join(method.doc.split()),
        "parameters": _parameters(method.params, method.grid),
        "needs": ", ".join([*pin, *method.needs]),
        "source": method.source,
    }


def _parameters(params: Mapping[str, Setting], grid: Mapping[str, Any]) -> str:
    def describe(name: str, setting: Setting) -> str:
        if name in grid:
            return f"{name} (tuned)"
        return name if setting.required else f"{name}={setting.default}"

    return ", ".join(describe(name, setting) for name, setting in params.items())


def _setting(setting: Setting, scenario: str) -> dict[str, str]:
    choices = f" One of {', '.join(setting.choices)}." if setting.choices else ""
    default = "required" if setting.required else setting.default
    return {
        "name": setting.name,
        "scenario": scenario,
        "default": "" if default is None else str(default),
        "description": setting.doc + choices,
    }


def _summary(documented: Any) -> str:
    return " ".join((getdoc(documented) or "").split("\n\n")[0].split())
