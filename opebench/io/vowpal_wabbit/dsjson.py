"""The dsjson format: one decision a line, with the probability of every action."""

from collections.abc import Iterable, Iterator
from typing import Any

from opebench.core.errors import InputError
from opebench.io.files import File, at_line
from opebench.io.json_lines import parse_object
from opebench.io.vowpal_wabbit.decisions import ACTION, COST, LINE, PROBABILITY, SLOT
from opebench.io.vowpal_wabbit.offers import Decision, flatten

SLOTS, NUMBER = "_outcomes", "_label_ca"
MAX_PROBABILITY_GAP = 0.005


def is_dsjson(lines: Iterable[str]) -> bool:
    """Tell by a file's first line that is neither a checkpoint nor a reward alone."""
    for text in map(str.strip, lines):
        if text and not _is_checkpoint(text):
            try:
                record = parse_object(text)
            except InputError:
                return text.startswith(f'{{"{COST}"')
            if "RewardValue" not in record:
                has_context = isinstance(record.get("c"), dict)
                return (has_context and bool(record.keys() & {SLOTS, NUMBER})) or (
                    "a" in record and (has_context or COST in record)
                )
    return False


def read_dsjson(file: File, *, has_lists: bool) -> Iterator[Decision | str]:
    """Yield each line's decision or slots, or the reason why it is skipped.

    Args:
        has_lists: Whether a field of the log names a target's action in each slot.
    """
    for line, text in file.lines():
        if not (text := text.strip()):
            continue
        if _is_checkpoint(text):
            yield "with a checkpoint"
            continue
        with at_line(file, line):
            record = parse_object(text)
            if record.get("_skipLearn"):
                yield "marked _skipLearn"
            elif not record.get("a") and not record.keys() & {COST, SLOTS, NUMBER}:
                yield "with a reward but no decision"
            else:
                yield from _decisions(line, record, has_lists)


def _is_checkpoint(text: str) -> bool:
    return text.startswith("[") and text.endswith("]")


def _decisions(line: int, record: dict[str, Any], has_lists: bool) -> Iterator[Decision]:
    rate = record.get("pdrop") or 0
    if not (_is_list_of([rate], int, float) and 0 <= rate < 1):
        raise InputError(f"'pdrop' is {rate!r}, but must be at least 0 and below 1")
    context = record.get("c")
    listed: Any = context.get("_multi") if isinstance(context, dict) else None
    listed = listed if _is_list_of(listed, dict) else []
    start = Decision(line, _plain(record), dict(flatten(context)))
    if SLOTS in record:
        yield from _slots(start, record, listed, has_lists)
    elif NUMBER in record:
        label = record[NUMBER] if isinstance(record[NUMBER], dict) else {}
        parts = _required(label, "action", "cost", "pdf_value")
        fields = start.fields | dict(zip((ACTION, COST, PROBABILITY), parts, strict=True))
        yield start._replace(fields=fields, kind="a continuous action")
    else:
        yield _one_action(start, record, listed)


def _one_action(start: Decision, record: dict[str, Any], listed: list[Any]) -> Decision:
    if ACTION not in record and isinstance(index := record.get("_labelIndex"), int):
        record[ACTION] = index + 1
    _, logged, taken, numbers, probs = _required(record, COST, PROBABILITY, ACTION, "a", "p")
    _check_lists(numbers, probs, "a", "p")
    if taken not in numbers:
        raise InputError(f"{ACTION!r} is {taken!r}, which 'a' does not list")
    place = numbers.index(taken)
    if isinstance(logged, int | float) and abs(logged - probs[place]) > MAX_PROBABILITY_GAP:
        raise InputError(f"{PROBABILITY!r} is {logged:g}, but 'p' says {probs[place]:g}")
    descriptions = _described([number - 1 for number in numbers], listed)
    return start._replace(numbers=numbers, taken=place, probs=probs, descriptions=descriptions)


def _slots(
    start: Decision, record: dict[str, Any], listed: list[Any], has_lists: bool
) -> Iterator[Decision]:
    """Read the slots of --ccb_explore_adf, or of --slates, whose one cost is shared among them.

    A slot lists its chosen action first, and counts from 0. A slate's slot counts only the actions
    whose ``_slot_id`` is its own.
    """
    if not (outcomes := record[SLOTS]) or not _is_list_of(outcomes, dict):
        raise InputError(f"{SLOTS!r} must list an object for each slot")
    is_slate = any("_slot_id" in each for each in listed)
    by_slot = {
        key: value
        for key, value in record.items()
        if _is_list_of(value, int, float, str) and len(value) == len(outcomes)
    }
    # A slot's list lacks the actions that were shown above it, which a target may well put there.
    slots: Any = record["c"].get("_slots") if listed else None
    limits = [each.get("_inc") for each in slots] if _is_list_of(slots, dict) else []
    adds_shown, shown = not is_slate and (has_lists or not any(limits)), list[int]()
    for slot, outcome in enumerate(outcomes):
        numbers, probs = (x if isinstance(x, list) else [x] for x in _required(outcome, "_a", "_p"))
        _check_lists(numbers, probs, "_a", "_p")
        own = [k for k, each in enumerate(listed) if not is_slate or each.get("_slot_id") == slot]
        limit = limits[slot] if slot < len(limits) and _is_list_of(limits[slot], int) else None
        is_whole = len(numbers) > 1 or probs[0] >= 1  # or else only the chosen action was logged
        others = shown if is_whole else range(len(own))
        others = [k for k in others if k not in numbers and (adds_shown or k not in shown)]
        numbers = numbers + [k for k in others if not limit or k in limit]
        shown += [] if is_slate else numbers[:1]
        [cost] = _required(record if is_slate else outcome, COST)
        if is_slate and _is_list_of([cost], int, float):
            cost /= len(outcomes)
        fields = start.fields | {key: value[slot] for key, value in by_slot.items()}
        fields |= _plain(outcome) | {COST: cost, PROBABILITY: probs[0]}
        yield start._replace(
            fields=fields | {LINE: start.line, SLOT: slot + 1},
            numbers=numbers,
            probs=probs + [0] * (len(numbers) - len(probs)) if is_whole else (),
            descriptions=_described(numbers, [listed[k] for k in own]),
            kind="a slate" if is_slate else "several slots",
        )


def _plain(record: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in record.items() if not isinstance(value, dict | list)}


def _required(record: dict[str, Any], *keys: str) -> list[Any]:
    for key in keys:
        if record.get(key) is None:
            raise InputError(f"{key!r} is missing. Each decision needs its outcome")
    return [record[key] for key in keys]


def _check_lists(numbers: Any, probs: Any, first: str, second: str) -> None:
    if not (numbers and _is_list_of(numbers, int) and _is_list_of(probs, int, float)):
        raise InputError(f"{first!r} must list whole numbers, and {second!r} their probabilities")
    if not len(numbers) == len(set(numbers)) == len(probs):
        raise InputError(
            f"{first!r} must list each action once, and {second!r} one probability for each"
        )


def _described(places: list[int], listed: list[Any]) -> list[dict[str, Any]]:
    """Return the entries of ``_multi`` at some places, or none if it lacks any."""
    return [listed[k] for k in places] if min(places) >= 0 and max(places) < len(listed) else []


def _is_list_of(values: Any, *kinds: type) -> bool:
    return isinstance(values, list) and set(map(type, values)) <= set(kinds)
