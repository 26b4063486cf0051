"""The report's page: one file, with no script, that asks nothing of the network."""

from base64 import b64encode
from collections.abc import Mapping, Sequence
from html import escape
from typing import Any, NamedTuple

from opebench.report.document import Document, Table
from opebench.report.formats.html import TABLE_STYLE, parts_html, text
from opebench.report.reproduce import Recipe

PIXELS = 104
"""To an inch of a figure, where the window has room."""

_KINDS = {
    "run": "The error of estimators",
    "learn": "Learned policies",
    "evaluate": "The value of target policies",
}
_HINT = "Tap a figure to enlarge it. Wide tables scroll sideways."
_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #222; background: #fff; max-width: 72rem;
  margin: 0 auto; padding: 1rem clamp(0.75rem, 3vw, 2rem) 3rem; -webkit-text-size-adjust: 100%; }
h1 { font-size: 1.6em; line-height: 1.2; margin-bottom: 0.2em; }
h2 { font-size: 1.2em; margin-top: 2em; border-bottom: 1px solid #ddd; }
p, figcaption { max-width: 48rem; }
table { font-size: 0.93em; }
figure { margin: 0 0 2.2em; break-inside: avoid; }
figure img { display: block; max-width: 100%; height: auto; }
figure .scroll:focus img { max-width: none; }
.opebench figure .scroll { margin-bottom: 0.3em; }
/* A shadow at each edge beyond which there is more to scroll to. */
.scroll { background: linear-gradient(90deg, #fff 40%, #fff0) left / 3em 100% no-repeat local,
  linear-gradient(270deg, #fff 40%, #fff0) right / 3em 100% no-repeat local,
  linear-gradient(90deg, #0004, #0000) left / 0.8em 100% no-repeat scroll,
  linear-gradient(270deg, #0004, #0000) right / 0.8em 100% no-repeat scroll; }
.narrow { display: none; }
.quiet, figcaption { color: #555; }
.alert { border-left: 4px solid #b8860b; background: #fdf6e3; padding: 0.1em 0.9em;
  max-width: 46rem; margin: 1em 0; }
pre { background: #f4f4f4; padding: 0.8em 1em; white-space: pre-wrap; font-size: 0.9em; }
@media (max-width: 40rem) {
  table { font-size: 0.8em; }
  .opebench th, .opebench td { padding-inline: 0.4em; }
  .opebench .long { min-width: 12em; }
  .narrow { display: block; }
}
@media print { table { font-size: 0.7em; } .opebench td { white-space: normal; } }
"""


class Picture(NamedTuple):
    caption: str
    png: bytes
    inches: tuple[float, float]


def to_page(
    name: str,
    meta: Mapping[str, Any],
    document: Document,
    pictures: Sequence[Picture],
    recipe: Recipe,
) -> str:
    """What matters most comes first: the findings, the warnings, the main figure."""
    first = [*document.findings, *document.alerts]
    tables = [part for part in document.parts if isinstance(part, Table)]
    notes = [part for part in document.parts if isinstance(part, str) and part not in first]
    versions = ", ".join(f"{library} {number}" for library, number in meta["versions"].items())
    commands = f"<pre><code>{escape(recipe.commands)}</code></pre>" if recipe.commands else ""
    sections = {
        "Tables": parts_html(sorted(tables, key=lambda table: (not table.main, table.detail))),
        "More figures": "\n".join(map(_figure, pictures[1:])),
        "Notes": parts_html(notes),
        "Reproduce": parts_html([f"Made with {versions}.", *recipe.notes]) + commands,
    }
    return "\n".join(
        [
            '<!doctype html>\n<html lang="en">\n<head>\n<meta charset="utf-8">',
            '<meta name="viewport" content="width=device-width, initial-scale=1">',
            f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">',
            '<link rel="icon" href="data:,">',  # or a browser asks the server for one
            f"<title>{text(name)}: opebench {meta['command']}</title>",
            f'<style>{TABLE_STYLE}{_STYLE}</style>\n</head>\n<body class="opebench">',
            f"<h1>{text(name)}</h1>",
            f'<p class="quiet">{_KINDS[meta["command"]]}, by opebench {meta["command"]}</p>',
            *(f"<p><strong>{text(finding)}</strong></p>" for finding in document.findings),
            f'<div class="alert">{parts_html(document.alerts)}</div>' if document.alerts else "",
            *map(_figure, pictures[:1]),
            f'<p class="quiet narrow">{_HINT}</p>' if pictures else "",
            *(f"<h2>{title}</h2>\n{body}" for title, body in sections.items() if body),
            "</body>\n</html>\n",
        ]
    )


def _figure(picture: Picture) -> str:
    width, height = (round(PIXELS * side) for side in picture.inches)
    return (
        f'<figure><div class="scroll" tabindex="0"><img width="{width}" height="{height}" '
        f'alt="{text(picture.caption.partition(". ")[0])}" '
        f'src="data:image/png;base64,{b64encode(picture.png).decode()}"></div>'
        f"<figcaption>{text(picture.caption)}</figcaption></figure>"
    )
