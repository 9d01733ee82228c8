"""Reaching repositories, and naming the fix when that fails."""

import asyncio
import os

import pytest

from overnight_contract.protocol import Failure, GitCredential
from overnight_host.errors import RunFailed
from overnight_host.git.mirror import Mirror
from overnight_host.git.remote import RefMoved, Remote
from tests.support.git_servers import Authority, free_port, new_key, path_with_ssh, serve_https, serve_ssh
from tests.support.repositories import Repository, git, shell

ADD_CREDENTIAL = "overnight credential add git"


class Steward:
    def __init__(self, folder):
        self.folder = folder
        (folder / "scratch").mkdir(parents=True)
        self.mirror = Mirror(folder / "mirror", folder / "scratch")

    def remote(self, url, secret=None, username="x-access-token"):
        async def credential():
            return secret and GitCredential(username=username, secret=secret)

        return Remote(str(url), credential, self.folder, ["*"])

    def fetch(self, url, *login, base=None):
        return asyncio.run(self.mirror.fetch(self.remote(url, *login), base, None))

    def land(self, url, *login, ref=None):
        """Add a file to the default branch, by the steps that runs take."""
        tips, remote, folder = self.fetch(url, *login), self.remote(url, *login), self.mirror.folder
        asyncio.run(remote.ensure_writable(tips.base))
        tree = shell(
            folder,
            f"export GIT_INDEX_FILE=index; git read-tree {tips.base};"
            "git update-index --add --cacheinfo 100644,$(echo landed | git hash-object -w --stdin),new; git write-tree",
        )
        commit = asyncio.run(self.mirror.commit(tree, [tips.base], "Land"))
        expected = None if ref else tips.base
        asyncio.run(remote.push(folder, ref or f"refs/heads/{tips.base_branch}", expected=expected, commit=commit))
        return commit

    def refusal(self, *args, failure=Failure.REPOSITORY_UNUSABLE, **options):
        with pytest.raises(RunFailed) as raised:
            self.land(*args, **options)
        assert raised.value.failure == failure, raised.value
        return f"{raised.value}\n{raised.value.output or ''}"


@pytest.fixture
def steward(tmp_path):
    return Steward(tmp_path / "the steward's 100%")


@pytest.fixture
def repository(tmp_path):
    return Repository(tmp_path / "repository")


@pytest.fixture
def authority(tmp_path, monkeypatch):
    made = Authority(tmp_path)
    monkeypatch.setenv("GIT_SSL_CAINFO", str(made.file))
    return made


@pytest.fixture
def https(repository, authority):
    with serve_https(repository.path.parent, authority, writers=["x-access-token:right"]) as server:
        yield server


