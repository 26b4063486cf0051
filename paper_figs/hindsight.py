"""Compare auto with obp and with the best estimator in hindsight: ``hindsight.py RUN_FOLDER``."""

import sys

import numpy as np

import opebench as ob
from opebench.experiments.run_result import RunResult
from opebench.report.document import Document, Table
from opebench.report.formats import to_markdown


def ratio(numerator: np.ndarray, denominator: np.ndarray) -> str:
    """Format the geometric mean over cells of a ratio of MSEs, with its paired standard error.

    Both arguments are (cells, trials) squared errors.
    """
    top, bottom = (each.mean(axis=1, keepdims=True) for each in (numerator, denominator))
    mean = np.exp(np.log(top / bottom).mean())
    influence = (numerator / top - denominator / bottom).mean(axis=0)
    return f"{mean:.2f} ± {mean * influence.std(ddof=1) / np.sqrt(len(influence)):.2f}"


def picked(errors: np.ndarray, judged_on: slice) -> np.ndarray:
    """Return the errors of the estimator that is best in each cell on the trials ``judged_on``.

    ``errors`` has the shape (cells, estimators, trials), and the result (cells, trials).
    """
    return errors[np.arange(len(errors)), errors[:, :, judged_on].mean(axis=2).argmin(axis=1)]


def auto_against_rivals(result: RunResult) -> Table:
    names, estimates = result.stored.labels("estimator"), result.estimates
    squared = ((estimates["value"] - estimates["truth"]) ** 2).to_numpy()
    squared = squared.reshape(len(result.cells), len(names), -1)
    shown = [cell["shown"] for cell in result.cells.values()]
    logged = np.array([cell["propensities"] == "logged" for cell in shown])
    theirs = [k for k, name in enumerate(names) if name.startswith("obp-")]

    rows = []
    for title, cells in {
        "all": np.ones(len(shown), bool),
        "logged propensities": logged,
        "estimated propensities": ~logged,
    }.items():
        errors = squared[cells]
        auto, rivals = errors[:, names.index("auto")], np.delete(errors, names.index("auto"), 1)
        best = min(theirs, key=lambda k: np.log(errors[:, k].mean(axis=1)).mean())
        odd, even = slice(1, None, 2), slice(0, None, 2)
        crossed = np.empty_like(auto)
        crossed[:, odd], crossed[:, even] = (
            picked(rivals, even)[:, odd],
            picked(rivals, odd)[:, even],
        )
        row = [
            f"{title} ({cells.sum()})",
            names[best],
            ratio(errors[:, best], auto),
            ratio(auto, picked(rivals, slice(None))),
            ratio(auto, crossed),
        ]
        rows.append(row)
    header = ["cells", "obp's best there", "its MSE / auto's", "auto's / the best in hindsight"]
    header.append("auto's / the best of other trials")
    return Table("auto against its rivals", header, rows, left=(0, 1))


if __name__ == "__main__":
    print(to_markdown(Document([auto_against_rivals(ob.load(sys.argv[1]))], [])))
