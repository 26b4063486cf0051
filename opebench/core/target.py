"""The policy whose value is wanted, as far as it is known on one log."""

from dataclasses import dataclass

import numpy as np

from opebench.core.blocks import Index, Table


@dataclass(frozen=True)
class Target:
    """A target policy on a log's contexts. One of the two fields is enough."""

    table: Table | None = None
    """The probability of every action."""

    prob: np.ndarray | None = None
    """The probability of each row's logged action, which is all that weighting needs."""

    @classmethod
    def deterministic(cls, choice: np.ndarray, n_actions: int) -> Target:
        """The policy that takes the action with index ``choice[i]`` in context ``i``."""

        def table(contexts: Index) -> np.ndarray:
            chosen = choice[contexts]
            probs = np.zeros((len(chosen), n_actions), np.float32)
            probs[np.arange(len(chosen)), chosen] = 1
            return probs

        return cls(table)
