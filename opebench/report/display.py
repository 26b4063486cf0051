"""Show any result as a document, as figures or in a notebook. Only figures load matplotlib."""

from opebench.core.errors import InputError, unknown
from opebench.experiments.evaluation import Evaluation
from opebench.experiments.learn_result import LearnResult
from opebench.experiments.run_result import RunResult
from opebench.report.document import Document
from opebench.report.tables.evaluate import evaluate_document
from opebench.report.tables.learn import learn_document
from opebench.report.tables.run import run_document
lazy from opebench.report.figures.evaluate import evaluate_plots
lazy from opebench.report.figures.learn import learn_plots
lazy from opebench.report.figures.plot import Plot
lazy from opebench.report.figures.run import run_plots
lazy from opebench.report.formats.templating import render
lazy from opebench.report.style import GREY, Chart, theme

type AnyResult = RunResult | LearnResult | Evaluation


def document_of(result: AnyResult, versus: str | None = None) -> Document:
    """Lay a result out as tables and notes. ``versus`` is a learner to test against the rest."""
    if isinstance(result, LearnResult):
        return learn_document(result, versus)
    if versus is not None:
        raise InputError("--versus compares learners, and this is not a run of `opebench learn`")
    return run_document(result) if isinstance(result, RunResult) else evaluate_document(result)


def plots_of(result: AnyResult) -> list[Plot]:
    """Return the figures that suit a result, starting with the main one."""
    if isinstance(result, Evaluation):
        return list(evaluate_plots(result.so_far()))
    return list(run_plots(result) if isinstance(result, RunResult) else learn_plots(result))


def draw(plot: Plot, finished: bool) -> Chart:
    """Draw a figure. It may be seen without the page, so it says itself if a run is unfinished."""
    figure = plot.draw()
    if not finished:
        figure.set_figheight(figure.get_figheight() + 0.25)
        with theme():
            figure.suptitle("This run is not finished", color=GREY)
    return figure


def plot(result: AnyResult, name: str | None) -> Chart:
    """Draw the result's figure of this name, or its main figure if the name is None."""
    if not (plots := {each.name: each for each in plots_of(result)}):
        raise InputError("there is nothing to plot: no method has a result")
    if name is not None and name not in plots:
        raise unknown("figure of this result", name, plots)
    return draw(plots[name or next(iter(plots))], result.finished)


def html(result: AnyResult) -> str:
    """Return the result's tables and notes as HTML for a notebook."""
    return render("notebook.html", parts=document_of(result).parts)
