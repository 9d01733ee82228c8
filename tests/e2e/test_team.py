"""A team on one machine: a real issuer, TLS, and each person with their own `overnight login`."""

import json
import re
import socket
import subprocess
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address

import httpx2
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from tests.support.oidc import API, OidcServer, browse, claims_of
from tests.support.server import OVERNIGHT, Server, Team, author, clean_environment, overnight
from tests.support.waiting import until

ADDRESS = "127.0.0.2"


def write_certificate(folder):
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name = x509.Name.from_rfc4514_string("CN=Overnight test")
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), 1, now - timedelta(days=1), now + timedelta(days=1))
        .add_extension(x509.SubjectAlternativeName([x509.IPAddress(ip_address(ADDRESS))]), critical=False)
        .sign(key, hashes.SHA256())
        .public_bytes(serialization.Encoding.PEM)
    )
    private = key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    (folder / "trusted.pem").write_bytes(certificate)
    (folder / "server.pem").write_bytes(private + certificate)


@contextmanager
def serving_a_team(folder, issuer, *options):
    write_certificate(folder)
    exposure = ["--issuer", issuer.url, "--listen", ADDRESS, "--tls", folder / "server.pem"]
    with Server(folder / "home", *exposure, *options) as up:
        up.team_url = until(lambda: re.search(r"overnight login (\S+)\n", up.output.read_text()))[1]
        up.issuer, up.trusted = issuer, folder / "trusted.pem"
        yield up


@pytest.fixture(scope="module")
def issuer():
    with OidcServer() as running:
        yield running


@pytest.fixture(scope="module")
def office(issuer, tmp_path_factory):
    with serving_a_team(tmp_path_factory.mktemp("team"), issuer, "--platform-admin", "email=root@example.com") as up:
        yield up


def visit(url):
    return httpx2.get(url, trust_env=False, timeout=60)


class Person(Team):
    """Someone at their own machine, with no way to the server's home."""

    def __init__(self, office, folder, model, name, *groups):
        super().__init__(office, None, model)
        office.issuer.account(name, *groups)
        self.name, self.saved = name, folder / name / "overnight" / "login.json"
        self.environment = {"HOME": folder / name, "XDG_CONFIG_HOME": folder / name, "SSL_CERT_FILE": office.trusted}

    def run(self, *args, stdin="", cwd=None, **environment):
        done = overnight(*args, stdin=stdin, cwd=cwd, **self.environment | environment)
        assert "Traceback" not in done.stderr
        return done

    def refused(self, *args, **environment):
        done = self.run(*args, **environment)
        assert done.returncode == 1, done.stdout
        return done.stderr

    def login(self, browser=None):
        """`browser` is given the address that the command prints."""
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        command = [OVERNIGHT, "login", self.server.team_url, "--no-browser", "--port", str(port)]
        env = clean_environment(**self.environment)
        with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as process:
            try:
                assert process.stdout.readline() == "Sign in here:\n"
                address = process.stdout.readline().strip()
                browser(address) if browser else visit(browse(address, self.name))
                return " ".join(process.communicate(timeout=120)[0].split()), process.returncode
            finally:
                process.kill()

    def tokens(self):
        return json.loads(self.saved.read_text())


@pytest.fixture
def person(office, tmp_path, model):
    office.issuer.reset()
    return lambda name, *groups: Person(office, tmp_path, model, name, *groups)


@pytest.fixture
def root(person):
    root = person("root")
    assert root.login() == ("root@example.com platform-admin everywhere", 0)
    return root


