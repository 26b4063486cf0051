"""Figures hold all their words apart, and each method keeps its look."""

from itertools import combinations

import matplotlib as mpl
import numpy as np
import pandas as pd
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.collections import PathCollection
from matplotlib.colors import to_hex, to_rgb
from matplotlib.text import Text
from report_cases import CASES, CROWD, NASTY, made_up_run

import opebench as ob
from opebench.report import figures, shaded
from opebench.report.display import draw, plots_of
from opebench.report.figures.panels import LETTER_WIDTH, wrap
from opebench.report.style import PALETTE, looks_of, theme

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "error::RuntimeWarning")


def drawn_words(figure):
    """Each text that is really drawn, with its box."""
    found, original = {}, Text.draw

    def noting(text, renderer):
        if text.get_visible() and text.get_text().strip():
            found[text] = text.get_window_extent(renderer)
        original(text, renderer)

    with theme(), pytest.MonkeyPatch.context() as patch:
        patch.setattr(Text, "draw", noting)
        FigureCanvasAgg(figure).draw()
    return found


def faults(figure):
    words, page = drawn_words(figure), figure.bbox
    for text, box in words.items():
        if not (page.contains(*box.min) and page.contains(*box.max)):
            yield f"{text.get_text()!r} is clipped"
        for ax in figure.axes:
            if text not in ax.texts and box.padded(-1).overlaps(ax.bbox):
                yield f"{text.get_text()!r} lies on a panel"
    for (one, box), (other, beside) in combinations(words.items(), 2):
        if box.padded(-0.5).overlaps(beside):
            yield f"{one.get_text()!r} touches {other.get_text()!r}"
    if figure.axes[0].bbox.width < 1.5 * figure.dpi:
        yield "the words have squeezed the panels"


@pytest.mark.parametrize("case", CASES)
def test_no_word_is_clipped_or_covered(case, tmp_path):
    result = ob.load(CASES[case](tmp_path / "run"))
    plots = plots_of(result)
    assert len(plots) >= 2
    for plot in plots:
        figure = draw(plot, result.finished)
        if result.finished:  # A report writes the figure as it is, without a layout engine.
            engine = figure.get_layout_engine()
            figure.set_layout_engine(None)
            assert not list(faults(figure)), plot.name
            figure.set_layout_engine(engine)
        assert not list(faults(figure)), plot.name


def test_a_user_can_resize_a_figure_and_give_it_a_title():
    data = pd.DataFrame({"name": ["a", "b"], "x": [1, 2]})
    figure = figures.lines(data, name="name", x="x", y="x", xlabel="x", ylabel="y")
    figure.set_size_inches(3, 2)
    figure.suptitle("My title")
    assert not list(faults(figure))


def test_a_method_keeps_its_colour_when_another_is_left_out(tmp_path):
    labels = ["ips", "broken", "uips"]
    result = ob.load(made_up_run(tmp_path, labels, [{"tau": 1}, {"tau": 2}]))
    expected = {name: looks_of(labels)[name].color for name in ("ips", "uips")}
    for plot in plots_of(result):
        figure = plot.draw()
        ax = figure.axes[0]
        dots = [x for each in ax.findobj(PathCollection) for x in each.get_facecolors()]
        assert {*map(to_hex, [*dots, *(x.get_color() for x in ax.lines)])} >= {*expected.values()}
        for legend in figure.legends:
            keys = zip(legend.get_texts(), legend.legend_handles, strict=True)
            assert {text.get_text(): line.get_color() for text, line in keys} == expected


@pytest.mark.parametrize("names", [CROWD[5:17], list(range(12, 0, -1))])
@pytest.mark.parametrize("dtype", [object, "category"])
def test_each_cdf_has_its_own_methods_look(names, dtype):
    data = pd.DataFrame({"name": pd.Series(names, dtype=dtype), "x": np.arange(12.0)})
    looks = looks_of(names)
    drawn = figures.cdf(data, name="name", value="x").axes[0].lines
    assert len(drawn) == 12
    for line in drawn:
        look = looks[names[int(line.get_xdata()[-1])]]
        assert (to_hex(line.get_color()), line.is_dashed()) == (look.color, bool(look.dashes))
    [_, _, dots] = figures.dots(data, name="name", value="x").axes[0].collections
    assert list(map(to_hex, dots.get_facecolors())) == [look.color for look in looks.values()]


