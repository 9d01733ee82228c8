"""The command as a person meets it: the demo, start-up faults, and its messages."""

import json
import os
import shutil
import socket
from decimal import Decimal

import pytest
from psycopg.conninfo import make_conninfo

from tests.support.repositories import git
from tests.support.server import Server, Team, author, overnight, story


def refusal(done):
    assert (done.returncode, "Traceback" in done.stderr) == (1, False), done.stderr
    return done.stderr


def test_the_demo_merges_three_tickets_and_says_that_its_model_is_scripted(tmp_path):
    done = overnight("demo", "--exit", "--home", tmp_path / "demo", "--json")
    assert done.returncode == 0, done.stderr
    result = json.loads(done.stdout)
    assert [ticket["state"] for ticket in result["items"]] == ["done"] * 3
    assert story(result["items"][1])[:3] == ["implement succeeded", "check checks_failed", "implement succeeded"]
    assert result["items"][1]["depends_on"] == [{"key": "DEMO-1", "state": "done"}]
    assert {run["posture"] for ticket in result["items"] for run in ticket["runs"]} == {"bubblewrap"}
    assert Decimal(result["cost_usd"]) == sum(Decimal(ticket["cost_usd"]) for ticket in result["items"]) > 0
    assert git(tmp_path / "demo/demo/billing", "status", "--short") == ""

    again = overnight("demo", "--exit", "--home", tmp_path / "demo")
    assert "The model is scripted" in again.stderr
    for expected in ("DEMO-2: Round partial refunds", "Cost: $0.", "credential add", "project create", "ticket create"):
        assert expected in again.stdout


def test_the_demo_leaves_a_real_home_alone(server):
    assert "is a real home" in refusal(overnight("demo", "--exit", "--home", server.home))


