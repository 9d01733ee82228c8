"""Who you are, your API tokens, and who has which role."""

from typing import Annotated

import typer

from overnight.cli.client import Client, Json, segment
from overnight.cli.options import seconds
from overnight.cli.output import AsJson, ProjectOption, say, show, table, tell

tokens = typer.Typer(name="token", help="Your API tokens, for scripts.")
bindings = typer.Typer(name="binding", help="Roles, given by the claims in people's sign-in.")

_ROLES = "viewer, engineer, approver, organization-admin or platform-admin."
OnPlatform = Annotated[bool, typer.Option("--platform", help="The platform's, not the organization's.")]


def whoami(as_json: AsJson = False) -> None:
    """Show who the server takes you for, and your roles."""
    show(Client().get("/me"), as_json, describe_me)


def describe_me(me: Json) -> None:
    say(me["name"] + (f", through the token {me['token']}" if me["token"] else ""))
    rows = (
        ("", held["role"], "/".join(filter(None, (held["organization"], held["project"]))) or "everywhere")
        for held in me["roles"]
    )
    claims = ", ".join(f"{name}={value}" for name in ("email", "groups", "sub") for value in me["claims"].get(name, []))
    table((), rows, f"You have no role yet. An admin can bind one to any of: {claims}")


@tokens.command()
def create(
    name: str,
    role: Annotated[str, typer.Option(help=f"The most that it can do: {_ROLES}")] = "engineer",
    expires: Annotated[str, typer.Option(metavar="TIME", help="After this long, up to 366d.")] = "90d",
    as_json: AsJson = False,
) -> None:
    """Print a new token, for OVERNIGHT_TOKEN. It never has more rights than you."""
    token = Client().post("/me/tokens", name=name, role=role, lasts_s=seconds(expires, "--expires", require_unit=True))
    tell(f"It is shown only now, and expires on {token['expires_at'][:10]}.")
    show(token, as_json, token["token"])


@tokens.command("list")
def list_tokens(as_json: AsJson = False) -> None:
    """List your tokens."""
    items = list(Client().every("/me/tokens"))
    rows = ((item["name"], item["role"], (item["expires_at"] or "never")[:10]) for item in items)
    show({"items": items}, as_json, lambda _: table(("name", "role", "expires"), rows, "You have no tokens."))


@tokens.command()
def revoke(name: Annotated[str, typer.Argument(metavar="NAME_OR_ID")], as_json: AsJson = False) -> None:
    """End a token now."""
    client = Client()
    token = client.delete(f"/me/tokens/{client.id_of('/me/tokens', name)}")
    show(token, as_json, f"Revoked {token['name']}.")


def _path(platform: bool) -> str:
    return "/platform/bindings" if platform else "/bindings"


@bindings.command()
def add(
    role: Annotated[str, typer.Argument(help=_ROLES)],
    who: Annotated[
        str, typer.Argument(metavar="CLAIM=VALUE", help="Such as groups=payments or email=ada@example.com.")
    ],
    project: ProjectOption = None,
    platform: OnPlatform = False,
    as_json: AsJson = False,
) -> None:
    """Give a role in the organization, in one project, or on the whole platform."""
    claim, _, value = who.partition("=")
    if not value:
        raise typer.BadParameter("write it as CLAIM=VALUE, such as groups=payments")
    show(
        Client().post(_path(platform), claim=claim, value=value, role=role, project=project),
        as_json,
        f"Bound {who} to {role}.",
    )


@bindings.command("list")
def list_bindings(platform: OnPlatform = False, as_json: AsJson = False) -> None:
    """List the bindings."""
    items = list(Client().every(_path(platform)))
    rows = ((item["role"], f"{item['claim']}={item['value']}", item["project"], item["id"]) for item in items)
    show({"items": items}, as_json, lambda _: table(("role", "who", "project", "id"), rows, "There are no bindings."))


@bindings.command()
def remove(
    binding_id: Annotated[str, typer.Argument(metavar="ID")], platform: OnPlatform = False, as_json: AsJson = False
) -> None:
    """Take a role away, from the next request on."""
    show(Client().delete(f"{_path(platform)}/{segment(binding_id)}"), as_json, "Removed the binding.")
