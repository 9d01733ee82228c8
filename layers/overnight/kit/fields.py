"""Field types that every input shares, each with its size limit."""

from decimal import Decimal
from typing import Annotated

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, PlainSerializer, StringConstraints


class Input(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, hide_input_in_errors=True)


class Nothing(Input):
    pass


def _storable(text: str) -> str:
    if "\x00" in text:
        raise ValueError("must not contain a NUL character")
    return text


def _one_line(text: str) -> str:
    if not text.isprintable() and len(text.splitlines()) > 1:
        raise ValueError("must be a single line")
    return text


def format_usd(amount: Decimal) -> str:
    """Every digit, no exponent, and at least the cents."""
    whole, _, fraction = f"{amount:f}".partition(".")
    return f"{whole}.{fraction.rstrip('0').ljust(2, '0')}"


Storable = AfterValidator(_storable)
Line = Annotated[
    str, StringConstraints(strip_whitespace=True, min_length=1, max_length=200), Storable, AfterValidator(_one_line)
]
Paragraph = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=4_000), Storable]
Text = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=50_000), Storable]
Usd = Annotated[Decimal, PlainSerializer(format_usd, return_type=str, when_used="json")]
UsdLimit = Annotated[Usd, Field(ge=0, le=1_000_000, decimal_places=6)]
