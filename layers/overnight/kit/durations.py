"""Durations as people write them. The CLI imports this, so it uses the standard library only."""

import re
from fractions import Fraction

_UNITS = {
    **dict.fromkeys(("d", "day", "days"), 86_400),
    **dict.fromkeys(("h", "hr", "hrs", "hour", "hours"), 3_600),
    **dict.fromkeys(("m", "min", "mins", "minute", "minutes"), 60),
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1),
}
_LONGEST = 100
_NUMBER = r"(?:[0-9]+(?:\.[0-9]+)?|\.[0-9]+)"
_PART = re.compile(rf"({_NUMBER}) ?([a-z]+)")
_SPELLED = re.compile(rf"{_PART.pattern}(?:,? ?(?:and )?{_PART.pattern})*")
# In ISO 8601, an M before the T means months.
_ISO = re.compile(rf"p(?=.)(?:{_NUMBER}d)?(?:t(?=.)(?:{_NUMBER}h)?(?:{_NUMBER}m)?(?:{_NUMBER}s)?)?")
_NOT_A_DURATION = "must be a duration such as 90s, 30m or 1h30m"


def parse_duration(text: str, *, require_unit: bool = False) -> int:
    """The seconds in `30m`, `1h 30m`, `1.5 hours` or `PT30M`. A bare number is seconds, unless a unit is required."""
    text = " ".join(text.lower().split())
    if len(text) > _LONGEST:
        raise ValueError(_NOT_A_DURATION)
    if re.fullmatch(_NUMBER, text):
        if require_unit:
            raise ValueError(f"needs a unit; write {text}s for seconds, {text}m for minutes or {text}h for hours")
        text += "s"
    elif _ISO.fullmatch(text):
        text = text.removeprefix("p").replace("t", "")
    if not _SPELLED.fullmatch(text):
        raise ValueError(_NOT_A_DURATION)

    amounts: dict[int, Fraction] = {}
    for number, unit in _PART.findall(text):
        if unit not in _UNITS:
            raise ValueError(f"has the unknown unit {unit}; use s, m, h or d, as in 1h30m")
        if _UNITS[unit] in amounts:
            raise ValueError("must give each unit only once, as in 1h30m")
        amounts[_UNITS[unit]] = Fraction(number)
    seconds = sum(amount * unit_s for unit_s, amount in amounts.items())
    if seconds != int(seconds):
        raise ValueError("must come to a whole number of seconds")
    return int(seconds)