def test_a_port_or_a_home_in_use_is_named_with_the_fix(server, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        message = refusal(overnight("up", "--home", tmp_path / "home", "--port", port))
    assert f"Port {port} can't be used: address already in use. Choose another with --port." in message
    assert "already running" in refusal(overnight("up", "--home", server.home, "--port", 0))
    assert (server.home / "local.json").stat().st_mode & 0o077 == 0


@pytest.fixture
def without_namespaces(tmp_path):
    """A PATH whose bubblewrap fails as it does where user namespaces are off."""
    program = tmp_path / "bin" / "bwrap"
    program.parent.mkdir()
    program.write_text(
        '#!/bin/sh\ncase $1 in --version) echo "bubblewrap 0.11.0";; --help) ;;\n'
        '*) echo "bwrap: No permissions to create new namespace" >&2; exit 1;; esac\n'
    )
    program.chmod(0o755)
    return f"{program.parent}{os.pathsep}{os.environ['PATH']}"


def test_a_missing_sandbox_is_named_with_the_fix(tmp_path, without_namespaces):
    message = refusal(overnight("up", "--home", tmp_path / "home", "--port", 0, PATH=without_namespaces))
    assert "No permissions to create new namespace" in message
    assert "--posture process" in message

    doctor = overnight("doctor", "--json", "--port", 0, PATH=without_namespaces, OVERNIGHT_HOME=tmp_path / "home")
    statuses = {finding["name"]: finding["status"] for finding in json.loads(doctor.stdout)["items"]}
    assert (doctor.returncode, statuses["sandbox"], statuses["git"], statuses["server"]) == (
        1,
        "failed",
        "ok",
        "warning",
    )


def test_doctor_passes_here_and_notices_a_missing_key(keyless_team):
    findings = {finding["name"]: finding for finding in keyless_team.json("doctor")["items"]}
    assert (findings["sandbox"]["status"], findings["provider key"]["status"]) == ("ok", "warning")


def test_a_given_database_is_used_and_needs_its_own_master_key(tmp_path, database_url, model, repository):
    # The user's own AWS settings must neither be used nor get in the way.
    with Server(tmp_path / "home", "--database-url", database_url, AWS_PROFILE="production") as server:
        team = Team(server, "default", model)
        team.add_key()
        team.project(repository.path)
        team.merged(team.ticket("Add a file", author("touch x")))
    assert not (server.home / "postgres").exists()

    shutil.rmtree(server.home)
    start = ("up", "--home", server.home, "--port", 0, "--database-url")
    assert "master.key is not the key of this database" in refusal(overnight(*start, database_url))
    assert "The database can't be used" in refusal(overnight(*start, make_conninfo(database_url, dbname="missing")))


def test_a_server_can_be_named_by_url_and_token(server, tmp_path):
    assert "items" in json.loads(
        overnight("--json", "ticket", "list", OVERNIGHT_URL=server.url, OVERNIGHT_TOKEN=server.token).stdout
    )
    assert "token is not valid" in refusal(overnight("inbox", OVERNIGHT_URL=server.url, OVERNIGHT_TOKEN="ovn_wrong"))
    assert "OVERNIGHT_TOKEN" in refusal(overnight("inbox", OVERNIGHT_URL=server.url))
    assert "Start it with `overnight up`" in refusal(overnight("inbox", OVERNIGHT_HOME=tmp_path))


def test_exit_codes_tell_a_refusal_from_a_usage_error(team, tmp_path):
    assert team.json("ticket", "show", "PAY-1", code=1)["error"]["code"] == "not_found"
    assert "key" in refusal(team.run("ticket", "show", "../projects"))
    assert "missing.yaml can't be read" in refusal(team.run("apply", "-f", tmp_path / "missing.yaml"))
    assert "No secret was given" in refusal(team.run("credential", "add", "anthropic"))
    for wrong in (
        ["ticket", "frobnicate"],
        ["project", "create", "PAY"],
        ["ticket", "wait", "PAY-1", "--timeout", "soon"],
    ):
        assert team.run(*wrong).returncode == 2


def test_a_wrong_task_file_is_named_by_file_line_and_field(team, repository, tmp_path):
    team.project(repository.path)
    (tmp_path / "tasks.yaml").write_text(
        "metadata: {name: a}\nspec:\n  objective: Fine\n---\n"
        "metadata: {name: b}\nspec:\n  objective: Typo\n  writePath: [src]\n"
    )
    message = refusal(team.run("apply", "-f", "tasks.yaml", cwd=tmp_path))
    assert message.startswith("tasks.yaml:8: spec.writePath: ")
    assert "Did you mean writePaths?" in message
    assert team.json("ticket", "list") == {"items": []}


def test_users_text_stays_text_in_the_terminal_and_in_git(team, repository):
    title = "[bold]$(touch pwned) `id` 100% ü"
    team.project(repository.path)
    key = team.ticket(title, author("touch x", summary="\x1b[2J# Not a comment"))
    progress = team.run("ticket", "wait", key).stderr
    assert [line.split()[1] for line in progress.splitlines() if "succeeded in" in line] == [
        "implement:",
        "check:",
        "review:",
        "merge:",
    ]
    assert title in team.run("ticket", "list").stdout
    assert "\x1b" not in team.logs(key) + team.run("ticket", "history", key).stdout
    assert (
        repository.git("log", "-1", "--format=%B", "main").strip()
        == f"PAY-1: {title}\n\n# Not a comment\n\nTicket: PAY-1"
    )


def test_wait_gives_up_at_its_timeout_and_still_prints_the_ticket(team, repository):
    team.project(repository.path)
    first = team.ticket("Slow", author("sleep 100"))
    second = team.ticket("After that", author(), "--depends-on", first)
    assert team.json("ticket", "wait", second, "--timeout", "1", code=1)["waiting_for"] == "dependency"
    assert team.json("ticket", "update", second, "--title", "Renamed")["version"] == 2
    team.json("ticket", "cancel", first)
    assert team.json("ticket", "wait", second, code=1)["held_up_by"] == first
