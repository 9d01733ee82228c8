import sys
from pathlib import Path
from typing import Annotated

import typer

from overnight.cli.client import Client, Json, Refused
from overnight.cli.output import AsJson, ProjectOption, show, table, tell
from overnight_contract.text import plain

# A little over the server's limit, so that a file that is too large gets the server's message.
_READ_LIMIT_BYTES = 1_500_000


def _read(file: Path) -> bytes:
    if str(file) == "-":
        return sys.stdin.buffer.read(_READ_LIMIT_BYTES)
    try:
        with file.open("rb") as opened:
            return opened.read(_READ_LIMIT_BYTES)
    except OSError as error:
        raise Refused(f"{file} can't be read: {error.strerror}.", "invalid") from None


def apply(
    file: Annotated[Path, typer.Option("--file", "-f", readable=False, help="A task file, or - for standard input.")],
    project: ProjectOption = None,
    as_json: AsJson = False,
) -> None:
    """Make a ticket of each task in a YAML or JSON file. Applying it again makes no more."""
    name = "stdin" if str(file) == "-" else plain(str(file))
    applied = Client().upload("/apply", _read(file), filename=name, project=project)
    for warning in applied["warnings"]:
        tell(f"Warning: {warning}")
    show(applied, as_json, describe_applied)


def describe_applied(applied: Json) -> None:
    changes = {key: change for change in ("created", "updated") for key in applied[change]}
    table((), ((item["key"], changes.get(item["key"], "unchanged"), item["title"]) for item in applied["items"]))
