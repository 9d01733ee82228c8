import subprocess
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import TypeAdapter, ValidationError

from overnight_contract.repository import BranchName, Repository, RepositoryUrl, is_branch_name, repository_name

ADDRESS = TypeAdapter(RepositoryUrl).validate_python
BRANCH = TypeAdapter(BranchName).validate_python


@pytest.mark.parametrize(
    ("url", "parsed"),
    [
        ("https://me@Git.example.com:8443/a/b.git", Repository("http", "git.example.com", "/a/b.git", 8443)),
        ("ssh://git@[::1]:2222/a", Repository("ssh", "::1", "/a", 2222)),
        ("git@example.com:a/b.git", Repository("ssh", "example.com", "a/b.git")),
        ("/srv/私の\u3000仕事: 1", Repository("local", "", "/srv/私の\u3000仕事: 1")),
        ("file:///srv/my%20work", Repository("local", "", "/srv/my work")),
    ],
)
def test_addresses(url, parsed):
    assert Repository.parse(ADDRESS(url)) == parsed


@pytest.mark.parametrize(
    "url",
    [
        *("", "relative/path", "-x:path", "ext::program", "git://example.com/a", "HTTPS://example.com/a", "/a\nb"),
        *("file://", "file://host/a", "https:///a", "https://example.com:port/a", "ssh://-x/a", "ssh://git@-x/a"),
        *("https://example.com/ours/../theirs", "https://example.com/ours/%2e%2e/theirs"),
    ],
)
def test_what_is_no_address_is_refused(url):
    with pytest.raises(ValidationError):
        ADDRESS(url)


@pytest.mark.parametrize(
    "rest", ["me:SECRET@host/a", f"SECRET{'x' * 34}@host/a", "glpat-SECRET@host/a", "h/a?t=SECRET"]
)
def test_a_secret_in_an_address_is_refused_and_not_repeated(rest):
    with pytest.raises(ValueError, match="overnight credential add git") as raised:
        Repository.parse(f"https://{rest}")
    assert "SECRET" not in str(raised.value)


def test_every_address_of_a_repository_has_one_name():
    forms = ["https://Host.io/a/b.git/", "ssh://git@host.io:22/a/b", "git@host.io:a/b.git", "HOST.io/a/b"]
    assert {repository_name(form) for form in forms} == {"host.io/a/b"}


@given(st.sampled_from(["", "https://", "ssh://", "file://"]), st.text("a-.:/@[]%?#1 ", max_size=12))
def test_no_accepted_address_can_be_taken_for_an_option(scheme, rest):
    with suppress(ValidationError):
        url = ADDRESS(scheme + rest)
        parsed = Repository.parse(url)
        assert "-" not in (url[0], parsed.host[:1])
        assert parsed.host or parsed.path.startswith("/")


@given(st.lists(st.sampled_from([*"aé/.-@{*\\ ~=#", ".lock", "HEAD"]), max_size=5).map("".join))
def test_branch_names_are_those_that_git_takes(name):
    valid = subprocess.run(["git", "check-ref-format", f"refs/heads/{name}"], check=False).returncode == 0
    assert is_branch_name(name) == (valid and name not in ("@", "HEAD") and not name.startswith("-"))


def test_a_branch_may_be_given_as_a_ref():
    assert BRANCH(" refs/heads/release/1.x ") == "release/1.x"
