import json
from typing import Annotated

import typer

from overnight.cli.audit import show_events
from overnight.cli.client import Client, Json, Refused, segment, without_nones
from overnight.cli.follow import (
    LIVE,
    TranscriptReader,
    is_settled,
    outcome,
    polling,
    render_entry,
    run_name,
    wait_for_tickets,
)
from overnight.cli.options import BudgetTokens, BudgetUsd, Key, Timeout, seconds
from overnight.cli.output import AsJson, ProjectOption, dollars, indented, say, show, table, tell

app = typer.Typer(name="ticket", help="Create, follow and steer tickets.")

Title = Annotated[str | None, typer.Option(help="The objective's first line, if not given.")]
Acceptance = Annotated[list[str] | None, typer.Option(metavar="TEXT", help="A criterion. Repeatable.")]
Checks = Annotated[list[str] | None, typer.Option(metavar="COMMAND", help="Beside the project's. Repeatable.")]
DependsOn = Annotated[list[str] | None, typer.Option(metavar="KEY", help="Must be done first. Repeatable.")]
Base = Annotated[str | None, typer.Option(metavar="BRANCH", help="Where it merges, if not the project's base.")]


def _path(key: str) -> str:
    return f"/tickets/{segment(key)}"


@app.command()
def create(
    objective: Annotated[str, typer.Argument(help="What to do.")],
    project: ProjectOption = None,
    title: Title = None,
    acceptance: Acceptance = None,
    check: Checks = None,
    depends_on: DependsOn = None,
    write_path: Annotated[list[str] | None, typer.Option(metavar="PATTERN", help="Only here. Repeatable.")] = None,
    denied_path: Annotated[list[str] | None, typer.Option(metavar="PATTERN", help="Not here. Repeatable.")] = None,
    base: Base = None,
    risk: Annotated[str | None, typer.Option(metavar="low|medium|high", help="high always needs approval.")] = None,
    budget_usd: BudgetUsd = None,
    budget_tokens: BudgetTokens = None,
    backlog: Annotated[bool, typer.Option("--backlog", help="Don't start until `ticket resume`.")] = False,
    idempotency_key: Annotated[str | None, typer.Option(help="A project has one ticket for each.")] = None,
    as_json: AsJson = False,
) -> None:
    """Create a ticket. It starts as soon as it can."""
    client = Client()
    spec = without_nones(
        objective=objective,
        acceptance=acceptance,
        checks=check,
        write_paths=write_path,
        denied_paths=denied_path,
        base_ref=base,
        risk_class=risk,
        limits=without_nones(max_usd=budget_usd, max_tokens=budget_tokens),
    )
    ticket = client.post(
        "/tickets",
        project=project or _only_project(client),
        spec=spec,
        title=title,
        depends_on=depends_on,
        idempotency_key=idempotency_key,
        ready=not backlog,
    )
    show(ticket, as_json, f"{ticket['key']} is {ticket['state']}. To follow it: overnight ticket wait {ticket['key']}")


def _only_project(client: Client) -> str:
    keys = [project["key"] for project in client.every("/projects")]
    if not keys:
        raise Refused("There is no project yet. Create one with `overnight project create`.", "not_found")
    if len(keys) > 1:
        raise Refused(f"Name the project with --project: {', '.join(keys)}.", "invalid")
    return str(keys[0])


@app.command()
def update(
    key: Key,
    objective: Annotated[str | None, typer.Option(help="What to do.")] = None,
    title: Title = None,
    acceptance: Acceptance = None,
    check: Checks = None,
    depends_on: DependsOn = None,
    base: Base = None,
    as_json: AsJson = False,
) -> None:
    """Change a ticket that has not started, or was cancelled. --depends-on '' removes its dependencies."""
    client = Client()
    ticket = client.get(_path(key))
    spec = ticket["spec"] | without_nones(objective=objective, acceptance=acceptance, checks=check, base_ref=base)
    blockers = None if depends_on is None else [blocker for blocker in depends_on if blocker]
    show(
        client.patch(_path(key), version=ticket["version"], title=title, spec=spec, depends_on=blockers),
        as_json,
        describe,
    )


@app.command("list")
def list_tickets(
    project: ProjectOption = None,
    state: Annotated[str | None, typer.Option(help="Only tickets in this state.")] = None,
    as_json: AsJson = False,
) -> None:
    """List tickets, oldest first."""
    items = list(Client().every("/tickets", project=project, state=state))
    rows = (
        (item["key"], item["state"], item["stage"], item["waiting_for"], dollars(item["cost_usd"]), item["title"])
        for item in items
    )
    headings = ("key", "state", "stage", "waiting for", "cost", "title")
    show(
        {"items": items},
        as_json,
        lambda _: table(headings, rows, "There are no such tickets." if state else "There are no tickets yet."),
    )


@app.command("show")
def show_ticket(key: Key, as_json: AsJson = False) -> None:
    """Show a ticket, its runs and what it waits for."""
    show(Client().get(_path(key)), as_json, describe)


