"""Signing in: the authorization code flow with PKCE, back to a port on loopback."""

import base64
import hashlib
import os
import secrets
import time
import webbrowser
from http.server import BaseHTTPRequestHandler, HTTPServer
from typing import Annotated
from urllib.parse import parse_qsl, urlsplit

import httpx2
import typer

from overnight.cli import saved_login
from overnight.cli.access import describe_me
from overnight.cli.client import Client, Json, Refused, read_answer, without_nones
from overnight.cli.output import AsJson, show, tell

# Cognito makes the port a part of the registered address, so it is fixed.
CALLBACK_PORT = 7879
_PATIENCE_S = 300


def _fetch(url: str) -> httpx2.Response:
    try:
        return httpx2.get(url, timeout=30, trust_env=url.startswith("https:"))
    except (httpx2.HTTPError, httpx2.InvalidURL) as error:
        raise Refused(f"{url} can't be reached ({error}).", "unreachable") from None


def _await_callback(port: int, state: str, address: str, browser: bool) -> dict[str, str]:
    received: dict[str, str] = {}

    class Callback(BaseHTTPRequestHandler):
        timeout = 5  # browsers open connections that they never use

        def do_GET(self) -> None:
            query = dict(parse_qsl(urlsplit(self.path).query))
            ours = secrets.compare_digest(query.get("state", "").encode(), state.encode())
            received.update(query if ours else {})
            self.send_response(200 if ours else 400)
            self.send_header("Content-Type", "text/plain")
            self.end_headers()
            self.wfile.write(
                b"You can go back to your terminal." if ours else b"This is not the sign-in that was begun."
            )

        def log_message(self, *_: object) -> None:
            pass

    try:
        server = HTTPServer(("127.0.0.1", port), Callback)
    except OSError as error:
        raise Refused(
            f"Port {port} can't be used ({error.strerror}). Free it, or register another and use --port."
        ) from None
    with server:
        tell(f"Sign in here:\n{address}")
        if browser:
            webbrowser.open(address)
        server.timeout, deadline = 1, time.monotonic() + _PATIENCE_S
        while not received and time.monotonic() < deadline:
            server.handle_request()
    if "code" not in received:
        why = received.get("error_description") or received.get("error") or "nobody signed in for five minutes"
        raise Refused(f"The sign-in failed: {why}.", "unauthenticated")
    return received


def login(
    url: Annotated[str | None, typer.Argument(help="Overnight's address: OVERNIGHT_URL, else the last one.")] = None,
    port: Annotated[int, typer.Option(min=1, max=65535, help="Of http://127.0.0.1:PORT/callback.")] = CALLBACK_PORT,
    browser: Annotated[bool, typer.Option(help="Open the address as well as printing it.")] = True,
    as_json: AsJson = False,
) -> None:
    """Sign in through your identity provider. Later commands use this server."""
    url = (url or os.environ.get("OVERNIGHT_URL") or (saved_login.load() or {}).get("url") or "").rstrip("/")
    if not url:
        raise typer.BadParameter("give Overnight's address, such as https://overnight.example.com")
    sign_in = read_answer(_fetch(f"{url}/api/v1/sign-in"))
    provider: Json = read_answer(_fetch(f"{sign_in['issuer'].rstrip('/')}/.well-known/openid-configuration"))
    verifier, state = secrets.token_urlsafe(48), secrets.token_urlsafe(24)
    redirect_uri = f"http://127.0.0.1:{port}/callback"
    # Most issuers give a refresh token only for this scope. Cognito always gives one, and refuses the scope.
    offline = "offline_access" in provider.get("scopes_supported", [])
    # RFC 8707 names an API by a URI, and wants it in every request for a token as well.
    resource = sign_in["audience"] if ":" in (sign_in["audience"] or "") else None
    request = without_nones(
        response_type="code",
        client_id=sign_in["client_id"],
        redirect_uri=redirect_uri,
        scope=sign_in["scopes"] + " offline_access" * offline,
        prompt="consent" if offline else None,
        audience=sign_in["audience"],
        resource=resource,
        state=state,
        code_challenge=base64.urlsafe_b64encode(hashlib.sha256(verifier.encode()).digest()).rstrip(b"=").decode(),
        code_challenge_method="S256",
    )
    address = str(httpx2.URL(provider["authorization_endpoint"]).copy_merge_params(request))
    code = _await_callback(port, state, address, browser)["code"]
    begun = sign_in | {"url": url, "token_endpoint": provider["token_endpoint"], "resource": resource}
    try:
        saved = saved_login.redeem(
            begun, grant_type="authorization_code", code=code, code_verifier=verifier, redirect_uri=redirect_uri
        )
    except saved_login.LoginFailed as error:
        raise Refused(str(error), "unauthenticated") from None
    show(Client(address=(url, saved["token"])).get("/me"), as_json, describe_me)


def logout(as_json: AsJson = False) -> None:
    """Forget this machine's sign-in. API tokens are not affected."""
    saved_login.forget()
    show({}, as_json, "Signed out.")
