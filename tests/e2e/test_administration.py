"""The admin commands, each once. What they do is tested in tests/core."""

import json

from tests.support.server import author, story
from tests.support.waiting import until


def test_a_project_inherits_is_paused_renamed_and_exported(team, repository):
    team.json("organization", "update", "--ticket-budget-usd", "5", "--check", "test -f x")
    assert team.project(repository.path)["settings"]["ticket_limits"]["max_usd"] == "5.00"
    assert "can only tighten" in team.run("project", "update", "PAY", "--ticket-budget-usd", "6").stderr
    assert team.json("organization", "update", "--inherit", "max_usd")["settings"]["ticket_limits"]["max_usd"] is None

    assert "PAY is paused" in team.run("project", "pause", "PAY").stdout
    key = team.ticket("Add a file", author("touch x"))
    assert team.json("ticket", "wait", key, code=1)["waiting_for"] == "project"
    team.json("project", "update", "PAY", "--rename", "BILL")
    team.json("project", "resume", "BILL")
    assert story(team.merged(key))[-1] == "merge succeeded"
    assert repository.subjects()[-1] == "BILL-1: Add a file"

    team.json("organization", "archive")
    assert "is archived" in team.run("ticket", "create", "More").stderr
    lines = [json.loads(line) for line in team.run("organization", "export").stdout.splitlines()]
    assert {"ticket", "run", "model_call", "transcript", "event"} <= {line["type"] for line in lines}
    assert team.model.key not in str(lines)
    assert until(lambda: "person:admin" in team.run("audit", "--type", "project.paused", "--since", "99999999d").stdout)


def test_a_platform_admin_manages_hosts_pools_and_keys(keyless_team):
    team = keyless_team
    assert team.run("host", "create", team.organization).stdout.startswith("ovh_")
    assert team.json("host", "revoke", team.organization)["revoked"]
    assert "overnight up" in team.run("host", "revoke", "local").stderr
    assert team.json("pool", "limit", "default", team.organization)["organizations"] == [team.organization]
    assert "every organization" in team.run("pool", "open", "default").stdout
    assert "Rotated" in team.run("platform", "rotate-key").stdout
    assert team.json("platform", "show")["private_hosts"] == ["*"]
