"""A project's repository across the network, or elsewhere on this machine."""

import re
import shlex
import tempfile
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

from overnight_contract.protocol import Failure, GitCredential
from overnight_contract.repository import Repository
from overnight_host.errors import RunFailed
from overnight_host.git.command import Finished, git

_ADD_CREDENTIAL = (
    "Give Overnight a token or an ssh private key that may read and write it: `overnight credential add git`."
)
_CHECK_ADDRESS = "Check the address, and change it with `overnight project update KEY --repo URL`."
# What git and ssh say when trying again will not help, each with the fix.
_LASTING = {
    r"ssh: (command )?not found|cannot run ssh": "Install an ssh client (openssh-client) on the host.",
    r"IDENTIFICATION HAS CHANGED": "Its host key has changed. If you expected that, remove it from {known_hosts}.",
    r"Load key .*: (invalid format|error in libcrypto)|passphrase": "The ssh key must be whole, with no passphrase.",
    r"Authentication failed|could not read (Username|Password)|Permission denied \(|error: 40[13]": _ADD_CREDENTIAL,
    r"Permission to .* denied|not allowed to push|read.only|access denied": _ADD_CREDENTIAL,
    r"certificate": "If its certificate comes from your own authority, name that in GIT_SSL_CAINFO for the host.",
    r"dubious ownership": "It belongs to another user. Run Overnight as that user, or use a clone of your own.",
    r"not found|not appear to be a git repository|is this a git repository|not a git repository": _CHECK_ADDRESS,
}
_RACED = re.compile(
    r"stale info|fetch first|non-fast-forward|but expected|incorrect old value|reference already exists"
)
_DIRTY_CHECKOUT = re.compile(r"Working directory has (un)?staged changes|Could not update working tree")
_USUAL_DEFAULTS = ("main", "master", "trunk")


class RefMoved(Exception):
    """The compare-and-swap found something else there."""


@dataclass(frozen=True)
class Survey:
    refs: dict[str, str]
    default_ref: str | None

    @property
    def branches(self) -> list[str]:
        return [ref.removeprefix("refs/heads/") for ref in self.refs if ref.startswith("refs/heads/")]

    def base_branch(self, wanted: str | None) -> str:
        branches = self.branches
        if not branches:
            raise RunFailed(Failure.REPOSITORY_UNUSABLE, "The repository has no commits. Push a first one to it.")
        if wanted is None and self.default_ref in self.refs:
            return str(self.default_ref).removeprefix("refs/heads/")
        if wanted is None:
            # HEAD is detached, or names a branch that was never pushed.
            theirs = [name for name in branches if not name.startswith("overnight-")]
            likely = theirs if len(theirs) == 1 else [name for name in theirs if name in _USUAL_DEFAULTS]
            if len(likely) == 1:
                return likely[0]
        if wanted in branches:
            return str(wanted)
        problem = f"has no branch {wanted}" if wanted else "has no default branch"
        raise RunFailed(
            Failure.REPOSITORY_UNUSABLE,
            f"The repository {problem}. It has: {', '.join(branches[:10])}."
            " Name one as the ticket's baseRef, or with `overnight project update KEY --base BRANCH`.",
        )


