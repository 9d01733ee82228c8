import getpass
import sys
from enum import StrEnum
from typing import Annotated

import typer

from overnight.cli.client import Client, Refused, segment
from overnight.cli.output import AsJson, ProjectOption, show, table

app = typer.Typer(name="credential", help="Keys for model providers and git remotes. They can't be read back.")

_MAX_SECRET_BYTES = 50_000


class Kind(StrEnum):
    ANTHROPIC = "anthropic"
    GIT = "git"


def _read_secret(kind: Kind) -> str:
    if sys.stdin.isatty():
        secret = getpass.getpass("API key: " if kind == Kind.ANTHROPIC else "Token (for an ssh key, use `< FILE`): ")
    else:
        content = sys.stdin.buffer.read(_MAX_SECRET_BYTES)
        secret = content.decode("utf-16" if content[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig", "replace")
    if not secret.strip():
        raise Refused("No secret was given. Type it at the prompt, or send it on standard input.", "invalid")
    return secret


@app.command()
def add(
    kind: Kind,
    base_url: Annotated[
        str | None,
        typer.Option(
            metavar="URL", help="The provider's address, or the start of the repository addresses to use it for."
        ),
    ] = None,
    username: Annotated[str | None, typer.Option(help="For git over https, where the forge needs one.")] = None,
    project: ProjectOption = None,
    as_json: AsJson = False,
) -> None:
    """Store or rotate a key, a token or an ssh private key, from standard input or a prompt."""
    client = Client()
    client.address()  # so that nobody types a key for a server that isn't there
    secret = _read_secret(kind)
    if kind == Kind.GIT and username is None and ":" in secret and "\n" not in secret.strip():
        username, _, secret = secret.partition(":")
    stored = client.post(
        "/credentials", kind=kind, secret=secret, base_url=base_url, username=username, project=project
    )
    show(stored, as_json, f"Stored the {kind} credential, encrypted.")


@app.command("list")
def list_credentials(as_json: AsJson = False) -> None:
    """List the credentials, without their secrets."""
    items = list(Client().every("/credentials"))
    rows = ((item["id"], item["kind"], item["form"], item["project"], item["base_url"]) for item in items)
    empty = "There are no credentials. Add one with `overnight credential add anthropic`."
    show({"items": items}, as_json, lambda _: table(("id", "kind", "form", "project", "for"), rows, empty))


@app.command()
def remove(credential_id: Annotated[str, typer.Argument(metavar="ID")], as_json: AsJson = False) -> None:
    """Delete a credential."""
    removed = Client().delete(f"/credentials/{segment(credential_id)}")
    show(removed, as_json, f"Removed the {removed['kind']} credential.")
