import os
import re
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from overnight.cli.client import Client, Json, Refused, segment, without_nones
from overnight.cli.follow import LIVE, TranscriptReader, polling, render_entry
from overnight.cli.options import Key, Timeout, seconds
from overnight.cli.output import AsJson, say, show, table, tell
from overnight_contract.repository import Repository

app = typer.Typer(name="project", help="A project is one repository, with its commands and its policy.")

_REACH_TIMEOUT_S = 30


class Merge(StrEnum):
    REVIEW = "review"
    AUTO = "auto"


_REPO_HELP = "An https or ssh address, or a path on this machine."
MergeOption = Annotated[Merge | None, typer.Option(help="review (the default) waits for approval; auto does not.")]
Setup = Annotated[list[str] | None, typer.Option(metavar="COMMAND", help="Runs first in each sandbox. Repeatable.")]
Checks = Annotated[list[str] | None, typer.Option(metavar="COMMAND", help="Must pass before a merge. Repeatable.")]
Hosts = Annotated[list[str] | None, typer.Option(metavar="HOST", help="A host that sandboxes may reach. Repeatable.")]
Base = Annotated[str | None, typer.Option(metavar="BRANCH", help="Where tickets merge, if not the default branch.")]
Model = Annotated[str | None, typer.Option(help="The model for every session.")]
TicketUsd = Annotated[str | None, typer.Option(metavar="N", help="The most that a ticket may cost.")]


def _address(repo: str) -> str:
    """What git needs, from what people type."""
    path = os.path.expanduser(repo)
    if repo.strip() and (os.path.exists(path) or repo.startswith(("/", ".", "~"))):
        return os.path.realpath(path).removesuffix("/.git")
    return f"https://{repo}" if re.fullmatch(r"[\w-]+(\.[\w-]+)+/[^:]+", repo) else repo


def _listed(values: list[str] | None) -> list[str] | None:
    """An empty string is the way to give an empty list."""
    return None if values is None else [value for value in values if value.strip()]


@app.command()
def create(
    key: Key,
    repo: Annotated[str, typer.Option(metavar="URL", help=_REPO_HELP)],
    merge: MergeOption = None,
    setup: Setup = None,
    check: Checks = None,
    allow_host: Hosts = None,
    base: Base = None,
    model: Model = None,
    ticket_budget_usd: TicketUsd = None,
    verify: Annotated[bool, typer.Option(help="Refuse a repository that a host can't reach.")] = True,
    as_json: AsJson = False,
) -> None:
    """Create a project."""
    client = Client()
    settings = without_nones(
        merge=merge,
        setup=_listed(setup),
        checks=_listed(check),
        allowed_hosts=_listed(allow_host),
        base_branch=base,
        model=model,
        ticket_limits=without_nones(max_usd=ticket_budget_usd),
    )
    project = client.post("/projects", key=key, repo=_address(repo), settings=settings)
    if verify:
        try:
            project = _reach(client, project)
        except _Unusable as problem:
            client.delete(f"/projects/{project['key']}")
            raise Refused(f"{project['key']} was not created. {problem}", problem.failure) from None
    if not project["settings"]["checks"]:
        tell("Warning: with no --check, only a ticket's own commands and the review stand before a merge.")
    key = project["key"]
    show(project, as_json, f"Created {key}. To try its setup and checks, at no cost: overnight project verify {key}")


class _Unusable(Exception):
    def __init__(self, run: Json) -> None:
        super().__init__(run["error"])
        self.failure: str = run["failure"]


def _is_checkout(repo: str) -> bool:
    address = Repository.parse(repo)
    return address.transport == "local" and os.path.exists(Path(address.path, ".git"))


def _reach(client: Client, project: Json) -> Json:
    path = f"/projects/{project['key']}"
    run = _run_to_end(client, client.post(f"{path}/verify", reach_only=True), _REACH_TIMEOUT_S, quiet=True)
    if run["status"] in LIVE:
        tell("Warning: no host has reached the repository yet. They may all be busy.")
    elif run["status"] != "succeeded":
        raise _Unusable(run)
    elif _is_checkout(project["repo"]):
        # A checkout's default branch is whichever its owner last switched to.
        return client.patch(path, version=project["version"], settings={"base_branch": run["result"]["base_branch"]})
    return project


