"""Numbers as people write them: 1,250,000 and 0.000042, and not with exponents."""

import math

MAX_DECIMALS, LARGEST = 12, 1e18
"""Past these, an exponent is easier to read."""


def amount(value: float, digits: int = 4, sign: str = "") -> str:
    """Write a number to at least some significant digits, with all of its whole part.

    Args:
        sign: "+" shows the sign of a positive number too.
    """
    if value == 0 or not math.isfinite(value):
        return format(value + 0.0, "g") if not math.isnan(value) else "-"
    decimals = digits - 1 - math.floor(math.log10(abs(value)))
    if decimals > MAX_DECIMALS or abs(value) >= LARGEST:
        return format(value, f"{sign}.{digits}g")
    text = format(value, f"{sign},.{max(decimals, 0)}f")
    return text.rstrip("0").removesuffix(".") if "." in text else text
