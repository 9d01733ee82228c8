"""What programs print can be anything. These make it safe to store and to show."""

import re
from functools import partial
from typing import Annotated

from pydantic import AfterValidator

MAX_OUTPUT_CHARS = 16_000

_TERMINAL_SEQUENCE = re.compile(r"\x1b(\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(\x07|\x1b\\)|[()][0-~]|[78=>Mc])")
_UNFINISHED = re.compile(r"(\r|\x1b(\[[0-?]{0,64}|\][^\x07\x1b\n]{0,2000}\x1b?|[()])?)\Z")
_UNSHOWABLE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


def plain(text: str) -> str:
    """Text with no terminal sequences, no control characters but tab and line feed, and no lone surrogates."""
    text = _TERMINAL_SEQUENCE.sub("", text).replace("\r\n", "\n").replace("\r", "\n")
    return _UNSHOWABLE.sub("\ufffd", text)


def split_unfinished(text: str) -> tuple[str, str]:
    """Split off the end of a stream's piece where `plain` needs what comes next to understand it."""
    unfinished = _UNFINISHED.search(text)
    return (text[: unfinished.start()], unfinished[0]) if unfinished else (text, "")


def has_control_characters(text: str) -> bool:
    """Unlike `str.isprintable`, this lets through the spaces and joiners that names in other scripts have."""
    return bool(_UNSHOWABLE.search(text)) or "\t" in text or "\n" in text


def shorten(text: str, limit: int) -> str:
    """Keep the start and, mostly, the end, which is where programs say what went wrong."""
    if len(text) <= limit:
        return text
    gap = "\n[... cut ...]\n"
    if limit <= len(gap):
        return text[len(text) - limit :]
    head = (limit - len(gap)) // 4
    return text[:head] + gap + text[-(limit - len(gap) - head) :]


def _fit(text: str, limit: int) -> str:
    return shorten(plain(text), limit)


Output = Annotated[str, AfterValidator(partial(_fit, limit=MAX_OUTPUT_CHARS))]
Remark = Annotated[str, AfterValidator(partial(_fit, limit=2_000))]
