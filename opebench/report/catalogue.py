"""What ``opebench list`` shows of the methods, scenarios and settings that are registered."""

from collections.abc import Mapping
from inspect import getdoc
from typing import Any

from opebench.core.errors import unknown
from opebench.core.method import Method
from opebench.core.registry import REGISTRIES
from opebench.core.settings import Setting, settings_of
from opebench.estimators import ESTIMATORS, RULES
from opebench.estimators.estimate import FORMS
from opebench.estimators.intervals import INTERVALS
from opebench.estimators.tuning import SELECTORS
from opebench.experiments.learn_log import Logged
from opebench.policies import LEARNERS, POLICIES
from opebench.policies.learners import FAMILIES, RECIPES
from opebench.policies.online import ONLINE
from opebench.policies.training import Training
from opebench.report.document import Document, Table
from opebench.synthetic import LEARNING, SCENARIOS, Simulated
from opebench.synthetic.learning import SimulatedLearning
from opebench.targets.simulated import TARGETS

type Entry = dict[str, str]

_GROUPS = {
    "estimators": ("weight rule", "form", "estimator"),
    "intervals": ("interval",),
    "selectors": ("selector",),
    "scenarios": ("scenario", "learning scenario"),
    "targets": ("target",),
    "learners": ("learner",),
    "policies": ("policy", "online policy"),
    "settings": ("setting", "learning setting"),
}
"""The kinds that can be asked for, and the sections that each of them shows."""

_LEGEND = (
    "π is the target, β the logging policy, β̂ its estimate, ρ = π/β, U the logging model's "
    "uncertainty, q̂ the reward model and ω a rule's weight. Give parameters after colons, "
    "as in uips:lam=10:gamma=2, and settings as --set tau=1,2."
)


def overview() -> Document:
    """Return the names of all that is registered, by kind, on about one screen."""
    sections, rows = _sections(), []
    for kind, entries in sections.items():
        if kind not in ("form", *_GROUPS["settings"]):
            names = [each["name"] for each in entries if not each["name"].startswith("obp-")]
            more = ["obp-*"] if len(names) < len(entries) else []
            rows.append([_plural(kind).lower(), ", ".join([*names, *more])])
    added = {
        name: kind.kind
        for kind in REGISTRIES
        for name, owner in kind.owners.items()
        if not owner.startswith("opebench.") and name in _names(sections)
    }
    if added:
        rows.append(
            ["from plug-ins", ", ".join(f"{name} ({kind})" for name, kind in added.items())]
        )
    notes = [
        "Each weight rule is four estimators, RULE, sn-RULE, dr-RULE and sndr-RULE, and a learner.",
        "`opebench list NAME` describes one, such as uips or digits. `opebench list KIND` "
        f"describes all the {', '.join(_GROUPS)}.",
    ]
    return Document(
        [Table("Methods and scenarios", ["kind", "names"], rows, left=(0, 1)), *notes], []
    )


def catalogue(asked: str | None = None) -> Document:
    """Describe one name, such as ``uips``, or one kind, such as ``scenarios``, or else all."""
    sections = _sections() if asked is None else _select(_sections(), asked.strip().lower())
    rows = [{"kind": kind, **row} for kind, entries in sections.items() for row in entries]
    return Document([*(_table(kind, x) for kind, x in sections.items() if x), _LEGEND], rows)


def _select(sections: Mapping[str, list[Entry]], asked: str) -> dict[str, list[Entry]]:
    spelled = asked.replace("-", " ").replace("_", " ")
    kinds = {_plural(kind).lower(): (kind,) for kind in sections} | _GROUPS
    plural = spelled if spelled in kinds else _plural(spelled).lower()
    if plural in kinds and asked not in _names(sections):
        return {kind: sections[kind] for kind in kinds[plural]}
    names = {asked}
    for prefix in FORMS:
        if asked.startswith(prefix) and asked.removeprefix(prefix) in RULES:
            names |= {asked.removeprefix(prefix), f"{prefix}RULE"}
    found = {kind: [x for x in entries if x["name"] in names] for kind, entries in sections.items()}
    if asked in SCENARIOS or asked in LEARNING:
        scenario = SCENARIOS[asked] if asked in SCENARIOS else LEARNING[asked]
        common = settings_of(Simulated)
        own_first = sorted(settings_of(scenario).values(), key=lambda each: each.name in common)
        found["setting"] += [_setting(each, "") for each in own_first]
    if not any(found.values()):
        raise unknown("name or kind", asked, [*_GROUPS, *_names(sections)])
    return found


def _names(sections: Mapping[str, list[Entry]]) -> dict[str, None]:
    return {each["name"]: None for entries in sections.values() for each in entries}


def _plural(kind: str) -> str:
    return f"{kind.capitalize()}s".replace("olicys", "olicies")


def _sections() -> dict[str, list[Entry]]:
    forms = {prefix + name for name in RULES for prefix in FORMS}
    others = sorted(set(ESTIMATORS) - forms, key=lambda name: (name.startswith("obp-"), name))
    common = settings_of(Simulated)
    return {
        "weight rule": [_method(RULES[name]) for name in RULES],
        "form": [{"name": f"{p}RULE", "formula": _summary(form)} for p, form in FORMS.items()],
        "estimator": [_method(ESTIMATORS[name]) for name in others],
        "interval": [_described(INTERVALS[name]) for name in INTERVALS],
        "selector": [{"name": k, "description": _summary(f)} for k, f in SELECTORS.items()],
        "scenario": [
            {"name": name, "description": _summary(SCENARIOS[name])} for name in SCENARIOS
        ],
        "setting": [_setting(each, "all") for each in common.values()]
        + [
            _setting(each, name)
            for name in SCENARIOS
            for key, each in settings_of(SCENARIOS[name]).items()
            if key not in common or each.default != common[key].default
        ],
        "target": [_described(TARGETS[name]) for name in TARGETS],
        **_learning(),
    }


def _described(method: Method) -> Entry:
    parameters = _parameters(method.params, {})
    return {"name": method.name, "description": _summary(method.function), "parameters": parameters}


def _table(kind: str, rows: list[Entry]) -> Table:
    """Two columns, which suit any width: the name, and the rest as sentences."""

    def describe(row: Entry) -> str:
        main = row.get("formula") or row.get("description", "")
        others = {k: v for k, v in row.items() if v and k not in ("name", "formula", "description")}
        sentences = [main, *(f"{key.capitalize()}: {value}" for key, value in others.items())]
        return " ".join(f"{each.rstrip('.')}." for each in sentences if each)

    return Table(
        _plural(kind),
        ["name", "description"],
        [[r["name"], describe(r)] for r in rows],
        left=(0, 1),
    )


def _learning() -> dict[str, list[Entry]]:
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
        "online policy": [_method(ONLINE[name]) for name in ONLINE],
        "learning scenario": [{"name": k, "description": _summary(LEARNING[k])} for k in LEARNING],
        "learning setting": [_setting(each, "all") for each in settings_of(Training).values()]
        + [_setting(each, name) for name, settings in own.items() for each in settings.values()],
    }


def _recipe(name: str, formula: str) -> Entry:
    return {"name": name, "formula": formula}


def _method(method: Method) -> Entry:
    pin = [] if method.propensities in (None, "none") else [f"{method.propensities} propensities"]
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


def _setting(setting: Setting, scenario: str) -> Entry:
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
