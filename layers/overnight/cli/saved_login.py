"""The tokens that `overnight login` got, kept for this user alone and refreshed when they expire."""

import base64
import fcntl
import json
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import httpx2

from overnight.kit.files import write_private

_EARLY_S = 30


class LoginFailed(Exception):
    pass


def _file() -> Path:
    return Path(os.environ.get("XDG_CONFIG_HOME") or "~/.config").expanduser() / "overnight" / "login.json"


@contextmanager
def _alone() -> Iterator[None]:
    """An issuer may end a whole sign-in if two commands both use its refresh token."""
    _file().parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with _file().with_suffix(".lock").open("wb") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def load() -> dict[str, Any] | None:
    try:
        return dict(json.loads(_file().read_bytes()))
    except (OSError, ValueError):
        return None


def forget() -> None:
    _file().unlink(missing_ok=True)


def redeem(login: dict[str, Any], **grant: str) -> dict[str, Any]:
    """Trade a code or a refresh token for tokens, and save them."""
    endpoint = login["token_endpoint"]
    try:
        form = {name: login[name] for name in ("client_id", "resource") if login.get(name)} | grant
        reply = httpx2.post(endpoint, data=form, timeout=30, trust_env=endpoint.startswith("https:")).json()
        if "error" in reply:
            raise LoginFailed(f"The issuer refused: {reply.get('error_description') or reply['error']}.")
        token = reply[login["send"]]
        # Only to know when to refresh it. The server does the checking.
        expires_at = json.loads(base64.urlsafe_b64decode(token.split(".")[1] + "=="))["exp"]
    except (httpx2.HTTPError, ValueError, LookupError, TypeError) as error:
        raise LoginFailed(f"{endpoint} gave no usable {login['send']} ({type(error).__name__}).") from None
    # Cognito sends a refresh token only once.
    refresh_token = reply.get("refresh_token") or login.get("refresh_token")
    login = login | {"token": token, "expires_at": expires_at, "refresh_token": refresh_token}
    _file().parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    write_private(_file(), json.dumps(login).encode())
    return login


def current_token() -> str:
    with _alone():
        login = load() or {}
        if login.get("expires_at", 0) - _EARLY_S <= time.time():
            if not login.get("refresh_token"):
                raise LoginFailed("Your sign-in has expired.")
            login = redeem(login, grant_type="refresh_token", refresh_token=login["refresh_token"])
        return str(login["token"])
