"""Everything here is real but the model: Postgres, moto's state machine, git, bubblewrap and Claude Code."""

from uuid import uuid4

import pytest

from overnight.local.scripted_model import serve_script
from tests.support.repositories import Repository
from tests.support.server import Scripts, Server, Team


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    # A home with a space in it, and a secret in the server's environment that no sandbox may see.
    with Server(tmp_path_factory.mktemp("shared") / "the home", "--slots", 3, SERVER_SECRET="server-only-7f3a") as up:
        yield up


@pytest.fixture
def model():
    with serve_script(Scripts()) as served:
        yield served


@pytest.fixture
def keyless_team(server, model):
    team = Team(server, "default", model)
    team.organization = team.json("organization", "create", f"team-{uuid4().hex[:8]}")["slug"]
    return team


@pytest.fixture
def team(keyless_team):
    keyless_team.add_key()
    return keyless_team


@pytest.fixture
def repository(tmp_path):
    return Repository(tmp_path / "repository")
