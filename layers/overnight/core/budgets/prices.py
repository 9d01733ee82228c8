"""What tokens cost. Only the gateway imports this: loading the price table takes a second."""

from datetime import datetime

import genai_prices
from genai_prices.types import PriceCalculation

from overnight.core.budgets.models import Charge, Usage
from overnight.kit.errors import Invalid


class UnpricedModel(Invalid):
    code = "unpriced_model"


def _calculate(model: str, usage: Usage, at: datetime) -> PriceCalculation:
    # The table counts inclusively: cache tokens are part of the input, and one-hour writes part of the writes.
    counted = genai_prices.Usage(
        input_tokens=usage.prompt_tokens,
        cache_read_tokens=usage.cache_read_tokens,
        cache_write_tokens=usage.cache_write_tokens + usage.cache_write_1h_tokens,
        cache_write_1h_tokens=usage.cache_write_1h_tokens,
        output_tokens=usage.output_tokens,
    )
    try:
        return genai_prices.calc_price(counted, model, provider_id="anthropic", genai_request_timestamp=at)
    except LookupError:
        raise UnpricedModel(
            f"The model {model} has no known price, so its cost can't be capped."
            " Choose another with `overnight project update KEY --model MODEL`."
        ) from None


def charge(model: str, usage: Usage, at: datetime) -> Charge:
    return Charge(cost_usd=_calculate(model, usage, at).total_price, tokens=usage.tokens)


def context_window(model: str, at: datetime) -> int:
    return _calculate(model, Usage(), at).model.context_window or 1_000_000
