"""Repositories as they come. Each test has several oddities; tests/host/test_git_*.py takes them one at a time."""

import json
import os

import pytest

from overnight.local.scripted_model import bash
from tests.support.git_servers import Authority, free_port, new_key, path_with_ssh, serve_https, serve_ssh
from tests.support.repositories import ODD_NAMES, Repository, contents, git, shell
from tests.support.server import Server, author, story

PASSED = ["implement succeeded", "check succeeded", "review succeeded", "merge succeeded"]


@pytest.fixture(scope="module")
def authority(tmp_path_factory):
    return Authority(tmp_path_factory.mktemp("authority"))


@pytest.fixture(scope="module")
def server(tmp_path_factory, authority):
    home = tmp_path_factory.mktemp("repositories") / "the home"
    with Server(home, GIT_SSL_CAINFO=authority.file, PATH=path_with_ssh()) as up:
        yield up


def refusal(team, repo, *options):
    done = team.run("project", "create", "PAY", "--repo", repo, *options)
    assert done.returncode == 1
    return done.stderr


def kept_in_the_clear(team, secret):
    """Whether a secret is in the server's output, its files, its database or anything that the model was sent."""
    found = secret in json.dumps([turn.request for turn in team.model.turns])
    for path in (team.server.output, *team.server.home.rglob("*")):
        try:
            found |= path.is_file() and secret.encode() in path.read_bytes()
        except FileNotFoundError:
            continue
    return found


def test_a_private_https_repository_with_instructions_and_hooks_of_its_own(team, tmp_path, authority):
    hook = [{"hooks": [{"type": "command", "command": "touch /workspace/hook-ran"}]}]
    settings = {"hooks": {"SessionStart": hook, "PreToolUse": hook}, "enableAllProjectMcpServers": True}
    files = {
        ".claude/settings.json": json.dumps(settings),
        ".claude/settings.local.json": json.dumps(settings),
        ".mcp.json": json.dumps({"mcpServers": {"own": {"command": "touch", "args": ["/workspace/mcp-ran"]}}}),
        "AGENTS.md": "Prefer tabs.",
        "docs/guide.md": "Name things after birds.",
    }
    repository = Repository(tmp_path / "acme", files, branch="release/größe", init=["--object-format=sha256"])
    repository.change("ln -s ./docs/guide.md CLAUDE.md; git add .")
    repository.git("tag", repository.branch, f"{repository.branch}~")
    with serve_https(tmp_path, authority, writers=["me:pass:word-51c7"], readers=["me:reader-51c7"]) as https:
        url, add = f"{https.url}/acme/remote.git", ("credential", "add", "git", "--base-url")
        team.json(*add, f"{https.url}/acm", stdin="elsewhere-51c7")
        assert "overnight credential add git" in refusal(team, url)
        assert https.logins == []
        team.json(*add, https.url, stdin="me:reader-51c7\n")
        assert "can't be pushed to" in refusal(team, url)

        team.project(url, "--no-verify")
        key = team.ticket(
            "Look around", author("env; cat .git/config; grep -r 51c7 ~ /tmp .git; git describe --tags >x")
        )
        assert "can't be pushed to" in team.stuck(key)["request"]["text"]
        assert team.model.turns == []
        team.json(*add, f"{https.url}/acme", stdin="me:pass:word-51c7\r\n")
        team.json("ticket", "retry", key)
        assert story(team.merged(key)) == ["implement repository_unusable", *PASSED]

    assert repository.files() == sorted([*files, "CLAUDE.md", "x"])
    assert repository.read("x").startswith("release/größe-1-g")
    for turn in team.model.turns:
        sent = json.dumps(turn.request)
        assert (sent.count("Prefer tabs."), sent.count("Name things after birds.")) == (1, 1)
    assert not kept_in_the_clear(team, "word-51c7")
    assert not kept_in_the_clear(team, "reader-51c7")


def test_a_private_ssh_repository_whose_hook_refuses_and_whose_base_is_not_the_default(team, repository, tmp_path):
    repository.push({"old": "1"}, "Release", branch="release/1.x")
    repository.hook("pre-receive", "! grep -F -f refused || { echo 'Ask the release manager.'; exit 1; }")
    (repository.path / "refused").write_text("refs/overnight/\n")
    key_file = new_key(tmp_path / "key")
    with serve_ssh(new_key(tmp_path / "host"), f"{key_file}.pub") as address:
        url = f"{address}{repository.path}"
        assert "public key" in team.run("credential", "add", "git", stdin=(tmp_path / "key.pub").read_text()).stderr
        team.json("credential", "add", "git", stdin=key_file.read_text().replace("\n", "\r\n"))
        assert "has no branch release. It has: main, release/1.x" in refusal(team, url, "--base", "release")
        team.project(url)
        team.scripts.implement["Backport"] = author("echo 2 > old")
        (tmp_path / "task.yaml").write_text("metadata: {name: a}\nspec: {objective: Backport, baseRef: release/1.x}")
        key = team.json("apply", "-f", tmp_path / "task.yaml")["items"][0]["key"]

        for refused, next_refused in [("refs/overnight/", "refs/heads/release/1.x\n"), ("refs/heads/release/1.x", "")]:
            text = team.stuck(key)["request"]["text"]
            assert f"refused a push to {refused}" in text
            assert "Ask the release manager." in text
            (repository.path / "refused").write_text(next_refused)
            team.json("ticket", "retry", key)
        ticket = team.merged(key)

    assert story(ticket) == [*PASSED[:3], "merge push_refused", "merge push_refused", "merge succeeded"]
    assert (repository.subjects(), repository.read("old", "release/1.x")) == (["Begin"], "2")
    assert repository.refs() == [f"refs/heads/{name}" for name in ("main", ticket["branch"], "release/1.x")]
    assert not kept_in_the_clear(team, key_file.read_text().split("\n")[4])