@pytest.fixture
def key(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", path_with_ssh())
    return new_key(tmp_path / "key")


@pytest.mark.parametrize(
    ("in_url", "username", "password", "sent"),
    [
        ("", "x-access-token", "s3cret-token", "x-access-token"),
        ("", "me@example.com", "p@ss: w'o\"r$(d) %s\\n é", "me@example.com"),
        ("me%40example.com@", "x-access-token", "s3cret-token", "me@example.com"),
    ],
)
def test_https_takes_a_token_or_a_password_and_keeps_it_off_the_disk(
    steward, repository, https, in_url, username, password, sent
):
    https.writers = [f"{sent}:{password}"]
    url = https.url.replace("://", f"://{in_url}") + "/remote.git"
    assert steward.land(url, password, username) == repository.git("rev-parse", "main")
    assert set(https.logins) == {f"{sent}:{password}"}
    assert repository.refs() == ["refs/heads/main"]
    assert not any(password.encode() in path.read_bytes() for path in steward.folder.rglob("*") if path.is_file())


@pytest.mark.parametrize("secret", [None, "wrong-token"])
def test_a_missing_or_wrong_token_is_named(steward, https, secret):
    said = steward.refusal(f"{https.url}/remote.git", secret)
    assert ADD_CREDENTIAL in said
    assert "wrong-token" not in said


@pytest.mark.parametrize(("login", "secret"), [("", None), ("x-access-token:reader", "reader")])
def test_a_repository_that_may_only_be_read_is_named_without_a_push(steward, https, login, secret):
    https.readers.append(login)
    url = f"{https.url}/remote.git"
    tips = steward.fetch(url, secret)
    with pytest.raises(RunFailed, match=f"can't be pushed to .*{ADD_CREDENTIAL}") as raised:
        asyncio.run(steward.remote(url, secret).ensure_writable(tips.base))
    assert raised.value.failure == Failure.REPOSITORY_UNUSABLE


def test_a_misspelt_address_and_an_unknown_authority_are_named(steward, https, monkeypatch):
    assert "Check the address" in steward.refusal(f"{https.url}/certificates.git", "right")
    monkeypatch.delenv("GIT_SSL_CAINFO")
    assert "GIT_SSL_CAINFO" in steward.refusal(f"{https.url}/remote.git", "right")
    assert set(https.logins) == {"x-access-token:right"}


def test_a_redirect_to_another_server_gets_no_token(steward, repository, https, authority):
    with serve_https(repository.path.parent, authority, writers=https.writers) as other:
        https.moved_to = other.url
        assert ADD_CREDENTIAL in steward.refusal(f"{https.url}/remote.git", "right")
        assert other.logins == []


@pytest.mark.parametrize("scheme", ["https", "ssh"])
def test_a_closed_port_is_worth_another_try_whatever_the_repository_is_called(steward, key, scheme):
    url = f"{scheme}://127.0.0.1:{free_port()}/read-only/certificates.git"
    assert f"{url} can't be reached" in steward.refusal(url, failure=Failure.REPOSITORY_UNREACHABLE)


def test_ssh_takes_the_given_key_and_names_one_that_is_no_good(steward, repository, key, tmp_path):
    with serve_ssh(new_key(tmp_path / "host"), f"{key}.pub") as address:
        url = f"{address}{repository.path}"
        assert steward.land(url, key.read_text().strip()) == repository.git("rev-parse", "main")
        assert repository.refs() == ["refs/heads/main"]
        assert ADD_CREDENTIAL in steward.refusal(url)
        assert "Permission denied" in steward.refusal(url, new_key(tmp_path / "other").read_text())
        assert "must be whole" in steward.refusal(url, key.read_text()[:200])
        assert "Check the address" in steward.refusal(f"{url}x", key.read_text())
        for form in ("RFC4716", "PEM", "PKCS8"):
            locked = new_key(tmp_path / form, "open sesame", ("-t", "ecdsa", "-m", form))
            assert "has a passphrase" in steward.refusal(url, locked.read_text())
    assert list((steward.folder / "scratch").iterdir()) == []


def test_a_changed_host_key_is_refused_until_the_old_one_is_removed(steward, repository, key, tmp_path):
    port, known_hosts = free_port(), steward.folder / "known_hosts"
    with serve_ssh(new_key(tmp_path / "first"), f"{key}.pub", port) as address:
        steward.fetch(f"{address}{repository.path}", key.read_text())
    with serve_ssh(new_key(tmp_path / "second"), f"{key}.pub", port) as address:
        url = f"{address}{repository.path}"
        assert f"remove it from {known_hosts}" in steward.refusal(url, key.read_text())
        known_hosts.unlink()
        assert steward.land(url, key.read_text()) == repository.git("rev-parse", "main")


def test_a_key_that_may_only_read_is_named_without_a_push(steward, repository, key, tmp_path):
    gate = tmp_path / "gate"
    gate.write_text(
        'case "$SSH_ORIGINAL_COMMAND" in git-upload-pack*) eval "$SSH_ORIGINAL_COMMAND";;\n'
        '*) echo "ERROR: This key is marked as read only." >&2; exit 1;; esac\n'
    )
    (tmp_path / "authorized").write_text(f'command="sh {gate}" {key.with_suffix(".pub").read_text()}')
    with serve_ssh(new_key(tmp_path / "host"), tmp_path / "authorized") as address:
        url = f"{address}{repository.path}"
        tips = steward.fetch(url, key.read_text())
        with pytest.raises(RunFailed, match=f"can't be pushed to .*read only.*{ADD_CREDENTIAL}"):
            asyncio.run(steward.remote(url, key.read_text()).ensure_writable(tips.base))


def test_a_path_that_is_no_usable_repository_is_named(steward, repository, tmp_path):
    shell(tmp_path, "mkdir plain repository/clone/src; git init -q empty")
    assert "missing does not exist" in steward.refusal(tmp_path / "missing")
    assert "does not appear to be a git repository" in steward.refusal(tmp_path / "plain")
    assert "has no commits" in steward.refusal(tmp_path / "empty")
    assert f"--repo {repository.clone}\n" in steward.refusal(repository.clone / "src")


def test_a_checkouts_files_follow_and_its_owners_changes_are_never_overwritten(steward, repository, tmp_path):
    checkout = tmp_path / "mein Büro" / "it's"
    git(tmp_path, "clone", repository.path, checkout)
    for script, undo in [
        ("echo mine > README.md", "git checkout ."),
        ("echo mine > staged; git add staged", "git reset --hard"),
        ("echo mine > new", "rm new"),
    ]:
        shell(checkout, script)
        before = git(checkout, "status", "--short")
        assert "Commit or stash them" in steward.refusal(checkout, failure=Failure.PUSH_REFUSED)
        assert git(checkout, "status", "--short") == before
        shell(checkout, undo)

    (checkout / "notes").write_text("untracked")
    assert steward.land(checkout.as_uri()) == git(checkout, "rev-parse", "HEAD")
    assert ((checkout / "new").read_text(), git(checkout, "status", "--short")) == ("landed\n", "?? notes")


@pytest.mark.parametrize("ref", [None, "refs/overnight/landing/1"])
def test_a_hooks_refusal_is_passed_on_and_not_taken_for_a_race(steward, repository, ref):
    repository.hook("pre-receive", "echo 'got no ticket number but expected one'; exit 1")
    said = steward.refusal(repository.path, ref=ref, failure=Failure.PUSH_REFUSED)
    assert f"refused a push to {ref or 'refs/heads/main'}" in said
    assert "got no ticket number" in said


def test_a_push_is_a_compare_and_swap(steward, repository):
    old = steward.fetch(repository.path).base
    theirs, remote = repository.push({"theirs": ""}), steward.remote(repository.path)
    for expected in (old, None):
        with pytest.raises(RefMoved):
            asyncio.run(remote.push(steward.mirror.folder, "refs/heads/main", expected=expected, commit=old))
    assert repository.git("rev-parse", "main") == theirs


@pytest.mark.parametrize("branch", ["trunk", "release/1.x", "größe/主", "it's=$(odd)#", "origin/main"])
def test_any_default_branch_is_found_beside_a_tag_of_the_same_name(steward, tmp_path, branch):
    repository = Repository(tmp_path / "repository", branch=branch)
    repository.git("tag", branch, repository.push({"other": ""}, branch="main"))
    steward.land(repository.path)
    assert (repository.subjects(), repository.files()) == (["Begin", "Land"], ["README.md", "new"])
    assert steward.fetch(repository.path, base="main").base == repository.git("rev-parse", "refs/heads/main")


@pytest.mark.parametrize("head", ["git update-ref --no-deref HEAD dev", "git symbolic-ref HEAD refs/heads/unborn"])
def test_with_head_detached_or_unborn_the_base_is_the_obvious_branch_or_is_asked_for(steward, tmp_path, head):
    repository = Repository(tmp_path / "repository", branch="dev")
    shell(repository.path, f"git branch overnight-pay-1 dev; {head}")
    assert steward.fetch(repository.path).base_branch == "dev"
    repository.git("branch", "next", "dev")
    assert "no default branch. It has: dev, next" in steward.refusal(repository.path)
    repository.git("branch", "master", "dev")
    assert steward.fetch(repository.path).base_branch == "master"


def test_a_base_that_is_missing_or_cannot_be_stored_is_named(steward, repository):
    repository.git("tag", "v1", "main")
    with pytest.raises(RunFailed, match=r"has no branch v1\. It has: main\. .*--base"):
        steward.fetch(repository.path, base="v1")
    repository.git("branch", "--move", "main", os.fsdecode(b"caf\xe9"))
    assert "Rename it" in steward.refusal(repository.path)


def test_branches_and_tags_may_turn_into_folders(steward, repository):
    shell(repository.path, "git branch a main; git tag v main")
    first = steward.fetch(repository.path, base="a").base
    shell(repository.path, "git branch -D a; git tag -d v; git branch a/b main; git tag v/1 main")
    assert steward.fetch(repository.path, base="a/b").base == first
    assert git(steward.mirror.folder, "tag") == "v/1"


def test_a_shallow_repository_stays_whole(steward, repository, tmp_path):
    repository.push({"second": ""})
    git(tmp_path, "clone", "--depth=1", repository.path.as_uri(), "shallow")
    steward.land(tmp_path / "shallow")
    assert shell(tmp_path / "shallow", "git fsck; git log --format=%s") == "Land\nA teammate's change"


def test_sha_256_works_over_https(steward, tmp_path, authority):
    repository = Repository(tmp_path / "repository", init=["--object-format=sha256"])
    with serve_https(repository.path.parent, authority, writers=[""]) as server:
        commit = steward.land(f"{server.url}/remote.git")
    assert (len(commit), repository.git("rev-parse", "main")) == (64, commit)


def test_a_partial_clone_is_named(steward, repository, tmp_path):
    repository.push({"README.md": "Changed.\n"})
    repository.git("config", "uploadpack.allowFilter", "true")
    git(tmp_path, "clone", "--filter=blob:none", repository.path.as_uri(), "partial")
    git(tmp_path / "partial", "remote", "set-url", "origin", tmp_path / "gone")
    assert "partial clone" in steward.refusal(tmp_path / "partial")