def test_an_engineers_ticket_is_approved_by_someone_else_and_merged(root, person, repository):
    root.add_key()
    root.project(repository.path, "--separate-approver", merge="review")
    ada, grace = person("ada", "payments"), person("grace")
    hint = "You have no role yet. An admin can bind one to any of: email=ada@example.com, groups=payments, sub=ada"
    assert ada.login() == (f"ada@example.com {hint}", 0)
    assert ada.json("project", "show", "PAY", code=1)["error"]["code"] == "not_found"

    root.json("binding", "add", "engineer", "groups=payments")
    root.json("binding", "add", "approver", "email=grace@example.com", "--project", "PAY")
    assert ada.run("whoami").stdout.split() == ["ada@example.com", "engineer", "default"]
    assert grace.login() == ("grace@example.com approver default/PAY", 0)

    key = ada.ticket("Add a file", author("echo x > x"))
    assert ada.stuck(key)["waiting_for"] == "approval"
    assert ada.json("ticket", "approve", key, code=1)["error"]["code"] == "forbidden"
    root.json("binding", "add", "approver", "email=ada@example.com")
    assert ada.json("ticket", "approve", key, code=1)["error"]["code"] == "own_ticket"
    assert repository.subjects() == ["Begin"]
    grace.json("ticket", "approve", key)
    assert ada.merged(key)["merged_commit"] == repository.git("rev-parse", "main")
    assert repository.subjects() == ["Begin", "PAY-1: Add a file"]

    trail = root.json("audit", "--ticket", key)["items"]
    assert (trail[0]["type"], trail[0]["actor"]) == ("ticket.created", "person:ada@example.com")
    assert {event["on_behalf_of"] for event in trail if event["actor"].startswith("run:")} == {"person:ada@example.com"}
    hers = root.json("audit", "--actor", "grace@example.com")["items"]
    assert hers == [event for event in trail if event["actor"] == "person:grace@example.com"] != []

    assert ada.json("organization", "export", code=1)["error"]["code"] == "forbidden"
    exported = root.run("organization", "export").stdout
    lines = [json.loads(line) for line in exported.splitlines()]
    assert [line["data"]["landed_commit"] for line in lines if line["type"] == "flow"] == [
        repository.git("rev-parse", "main")
    ]
    assert {"project", "role_binding", "credential", "run", "event", "transcript"} <= {line["type"] for line in lines}
    assert root.model.key not in exported


def test_api_tokens_end_when_revoked_or_when_their_person_is_disabled(office, root, person):
    root.json("binding", "add", "engineer", "groups=scripts")
    linus = person("linus", "scripts")
    linus.login()
    nightly, report = (
        {"OVERNIGHT_URL": office.team_url, "OVERNIGHT_TOKEN": linus.run("token", "create", *args).stdout.strip()}
        for args in (["nightly"], ["report", "--role", "viewer", "--expires", "1d"])
    )
    listed = linus.json("token", "list")["items"]
    assert [(token["name"], token["role"]) for token in listed] == [("nightly", "engineer"), ("report", "viewer")]
    me = json.loads(linus.run("whoami", "--json", **report).stdout)
    assert (me["name"], me["token"], me["permissions"]) == ("linus@example.com", "report", ["own_account", "read"])
    # A script that was given a weak token must not fall back on its person's whole sign-in.
    assert "OVERNIGHT_URL" in linus.refused("whoami", OVERNIGHT_TOKEN=report["OVERNIGHT_TOKEN"])

    assert linus.run("token", "revoke", "report").stdout == "Revoked report.\n"
    assert "That token is not valid." in linus.refused("whoami", **report)
    assert linus.run("whoami", **nightly).stdout.startswith("linus@example.com, through the token nightly\n")

    assert root.run("person", "disable", "linus@example.com").stdout == "linus@example.com is disabled.\n"
    assert "linus@example.com has been disabled." in linus.refused("whoami")
    assert "That token is not valid." in linus.refused("whoami", **nightly)
    last = root.json("audit", "--platform", "--type", "person.disabled")["items"][-1]
    assert (last["actor"], last["data"]) == ("person:root@example.com", {"name": "linus@example.com"})


