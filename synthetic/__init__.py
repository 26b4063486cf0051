"""Simulated scenarios, whose true values are known. Importing this registers the built-in ones."""

from opebench.synthetic import classification, generated
from opebench.synthetic.scenario import SCENARIOS, Simulated, scenario
from opebench.synthetic.world import World

__all__ = ["SCENARIOS", "Simulated", "World", "classification", "generated", "scenario"]
