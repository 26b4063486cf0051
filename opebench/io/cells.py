"""What a cell's text means as a number. The rules are SQL, so that they run inside the scan."""

import re
from enum import IntEnum

import numpy as np

from opebench.io.tables import sql_text

GAPS = (
    "",
    "na",
    "n/a",
    "#n/a",
    "<na>",
    "nan",
    "null",
    "none",
    "\\n",
    "?",
    ".",
    "-",
    "--",
    "–",
    "—",
)
TRUE = ("true", "yes", "t")
FALSE = ("false", "no", "f")

_SIGNS = r"[\s\pZ\p{Sc}%]"  # what may stand around a number
_BY_COMMAS = r"[1-9]\d{0,2}(,\d{2,3})*(,\d{3}\.\d*|,\d{2,3},\d{3})"
_BY_POINTS = r"[1-9]\d{0,2}(\.\d{3})+(,\d*|\.\d{3})"
_BY_SPACES = r"[1-9]\d{0,2}([\pZ'’]\d{3})+([.,]\d*)?"


class Form(IntEnum):
    """How a cell is written."""

    GAP = 0
    WORD = 1
    TRUTH = 2
    WHOLE = 3
    CODE = 4  # 007
    POINT = 5  # 0.5 or 1,234.5
    COMMA = 6  # 0,5 or 1.234,5
    POINT_OR_THOUSANDS = 7  # 1.234
    COMMA_OR_THOUSANDS = 8  # 1,234


DOUBTFUL = {Form.POINT_OR_THOUSANDS: Form.POINT, Form.COMMA_OR_THOUSANDS: Form.COMMA}
"""The forms that have two readings, and the decimal mark under which they are fractions."""


def probability_sql(text: str) -> str:
    """A probability's value, else NULL. It has no gaps, units or thousands, which keeps it fast."""
    # The last two share no term, because DuckDB would compute a shared one for every cell.
    return f"""coalesce(
        TRY_CAST({text} AS DOUBLE),
        TRY_CAST(trim(replace({text}, ',', '.')) AS DOUBLE),
        TRY_CAST(trim({text}) AS BOOLEAN)::DOUBLE
    )"""


def number_sql(text: str) -> str:
    """A cell's value: NaN for a gap, NULL for a word. A lone mark counts as the decimal mark.

    The cheap, common cases come first, and few cells get as far as a regular expression.
    """
    bare = f"replace(regexp_replace({text}, '^{_SIGNS}+|{_SIGNS}+$|\\p{{Sc}}', '', 'g'), '−', '-')"
    digits = f"""CASE
        WHEN {_matches(bare, _BY_COMMAS)} THEN replace({bare}, ',', '')
        WHEN {_matches(bare, _BY_POINTS)} THEN replace({bare}, '.', '')
        WHEN {_matches(bare, _BY_SPACES)} THEN regexp_replace({bare}, '[\\pZ''’]', '', 'g')
        ELSE {bare} END"""
    spelled = f"""CASE WHEN {_among(text, GAPS + TRUE + FALSE)} THEN CASE
        WHEN {_among(text, TRUE)} THEN 1
        WHEN {_among(text, FALSE)} THEN 0
        ELSE 'nan'::DOUBLE END END"""
    # A cast that fails is slow, so words get none. And it would read the age band 18_24 as 1824.
    return f"""CASE
        WHEN {text} IS NULL THEN 'nan'::DOUBLE
        WHEN ascii({text}) BETWEEN 65 AND 122 THEN {spelled}
        WHEN NOT contains({text}, '_') THEN coalesce(
            TRY_CAST({text} AS DOUBLE),
            TRY_CAST(replace({text}, ',', '.') AS DOUBLE),
            {spelled},
            CASE WHEN NOT regexp_matches({text}, '[a-df-zA-DF-Z]') THEN
                TRY_CAST(replace({digits}, ',', '.') AS DOUBLE) / if(contains({text}, '%'), 100, 1)
            END
        )
    END"""


def form_sql(text: str, number: str) -> str:
    """The ``Form`` of a cell, given its text and the value that ``number_sql`` found."""

    def written(pattern: str) -> str:
        return f"regexp_full_match({text}, {sql_text(f'[^0-9.,]*{pattern}[^0-9.,]*')})"

    doubtful = f"abs({number}) >= 1 AND {number} = round({number}, 3)"
    doubtful += " AND " + written(r"[1-9]\d{0,2}[.,]\d{3}")
    return f"""CASE
        WHEN {number} IS NULL THEN {Form.WORD}
        WHEN isnan({number}) THEN {Form.GAP}
        WHEN abs({number}) >= 1000 AND contains({text}, ',') AND {written(_BY_COMMAS)}
            THEN {Form.POINT}
        WHEN abs({number}) >= 1000 AND contains({text}, '.') AND {written(_BY_POINTS)}
            THEN {Form.COMMA}
        WHEN contains({text}, '.') THEN if({doubtful}, {Form.POINT_OR_THOUSANDS}, {Form.POINT})
        WHEN contains({text}, ',') THEN if({doubtful}, {Form.COMMA_OR_THOUSANDS}, {Form.COMMA})
        WHEN strlen({text}) = 1 AND {text} <= '9' THEN {Form.WHOLE}
        WHEN contains({text}, '0') AND regexp_full_match({text}, ' *0[0-9]+ *') THEN {Form.CODE}
        WHEN {number} IN (0, 1) AND NOT regexp_matches({text}, '[0-9]') THEN {Form.TRUTH}
        ELSE {Form.WHOLE}
    END::UTINYINT"""


def tally(forms: np.ndarray) -> np.ndarray:
    """Count the cells of each form."""
    return np.bincount(forms, minlength=len(Form))


def decimal_marks(counts: np.ndarray) -> set[Form]:
    """The decimal marks that some cell shows beyond doubt."""
    return {mark for mark in (Form.POINT, Form.COMMA) if counts[mark]}


def thousands(counts: np.ndarray, elsewhere: set[Form]) -> tuple[list[Form], list[Form]]:
    """Sort out a column's doubtful forms: those that are thousands, and those still in doubt.

    The column's other cells decide. Failing them, a mark is decimal if it is the only one in the
    file's other columns, where a file that shows none uses the point.
    """
    own = decimal_marks(counts)
    marks = own or elsewhere or {Form.POINT}
    others = [form for form, mark in DOUBTFUL.items() if counts[form] and marks != {mark}]
    return (others, []) if len(own) == 1 else ([], others)


def is_categorical(counts: np.ndarray) -> bool:
    """Whether a context column holds categories. If not, any word in it is a mistake."""
    words, numbers = counts[Form.WORD], counts[Form.WHOLE :].sum()
    fractions = counts[Form.POINT :].sum()
    if words == 0:
        return bool(counts[Form.CODE] and not fractions)
    if words + counts[Form.TRUTH] > numbers or (counts[Form.CODE] and not fractions):
        return True
    # Such as 1, 2, 3 and 4+: whole numbers, and too many words to be slips.
    return bool(not fractions and words > max(1, numbers / 10))


def _matches(text: str, pattern: str) -> str:
    return f"regexp_full_match({text}, {sql_text(f'[+-]?{pattern}')})"


def _among(text: str, words: tuple[str, ...]) -> str:
    pattern = rf"(?i)[\s\pZ]*({'|'.join(map(re.escape, words))})[\s\pZ]*"
    return f"regexp_full_match({text}, {sql_text(pattern)})"
