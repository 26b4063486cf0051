"""``report``: a stored run as tables, figures and one page."""

from collections.abc import Iterator
from pathlib import Path

from opebench.experiments.load import load
from opebench.report.display import document_of, draw, plots_of
from opebench.report.document import Document
from opebench.report.files import replace_files
from opebench.report.formats import to_csv, to_latex, to_markdown
from opebench.report.formats.page import Picture, to_page
from opebench.report.reproduce import recipe

_PREAMBLE = r"% Needs \usepackage{booktabs}. With graphicx too, a wide table shrinks to fit."


def report(folder: str | Path, versus: str | None = None) -> list[Path]:
    """Write a stored run's tables, figures and page in its folder, in place of any earlier ones.

    Args:
        folder: What ``out`` named in `run`, `learn` or `evaluate`.
        versus: A learner to test against each other one.

    Returns:
        The files, the page first.
    """
    result, path = load(folder), Path(folder).expanduser()
    document, name = document_of(result, versus), path.resolve().name
    figures, pictures = {}, []
    for plot in plots_of(result):
        figure = draw(plot, result.finished)
        png = figures[f"{plot.name}.png"] = figure.render("png")
        figure.set_layout_engine(None)  # laid out once, for both formats
        figures[f"{plot.name}.pdf"] = figure.render("pdf")
        pictures.append(Picture(plot.caption, png, (figure.get_figwidth(), figure.get_figheight())))
    stored = result.stored
    texts = {
        "report.html": to_page(name, stored.meta, document, pictures, recipe(stored, name, versus)),
        "tables.md": f"{to_markdown(document)}\n",
        "tables.tex": f"{_PREAMBLE}\n\n{to_latex(document)}\n",
        **dict(_sheets(document)),
    }
    encoded = {file: text.encode(errors="replace") for file, text in texts.items()}
    return replace_files(path, encoded | figures)


def _sheets(document: Document) -> Iterator[tuple[str, str]]:
    """A CSV file for each list of records that JSON has."""
    for name, rows in {"results": document.rows, **document.extras}.items():
        if isinstance(rows, list) and rows and isinstance(rows[0], dict):
            flat = [
                {key: " ".join(x) if isinstance(x, list) else x for key, x in row.items()}
                for row in rows
            ]
            yield f"{name}.csv", f"{to_csv(Document([], flat))}\n"
