"""Turns the number that an XLSX cell stores into the value that its number format says it is."""

import math
import re
from collections.abc import Callable
from datetime import datetime, time, timedelta
from decimal import Decimal
from functools import partial

from openpyxl.styles.numbers import is_date_format, is_timedelta_format
from openpyxl.utils.datetime import from_excel

from jobmesh_reports.reading.numbers import CURRENCY
from jobmesh_reports.table import FLOAT_DIGITS, Formatted, NumberFormat, Value

# How Excel shows the leading zeros of a postcode, a tax id or a phone number: 00000, 00000\-0000, 0#" "##.
_MASK = re.compile(r"""0[0#](?:[0#]|(?:[- ]|\\[-./ ]|"[-./ ]")[0#]){0,28}""")
_LITERAL = re.compile(r'"([^"]*)"|\[\$([^]-]*)[^]]*]|\\(.)|\[[^]]*]|[_*].')
# A subtraction moves a float's noise up into the digits that are kept: 100.1 - 100 is 0.0999999999999943.
_NOISE = Decimal("1e-9")


def converter_for(code: str, epoch: datetime) -> Callable[[str], Value]:
    """Returns the function that reads a stored number in a cell with this format code."""
    if is_timedelta_format(code):
        return _duration
    section = code.partition(";")[0]
    pattern = _LITERAL.sub("", section)
    if is_date_format(code):
        return partial(_moment, epoch, bool(re.search("[dy]", pattern, re.IGNORECASE) or ":" not in pattern))
    if _MASK.fullmatch(code):
        return partial(_masked, re.sub(r'["\\]', "", code).replace("#", "0"))
    digits = re.search(r"[#,]*[0#](?:\.([0#]*))?", pattern)
    if not digits or re.search(r"[Ee][-+]|/|[0#],+(?![0#])", pattern):  # Exponents, fractions, thousands.
        return number
    shown = _LITERAL.sub(lambda literal: "".join(filter(None, literal.groups())), section)
    found = re.search(rf"(?<![A-Za-z])(?:{CURRENCY}|[A-Z]{{3}})(?![A-Za-z])", shown)
    currency, is_last = (found[0], "0" in shown[: found.start()]) if found else ("", False)
    look = NumberFormat(len(digits[1] or ""), "," in digits[0], "%" in pattern, currency, is_last)
    return partial(_formatted, look)


def number(stored: str) -> Value:
    """Reads a number to 15 digits. The rest are noise: 0.1 + 0.2 is stored as 0.30000000000000004."""
    if stored.isdecimal() and len(stored) < 100:
        return Decimal(stored)
    return Decimal(f"{value:.{FLOAT_DIGITS}g}") if math.isfinite(value := float(stored)) else stored


def _masked(mask: str, stored: str) -> Value:
    """Gives a digit to each 0 of the mask, and to the first also those that are left over."""
    if not stored.isdecimal():
        return number(stored)
    digits = stored.zfill(places := mask.count("0"))
    spare = len(digits) - places + 1
    return mask.replace("0", "{}").format(digits[:spare], *digits[spare:])


def _formatted(look: NumberFormat, stored: str) -> Value:
    """Adds the trailing zeros that the format shows. It never rounds by more than a formula's noise."""
    if not isinstance(value := number(stored), Decimal) or value.adjusted() >= FLOAT_DIGITS:
        return value
    if not any(look) and stored.isdecimal():  # The format `0` changes nothing about a whole number.
        return value
    result = Formatted(f"{value:z.{look.decimals}f}")
    if result != value and (look.percent or abs(result - value) >= _NOISE):
        result = Formatted(value)
    result.format = look
    return result


def _moment(epoch: datetime, has_date: bool, stored: str) -> Value:
    if not has_date and not 0 <= float(stored) < 1 and float(stored) < 1000:  # Over 24 hours, shown as h:mm.
        return _duration(stored)
    try:
        moment = from_excel(float(stored), epoch)
    except OverflowError, ValueError:
        return number(stored)
    return moment.date() if isinstance(moment, datetime) and moment.time() == time() else moment


def _duration(stored: str) -> Value:
    return timedelta(seconds=round(float(stored) * 86_400, 3))
