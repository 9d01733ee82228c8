import json
import time
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from typing import Annotated

import typer

from overnight.cli.access import OnPlatform
from overnight.cli.client import Client, Json
from overnight.cli.options import seconds
from overnight.cli.output import AsJson, ProjectOption, say, show, table

When = Annotated[str | None, typer.Option(metavar="WHEN", help="A date or time in ISO 8601, or how long ago: 12h.")]


def _moment(text: str | None, option: str) -> str | None:
    if text is None:
        return None
    try:
        return datetime.fromisoformat(text).astimezone().isoformat()
    except ValueError:
        ago_s = min(seconds(text, option, require_unit=True) or 0, time.time())
        return (datetime.now(UTC) - timedelta(seconds=ago_s)).isoformat()


def audit(
    actor: Annotated[str | None, typer.Option(metavar="NAME", help="Done by, or for, this person.")] = None,
    kind: Annotated[str | None, typer.Option("--type", help="Such as ticket, or ticket.created.")] = None,
    project: ProjectOption = None,
    ticket: Annotated[str | None, typer.Option(metavar="KEY")] = None,
    since: When = None,
    until: When = None,
    platform: OnPlatform = False,
    export: Annotated[bool, typer.Option("--export", help="Print JSON Lines as they come.")] = False,
    as_json: AsJson = False,
) -> None:
    """List every change, oldest first: who, for whom, what and when."""
    period = {"since": _moment(since, "--since"), "until": _moment(until, "--until")}
    path = "/platform/audit" if platform else "/audit"
    found = Client().tail(path, actor=actor, type=kind, project=project, ticket=ticket, **period)
    if export:
        for event in found:
            say(json.dumps(event))
    else:
        show_events(found, as_json)


def show_events(events: Iterable[Json], as_json: bool) -> None:
    items = list(events)
    rows = ((item["at"][:19], item["type"], _who(item), item["on_behalf_of"], _gist(item["data"])) for item in items)
    show(
        {"items": items},
        as_json,
        lambda _: table(("at (utc)", "event", "by", "for", "details"), rows, "Nothing matches."),
    )


def _who(event: Json) -> str:
    actor: str = event["actor"]
    return actor[:12] if actor.startswith("run:") else actor + (f" ({event['via']})" if event["via"] else "")


def _gist(data: Json) -> str:
    return " ".join(str(value) for name, value in data.items() if value and not name.endswith("_id"))[:100]
