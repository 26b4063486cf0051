"""The published tables and figures. Each function returns the files' contents, by suffix."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from hindsight import auto_against_rivals

from opebench.datasets.downloads import data_folder
from opebench.experiments.cells import Cell, expand
from opebench.experiments.isolation import isolated
from opebench.experiments.learn import with_training
from opebench.experiments.learn_result import LearnResult
from opebench.experiments.learn_scenario import draw_trial
from opebench.policies.learners import parse_learner
from opebench.policies.zoo import parse_network
from opebench.report import figures
from opebench.report.display import document_of, plots_of
from opebench.report.document import Document, Table
from opebench.report.figures.learn import learn_plots
from opebench.report.formats import to_markdown

Files = dict[str, bytes]
Exhibit = Callable[[Any, str | None], Files]
BINS = 10

# These learners appear in several of a paper's figures, and keep one colour in all of them.
MGPOLICY = ("mgpolicy", "mgpolicy-no-mg", "mgpolicy-ce", "mgpolicy-no-att")
UIPS = ("uips", "ce", "bips-cap", "shrinkage")


def markdown(*parts: Table | str) -> Files:
    return {".md": f"{to_markdown(Document(list(parts), []))}\n".encode()}


def tables(result: Any, versus: str | None) -> Files:
    return markdown(*document_of(result, versus).parts)


def with_figure(name: str) -> Exhibit:
    """Publish a run's tables, and the figure of this name from ``opebench report``."""

    def exhibit(result: Any, versus: str | None) -> Files:
        plots = plots_of(result)
        if isinstance(result, LearnResult):
            plots = learn_plots(result, MGPOLICY if "mgpolicy" in result.learners else UIPS)
        (figure,) = (plot.draw() for plot in plots if plot.name == name)
        return tables(result, versus) | {".png": figure.render("png")}

    return exhibit


def sweeps(result: Any, versus: None) -> Files:
    """Publish the table of each swept setting, and its figure of the MSE, bias and variance."""
    parts = (x for x in document_of(result).parts if isinstance(x, str) or x.main)
    prefix = "bias-variance-"
    drawn = (plot for plot in plots_of(result) if plot.name.startswith(prefix))
    return markdown(*parts) | {
        f"-{plot.name.removeprefix(prefix)}.png": plot.draw().render("png") for plot in drawn
    }


def suite(result: Any, versus: None) -> Files:
    return markdown(auto_against_rivals(result), *document_of(result).parts)


def choices(result: Any, versus: None) -> Files:
    """Publish the settings that a search chose on validation data, without any test score."""
    rows = result.table.drop_duplicates("learner")
    chosen = rows["chosen"].str.replace(r"policy=\S+ ", "", regex=True)
    cells = list(zip(rows["learner"], rows["validation"].map("{:.4f}".format), chosen, strict=True))
    header = ["learner", "validation", "the median choice"]
    return markdown(Table("Chosen on validation data", header, cells, left=(0, 2)))


def against(size: str, label: str, log: bool = False) -> Exhibit:
    """Plot the scores against ``size``, a policy parameter in which the run's learners differ."""

    def value(request: str) -> int:
        return int(parse_network(parse_learner(request).options["policy"]).arguments[size])

    def exhibit(result: Any, versus: None) -> Files:
        rows = result.table.query("metric in ('ndcg@10', 'map@10')")
        rows = rows.assign(x=rows["learner"].map(value), metric=rows["metric"].str.upper())
        columns = {"name": "metric", "x": "x", "y": "mean", "error": "se", "panel": "scenario"}
        figure = figures.lines(rows, **columns, xlabel=label, ylabel="score ± s.e.", logx=log)
        return tables(result, versus) | {".png": figure.render("png")}

    return exhibit


def frequency(scenarios: Sequence[str], settings: Mapping[str, Any]) -> Files:
    """Plot the estimated propensity and its uncertainty U by decile of the actions' frequency."""
    parts, correlations = [], []
    for cell in _cells(scenarios, settings):
        sample = draw_trial(cell, cell.settings.world(data_folder(None)), 0, 0)[0].task.sample()
        rows = {"estimated probability": sample.using("estimated").propensity}
        rows["uncertainty U"] = sample.uncertainty
        actions = pd.DataFrame(rows).groupby(sample.action).mean()
        count = pd.Series(np.bincount(sample.action))[actions.index]
        decile = (count.rank(method="first") - 1) * BINS // len(count)
        for name, values in actions.items():
            found = values.groupby(decile).agg(["mean", "sem"])
            found["rows"] = count.groupby(decile).mean().round()
            parts.append(found.assign(data=cell.scenario, panel=f"{cell.scenario}: {name}"))
        ranked = actions.corrwith(count, method="spearman")
        correlations.append([cell.scenario, f"{len(count):,}", *(f"{x:+.2f}" for x in ranked)])
    columns = {"name": "data", "x": "rows", "y": "mean", "error": "sem", "panel": "panel"}
    figure = figures.lines(
        pd.concat(parts), **columns, xlabel="training rows of an action", ylabel="mean ± s.e."
    )
    title = "Spearman's correlation with an action's frequency"
    table = Table(title, ["data", "logged actions", *rows], correlations)
    return markdown(table) | {".png": figure.render("png")}


def statistics(scenarios: Sequence[str], settings: Mapping[str, Any]) -> Files:
    """Tabulate each graph data set's size, and what one order for all its users can score."""
    rows, ceilings, notes = [], [], []
    for cell in _cells(scenarios, settings):
        data = cell.settings.read(data_folder(None))
        users, items, count = len(data.users), len(data.items), len(data.ratings.liked)
        rows.append(
            [
                cell.scenario,
                *(f"{each:,}" for each in (users, items, count)),
                *(f"{count / each:.1f}" for each in (users, items)),
                f"{count / users / items:.2%}",
                f"{data.ratings.liked.mean():.1%}",
            ]
        )
        ceilings.append([cell.scenario, *_single_orders(cell)])
        patterns = ", ".join(data.graph.patterns)
        notes.append(" ".join([f"{cell.scenario} has the meta graphs {patterns}.", *data.notes]))
    header = ["data", "users", "items", "ratings", "a user", "an item", "density", "liked"]
    oracles = ["data", "simulated feedback", "real feedback"]
    return markdown(
        Table("The data sets, before the simulator", header, rows),
        Table("NDCG@10 and NDCG@20 of the best single order for all users", oracles, ceilings),
        *notes,
    )


def _single_orders(cell: Cell) -> Iterator[str]:
    """Yield the best single order's NDCG@10 and NDCG@20 under each protocol."""
    for feedback in ("simulated", "real"):
        draws = cell.settings.draws if feedback == "simulated" else None
        settings = replace(cell.settings, feedback=feedback, draws=draws)
        world = settings.world(data_folder(None))
        scorer = draw_trial(replace(cell, settings=settings), world, 0, 0)[0].score
        scores = scorer(scorer.best_single_order()).by_label
        yield f"{scores['ndcg@10']:.3f} and {scores['ndcg@20']:.3f}"


def _cells(scenarios: Sequence[str], settings: Mapping[str, Any]) -> Iterator[Cell]:
    with isolated():
        yield from expand(with_training, [{"scenario": scenarios, **settings}])
