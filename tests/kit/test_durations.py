import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from overnight.kit.durations import parse_duration

NOT_A_DURATION = "must be a duration such as 90s, 30m or 1h30m"


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("90s", 90),
        ("30m", 1800),
        (" 30\u00a0MIN ", 1800),
        ("1h30m", 5400),
        ("1h 30m", 5400),
        ("1.5h", 5400),
        (".5h", 1800),
        ("1.1h", 3960),
        ("2 hours", 7200),
        ("1 hour and 30 minutes", 5400),
        ("1 day, 2 secs", 86_402),
        ("PT30M", 1800),
        ("P1DT1H1M1S", 90_061),
        ("0s", 0),
        ("90", 90),
    ],
)
def test_durations(text: str, seconds: int) -> None:
    assert parse_duration(text) == seconds


@pytest.mark.parametrize(
    ("text", "message"),
    [
        *((text, NOT_A_DURATION) for text in ("", "soon", "-5m", "1:30", "1h30", "1,5h", "P1M", "PT", "9" * 200 + "s")),
        ("500ms", "has the unknown unit ms; use s, m, h or d, as in 1h30m"),
        ("1h 2 hours", "must give each unit only once, as in 1h30m"),
        ("0.5s", "must come to a whole number of seconds"),
        ("30", "needs a unit; write 30s for seconds, 30m for minutes or 30h for hours"),
    ],
)
def test_refusals(text: str, message: str) -> None:
    with pytest.raises(ValueError, match=f"^{message}$"):
        parse_duration(text, require_unit=True)


@settings(derandomize=True, database=None, deadline=None)
@given(st.integers(0, 99), st.integers(0, 99), st.integers(0, 99))
def test_every_spelling_gives_the_same_seconds(h: int, m: int, s: int) -> None:
    spellings = (f"{h}h{m}m{s}s", f"{h} hours {m} minutes {s} seconds", f"PT{h}H{m}M{s}S")
    assert {parse_duration(text) for text in spellings} == {h * 3600 + m * 60 + s}
