import typer

from overnight.cli.client import Client
from overnight.cli.output import AsJson, show, table

app = typer.Typer(name="organization", help="Organizations. Other commands use OVERNIGHT_ORGANIZATION, else `default`.")


@app.command()
def create(slug: str, as_json: AsJson = False) -> None:
    """Create an organization, which shares nothing with the others."""
    show(
        Client().post("/organizations", slug=slug),
        as_json,
        f"Created {slug}. Use it with OVERNIGHT_ORGANIZATION={slug}.",
    )


@app.command("list")
def list_organizations(as_json: AsJson = False) -> None:
    """List the organizations."""
    items = list(Client().every("/organizations"))
    show({"items": items}, as_json, lambda _: table((), ([item["slug"]] for item in items)))
