"""The gateway's routes. Its own errors take the shape of the caller's protocol."""

from collections.abc import Awaitable, Callable

from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse, PlainTextResponse, Response
from starlette.routing import Route

from overnight.core.access.invoker import Invoker
from overnight.core.identity.run_tokens import Audience
from overnight.core.plane import ControlPlane
from overnight.gateway.anthropic import error_body
from overnight.gateway.relay import Relay
from overnight.kit.errors import Invalid, NotFound, OvernightError, TooLarge, Unauthenticated
from overnight_contract.protocol import REFUSAL_HEADER

MAX_BODY_BYTES = 32_000_000  # the provider's own limit

Endpoint = Callable[[Request], Awaitable[Response]]


async def _read_body(request: Request) -> bytes:
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > MAX_BODY_BYTES:
            raise TooLarge(f"A request can be {MAX_BODY_BYTES:,} bytes at most.")
    return bytes(body)


async def _refusal(_: Request, raised: Exception) -> Response:
    error = raised if isinstance(raised, OvernightError) else NotFound("The gateway serves POST /llm/v1/messages.")
    status = 400 if isinstance(error, Invalid) else error.status
    headers = {REFUSAL_HEADER: error.code, "x-should-retry": str(status >= 500).lower()}
    return JSONResponse(error_body(status, error.message), status, headers)


def create_app(plane: ControlPlane) -> Starlette:
    relay = Relay(plane)

    def relayed(send: Callable[[Invoker, Request, bytes], Awaitable[Response]]) -> Endpoint:
        async def endpoint(request: Request) -> Response:
            token = request.headers.get("authorization", "").partition(" ")[2] or request.headers.get("x-api-key")
            if not token:
                raise Unauthenticated("Send the run's token as a bearer token or as x-api-key.")
            return await send(plane.for_token(token, Audience.GATEWAY), request, await _read_body(request))

        return endpoint

    async def health(_: Request) -> Response:
        return PlainTextResponse("ok")

    return Starlette(
        routes=[
            Route("/llm/health", health),
            Route("/llm/v1/messages", relayed(relay.messages), methods=["POST"]),
            Route("/llm/v1/messages/count_tokens", relayed(relay.count_tokens), methods=["POST"]),
        ],
        exception_handlers={OvernightError: _refusal, 404: _refusal, 405: _refusal},
    )