class Remote:
    def __init__(self, url: str, credential: Callable[[], Awaitable[GitCredential | None]], folder: Path) -> None:
        """`folder` is the steward's own, and keeps the ssh host keys that it has seen."""
        self.url = url
        self._transport = Repository.parse(url).transport
        self._credential = credential
        self._folder = folder

    async def survey(self) -> Survey:
        listing = await self._git(self._folder, "ls-remote", "--symref", "--", self.url)
        refs, default_ref = {}, None
        for line in self._succeeded(listing).text.split("\n"):
            target, _, name = line.partition("\t")
            if not target.startswith("ref: "):
                refs[name] = target
            elif name == "HEAD":
                default_ref = target.removeprefix("ref: ")
        return Survey(refs, default_ref)

    async def fetch(self, into: Path, refspecs: list[str]) -> None:
        options = ("--quiet", "--prune", "--no-tags", "--update-shallow", "--no-recurse-submodules")
        self._succeeded(await self._git(into, "fetch", *options, "--", self.url, *refspecs))

    async def push(self, source: Path, ref: str, *, expected: str | None, commit: str | None) -> None:
        """Set a ref, or delete it, if it is still as expected."""
        options = ["--porcelain", f"--force-with-lease={ref}:{expected or ''}"]
        if self._transport == "local":
            # A person's own checkout: bring its files along if they are clean, and otherwise refuse.
            options.append("--receive-pack=git -c receive.denyCurrentBranch=updateInstead receive-pack")
        # Stopping a push halfway could leave locks in the repository.
        pushed = await self._git(source, "push", *options, "--", self.url, f"{commit or ''}:{ref}", patience_s=5)
        rejection = next((line for line in pushed.text.split("\n") if line.startswith("!")), None)
        if rejection is None or "remote failure" in rejection:
            self._succeeded(pushed)
        elif _RACED.search(rejection + pushed.stderr):
            raise RefMoved
        elif _DIRTY_CHECKOUT.search(rejection):
            message = f"{self.url} has {ref} checked out, with changes that are not committed. Commit or stash them."
            raise RunFailed(Failure.PUSH_REFUSED, message)
        else:
            message = f"The repository refused a push to {ref}. Let Overnight push there."
            raise RunFailed(Failure.PUSH_REFUSED, message, f"{rejection.rpartition(chr(9))[2]}\n{pushed.stderr}")

    def _succeeded(self, finished: Finished) -> Finished:
        if finished.code == 0:
            return finished
        said = " ".join(finished.stderr.split("\n\n")[0].split())
        for pattern, fix in _LASTING.items():
            if re.search(pattern, finished.stderr, re.IGNORECASE):
                advice = fix.format(known_hosts=self._folder / "known_hosts")
                raise RunFailed(Failure.REPOSITORY_UNUSABLE, f"{self.url} can't be used ({said}). {advice}")
        raise RunFailed(Failure.REPOSITORY_UNREACHABLE, f"{self.url} can't be reached ({said}). {_CHECK_ADDRESS}")

    async def _git(self, folder: Path, *args: str, patience_s: float = 0) -> Finished:
        credential = None if self._transport == "local" else await self._credential()
        with tempfile.TemporaryDirectory(dir=self._folder / "scratch") as scratch:
            env = self._over_ssh(credential, Path(scratch)) if self._transport == "ssh" else self._over_http(credential)
            finished = await git(folder, *args, env=env, check=False, patience_s=patience_s)
        if credential:
            return Finished(finished.code, finished.stdout, finished.stderr.replace(credential.secret, "[redacted]"))
        return finished

    def _over_http(self, credential: GitCredential | None) -> dict[str, str]:
        if credential is None:
            return {}
        parts = urlsplit(self.url)
        # The helper is for this host alone, so a redirect elsewhere gets nothing.
        return {
            "GIT_CONFIG_COUNT": "1",
            "GIT_CONFIG_KEY_0": f"credential.{parts.scheme}://{parts.netloc.rpartition('@')[2]}.helper",
            "GIT_CONFIG_VALUE_0": '!f() { printf "username=%s\\npassword=%s\\n" "$GIT_USER" "$GIT_SECRET"; }; f',
            "GIT_USER": parts.username or credential.username,
            "GIT_SECRET": credential.secret,
        }

    def _over_ssh(self, credential: GitCredential | None, scratch: Path) -> dict[str, str]:
        key = scratch / "key"
        key.touch(0o600)
        key.write_text(f"{credential.secret}\n" if credential else "")
        options = {
            "IdentityFile": _ssh_path(key) if credential else "none",
            "IdentitiesOnly": "yes",
            "IdentityAgent": "none",
            "BatchMode": "yes",
            "ConnectTimeout": "20",
            "ServerAliveInterval": "30",
            "LogLevel": "ERROR",
            "StrictHostKeyChecking": "accept-new",
            "UserKnownHostsFile": _ssh_path(self._folder / "known_hosts"),
        }
        command = ["ssh", "-F", "/dev/null", *(f"-o{name}={value}" for name, value in options.items())]
        return {"GIT_SSH_COMMAND": shlex.join(command), "GIT_SSH_VARIANT": "ssh"}


def _ssh_path(path: Path) -> str:
    return '"' + str(path).replace("%", "%%").replace('"', '\\"') + '"'
