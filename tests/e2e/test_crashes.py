"""`overnight up` is killed or interrupted, and started again on the same home."""

import os
import signal
from contextlib import suppress
from decimal import Decimal
from pathlib import Path

import pytest

from overnight.local.scripted_model import bash, report
from tests.support.server import Server, Team, descendants, still_running, story
from tests.support.waiting import until


class Holds:
    """Points at which the work stops until a test lets it go. Sandboxes can see the folder, since it is a toolchain."""

    def __init__(self, folder):
        self.folder = folder
        folder.mkdir()

    def wait_in_sandbox(self, name):
        return f"echo reached {name}; while test -e {self.folder}/{name}; do sleep 0.1; done"

    def hook(self, moment):
        """Holds a push to the ticket's branch, the landing ref or the base, before or after the ref moves."""
        return f"""read old new ref
case $ref in refs/heads/main) name={moment}-base;; refs/heads/*) name={moment}-branch;; *) name={moment}-staging;; esac
while test -e {self.folder}/$name; do touch {self.folder}/$name.reached; sleep 0.1; done"""

    def set(self, *names):
        for name in names:
            (self.folder / name).touch()

    def release(self, name):
        (self.folder / name).unlink()

    def reached(self, name):
        return (self.folder / f"{name}.reached").exists()


@pytest.fixture
def holds(tmp_path):
    return Holds(tmp_path / "holds")


@pytest.fixture
def team(tmp_path, holds, model):
    with Server(tmp_path / "home", "--tools", holds.folder) as own:
        team = Team(own, "default", model)
        team.add_key()
        yield team


def kill(server, *, everything):
    """With `everything`, as a power cut would: Postgres, the steward and git die too."""
    processes = descendants(server.process.pid)
    server.kill()
    for pid, _ in still_running(processes) if everything else ():
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
    return processes


def asked(team, stage, step):
    return lambda: any((turn.stage, turn.step) == (stage, step) for turn in team.model.turns)


@pytest.mark.parametrize("everything", [False, True], ids=["kill -9", "power cut"])
def test_killed_at_every_stage_each_ticket_still_merges_exactly_once(team, repository, holds, everything):
    repository.hook("pre-receive", holds.hook("before"))
    repository.hook("post-receive", holds.hook("after"))
    team.project(repository.path, "--check", holds.wait_in_sandbox("check"), merge="review")
    moments = {
        "implement": asked(team, "implement", 1),
        "after-branch": lambda: holds.reached("after-branch"),
        "check": lambda: "    reached check" in team.logs("PAY-1"),
        "review": asked(team, "review", 0),
        "approval": lambda: team.show("PAY-1")["waiting_for"] == "approval",
        "after-staging": lambda: holds.reached("after-staging"),
        "before-base": lambda: holds.reached("before-base"),
        "after-base": lambda: holds.reached("after-base"),
    }
    holds.set(*moments)
    first = team.ticket(
        "Append once",
        [bash("echo once >> log"), bash(holds.wait_in_sandbox("implement")), report("done", "Appended.")],
        review=[bash(holds.wait_in_sandbox("review")), report("done", "Good.")],
    )
    second = team.ticket("Follow", [bash("cp log copy"), report("done", "Copied.")], "--depends-on", first)

    orphans = set()
    for name, has_come in moments.items():
        until(has_come)
        orphans |= kill(team.server, everything=everything)
        team.server.start()
        holds.release(name)
        if name == "approval":
            team.json("project", "update", "PAY", "--merge", "auto")
            team.json("ticket", "approve", first)
    team.merged(second)

    ticket = team.show(first)
    assert repository.subjects() == ["Begin", "PAY-1: Append once", "PAY-2: Follow"]
    assert (repository.read("log"), repository.read("copy")) == ("once", "once")
    assert ticket["merged_commit"] == repository.git("rev-parse", "main~")
    assert {line.split()[0] for line in story(ticket) if "host_lost" in line} == {
        "implement",
        "check",
        "review",
        "merge",
    }
    assert {run["attempt"] for run in ticket["runs"]} == {1}
    assert [ref for ref in repository.refs() if not ref.startswith("refs/heads/")] == []
    assert Decimal(team.json("usage")["reserved_usd"]) == 0
    assert still_running(orphans) == set()
    assert list((team.server.home / "host" / "runs").iterdir()) == []


def test_ctrl_c_leaves_no_process_behind_and_keeps_the_sessions_work(team, repository, holds):
    team.project(repository.path)
    holds.set("implement")
    steps = [
        bash("echo session >> log; (setsid sleep 500 >/dev/null 2>&1 &)"),
        bash(holds.wait_in_sandbox("implement")),
    ]
    key = team.ticket("Take a while", [*steps, report("done", "Finished.")])
    until(asked(team, "implement", 1))
    processes = descendants(team.server.process.pid)

    assert team.server.stop() == 0
    assert len(processes) > 5
    assert still_running(processes) == set()
    assert "Traceback" not in team.server.output.read_text()
    assert "is not running" in team.run("ticket", "list").stderr

    holds.release("implement")
    team.server.start()
    assert story(team.merged(key))[:2] == ["implement stopped", "implement succeeded"]
    assert repository.read("log") == "session\nsession"


def is_steward(pid, home):
    return b"overnight_host\0run" in Path(f"/proc/{pid}/cmdline").read_bytes()


def is_postgres(pid, home):
    return any(file.read_text().split()[0] == str(pid) for file in home.glob("postgres/*/postmaster.pid"))


@pytest.mark.parametrize("is_victim", [is_steward, is_postgres])
def test_a_part_that_dies_is_started_again(team, repository, holds, is_victim):
    team.project(repository.path)
    holds.set("implement")
    key = team.ticket("Carry on", [bash(holds.wait_in_sandbox("implement")), bash("touch x"), report("done", "Done.")])
    until(asked(team, "implement", 0))
    for pid, _ in descendants(team.server.process.pid):
        with suppress(FileNotFoundError, ProcessLookupError):
            if is_victim(pid, team.server.home):
                os.kill(pid, signal.SIGKILL)
    until(lambda: sum(turn.step == 0 for turn in team.model.turns) == 2)
    holds.release("implement")
    assert story(team.merged(key))[:2] == ["implement host_lost", "implement succeeded"]
