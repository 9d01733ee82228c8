import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from overnight_contract.protocol import RunResult
from overnight_contract.text import MAX_OUTPUT_CHARS, plain, shorten, split_unfinished

ANYTHING = st.text(st.characters(exclude_categories=()) | st.sampled_from("\x1b[]();0m\\\x07\r\n\x00\udcff"))
PRINTED = ["a", "é", "\r\n", "\r", "\n", "\x00", "\x1b[1;31m", "\x1b(B", "\x1b]0;title\x07", "\x1b]8;;url\x1b\\"]


@pytest.mark.parametrize(
    ("printed", "shown"),
    [
        ("\x1b[1;31mred\x1b(B\x1b[m", "red"),
        ("\x1b]0;title\x07\x1b]8;;https://example.com\x1b\\link", "link"),
        ("10%\r100%\r\n", "10%\n100%\n"),
        ("a\x00\x08\x9b\udcffb", "a\ufffd\ufffd\ufffd\ufffdb"),
        ("\x1b]never ended\nnext", "\ufffd]never ended\nnext"),
        ("\t日本語 👩\u200d💻", "\t日本語 👩\u200d💻"),
    ],
)
def test_plain(printed, shown):
    assert plain(printed) == shown


@given(ANYTHING)
def test_plain_text_has_no_controls_and_stays_as_it_is(text):
    shown = plain(text)
    assert {each for each in shown if unicodedata.category(each) in ("Cc", "Cs")} <= {"\t", "\n"}
    assert plain(shown) == shown


@given(st.lists(st.sampled_from(PRINTED)).map("".join), st.integers(1, 9))
def test_a_stream_reads_the_same_wherever_it_is_cut(text, size):
    shown = held = ""
    for start in range(0, len(text), size):
        ready, held = split_unfinished(held + text[start : start + size])
        shown += plain(ready)
    assert shown + plain(held) == plain(text)


@given(st.text(min_size=30), st.integers(0, 60))
def test_shortened_text_fits_and_keeps_its_end(text, limit):
    short = shorten(text, limit)
    assert len(short) == min(len(text), limit)
    assert text.endswith(short[-1:])


def test_a_result_takes_any_output_and_can_be_sent():
    result = RunResult(error="caf\udce9\x00", output="first" + "x" * 100_000 + "last")
    sent = RunResult.model_validate_json(result.model_dump_json())
    assert sent.error == "caf\ufffd\ufffd"
    assert (sent.output[:5], sent.output[-4:], len(sent.output)) == ("first", "last", MAX_OUTPUT_CHARS)
