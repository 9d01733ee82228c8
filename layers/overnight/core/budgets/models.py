from decimal import Decimal
from typing import Annotated

from pydantic import BaseModel, Field

from overnight.kit.fields import Usd

Count = Annotated[int, Field(ge=0)]


class Usage(BaseModel, frozen=True):
    """Tokens by price class. Each token is in exactly one."""

    input_tokens: Count = 0
    cache_read_tokens: Count = 0
    cache_write_tokens: Count = 0  # kept for five minutes
    cache_write_1h_tokens: Count = 0
    output_tokens: Count = 0

    @property
    def prompt_tokens(self) -> int:
        return self.input_tokens + self.cache_read_tokens + self.cache_write_tokens + self.cache_write_1h_tokens

    @property
    def tokens(self) -> int:
        return self.prompt_tokens + self.output_tokens


class Charge(BaseModel, frozen=True):
    cost_usd: Decimal
    tokens: int


class UsageTotal(Usage, frozen=True):
    cost_usd: Usd
    estimated_usd: Usd = Field(description="The part of the cost for which the provider's own count never came.")
    reserved_usd: Usd = Field(description="Held for calls in flight, and not part of the cost.")
    calls: int
