from dataclasses import asdict

import typer

from overnight.cli.client import Client, Offline, Refused, default_home
from overnight.cli.output import AsJson, show, table, tell
from overnight.cli.up import DEFAULT_PORT, Port


def doctor(port: Port = DEFAULT_PORT, as_json: AsJson = False) -> None:
    """Check this machine, and the server if one is running. Exits 1 if something would stop Overnight."""
    from overnight.local.doctor import Finding, examine

    client, to_be_free = Client(), None
    try:
        has_key = any(credential["kind"] != "git" for credential in client.every("/credentials"))
        key = "stored" if has_key else "missing; add one with `overnight credential add anthropic`"
        server = [
            Finding("server", "ok", client.address()[0]),
            Finding("provider key", "ok" if has_key else "warning", key),
        ]
    except Offline as error:
        server, to_be_free = [Finding("server", "warning", str(error))], port
    except Refused as error:
        server = [Finding("server", "failed", str(error))]
    findings = [*examine(default_home(), to_be_free, tell), *server]
    healthy = all(finding.status != "failed" for finding in findings)
    rows = ((finding.status, finding.name, finding.detail) for finding in findings)
    show({"ok": healthy, "items": [asdict(finding) for finding in findings]}, as_json, lambda _: table((), rows))
    if not healthy:
        raise typer.Exit(1)