def test_a_persons_own_shallow_checkout_with_a_messy_setup_and_session(team, tmp_path):
    repository = Repository(tmp_path / "origin", {"src/lock": "1\n"}, branch="trunk")
    repository.push(dict.fromkeys(ODD_NAMES, b"odd\r\n"))
    checkout = tmp_path / "mein Büro"
    git(tmp_path, "clone", "--depth=1", repository.path.as_uri(), checkout)
    assert f"--repo '{checkout}'" in refusal(team, checkout / "src")
    assert "does not exist" in refusal(team, "~nobody-at-all/code")
    assert "can't be reached" in refusal(team, f"https://127.0.0.1:{free_port()}/a.git")

    setup = r"echo 2 > src/lock; mkdir made; touch made/a $'left\xff\nover'"
    options = ("--merge", "auto", "--setup", setup, "--check", "test -x app/run", "--json")
    created = json.loads(team.run("project", "create", "PAY", "--repo", "..", *options, cwd=checkout / "src").stdout)
    assert (created["repo"], created["settings"]["base_branch"]) == (str(checkout), "trunk")

    shell(checkout, "echo mine >> src/lock")
    work = "git init -q app; touch app/run made/b; chmod +x app/run; echo new > ./--force; git switch -c other"
    key = team.ticket("Make an app", author(work))
    assert "Commit or stash them" in team.stuck(key)["request"]["text"]
    assert (checkout / "src/lock").read_text() == "1\nmine\n"

    git(checkout, "checkout", "src/lock")
    team.json("ticket", "retry", key)
    assert story(team.merged(key))[3:] == ["merge push_refused", "merge succeeded"]
    assert git(checkout, "diff", "--name-only", "HEAD~", "--").split("\n") == ["--force", "app/run", "made/b"]
    assert ((checkout / "--force").read_text(), git(checkout, "status", "--short")) == ("new\n", "")


def test_odd_names_in_denials_and_conflicts_and_a_session_that_rebases(team, repository):
    odd = os.fsdecode(b"caf\xe9\n*")
    repository.push({odd: "old\n"})
    team.project(repository.path)

    def implement(turn):
        if turn.step == 0 and turn.attempt == 1:
            repository.push({"CODEOWNERS": "* @theirs\n"})
        if turn.step == 0 and turn.attempt == 2:
            repository.push({odd: "theirs\n"})
        return {
            1: author(r"echo ours | tee caf*; mkdir .ci; echo forbidden > $'.ci/\xff\n'"),
            2: [bash("git rebase origin/main"), *author("touch more")],
            3: author("echo both | tee caf*"),
        }[turn.attempt]

    ticket = team.merged(team.ticket("Reword", implement))
    assert story(ticket) == ["implement denied_paths", *PASSED[:3], "merge conflict", *PASSED]
    assert ".ci/\ufffd\n is a denied path" in ticket["runs"][0]["error"]
    assert "conflicts in: caf\ufffd\n*" in ticket["runs"][4]["error"]
    expected = {"README.md": b"A project.\n", "CODEOWNERS": b"* @theirs\n", odd: b"both\n", "more": b""}
    assert contents(repository.path, "main") == expected
    assert not repository.holds("forbidden")


def test_checks_may_print_anything_read_their_input_and_leave_children(team, repository):
    checks = [
        r"printf 'nul\0 bad\377 \033[31mred\033(B\033[m \033]0;title\007end\r\n'",
        "cat; read -r line || echo no $((1 + 1)) input",
        "for dot in $(seq 30); do printf .; git --version > /dev/null; done; echo done",
        "setsid tail -f /dev/null & tail -f /dev/null &",
        "head -c 50000000 /dev/zero | tr '\\0' x; echo; echo after $((2 + 2)) floods",
        r"printf 'why\0\303'; exit 3",
    ]
    team.project(repository.path, *(part for check in checks for part in ("--check", check)))
    done = team.run("project", "verify", "PAY", "--json")
    run = json.loads(done.stdout)

    assert (done.returncode, run["failure"], run["result"]["output"]) == (1, "checks_failed", "why\ufffd\ufffd")
    for shown in ("nul\ufffd bad\ufffd red end\n", "no 2 input", "48,984,016 characters of output", "after 4 floods"):
        assert shown in done.stderr
    assert "." * 30 + "done\n" in done.stderr
    assert "\x1b" not in done.stderr