@pytest.mark.parametrize(
    "values", [[1e-7, 3e-7], [0.0016, 0.002], [-1234.51, -1234.5], [0, 9e6], [5, 5], [0, 0]]
)
@pytest.mark.parametrize("log", [False, True])
def test_tick_labels_stay_apart_at_any_scale(values, log):
    data = pd.DataFrame({"name": ["a", "b"] * 2, "x": values * 2, "panel": [1, 1, 2, 2]})
    assert not list(faults(figures.dots(data, name="name", value="x", panel="panel", log=log)))


@pytest.mark.parametrize("ratio", [False, True])
@pytest.mark.parametrize("values", [np.nan, 1.0, [1, 2, np.inf, np.nan, 5000]])
def test_a_heat_map_crosses_out_missing_values_and_holds_long_names(values, ratio):
    table = pd.DataFrame(np.ones((5, 5)) * values, CROWD[:5], CROWD[:5])
    figure = shaded.heatmap(table, label="gap", ratio=ratio)
    assert len(figure.axes[0].lines[0].get_xdata()) == (~np.isfinite(table)).sum().sum()
    assert not list(faults(figure))


def test_many_methods_differ_both_as_lines_and_as_markers():
    looks = looks_of(map(str, range(50))).values()
    assert len({(x.color, x.marker) for x in looks}) == 50
    assert len({(x.color, x.dashes) for x in looks}) == 50


@pytest.mark.parametrize(
    "sight",  # Viénot, Brettel and Mollon's projections of linear RGB
    [
        [[0.11238, 0.88762, 0], [0.11238, 0.88762, 0], [0.00401, -0.00401, 1]],
        [[0.29275, 0.70725, 0], [0.29275, 0.70725, 0], [-0.02234, 0.02234, 1]],
    ],
    ids=["protanopia", "deuteranopia"],
)
def test_the_colours_stay_apart_for_colour_blind_readers(sight):
    seen = (np.array([to_rgb(x) for x in PALETTE]) ** 2.2 @ np.transpose(sight)).clip(0, 1)
    assert min(np.linalg.norm(a - b) for a, b in combinations(seen ** (1 / 2.2), 2)) > 0.1


def test_names_are_drawn_as_they_are_written():
    names = ["$x^2$", r"$\nosuch{$", "_hidden"]
    data = pd.DataFrame({"name": names, "x": [1, 2, 3]})
    before = dict(mpl.rcParams)
    for figure in (
        figures.dots(data, name="name", value="x"),
        figures.scatter(data, name="name", x="x", y="x"),
    ):
        assert set(names) <= {x.get_text() for x in drawn_words(figure) if not x.get_parse_math()}
    assert dict(mpl.rcParams) == before


@pytest.mark.parametrize("name", [*CROWD[:4], "a b " * 30])
def test_wrapping_loses_no_letter(name):
    assert "".join(wrap(name, 1).split()) == "".join(name.split())
    assert max(map(len, wrap(name, 1).splitlines())) <= 1 / LETTER_WIDTH


def test_the_dots_are_the_tables_numbers(tmp_path):
    result = ob.load(made_up_run(tmp_path, ["ips", NASTY]))
    [ax] = result.plot().axes
    _, bars, dots = ax.collections
    assert dots.get_offsets()[:, 0].tolist() == result.table["mse"].tolist()
    ends = np.array(bars.get_segments())[:, :, 0]
    np.testing.assert_allclose(np.ptp(ends, axis=1), 2 * result.table["mse_se"])


def test_a_curve_keeps_the_last_score_of_a_trial_that_stopped(tmp_path):
    result = ob.load(CASES["halves"](tmp_path))
    curves = result.curves.query("n == 100")
    assert curves.groupby("trial").size().nunique() > 1
    [line] = result.plot("curves").axes[0].lines
    assert len(line.get_ydata()) == curves["round"].max()
    last = curves.groupby("trial")["validation"].last()
    assert line.get_ydata()[-1] == pytest.approx(last.mean())


def test_an_unknown_figure_is_refused_with_those_that_exist(tmp_path):
    with pytest.raises(ob.InputError, match="error-cdf"):
        ob.load(CASES["two"](tmp_path)).plot("cdf")
