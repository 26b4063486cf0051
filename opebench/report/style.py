"""What all figures share: the theme, and one look for each method."""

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
"""Paul Tol's muted scheme, made to stay distinct under each kind of colour blindness."""

MARKERS = "os^DvPX*<>"
"""One more than there are colours, so that 90 methods pass before a pair comes again."""

DASHES = ((), (4, 1.5), (1, 1.2), (5, 1.2, 1, 1.2), (9, 2), (4, 1.2, 1, 1.2, 1, 1.2))
INK, GREY = "#262626", "#737373"
FONT_SIZE, DPI = 9, 150

_WIDER_FONTS = ("Noto Sans CJK JP", "PingFang SC", "Microsoft YaHei", "Arial Unicode MS")


class Look(NamedTuple):
    color: str
    marker: str = "o"
    dashes: tuple[float, ...] = ()

    @property
    def linestyle(self) -> Any:
        return (0, self.dashes) if self.dashes else "-"


Looks = Mapping[str, Look]


def looks_of(names: Iterable[str]) -> dict[str, Look]:
    """A look for each name, by its place. Give the same one to figures that belong together."""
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
        """The figure as "png" or "pdf". The same figure gives the same bytes."""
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
        "font.family": ["DejaVu Sans", *(name for name in _WIDER_FONTS if name in installed)],
        "text.parse_math": False,  # a $ in a user's name is a dollar
        "text.usetex": False,
        "axes.formatter.use_mathtext": False,
        "axes.formatter.useoffset": False,
        "axes.spines.top": False,
        "axes.spines.right": False,
        "figure.constrained_layout.h_pad": 0.07,
        "figure.constrained_layout.w_pad": 0.07,
        "xtick.major.size": 2,
        "ytick.major.size": 2,
        "grid.color": "#e8e8e8",
        "legend.frameon": False,
        "lines.markersize": 5,
        "lines.markeredgewidth": 0.4,
        "pdf.fonttype": 42,  # publishers refuse Type 3 fonts
        "savefig.dpi": DPI,
        "savefig.bbox": "standard",
    }
