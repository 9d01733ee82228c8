import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from overnight.cli.client import Refused, default_home
from overnight.cli.output import AsJson, show, tell
from overnight.local.errors import StartupError
from overnight_contract.protocol import Posture

if TYPE_CHECKING:
    from overnight.local.stack import Options, Stack

DEFAULT_PORT = 7878
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)

Port = Annotated[int, typer.Option(min=0, max=65535, metavar="N", help="On loopback. 0 takes any that is free.")]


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
    as_json: AsJson = False,
) -> None:
    """Run Overnight on this machine, in the foreground, until Ctrl-C."""
    with suppress(KeyboardInterrupt):
        stop_on_signals()
        tell("Starting Overnight.")
        from overnight.local.stack import Options

        folders = [folder.expanduser().resolve() for folder in tools or []]
        with running(Options(home or default_home(), port, slots, posture, folders, database_url)) as stack:
            hint = "" if stack.home.path == default_home().resolve() else f" with OVERNIGHT_HOME={stack.home.path}"
            ready = f"Overnight is ready at {stack.url}. Use `overnight` from another terminal{hint}. Ctrl-C stops it."
            show({"url": stack.url, "home": str(stack.home.path)}, as_json, ready)
            keep_running(stack)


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
    while True:
        time.sleep(0.5)
        stack.steward.restart_if_dead()
