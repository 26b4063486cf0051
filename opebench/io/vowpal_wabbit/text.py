"""Vowpal Wabbit's text format, with one line for an example (--cb) or several (--cb_adf)."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from typing import Any, NamedTuple

from opebench.core.errors import InputError
from opebench.io.files import File, at_line
from opebench.io.vowpal_wabbit.decisions import ACTION, COST, PROBABILITY
from opebench.io.vowpal_wabbit.offers import Decision

SHARED = "shared"
UNLABELLED = "with no cost and probability"

# The start of a line that no table has: a shared line, or a label action:cost:probability.
_TELLTALE = re.compile(
    r"""\s*(?: (?:(?:ccb|slates)\ )?shared\s(?:[^|]*\s)?
             | ca\s+[-+.\deE]+:[-+.\deE]+:[-+.\deE]+[^|]*
             | (?:\d+\s+)*[\w.]+:[-+.\deE]+:(?:0?\.\d+|[01]\.?0*|[\d.]+[eE]-\d+)\s[^|]*
        )\|""",
    re.VERBOSE,
)
_BEFORE_FEATURES = re.compile(r"\s*(?:(?:\d+|\S*:\S*|shared|ccb|slates|ca)\s[^|]*|'[^|]*|\S*)\|")


class Line(NamedTuple):
    """One line: ``labels 'tag|namespace features |namespace features``."""

    number: int
    labels: list[str]
    tag: str
    features: dict[str, Any]


def is_text_format(lines: Sequence[str]) -> bool:
    """Tell by a file's first lines."""
    first = next((text for text in lines if text.strip()), "")
    return bool(_BEFORE_FEATURES.match(first)) and any(map(_TELLTALE.match, lines))


def read_text(file: File, head: Sequence[str]) -> Iterator[Decision | str]:
    """Yield each example's decision, or the reason why it is skipped."""
    several_lines = _has_several_lines(head)
    for block in _blocks(file.lines()):
        lines = (_parse_line(file, number, text) for number, text in block)
        if several_lines:
            yield _from_lines(file, list(lines))
        else:
            yield from (_from_line(file, line) for line in lines)


def _blocks(lines: Iterable[tuple[int, str]]) -> Iterator[Iterator[tuple[int, str]]]:
    """Split lines at the blank ones."""
    groups = groupby(lines, key=lambda line: bool(line[1].strip()))
    return (block for is_filled, block in groups if is_filled)


def _has_several_lines(head: Sequence[str]) -> bool:
    """Tell whether blank lines separate examples, each of which has at most one cost."""
    blocks = [[text.partition("|")[0] for _, text in block] for block in _blocks(enumerate(head))]
    if any(block[0].split()[:1] == [SHARED] for block in blocks):
        return True
    costs = [sum(":" in labels for labels in block) for block in blocks]
    return 2 * sum(count > 1 for count in costs) < len(blocks) and any(
        len(block) > 1 for block in blocks
    )


def _from_line(file: File, line: Line) -> Decision | str:
    """Read ``action:cost:probability | features``. Any further labels are the other actions.

    After the word ``ca``, the action is a number and the probability a density.
    """
    actions = [label.partition(":")[0] for label in line.labels]
    with at_line(file, line.number):
        if len(set(actions)) < len(actions):
            raise InputError("the label lists an action twice. The format of --eval is not read")
        if (outcome := _outcome(line.labels)) is None:
            return UNLABELLED
    taken, fields = outcome
    fields |= {"_tag": line.tag} if line.tag else {}
    if actions[0] == "ca":
        fields[ACTION] = _number(actions[taken])
        return Decision(line.number, fields, line.features, kind="a continuous action")
    return Decision(line.number, fields, line.features, actions, taken, offers_all=len(actions) < 2)


def _from_lines(file: File, lines: list[Line]) -> Decision | str:
    """Read an optional shared line, and a line for each action. The one taken has the label."""
    shared = lines[0] if lines[0].labels == [SHARED] else Line(0, [], "", {})
    actions = lines[1:] if shared.number else lines
    found = None
    for place, line in enumerate(actions):
        with at_line(file, line.number):
            outcome = _outcome(line.labels)
            if SHARED in line.labels or (outcome and found):
                raise InputError("a new example starts here, so a blank line must come before it")
        if outcome:
            found = line.number, place, outcome[1]
    if found is None:
        return UNLABELLED
    number, taken, fields = found
    return Decision(
        number,
        fields | ({"_tag": shared.tag} if shared.tag else {}),
        shared.features,
        numbers=range(1, len(actions) + 1),
        taken=taken,
        descriptions=[{"_tag": line.tag, **line.features} for line in actions],
    )


def _outcome(labels: list[str]) -> tuple[int, dict[str, Any]] | None:
    """Find the label that has a cost. Return its place, and its cost and probability."""
    observed = [(place, label.split(":")) for place, label in enumerate(labels) if ":" in label]
    if not observed:
        return None
    if len(observed) > 1 or len(observed[0][1]) != 3:
        raise InputError(f"{' '.join(labels)!r} must have one label action:cost:probability")
    place, (_, cost, probability) = observed[0]
    return place, {COST: _number(cost), PROBABILITY: _number(probability)}


def _parse_line(file: File, number: int, text: str) -> Line:
    start, *namespaces = text.split("|")
    labels, tag = start.split(), ""
    if not namespaces or labels[:1] in (["ccb"], ["slates"]):
        with at_line(file, number):
            raise InputError(
                "this decision has several slots, which are read from dsjson alone"
                if namespaces
                else "the line has no | before its features"
            )
    # A tag starts with a quote, or touches the bar.
    touches = labels and not start[-1].isspace() and labels[-1].count(":") != 2
    if labels and labels[-1] != SHARED and (touches or labels[-1].startswith("'")):
        tag = labels.pop().removeprefix("'")
    features: dict[str, Any] = {}
    for namespace in namespaces:
        _add_features(features, namespace)
    return Line(number, labels, tag, features)


def _add_features(features: dict[str, Any], text: str) -> None:
    """Read ``namespace:scale name:number name=category name``."""
    words, prefix, scale = text.split(), "", 1.0
    if words and not text[0].isspace():
        namespace, _, factor = words.pop(0).partition(":")
        prefix = f"{namespace}."
        scale = given if isinstance(given := _number(factor), float) else 1.0
    for word in words:
        name, _, written = word.partition(":")
        value = _number(written) if written else 1.0
        if not written and "=" in name.strip("="):
            name, _, value = name.partition("=")
        if isinstance(value, str) and prefix + name in features:  # a second category of one name
            name, value = word, 1.0
        if isinstance(value, float):
            earlier = features.get(prefix + name)
            value = scale * value + (earlier if isinstance(earlier, float) else 0)
        features[prefix + name] = value


def _number(text: str) -> float | str:
    try:
        return float(text)
    except ValueError:
        return text
