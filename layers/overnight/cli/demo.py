import shlex
import shutil
import sys
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Annotated

import typer

from overnight.cli.client import Client, Json, Refused
from overnight.cli.follow import wait_for_tickets
from overnight.cli.output import AsJson, dollars, say, show, table, tell
from overnight.cli.up import Port, keep_running, running, stop_on_signals
from overnight.local.errors import StartupError
from overnight_contract.protocol import Posture

_PROJECT = "DEMO"
_TIMEOUT_S = 900
_SCRIPTED = (
    "The model is scripted, so this needs no key and costs nothing. Everything else is real:\n"
    "Postgres, the state machine, the gateway, Claude Code, git and the tests."
)


def demo(
    home: Annotated[Path | None, typer.Option(metavar="DIR", help="Keep the demo's state here.")] = None,
    port: Port = 0,
    then_exit: Annotated[bool, typer.Option("--exit", help="Stop once the tickets have merged.")] = False,
    as_json: AsJson = False,
) -> None:
    """Work a sample project from tickets to merged commits, with a real runtime on a scripted model."""
    stop_on_signals()
    tell(f"{_SCRIPTED}\n\nStarting Overnight.")
    from overnight.local import demo as sample
    from overnight.local.scripted_model import serve_script
    from overnight.local.stack import Options

    with ExitStack() as started:
        folder = home or Path(started.enter_context(tempfile.TemporaryDirectory(prefix="overnight-demo-")))
        repository = folder.expanduser().resolve() / "demo" / "billing"
        if (repository.parents[1] / "master.key").exists() and not repository.parent.exists():
            raise Refused(f"{folder} is a real home, whose provider key the demo would replace. Choose another --home.")
        with suppress(OSError):  # starting up names the cause
            repository.parents[1].mkdir(mode=0o700, parents=True, exist_ok=True)
            repository.parent.mkdir(exist_ok=True)
        model = started.enter_context(serve_script(sample.script))
        stack = started.enter_context(running(Options(folder, port, posture=_best_posture())))
        if not repository.exists():
            sample.create_repository(repository)

        client = Client(stack.home.path)
        client.post("/credentials", kind="anthropic", secret=model.key, base_url=model.url)
        if not any(project["key"] == _PROJECT for project in client.every("/projects")):
            client.post(
                "/projects", key=_PROJECT, repo=str(repository), settings={"merge": "auto", "checks": [sample.CHECK]}
            )
        applied = client.upload("/apply", sample.TASKS.read_bytes(), project=_PROJECT)["items"]
        tell("\n".join(["", *(f"{ticket['key']}  {ticket['title']}" for ticket in applied), ""]))
        tickets = wait_for_tickets(client, [ticket["key"] for ticket in applied], _TIMEOUT_S)
        if stuck := next((ticket for ticket in tickets if ticket["state"] != "done"), None):
            why = stuck["request"]["text"] if stuck["request"] else f"It is {stuck['state']}."
            raise Refused(f"{stuck['key']} did not merge. {why}")

        cost_usd = client.get("/usage", project=_PROJECT)["cost_usd"]
        result = {"model": "scripted", "items": tickets, "commits": sample.history(repository), "cost_usd": cost_usd}
        show(result, as_json, _describe)
        if not then_exit:
            tell(
                f"\nStill running, until Ctrl-C. To look around:\n"
                f"  OVERNIGHT_HOME={stack.home.path} {_command()} ticket list"
            )
            with suppress(KeyboardInterrupt):
                keep_running(stack)
                raise Refused("The demo's database has died.")


def _best_posture() -> Posture:
    """Only here is it safe to do without a sandbox unasked, since the script is ours."""
    from overnight.local.machine import check_sandbox

    try:
        check_sandbox(Posture.BUBBLEWRAP, [], tell)
    except StartupError as error:
        tell(f"{error}\nThe demo carries on without one.")
        return Posture.PROCESS
    return Posture.BUBBLEWRAP


def _command() -> str:
    return "overnight" if shutil.which("overnight") else shlex.quote(sys.argv[0])


def _describe(result: Json) -> None:
    overnight = _command()
    say("\nThe sample repository's main branch:")
    table((), (("", commit["commit"][:12], commit["subject"]) for commit in result["commits"]))
    say(f"\nCost: {dollars(result['cost_usd'])}, metered at real prices. The model was scripted, so nothing was spent.")
    say(f"\nTo do the same on your own repository, with your own key, start `{overnight} up`, then:")
    say(f"  {overnight} credential add anthropic")
    say(f'  {overnight} project create APP --repo PATH_OR_URL --check "YOUR TEST COMMAND" --merge auto')
    say(f'  {overnight} ticket create "WHAT YOU WANT DONE"')
