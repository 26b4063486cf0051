"""Write a stored run's report: its tables, its figures and one page."""

from base64 import b64encode
from collections.abc import Iterator
from pathlib import Path

from opebench.experiments.load import load
from opebench.report.display import document_of, draw, plots_of
from opebench.report.document import Document
from opebench.report.files import replace_files
from opebench.report.formats import to_csv, to_latex, to_markdown
from opebench.report.formats.templating import render
from opebench.report.reproduce import recipe

PIXELS_PER_INCH = 104
"""The page shows figures at this size, where the window has room."""

_PREAMBLE = r"% Needs \usepackage{booktabs}. With graphicx too, a wide table shrinks to fit."


def report(folder: str | Path, versus: str | None = None) -> list[Path]:
    """Write the report and return its files. ``opebench.report`` documents the arguments."""
    result, path = load(folder), Path(folder).expanduser()
    document, name = document_of(result, versus), path.resolve().name
    figures, pictures = {}, list[dict[str, object]]()
    for plot in plots_of(result):
        figure = draw(plot, result.finished)
        if result.finished:  # No title was added, so the panels are already in their places.
            figure.set_layout_engine(None)
        png = figures[f"{plot.name}.png"] = figure.render("png")
        figure.set_layout_engine(None)  # One layout serves both formats.
        figures[f"{plot.name}.pdf"] = figure.render("pdf")
        width, height = (round(PIXELS_PER_INCH * side) for side in figure.get_size_inches())
        image = {"base64": b64encode(png).decode(), "width": width, "height": height}
        pictures.append({"caption": plot.caption, "leads": plot.leads or not pictures, **image})
    run = {"name": name, "meta": result.stored.meta, "recipe": recipe(result.stored, name, versus)}
    texts = {
        "report.html": render("page.html", document=document, pictures=pictures, **run),
        "tables.md": f"{to_markdown(document)}\n",
        "tables.tex": f"{_PREAMBLE}\n\n{to_latex(document)}\n",
        **dict(_csv_files(document)),
    }
    encoded = {file: text.encode(errors="replace") for file, text in texts.items()}
    return replace_files(path, encoded | figures)


def _csv_files(document: Document) -> Iterator[tuple[str, str]]:
    """Yield the name and text of a CSV file for each list of records in the JSON output."""
    for name, rows in {"results": document.rows, **document.extras}.items():
        if isinstance(rows, list) and rows and isinstance(rows[0], dict):
            flat = [
                {key: " ".join(x) if isinstance(x, list) else x for key, x in row.items()}
                for row in rows
            ]
            yield f"{name}.csv", f"{to_csv(Document([], flat))}\n"
