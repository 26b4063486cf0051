"""The theme that all figures share, and one look for each method."""

import io
import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from typing import Any, NamedTuple

import matplotlib as mpl
import seaborn as sns
from matplotlib.figure import Figure
from matplotlib.font_manager import fontManager

PALETTE = (
    *("#332288", "#cc6677", "#117733", "#88ccee", "#882255"),
    *("#ddcc77", "#44aa99", "#999933", "#aa4499"),
)
"""Paul Tol's muted colours stay distinct under each kind of colour blindness."""

MARKERS = "os^DvPX*<>"
"""There are ten markers and nine colours, so the first 90 methods all look different."""

DASHES = ((), (4, 1.5), (1, 1.2), (5, 1.2, 1, 1.2), (9, 2), (4, 1.2, 1, 1.2, 1, 1.2))
INK, GREY = "#262626", "#737373"
FONT_SIZE, DPI = 9, 150

_FALLBACK_FONTS = ("Noto Sans CJK JP", "PingFang SC", "Microsoft YaHei", "Arial Unicode MS")


class Look(NamedTuple):
    """How a method is drawn: a matplotlib colour, a filled marker, and its line's dash lengths."""

    color: str
    marker: str = "o"
    dashes: tuple[float, ...] = ()

    @property
    def linestyle(self) -> Any:
        return (0, self.dashes) if self.dashes else "-"

    @property
    def properties(self) -> dict[str, Any]:
        """The look as keywords for a matplotlib line."""
        return {"color": self.color, "marker": self.marker, "mec": INK, "linestyle": self.linestyle}


type Looks = Mapping[Any, Look]


def looks_of(names: Iterable[str]) -> dict[str, Look]:
    """Give each method a colour, a marker and dashes, according to its place among the names.

    Args:
        names: The methods' names. A repeated name counts once.

    Returns:
        Each name's look. Figures that are given the same ``looks`` draw each method alike.
    """
    return {
        name: Look(
            PALETTE[k % len(PALETTE)],
            MARKERS[k % len(MARKERS)],
            DASHES[k // len(PALETTE) % len(DASHES)],
        )
        for k, name in enumerate(dict.fromkeys(names))
    }


@contextmanager
def theme() -> Iterator[None]:
    """Draw in the shared style, and then leave matplotlib's settings as they were."""
    with mpl.rc_context(_settings()), warnings.catch_warnings():
        # Without a font for some script, its letters are boxes. The tables still have the names.
        warnings.filterwarnings("ignore", r"Glyph \d+ .*missing|Matplotlib currently does not")
        yield


class Chart(Figure):
    """A figure that keeps its theme when it is saved, and that a notebook shows without pyplot."""

    def savefig(self, *args: Any, **options: Any) -> None:
        with theme():
            super().savefig(*args, **options)

    def render(self, form: str) -> bytes:
        """Return the figure as a "png" or "pdf" file. The same figure gives the same bytes."""
        file = io.BytesIO()
        self.savefig(file, format=form, metadata={"CreationDate": None} if form == "pdf" else None)
        return file.getvalue()

    def _repr_png_(self) -> bytes:
        return self.render("png")


@cache
def _settings() -> Any:
    installed = set(fontManager.get_font_names())
    sizes = ("font.size", "axes.labelsize", "axes.titlesize", "figure.labelsize")
    small = ("xtick.labelsize", "ytick.labelsize", "legend.fontsize")
    return {
        **sns.axes_style("whitegrid"),
        **sns.plotting_context("paper"),
        **dict.fromkeys([*sizes, "figure.titlesize"], FONT_SIZE),
        **dict.fromkeys(small, FONT_SIZE - 1),
        "font.family": ["DejaVu Sans", *(name for name in _FALLBACK_FONTS if name in installed)],
        "text.parse_math": False,  # A $ in a user's name does not start a formula.
        "text.usetex": False,
        "axes.formatter.use_mathtext": False,
        "axes.formatter.useoffset": False,
        "axes.spines.top": False,
        "axes.spines.right": False,
        "figure.autolayout": False,
        "figure.constrained_layout.use": False,
        "xtick.major.size": 2,
        "ytick.major.size": 2,
        "grid.color": "#e8e8e8",
        "legend.frameon": False,
        "legend.columnspacing": 1.5,
        "lines.markersize": 5,
        "lines.markeredgewidth": 0.4,
        "pdf.fonttype": 42,  # Publishers refuse Type 3 fonts.
        "savefig.dpi": DPI,
        "savefig.bbox": "standard",
    }
