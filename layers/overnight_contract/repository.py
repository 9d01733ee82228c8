"""Repository addresses and branch names, as git understands them."""

import re
from dataclasses import dataclass
from typing import Annotated, Literal
from urllib.parse import unquote, urlsplit

from pydantic import AfterValidator, StringConstraints

from overnight_contract.text import has_control_characters

_SCP_STYLE = re.compile(r"(?:[\w.][\w.+-]*@)?(?P<host>\w[\w.-]*):(?P<path>[^:].*)")
_NOT_IN_A_BRANCH = re.compile(r"[\x00-\x20\x7f~^:?*\[\\]|\.\.|@\{|//|^[-/.]|/\.|[/.]$|\.lock(/|$)|^@$|^HEAD$")
_TOKEN_AS_USER = re.compile(r"glpat-.*|.{30,}")
_MAX_BRANCH_CHARS = 250
_FORMS = "use https://host/path, ssh://user@host/path, user@host:path or an absolute path"


@dataclass(frozen=True)
class Repository:
    transport: Literal["http", "ssh", "local"]
    host: str
    path: str
    port: int | None = None

    @classmethod
    def parse(cls, url: str) -> "Repository":
        if has_control_characters(url):
            raise ValueError("must not contain control characters")
        if url.startswith("/"):
            return cls("local", "", url)
        if "://" not in url:
            if scp := _SCP_STYLE.fullmatch(url):
                return cls("ssh", scp["host"].lower(), scp["path"])
            raise ValueError(f"is not a repository address; {_FORMS}")
        parts = urlsplit(url)
        if url.startswith("file:///"):
            return cls("local", "", unquote(parts.path))
        if not url.startswith(("https://", "http://", "ssh://")) or not parts.hostname:
            raise ValueError(f"is not a repository address; {_FORMS}")
        # ssh would take a dash for an option, and dots would lead out of what a credential is for.
        if "-" in (parts.netloc[0], parts.hostname[0]) or ".." in unquote(parts.path).split("/"):
            raise ValueError(f"is not a repository address; {_FORMS}")
        if parts.password or (parts.scheme != "ssh" and (parts.query or _TOKEN_AS_USER.match(parts.username or ""))):
            raise ValueError("must not hold a password or token; give that to `overnight credential add git`")
        return cls("ssh" if parts.scheme == "ssh" else "http", parts.hostname, parts.path, parts.port)

    @property
    def name(self) -> str:
        """The same for every way to address the repository: github.com/example/billing."""
        path = self.path.strip("/").removesuffix(".git").rstrip("/")
        return f"{self.host}/{path}"


def repository_name(reference: str) -> str:
    """The name of a repository that is given by address or already by name."""
    try:
        return Repository.parse(reference).name
    except ValueError:
        host, _, path = reference.partition("/")
        return Repository("http", host.lower(), path).name


def _address(url: str) -> str:
    Repository.parse(url)
    return url


def is_branch_name(name: str) -> bool:
    """Whether BranchName would take this name as it is. Git itself allows a few more."""
    if has_control_characters(name) or name != name.strip() or name.startswith("refs/heads/"):
        return False
    return 0 < len(name) <= _MAX_BRANCH_CHARS and not _NOT_IN_A_BRANCH.search(name)


def _branch(name: str) -> str:
    name = name.removeprefix("refs/heads/")
    if not is_branch_name(name):
        raise ValueError("is not a valid branch name")
    return name


RepositoryUrl = Annotated[str, StringConstraints(strip_whitespace=True, max_length=1_000), AfterValidator(_address)]
BranchName = Annotated[
    str, StringConstraints(strip_whitespace=True, max_length=_MAX_BRANCH_CHARS), AfterValidator(_branch)
]
CommitId = Annotated[str, StringConstraints(pattern=r"^([0-9a-f]{40}|[0-9a-f]{64})$")]
