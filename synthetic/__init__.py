"""Simulated scenarios, whose true values are known. Importing this registers the built-in ones."""

from opebench.synthetic import scenarios, unbiased
from opebench.synthetic.learning import LEARNING, Learning, learning_scenario
from opebench.synthetic.scenario import SCENARIOS, Simulated, scenario
from opebench.synthetic.world import World

__all__ = [
    "LEARNING",
    "SCENARIOS",
    "Learning",
    "Simulated",
    "World",
    "learning_scenario",
    "scenario",
    "scenarios",
    "unbiased",
]