def test_an_expired_sign_in_is_refreshed_for_as_long_as_the_issuer_agrees(issuer, person):
    joan = person("joan", "before")
    issuer.configure(lasts_s=1)
    joan.login()
    first = joan.tokens()
    until(lambda: datetime.now(UTC).timestamp() > claims_of(first["token"])["exp"])

    # A token this short is refreshed by every command, and the issuer takes each refresh token only once.
    issuer.configure(lasts_s=30)
    issuer.account("joan", "after")
    assert joan.json("whoami")["claims"]["groups"] == ["after"]
    assert joan.tokens()["refresh_token"] != first["refresh_token"]
    assert joan.json("whoami")["name"] == "joan@example.com"

    issuer.configure(accounts={})
    assert "The issuer refused: grant request is invalid. Run `overnight login`." in joan.refused("whoami")


def test_a_callback_with_the_wrong_state_is_ignored(person):
    alan = person("alan")
    person("eve")

    def browser(address):
        foreign = browse(httpx2.URL(address).copy_set_param("state", "another"), "eve")
        assert visit(foreign).status_code == visit(foreign.copy_remove_param("state")).status_code == 400
        assert visit(browse(address, "alan")).text == "You can go back to your terminal."

    assert alan.login(browser)[1] == 0
    assert alan.json("whoami")["name"] == "alan@example.com"


def test_a_declined_sign_in_saves_nothing(person):
    mary = person("mary")
    said, code = mary.login(lambda address: visit(browse(address, None)))
    assert code == 1
    assert said.endswith("The sign-in failed: the person declined.")
    assert not mary.saved.exists()


def test_a_sign_in_is_private_goes_to_its_own_server_only_and_ends_at_logout(office, root):
    assert root.saved.stat().st_mode & 0o777 == 0o600
    assert root.run("whoami", OVERNIGHT_URL=f"{office.team_url}/").stdout.startswith("root@example.com\n")
    assert root.run("whoami", OVERNIGHT_HOME=office.home).stdout.startswith("admin, through the token local\n")
    assert "run `overnight login`" in root.refused("whoami", OVERNIGHT_URL=office.url)
    assert "CERTIFICATE_VERIFY_FAILED" in root.refused("whoami", SSL_CERT_FILE="")

    assert root.run("logout").stdout == "Signed out.\n"
    assert not root.saved.exists()
    assert "run `overnight login`" in root.refused("whoami", OVERNIGHT_URL=office.team_url)
    assert root.run("logout").stdout == "Signed out.\n"


def test_with_an_audience_login_gets_and_refreshes_access_tokens_for_it(issuer, tmp_path, model):
    issuer.reset()
    with serving_a_team(tmp_path, issuer, "--audience", API, "--platform-admin", "groups=admins") as up:
        ken = Person(up, tmp_path, model, "ken", "admins")
        issuer.configure(lasts_s=30)
        assert ken.login() == ("ken platform-admin everywhere", 0)
        first = ken.tokens()["token"]
        assert ken.json("whoami")["name"] == "ken"
        assert ken.tokens()["token"] != first
        assert claims_of(first)["aud"] == claims_of(ken.tokens()["token"])["aud"] == API


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--listen", "0.0.0.0"], "Listening on 0.0.0.0 needs sign-in. Give --issuer, or stay on loopback."),
        (["--listen", "localhost"], "--listen takes an IP address"),
        (["--issuer", "http://127.0.0.2"], "must be an https URL"),
        (["--platform-admin", "ada@example.com"], "must be CLAIM=VALUE"),
        (["--issuer", "http://127.0.0.1", "--posture", "process"], "Drop --posture process."),
        (["--tls", "missing.pem"], "missing.pem must hold a key with no passphrase"),
    ],
)
def test_an_unsafe_way_to_listen_is_refused_before_anything_starts(tmp_path, options, message):
    # No home can be made under a file, so even with the guard broken nothing would get as far as listening.
    (tmp_path / "file").touch()
    done = overnight("up", "--home", tmp_path / "file" / "home", "--port", 0, *options, cwd=tmp_path)
    assert done.returncode == 1
    assert message in done.stderr
