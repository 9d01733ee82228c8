from decimal import Decimal

from overnight.cli.client import Client, Json
from overnight.cli.output import AsJson, ProjectOption, say, show, table


def usage(project: ProjectOption = None, as_json: AsJson = False) -> None:
    """Show what model calls have cost, for a project or for all."""
    show(Client().get("/usage", project=project), as_json, _describe)


def _describe(total: Json) -> None:
    say(f"${total['cost_usd']} in {total['calls']} model calls")
    if Decimal(total["estimated_usd"]):
        say(f"${total['estimated_usd']} of that is estimated, for calls that were cut off.")
    table((), ((name.replace("_", " "), f"{count:,}") for name, count in total.items() if name.endswith("_tokens")))