def _run_to_end(client: Client, run: Json, timeout_s: float | None, *, quiet: bool) -> Json:
    reader = TranscriptReader(client)

    def look() -> bool:
        run.update(client.get(f"/runs/{run['id']}"))
        for entry in () if quiet else reader.news(run):
            if entry["text"] != run["error"]:
                tell(render_entry(entry))
        return run["status"] not in LIVE

    polling(look, timeout_s)
    return run


@app.command()
def verify(key: Key, timeout: Timeout = None, as_json: AsJson = False) -> None:
    """Clone the base branch and run setup and checks on it, in a sandbox and with no model."""
    client, timeout_s = Client(), seconds(timeout, "--timeout")
    run = _run_to_end(client, client.post(f"/projects/{segment(key)}/verify"), timeout_s, quiet=False)
    if run["status"] == "succeeded":
        show(run, as_json, f"Setup and checks pass on {run['result']['base_branch']}.")
        return
    if as_json:
        show(run, as_json, "")
    tell(run["error"] or f"The run is still {run['status']}.")
    raise typer.Exit(1)


@app.command()
def update(
    key: Key,
    repo: Annotated[str | None, typer.Option(metavar="URL", help=_REPO_HELP)] = None,
    merge: MergeOption = None,
    setup: Setup = None,
    check: Checks = None,
    allow_host: Hosts = None,
    denied_path: Annotated[
        list[str] | None, typer.Option(metavar="PATTERN", help="Replaces the default denied paths. Repeatable.")
    ] = None,
    base: Base = None,
    model: Model = None,
    parallel: Annotated[int | None, typer.Option(metavar="N", help="How many tickets may be in progress.")] = None,
    ticket_budget_usd: TicketUsd = None,
    ticket_budget_tokens: Annotated[int | None, typer.Option(metavar="N", help="The most tokens for a ticket.")] = None,
    max_attempts: Annotated[int | None, typer.Option(metavar="N", help="Implement attempts for a ticket.")] = None,
    max_steps: Annotated[int | None, typer.Option(metavar="N", help="Model calls for a session.")] = None,
    max_wall_clock: Annotated[str | None, typer.Option(metavar="TIME", help="For a session or a check: 1h30m.")] = None,
    as_json: AsJson = False,
) -> None:
    """Change what is given. A repeatable option replaces its whole list, and '' empties it."""
    client, path = Client(), f"/projects/{segment(key)}"
    settings = without_nones(
        merge=merge,
        setup=_listed(setup),
        checks=_listed(check),
        allowed_hosts=_listed(allow_host),
        denied_paths=_listed(denied_path),
        base_branch=base,
        model=model,
        max_parallel_tickets=parallel,
        ticket_limits=without_nones(
            max_usd=ticket_budget_usd,
            max_tokens=ticket_budget_tokens,
            max_attempts=max_attempts,
            max_steps=max_steps,
            max_wall_clock_s=seconds(max_wall_clock, "--max-wall-clock", require_unit=True),
        ),
    )
    version = client.get(path)["version"]
    project = client.patch(path, version=version, repo=repo and _address(repo), settings=settings)
    if repo or base:
        try:
            project = _reach(client, project)
        except _Unusable as problem:
            tell(f"Warning: {problem}")
    show(project, as_json, _describe)


@app.command("show")
def show_project(key: Key, as_json: AsJson = False) -> None:
    """Show a project's settings."""
    show(Client().get(f"/projects/{segment(key)}"), as_json, _describe)


@app.command("list")
def list_projects(as_json: AsJson = False) -> None:
    """List the projects."""
    items = list(Client().every("/projects"))
    rows = ((item["key"], item["settings"]["merge"], item["repo"]) for item in items)
    empty = "There are no projects. Create one with `overnight project create KEY --repo URL`."
    show({"items": items}, as_json, lambda _: table(("key", "merge", "repository"), rows, empty))


@app.command()
def delete(key: Key, as_json: AsJson = False) -> None:
    """Delete a project that has no tickets."""
    project = Client().delete(f"/projects/{segment(key)}")
    show(project, as_json, f"Deleted {project['key']}.")


def _describe(project: Json) -> None:
    settings = dict(project["settings"])
    settings |= settings.pop("ticket_limits")
    say(f"{project['key']}  {project['repo']}")
    table((), ((name, "; ".join(value) if isinstance(value, list) else value) for name, value in settings.items()))
