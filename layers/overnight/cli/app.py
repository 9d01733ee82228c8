import json
import sys

import typer

from overnight.cli import credentials, demo, doctor, inbox, organizations, projects, tasks, tickets, up, usage
from overnight.cli.client import Refused
from overnight.cli.output import tell

app = typer.Typer(
    help="A control plane for fleets of coding agents.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (up.up, demo.demo, doctor.doctor, tasks.apply, inbox.inbox, inbox.answer, usage.usage):
    app.command()(command)
for group in (credentials.app, projects.app, tickets.app, organizations.app):
    app.add_typer(group, no_args_is_help=True)


def run(arguments: list[str]) -> None:
    if arguments[:1] == ["--json"]:
        arguments = [*arguments[1:], "--json"]
    try:
        app(arguments, prog_name="overnight")
    except Refused as refusal:
        if "--json" in arguments:
            sys.stdout.write(json.dumps({"error": refusal.detail}) + "\n")
        tell(str(refusal))
        sys.exit(1)
