"""Numbers as people and spreadsheets write them, with either decimal mark."""

import math
import re
from collections.abc import Iterable
from enum import IntEnum

MISSING = frozenset(
    ["", "na", "n/a", "#n/a", "<na>", "nan", "nat", "null", "none", "\\n", "--", *"?.-–—"]
)
TRUTH_VALUES = {"true": 1.0, "yes": 1.0, "t": 1.0, "false": 0.0, "no": 0.0, "f": 0.0}


class Form(IntEnum):
    """The way in which a value is written. Every form from ``WHOLE`` on has digits."""

    MISSING = 0
    WORD = 1
    TRUTH = 2
    WHOLE = 3
    CODE = 4  # 007
    POINT = 5  # 0.5 or 1,234.5
    COMMA = 6  # 0,5 or 1.234,5
    POINT_OR_THOUSANDS = 7  # 1.234
    COMMA_OR_THOUSANDS = 8  # 1,234


DECIMAL_MARKS = frozenset([Form.POINT, Form.COMMA])

AMBIGUOUS = {Form.POINT_OR_THOUSANDS: Form.POINT, Form.COMMA_OR_THOUSANDS: Form.COMMA}
"""The forms that have two readings, each with the decimal mark that makes it a fraction."""

_TO_ASCII = str.maketrans("−－０１２３４５６７８９．，", "--0123456789.,")
_UNITS = re.compile(r"^[\s%]+|[\s%]+$|\s*[$¢-¥֏؋৳฿៛₠-⃀﷼＄￠￡￥￦]\s*")
_SPACED_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}([\s'’]\d{3})+([.,]\d*)?")
_EXPONENT = r"(?:e[+-]?\d+)?"
_NUMBER = re.compile(
    rf"""(?P<CODE>0\d+) | [+-]?(?:
        (?P<WHOLE>\d+{_EXPONENT} | inf | infinity)
      | (?P<POINT_OR_THOUSANDS>[1-9]\d{{0,2}}\.\d{{3}})
      | (?P<COMMA_OR_THOUSANDS>[1-9]\d{{0,2}},\d{{3}})
      | (?P<POINT>(?:\d+\.\d*|\.\d+){_EXPONENT}
            | [1-9]\d{{0,2}}(?:,\d{{2,3}})*(?:,\d{{3}}\.\d*|,\d{{2,3}},\d{{3}}))
      | (?P<COMMA>(?:\d+,\d*|,\d+){_EXPONENT} | [1-9]\d{{0,2}}(?:\.\d{{3}})+(?:,\d*|\.\d{{3}}))
    )""",
    re.VERBOSE | re.ASCII,
)


def parse_number(text: str) -> tuple[float, Form]:
    """Read one value, and say how it is written.

    A word or a missing value gives NaN. An ambiguous value, such as 1,234, gives the fraction.
    """
    text = digits = text.lower()
    if not (match := _NUMBER.fullmatch(text)):
        if text in MISSING:
            return math.nan, Form.MISSING
        if text in TRUTH_VALUES:
            return TRUTH_VALUES[text], Form.TRUTH
        if text[0].isalpha():
            return math.nan, Form.WORD
        digits = _UNITS.sub("", text.translate(_TO_ASCII))
        if _SPACED_THOUSANDS.fullmatch(digits):
            digits = re.sub(r"[\s'’]", "", digits)
        if not (match := _NUMBER.fullmatch(digits)):
            return math.nan, Form.WORD
    form = Form[str(match.lastgroup)]
    if form in DECIMAL_MARKS:
        digits = digits.replace("," if form == Form.POINT else ".", "")
    value = float(digits.replace(",", "."))
    if "%" in text:
        return value / 100, AMBIGUOUS.get(form, form)
    return value, form


def parse_probability(text: str) -> float:
    """Read one probability, which has no unit and no thousands. Anything else gives NaN."""
    try:
        return float(text.replace(",", "."))
    except ValueError:
        return TRUTH_VALUES.get(text.lower(), math.nan)


def plain_form(texts: Iterable[str]) -> Form | None:
    """Guess from a column's first values how its numbers are written.

    Returns:
        The first decimal mark that a value shows beyond doubt, ``WHOLE`` if the values are whole
        numbers, or None if they are anything else.
    """
    forms = set()
    for text in texts:
        if (form := parse_number(text.strip())[1]) in DECIMAL_MARKS:
            return form
        forms.add(form)
    return Form.WHOLE if forms <= {Form.WHOLE, Form.MISSING} else None
