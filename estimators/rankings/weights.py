"""Whole-list, cascade and item-position weights, each in the four forms of a weight rule."""

from collections.abc import Callable
from inspect import getdoc

import numpy as np

from opebench.core.needs import NEEDS, Need
from opebench.core.ranking_sample import RankingSample
from opebench.core.rankings import ClickModel, slots_of
from opebench.core.sample import Prediction, Sample
from opebench.estimators.estimate import FORMS, Estimate, Form
from opebench.estimators.registry import estimator
from opebench.estimators.tuning import moment_design


def list_need(name: str, description: str, met: Callable[[RankingSample], bool]) -> str:
    """Add a need that only a log of lists can meet, and return its name."""
    NEEDS[name] = Need(
        f"lists (--decision and --position) with {description}",
        lambda sample: isinstance(sample, RankingSample) and met(sample),
    )
    return name


CONDITIONALS = list_need(
    "conditionals",
    "both policies' probabilities of each item given those above it (--click-model cascade)",
    lambda sample: sample.serves("cascade"),
)
NEEDS["marginals"] = Need(
    "slots (--position) with both policies' marginal probabilities (--click-model independent)",
    lambda sample: (
        sample.serves("independent")
        if isinstance(sample, RankingSample)
        else type(sample) is Sample and sample.log.position is not None
    ),
)


class SlotSample(Sample):
    """Rows with a position, whose lists are not known. A value is then that of one row."""

    @property
    def strata(self) -> np.ndarray:
        assert self.log.position is not None
        return slots_of(self.log.position)


@moment_design.register
def _moments_of_lists(sample: RankingSample) -> np.ndarray:
    """Where slots' ratios multiply, each log-probability is centred given the items above it."""
    if sample.click_model == "independent":
        return moment_design.dispatch(Sample)(sample)
    slots, lowest = sample.slots("conditional"), 1e-3 / sample.log.n_offered

    def centred(probs: Prediction) -> np.ndarray:
        mean = slots.under_target(lambda *at: np.log(probs.table(*at) + lowest))
        return np.asarray(np.log(probs.logged + lowest) - mean)

    target = Prediction(slots.target_prob, slots.policy.prob)
    logging = sample.models.logging_in("conditional", "estimated")
    return np.column_stack([np.ones(sample.n), centred(target), centred(logging)])


def _weighting(click_model: ClickModel, form: Form) -> Callable[[Sample], Estimate]:
    def estimate(sample: Sample) -> Estimate:
        if isinstance(sample, RankingSample):
            sample = sample.assuming(click_model)
        else:
            sample = SlotSample(**vars(sample))
        return form(sample, sample.ratio)

    return estimate


_WEIGHTS: dict[str, tuple[ClickModel, str, str]] = {
    "sips": ("whole", "π(a)/β(a), the whole list's ratio", "Swaminathan et al. 2017"),
    "rips": ("cascade", "the ratio of the list down to the slot", "McInerney et al. 2020"),
    "iips": ("independent", "the ratio of the item's marginals in its slot", "Li et al. 2018"),
}

for _name, (_click_model, _words, _source) in _WEIGHTS.items():
    for _prefix, _form in FORMS.items():
        _function = _weighting(_click_model, _form)
        _function.__doc__ = f"{getdoc(_form)}, summed over slots, where ω is {_words}."
        _needs = ["marginals" if _click_model == "independent" else CONDITIONALS]
        _needs += ["reward-model"] if "dr" in _prefix else []
        estimator(_prefix + _name, needs=_needs, source=_source)(_function)
