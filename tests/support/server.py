"""A real `overnight up`, and a team that uses it through the real command."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

from overnight.local.scripted_model import bash, report
from tests.support.waiting import until

OVERNIGHT = Path(sys.executable).with_name("overnight")


def clean_environment(**more):
    """The test's own, less anything that could name another server, or a model's credentials."""
    foreign = ("OVERNIGHT_", "ANTHROPIC_", "CLAUDE", "AWS_")
    kept = {
        name: value for name, value in os.environ.items() if name == "OVERNIGHT_CACHE" or not name.startswith(foreign)
    }
    kept["XDG_CONFIG_HOME"] = os.devnull  # where a developer's own sign-in would be
    return kept | {name: str(value) for name, value in more.items()}


def overnight(*args, stdin="", cwd=None, **environment):
    command = [OVERNIGHT, *map(str, args)]
    env = clean_environment(**environment)
    return subprocess.run(command, env=env, cwd=cwd, input=stdin, capture_output=True, text=True, check=False)


def descendants(pid):
    """Each process below this one, as its id and its start time, which together never repeat."""
    table = _processes()
    found, parents = set(), {pid}
    while children := {each for each, (parent, _) in table.items() if parent in parents}:
        found |= {(child, table[child][1]) for child in children}
        parents = children
    return found


def still_running(processes):
    table = _processes()
    return {(pid, started) for pid, started in processes if pid in table and table[pid][1] == started}


def _processes():
    table = {}
    for path in Path("/proc").glob("[0-9]*/stat"):
        try:
            fields = path.read_bytes().rpartition(b")")[2].split()
        except OSError:
            continue
        if fields and fields[0] != b"Z":
            table[int(path.parent.name)] = (int(fields[1]), int(fields[19]))
    return table


class Server:
    def __init__(self, home, *options, **environment):
        self.home, self.options, self.environment = home, options, environment
        self.output = home.with_name(f"{home.name}.out")
        self.process = None

    def start(self):
        address = self.home / "local.json"
        stale = address.stat().st_mtime_ns if address.exists() else None
        with self.output.open("a") as output:
            self.process = subprocess.Popen(
                [OVERNIGHT, "up", "--home", self.home, "--port", "0", *map(str, self.options)],
                env=clean_environment(**self.environment),
                stdout=output,
                stderr=output,
                start_new_session=True,
            )

        def announced():
            assert self.process.poll() is None, self.output.read_text()
            try:
                return address.stat().st_mtime_ns != stale and json.loads(address.read_text())
            except FileNotFoundError:
                return None

        local = until(announced, 500)
        self.url, self.token = local["url"], local["token"]
        return self

    def kill(self):
        self.process.kill()
        self.process.wait()

    def stop(self):
        """As Ctrl-C does: the whole foreground group gets the signal."""
        if self.process.poll() is None:
            os.killpg(self.process.pid, signal.SIGINT)
        return self.process.wait(120)

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.stop()


def author(*commands, summary="Did the work."):
    return [*map(bash, commands), report("done", summary)]


APPROVING = [report("done", "Looks right.")]


class Scripts:
    """What the scripted model does, by ticket title. Each is a list of replies, or a function of the turn."""

    def __init__(self):
        self.implement, self.review = {}, {}

    def __call__(self, turn):
        script = self.implement[turn.title] if turn.stage == "implement" else self.review.get(turn.title, APPROVING)
        steps = script(turn) if callable(script) else script
        return turn.follow(steps)


class Team:
    """One organization on a server, with its own scripted model."""

    def __init__(self, server, organization, model):
        self.server, self.organization, self.model, self.scripts = server, organization, model, model.script

    def run(self, *args, stdin="", cwd=None):
        done = overnight(
            *args, stdin=stdin, cwd=cwd, OVERNIGHT_HOME=self.server.home, OVERNIGHT_ORGANIZATION=self.organization
        )
        assert "Traceback" not in done.stderr
        return done

    def json(self, *args, stdin="", code=0):
        done = self.run(*args, "--json", stdin=stdin)
        assert done.returncode == code, done.stderr + done.stdout
        return json.loads(done.stdout)

    def add_key(self):
        self.json("credential", "add", "anthropic", "--base-url", self.model.url, stdin=f"{self.model.key}\n")

    def project(self, repo, *options, key="PAY", merge="auto"):
        return self.json("project", "create", key, "--repo", repo, "--merge", merge, *options)

    def ticket(self, title, implement, *options, review=APPROVING):
        self.scripts.implement[title], self.scripts.review[title] = implement, review
        return self.json("ticket", "create", title, *options)["key"]

    def show(self, key):
        return self.json("ticket", "show", key)

    def merged(self, key):
        return self.json("ticket", "wait", key, "--timeout", "240")

    def stuck(self, key):
        ticket = self.json("ticket", "wait", key, "--timeout", "240", code=1)
        assert ticket["state"] == "waiting"
        return ticket

    def logs(self, key):
        return self.run("ticket", "logs", key).stdout

    def briefs(self, stage):
        return [turn.brief for turn in self.model.turns if turn.stage == stage and turn.step == 0]


def story(ticket):
    return [f"{run['stage']} {run['failure'] or run['status']}" for run in ticket["runs"]]
