"""Stands where API Gateway would: turns each request into its event, and mounts a streaming function as it is."""

import base64
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from uuid import uuid4

import uvicorn
from anyio import CapacityLimiter, to_thread
from starlette.requests import ClientDisconnect, Request
from starlette.responses import PlainTextResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send

from overnight.core.api.errors import error_response
from overnight.kit.errors import NotFound, TooLarge
from overnight.kit.lambdas import LambdaEvent
from overnight.local.functions import Functions
from overnight.topology import FUNCTIONS, Function

_LAMBDA_PAYLOAD_BYTES = 6_000_000
_GREETING = "Overnight is running. Use the overnight command, or the API described at /api/v1/openapi.json.\n"


def proxy_event(request: Request, route: str, body: bytes) -> LambdaEvent:
    """A REST API's Lambda proxy event."""
    headers = {name: request.headers.getlist(name) for name in request.headers}
    query = {name: request.query_params.getlist(name) for name in request.query_params}
    path, resource = request.scope["raw_path"].decode("latin-1"), f"{route}/{{proxy+}}"
    return {
        "resource": resource,
        "path": path,
        "httpMethod": request.method,
        "headers": {name: values[-1] for name, values in headers.items()},
        "multiValueHeaders": headers,
        "queryStringParameters": {name: values[-1] for name, values in query.items()} or None,
        "multiValueQueryStringParameters": query or None,
        "pathParameters": {"proxy": path.removeprefix(f"{route}/")},
        "stageVariables": None,
        "requestContext": {
            "requestId": str(uuid4()),
            "stage": "local",
            "resourcePath": resource,
            "httpMethod": request.method,
            "path": path,
            "requestTimeEpoch": int(time.time() * 1000),
            "identity": {"sourceIp": request.client.host if request.client else None},
        },
        "body": base64.b64encode(body).decode() if body else None,
        "isBase64Encoded": bool(body),
    }


def create_front(functions: Functions, *, streaming: bool = True) -> ASGIApp:
    # Its own threads, so that a burst of API calls can't keep the gateway from settling.
    threads = CapacityLimiter(32)

    async def call(function: Function, request: Request) -> Response:
        body = bytearray()
        async for chunk in request.stream():
            if len(body) <= _LAMBDA_PAYLOAD_BYTES:
                body += chunk
        if len(body) > _LAMBDA_PAYLOAD_BYTES:
            return error_response(TooLarge(f"A request can be {_LAMBDA_PAYLOAD_BYTES:,} bytes at most."), str(uuid4()))
        event = proxy_event(request, function.route or "", bytes(body))
        reply = await to_thread.run_sync(functions.invoke, function.name, event, limiter=threads)
        content = base64.b64decode(reply["body"]) if reply["isBase64Encoded"] else reply["body"].encode()
        response = Response(content, reply["statusCode"], reply["headers"])
        for name, values in reply["multiValueHeaders"].items():
            for value in values:
                response.headers.append(name, value)
        return response

    async def app(scope: Scope, receive: Receive, send: Send) -> None:
        path = scope["path"]
        function = next((each for each in FUNCTIONS if each.route and path.startswith(f"{each.route}/")), None)
        if function is None or (function.streams and not streaming):
            missing = error_response(NotFound("There is nothing at this address."), str(uuid4()))
            await (PlainTextResponse(_GREETING) if path == "/" else missing)(scope, receive, send)
        elif function.streams:
            await functions.built[function.name](scope, receive, send)
        else:
            try:
                response = await call(function, Request(scope, receive))
            except ClientDisconnect:
                return
            await response(scope, receive, send)

    return app


@contextmanager
def serving(app: ASGIApp, listener: socket.socket, tls: Path | None = None) -> Iterator[str]:
    """Yields the URL. The listener already queues connections, so there is nothing to wait for."""
    address, port = listener.getsockname()[:2]
    host = socket.gethostname() if address in ("0.0.0.0", "::") else f"[{address}]" if ":" in address else address
    url = f"{'https' if tls else 'http'}://{host}:{port}"
    config = uvicorn.Config(
        app,
        ssl_certfile=tls,
        lifespan="off",
        ws="none",
        log_config=None,
        access_log=False,
        timeout_keep_alive=75,
        timeout_graceful_shutdown=2,
    )
    server = uvicorn.Server(config)
    thread = threading.Thread(target=server.run, args=([listener],), name="front", daemon=True)
    thread.start()
    try:
        yield url
    finally:
        server.should_exit = True
        thread.join(10)
