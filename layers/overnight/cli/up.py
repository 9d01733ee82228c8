import os
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from overnight.cli.client import Refused, default_home, without_nones
from overnight.cli.output import AsJson, show, tell
from overnight.local.errors import StartupError
from overnight_contract.protocol import Posture

if TYPE_CHECKING:
    from overnight.local.stack import Options, Stack

DEFAULT_PORT = 7878
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)

Port = Annotated[int, typer.Option(min=0, max=65535, metavar="N", help="0 takes any that is free.")]


def _setting(variable: str, meaning: str) -> Any:
    return typer.Option(envvar=f"OVERNIGHT_{variable}", help=meaning)


def up(
    home: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Where all state is kept: OVERNIGHT_HOME, else ~/.overnight.")
    ] = None,
    port: Port = DEFAULT_PORT,
    slots: Annotated[int, typer.Option(min=1, max=1_000, metavar="N", help="How many runs at once.")] = 2,
    posture: Annotated[Posture, typer.Option(help="process means no sandbox at all.")] = Posture.BUBBLEWRAP,
    tools: Annotated[
        list[Path] | None, typer.Option(metavar="DIR", help="A toolchain for sandboxes to read and run. Repeatable.")
    ] = None,
    database_url: Annotated[
        str | None, typer.Option(metavar="URL", envvar="OVERNIGHT_DATABASE_URL", help="Your own PostgreSQL.")
    ] = None,
    listen: Annotated[str, typer.Option(metavar="ADDRESS", help="Anything but loopback needs --issuer.")] = "127.0.0.1",
    issuer: Annotated[str | None, _setting("OIDC_ISSUER", "Your OpenID Connect issuer's URL.")] = None,
    client_id: Annotated[str | None, _setting("OIDC_CLIENT_ID", "Its public client for Overnight: overnight.")] = None,
    audience: Annotated[str | None, _setting("OIDC_AUDIENCE", "If tokens are not for the client itself.")] = None,
    groups_claim: Annotated[str | None, _setting("OIDC_GROUPS_CLAIM", "Where tokens list groups.")] = None,
    scopes: Annotated[str | None, _setting("OIDC_SCOPES", "What login asks for: openid email profile.")] = None,
    platform_admin: Annotated[
        list[str] | None, typer.Option(metavar="CLAIM=VALUE", help="Such as email=ada@example.com. Repeatable.")
    ] = None,
    tls: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A PEM file with a key and its certificates.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Run Overnight on this machine, in the foreground, until Ctrl-C."""
    with suppress(KeyboardInterrupt):
        stop_on_signals()
        tell("Starting Overnight.")
        from overnight.local.stack import Options

        folders = [folder.expanduser().resolve() for folder in tools or []]
        sign_in = without_nones(
            oidc_issuer=issuer,
            oidc_client_id=client_id,
            oidc_audience=audience,
            oidc_groups_claim=groups_claim,
            oidc_scopes=scopes,
            platform_admins=platform_admin,
        )
        options = Options(home or default_home(), port, slots, posture, folders, database_url, listen, tls, sign_in)
        with running(options) as stack:
            hint = "" if stack.home.path == default_home().resolve() else f" with OVERNIGHT_HOME={stack.home.path}"
            ready = f"Overnight is ready at {stack.url}. Use `overnight` from another terminal{hint}. Ctrl-C stops it."
            if issuer:
                ready += f"\nYour team signs in with: overnight login {stack.team_url}"
            show({"url": stack.url, "team_url": stack.team_url, "home": str(stack.home.path)}, as_json, ready)
            keep_running(stack)
        tell("PostgreSQL has died. Starting again.")
        # A new process, since the state machine's threads can't be stopped.
        os.execv(sys.executable, sys.orig_argv)


def stop_on_signals() -> None:
    """Any request to stop raises KeyboardInterrupt, once, so that a second can't cut the clean-up short."""

    def stop(*_: object) -> None:
        for number in _STOP_SIGNALS:
            signal.signal(number, lambda *_: None)
        with suppress(OSError):
            tell("Stopping.")
        raise KeyboardInterrupt

    for number in _STOP_SIGNALS:
        # Under nohup a hang-up is meant to be ignored.
        if (number, signal.getsignal(number)) != (signal.SIGHUP, signal.SIG_IGN):
            signal.signal(number, stop)


@contextmanager
def running(options: "Options") -> Iterator["Stack"]:
    from overnight.local.stack import run_stack

    try:
        with run_stack(options, tell) as stack:
            yield stack
    except StartupError as error:
        raise Refused(str(error), "cannot_start") from None


def keep_running(stack: "Stack") -> None:
    """Returns only if the database has died."""
    while not stack.has_lost_database:
        time.sleep(1)
        stack.steward.restart_if_dead()
    stack.steward.abandon()
