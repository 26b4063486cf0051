"""The dsjson format: one decision a line, with the probability of every action."""

from collections.abc import Iterable, Iterator
from typing import Any

from opebench.core.errors import InputError
from opebench.io.files import File, at_line
from opebench.io.json_lines import parse_object
from opebench.io.vowpal_wabbit.decisions import ACTION, COST, PROBABILITY
from opebench.io.vowpal_wabbit.offers import Decision, flatten

OTHER_PROBLEMS = {"_outcomes": "several slots", "_label_ca": "a continuous action"}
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
                return (has_context and bool(record.keys() & OTHER_PROBLEMS)) or (
                    "a" in record and (has_context or COST in record)
                )
    return False


def read_dsjson(file: File) -> Iterator[Decision | str]:
    """Yield each line's decision, or the reason why it is skipped."""
    drop_rates = set()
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
            elif not record.get("a") and not record.keys() & {COST, *OTHER_PROBLEMS}:
                yield "with a reward but no decision"
            else:
                drop_rates.add(str(record.get("pdrop") or 0))
                if len(drop_rates) > 1:
                    raise InputError(
                        "'pdrop' changes here, so the lines that were kept are not a fair sample. "
                        "Evaluate the log from before it was downsampled"
                    )
                yield _decision(line, record)


def _is_checkpoint(text: str) -> bool:
    return text.startswith("[") and text.endswith("]")


def _decision(line: int, record: dict[str, Any]) -> Decision:
    for key, problem in OTHER_PROBLEMS.items():
        if key in record:
            raise InputError(f"this decision has {problem}, which cannot be evaluated")
    if ACTION not in record and isinstance(index := record.get("_labelIndex"), int):
        record[ACTION] = index + 1
    for key in (COST, PROBABILITY, ACTION, "a", "p"):
        if record.get(key) is None:
            raise InputError(f"{key!r} is missing. Each decision needs its outcome")
    numbers, probs, taken, logged = (record[key] for key in ("a", "p", ACTION, PROBABILITY))
    if not (_is_list_of(numbers, int) and _is_list_of(probs, int, float)):
        raise InputError("'a' must list whole numbers, and 'p' their probabilities")
    if not len(numbers) == len(set(numbers)) == len(probs):
        raise InputError("'a' must list each action once, and 'p' one probability for each")
    if taken not in numbers:
        raise InputError(f"{ACTION!r} is {taken!r}, which 'a' does not list")
    place = numbers.index(taken)
    if isinstance(logged, int | float) and abs(logged - probs[place]) > MAX_PROBABILITY_GAP:
        raise InputError(f"{PROBABILITY!r} is {logged:g}, but 'p' says {probs[place]:g}")

    context = record.get("c")
    listed: Any = context.get("_multi") if isinstance(context, dict) else None
    is_described = _is_list_of(listed, dict) and min(numbers) >= 1 and max(numbers) <= len(listed)
    return Decision(
        line,
        fields={key: value for key, value in record.items() if not isinstance(value, dict | list)},
        shared=dict(flatten(context)),
        numbers=numbers,
        taken=place,
        probs=probs,
        descriptions=[listed[number - 1] for number in numbers] if is_described else (),
    )


def _is_list_of(values: Any, *kinds: type) -> bool:
    return isinstance(values, list) and set(map(type, values)) <= set(kinds)