def describe(ticket: Json, *, in_full: bool = True) -> None:
    say(f"{ticket['key']}  {ticket['title']}")
    facts = {
        "state": ticket["state"] + (f", for: {ticket['waiting_for']}" if ticket["waiting_for"] else ""),
        "branch": ticket["head"] and f"{ticket['branch']} at {ticket['head'][:12]}",
        "merged": ticket["merged_commit"] and f"{ticket['merged_commit'][:12]} on {ticket['base_branch']}",
        "depends on": ", ".join(f"{blocker['key']} ({blocker['state']})" for blocker in ticket["depends_on"]),
        "cost": dollars(ticket["cost_usd"]),
    }
    table((), (fact for fact in facts.items() if fact[1]))
    if in_full:
        criteria = (f"- {criterion}" for criterion in ticket["spec"]["acceptance"])
        say("\n" + indented("\n".join([ticket["spec"]["objective"], *criteria])))
    if in_full and ticket["runs"]:
        say()
        table(("run", "status"), ((run_name(run), outcome(run)) for run in ticket["runs"]))
    if held_up_by := ticket["held_up_by"]:
        say(f"\nIt can't start until a person sees to {held_up_by}.\nNext: overnight ticket show {held_up_by}")
    if request := ticket["request"]:
        say(f"\n{indented(request['text'])}\nNext: {request['next_step']}")


@app.command()
def wait(key: Key, timeout: Timeout = None, as_json: AsJson = False) -> None:
    """Show progress until the ticket is done (exit 0), or has ended otherwise, needs a person or timed out (exit 1)."""
    (ticket,) = wait_for_tickets(Client(), [key], seconds(timeout, "--timeout"))
    show(ticket, as_json, lambda _: describe(ticket, in_full=False))
    if not is_settled(ticket):
        tell(f"{ticket['key']} is still {ticket['state']} after the timeout.")
    if ticket["state"] != "done":
        raise typer.Exit(1)


@app.command()
def logs(
    key: Key,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Until the ticket ends or needs a person.")] = False,
    as_json: AsJson = False,
) -> None:
    """Print the transcripts of a ticket's runs. With --follow, --json prints an entry a line."""
    client = Client()
    reader = TranscriptReader(client)
    begun: set[str] = set()
    ended: set[str] = set()
    items: list[Json] = []

    def look() -> bool:
        ticket = client.get(_path(key))
        for run in (run for run in ticket["runs"] if run["id"] not in ended):
            if not as_json and run["id"] not in begun:
                begun.add(run["id"])
                say(f"=== {run_name(run)}")
            for entry in reader.news(run):
                item = {"run_id": run["id"], "stage": run["stage"], **entry}
                if as_json and not follow:
                    items.append(item)
                else:
                    say(json.dumps(item) if as_json else render_entry(entry))
            if run["status"] not in LIVE:
                ended.add(run["id"])
                if not as_json:
                    say(f"=== {run_name(run)}: {outcome(run)}\n")
        return not follow or (is_settled(ticket) and len(ended) == len(ticket["runs"]))

    polling(look)
    if as_json and not follow:
        show({"items": items}, as_json, "")


@app.command()
def history(key: Key, as_json: AsJson = False) -> None:
    """List what has happened to a ticket, and who did it."""
    show_events(Client().tail("/events", ticket=key), as_json)


def _steer(key: str, action: str, as_json: bool, **body: object) -> None:
    ticket = Client().post(f"{_path(key)}/{action}", **body)
    show(ticket, as_json, f"{ticket['key']} is {ticket['state']}.")


@app.command()
def approve(
    key: Key,
    commit: Annotated[str | None, typer.Option(help="The full id of the commit that you looked at.")] = None,
    as_json: AsJson = False,
) -> None:
    """Let a ticket that has passed its checks and review merge."""
    _steer(key, "approve", as_json, commit=commit)


@app.command()
def reject(key: Key, reason: str, as_json: AsJson = False) -> None:
    """Send a ticket that waits for approval back to implement, saying what to change."""
    _steer(key, "reject", as_json, reason=reason)


@app.command()
def pause(key: Key, as_json: AsJson = False) -> None:
    """Hold a ticket. A session that is going is ended, and its work is kept."""
    _steer(key, "pause", as_json)


@app.command()
def resume(key: Key, as_json: AsJson = False) -> None:
    """Carry on with a paused ticket, or start one from the backlog."""
    _steer(key, "resume", as_json)


@app.command()
def retry(key: Key, budget_usd: BudgetUsd = None, budget_tokens: BudgetTokens = None, as_json: AsJson = False) -> None:
    """Try again with a ticket that is stuck or was cancelled."""
    _steer(key, "retry", as_json, max_usd=budget_usd, max_tokens=budget_tokens)


@app.command()
def cancel(
    key: Key,
    force: Annotated[bool, typer.Option("--force", help="Even if it may have landed.")] = False,
    as_json: AsJson = False,
) -> None:
    """End a ticket without merging it. Its branch stays."""
    _steer(key, "cancel", as_json, force=force)
