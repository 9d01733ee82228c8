"""What programs print can be anything. These make it safe to store and to show."""

import re
from functools import partial
from typing import Annotated

from pydantic import AfterValidator

MAX_OUTPUT_CHARS = 16_000

_TERMINAL_SEQUENCE = re.compile(r"\x1b(\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(\x07|\x1b\\))")
_UNSHOWABLE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


def plain(text: str) -> str:
    """Text with no terminal sequences, no control characters but tab and line feed, and no lone surrogates."""
    text = _TERMINAL_SEQUENCE.sub("", text).replace("\r\n", "\n").replace("\r", "\n")
    return _UNSHOWABLE.sub("\ufffd", text)


def shorten(text: str, limit: int) -> str:
    """Keep the start and, mostly, the end, which is where programs say what went wrong."""
    if len(text) <= limit:
        return text
    gap = "\n[... cut ...]\n"
    head = (limit - len(gap)) // 4
    return text[:head] + gap + text[-(limit - len(gap) - head) :]


def _fit(text: str, limit: int) -> str:
    return shorten(plain(text), limit)


Output = Annotated[str, AfterValidator(partial(_fit, limit=MAX_OUTPUT_CHARS))]
Remark = Annotated[str, AfterValidator(partial(_fit, limit=2_000))]
