"""Any result as a document, as figures, and in a notebook. Only figures load matplotlib."""

from opebench.core.errors import InputError, unknown
from opebench.experiments.evaluation import Evaluation
from opebench.experiments.learn_result import LearnResult
from opebench.experiments.run_result import RunResult
from opebench.report.document import Document
from opebench.report.evaluate import evaluate_document
from opebench.report.formats.html import to_html
from opebench.report.tables.learn import learn_document
from opebench.report.tables.run import run_document
lazy from opebench.report.figures.evaluate import evaluate_plots
lazy from opebench.report.figures.learn import learn_plots
lazy from opebench.report.figures.plot import Plot
lazy from opebench.report.figures.run import run_plots
lazy from opebench.report.style import GREY, Chart, theme

AnyResult = RunResult | LearnResult | Evaluation


def document_of(result: AnyResult, versus: str | None = None) -> Document:
    if isinstance(result, LearnResult):
        return learn_document(result, versus)
    if versus is not None:
        raise InputError("--versus compares learners, and this is not a run of `opebench learn`")
    return run_document(result) if isinstance(result, RunResult) else evaluate_document(result)


def plots_of(result: AnyResult) -> list[Plot]:
    """The figures that fit a result, the main one first."""
    if isinstance(result, Evaluation):
        return list(evaluate_plots(result.so_far()))
    return list(run_plots(result) if isinstance(result, RunResult) else learn_plots(result))


def draw(plot: Plot, finished: bool) -> Chart:
    """A figure travels without its page, so that of an unfinished run says so itself."""
    figure = plot.draw()
    if not finished:
        figure.set_figheight(figure.get_figheight() + 0.25)
        with theme():
            figure.suptitle("This run is not finished", color=GREY)
    return figure


def plot(result: AnyResult, name: str | None) -> Chart:
    if not (plots := {each.name: each for each in plots_of(result)}):
        raise InputError("there is nothing to plot: no method has a result")
    if name is not None and name not in plots:
        raise unknown("figure of this result", name, plots)
    return draw(plots[name or next(iter(plots))], result.finished)


def html(result: AnyResult) -> str:
    return to_html(document_of(result))
