"""How a handler is put together: `build(services)` for local mode, and `handler` for Lambda."""

from collections.abc import Callable
from functools import cache
from typing import Any

from aws_lambda_powertools.utilities.typing import LambdaContext

from overnight.kit.aws import services_from_environment
from overnight.kit.services import Services

LambdaEvent = dict[str, Any]
Handler = Callable[[LambdaEvent, LambdaContext], Any]


def on_lambda(build: Callable[[Services], Handler]) -> Handler:
    """The entry point. It reads the environment on its first call, so importing it has no effect."""

    @cache
    def built() -> Handler:
        services = services_from_environment()
        return services.logger.inject_lambda_context(build(services), clear_state=True)

    return lambda event, context: built()(event, context)
