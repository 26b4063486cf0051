"""Reading a log of continuous actions."""

from opebench.core import checks
from opebench.core.continuous import ContinuousLog, Point, densities
from opebench.core.errors import InputError
from opebench.core.policy import Target
from opebench.io.builder import LogBuilder, LoggedData
from opebench.io.columns import Columns, Layout
from opebench.io.tables import RawTable


class ContinuousBuilder(LogBuilder):
    """Reads the action and the targets' actions as numbers, and propensities as densities."""

    def __init__(self, table: RawTable, columns: Columns, layout: Layout) -> None:
        if columns.target_probs:
            raise InputError(
                "--target-probs needs a list of actions. For continuous ones, give the target's "
                "number (--target-action) or its density at the logged action (--target-prob)"
            )
        if columns.logger:
            raise InputError(
                "--logger does not serve continuous actions. Give each row's own density as the "
                "propensity, and the logger's column as context"
            )
        super().__init__(table, columns, layout)

    def build(self) -> LoggedData:
        columns = self.columns
        values = self.read(numbers=self.places(columns.action, *columns.target_action))

        log = ContinuousLog(
            action=values.numbers(self.action),
            reward=self.reward_of(values, self.reward),
            context=self.context_of(values),
            propensity=self.propensity_of(values),
            **self.row_arguments(values),
        )
        targets = {}
        for name in (*columns.target_action, *columns.target_prob):
            title, given = self.column_title(name), values.numbers(self.place[name])
            if name in columns.target_action:
                targets[name] = Target(Point(checks.numbers(title, given, log.n)))
            else:
                targets[name] = Target(prob=densities(title, given, log.n))
        return LoggedData(log, targets, [*self.notes, *values.notes], self.several_rewards(values))
