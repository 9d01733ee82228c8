from typing import Annotated

import typer

from overnight.cli.client import Client, Json, Refused, segment
from overnight.cli.options import BudgetTokens, BudgetUsd
from overnight.cli.output import AsJson, ProjectOption, indented, say, show


def inbox(project: ProjectOption = None, as_json: AsJson = False) -> None:
    """List what waits for a person, most blocking first."""
    show({"items": list(Client().every("/inbox", project=project))}, as_json, _describe)


def _describe(listing: Json) -> None:
    if not listing["items"]:
        say("Nothing waits for you.")
    for item in listing["items"]:
        blocks = f", holding up {item['blocks']} more" if item["blocks"] else ""
        say(f"{item['id']}. {item['ticket']} {item['title']} ({item['kind']}{blocks})")
        say(indented(f"{item['text']}\nNext: {item['next_step']}", "   ") + "\n")


def answer(
    request_id: Annotated[
        str, typer.Argument(metavar="ID", help="As `overnight inbox` shows it, or its ticket's key.")
    ],
    text: str,
    budget_usd: BudgetUsd = None,
    budget_tokens: BudgetTokens = None,
    as_json: AsJson = False,
) -> None:
    """Answer a request. The ticket carries on, and its next session is told the answer."""
    client = Client()
    if not request_id.isdigit():
        waiting = client.get(f"/tickets/{segment(request_id)}")["request"]
        if waiting is None:
            raise Refused(f"{request_id} waits for no answer.", "wrong_state")
        request_id = waiting["id"]
    request = client.post(
        f"/inbox/{segment(request_id)}/answer", text=text, max_usd=budget_usd, max_tokens=budget_tokens
    )
    show(request, as_json, f"Answered. {request['ticket']} carries on.")
