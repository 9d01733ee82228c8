"""A project's repository across the network, or elsewhere on this machine."""

import asyncio
import base64
import os
import re
import shlex
import tempfile
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote, urlsplit

from overnight_contract.addresses import PrivateAddress, vetted_address
from overnight_contract.protocol import Failure, GitCredential
from overnight_contract.repository import Repository, is_branch_name
from overnight_contract.text import shorten
from overnight_host.errors import RunFailed
from overnight_host.git.command import Finished, git, object_format

_ADD_CREDENTIAL = (
    "Give Overnight a token or an ssh private key that may read and write it: `overnight credential add git`."
)
_CHECK_ADDRESS = "Check the address that was given as --repo."
_WHOLE_KEY = "The ssh key must be whole, with no passphrase. Add it again with `overnight credential add git < FILE`."
# What git and ssh say when trying again will not help, each with the fix.
_LASTING = {
    r"ssh: (command )?not found|cannot run ssh": "Install an ssh client (openssh-client) on the host.",
    r"IDENTIFICATION HAS CHANGED": "Its host key has changed. If you expected that, remove it from {known_hosts}.",
    r"Load key .*: (invalid format|error in libcrypto)": _WHOLE_KEY,
    r"Authentication failed|could not read (Username|Password)|Permission denied \(|error: 40[13]": _ADD_CREDENTIAL,
    r"Permission to .* denied|not allowed to push|read.only|access denied": _ADD_CREDENTIAL,
    r"certificate": "If its certificate comes from your own authority, name that in GIT_SSL_CAINFO for the host.",
    r"dubious ownership": "It belongs to another user. Run Overnight as that user, or use a clone of your own.",
    r"promisor remote|lazy fetching": "It is a partial clone. Use a full clone, or the address that it came from.",
    r"repository.* not found|error: 404": f"{_CHECK_ADDRESS} If it is private: {_ADD_CREDENTIAL}",
    r"not found|not appear to be a git repository|is this a git repository|not a git repository": _CHECK_ADDRESS,
}
_RACED = re.compile(
    r"stale info|fetch first|non-fast-forward|but expected|incorrect old value|reference already exists"
)
_DIRTY_CHECKOUT = re.compile(r"Working directory has (un)?staged changes|Could not update working tree")
_USUAL_DEFAULTS = ("main", "master", "trunk")
_PROBE_REF = "refs/heads/overnight-probe"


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
        name = self._choose(wanted)
        if not is_branch_name(name):
            message = f"Overnight can't use a branch named {name!r}. Rename it, or name another with --base."
            raise RunFailed(Failure.REPOSITORY_UNUSABLE, message)
        return name

    def _choose(self, wanted: str | None) -> str:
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
            " Name one as the ticket's baseRef, or with --base: `overnight project update KEY --base BRANCH`.",
        )


class Remote:
    def __init__(
        self,
        url: str,
        credential: Callable[[], Awaitable[GitCredential | None]],
        folder: Path,
        private_hosts: Sequence[str],
    ) -> None:
        """`folder` is the steward's own, and keeps the ssh host keys that it has seen."""
        self.url = url
        address = Repository.parse(url)
        self._transport, self._path = address.transport, Path(address.path)
        # Given a user in the address, git would first try an empty password, which can lock the account.
        self._target = re.sub(r"^(https?://)[^/]*@", r"\1", url)
        self._credential = credential
        self._folder = folder
        self._private_hosts = private_hosts

    async def survey(self) -> Survey:
        listing = await self._git(self._folder, "ls-remote", "--symref", "--", self._target)
        if listing.code and self._transport == "local":
            self._explain_path()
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
        self._succeeded(await self._git(into, "fetch", *options, "--", self._target, *refspecs))

    async def ensure_writable(self, any_commit: str) -> None:
        """Ask to push, and send nothing. What a hook or a branch's protection would say, only a real push shows."""
        if self._transport == "local":
            stores = (self._path / "objects", self._path / ".git/objects")
            if any(store.is_dir() and not os.access(store, os.W_OK) for store in stores):
                message = f"{self.url} is read-only. Let the user that runs Overnight write it."
                raise RunFailed(Failure.REPOSITORY_UNUSABLE, message)
            return
        with tempfile.TemporaryDirectory(dir=self._folder / "scratch") as scratch:
            await git(Path(scratch), "init", "--quiet", "--bare", "--template=", object_format(any_commit))
            options = ("--dry-run", "--porcelain")
            asked = await self._git(Path(scratch), "push", *options, "--", self._target, f":{_PROBE_REF}")
        # A verdict on the ref, whichever it is, means that we were let in.
        if _PROBE_REF not in asked.text:
            self._succeeded(asked, "pushed to")

    async def push(self, source: Path, ref: str, *, expected: str | None, commit: str | None) -> None:
        """Set a ref, or delete it, if it is still as expected."""
        options = ["--porcelain", f"--force-with-lease={ref}:{expected or ''}"]
        if self._transport == "local":
            # A person's own checkout: bring its files along if they are clean, and otherwise refuse.
            options.append("--receive-pack=git -c receive.denyCurrentBranch=updateInstead receive-pack")
        # Stopping a push halfway could leave locks in the repository.
        pushed = await self._git(source, "push", *options, "--", self._target, f"{commit or ''}:{ref}", patience_s=5)
        # The reason alone, since a ref's name can hold any words.
        rejection = next((line.rpartition("\t")[2] for line in pushed.text.split("\n") if line.startswith("!")), None)
        if rejection is None or "remote failure" in rejection:
            self._succeeded(pushed, "pushed to")
        elif "hook declined" not in rejection and _RACED.search(rejection + pushed.stderr.replace(ref, "")):
            raise RefMoved
        elif _DIRTY_CHECKOUT.search(rejection):
            message = f"{self.url} has {ref} checked out, with changes that are not committed. Commit or stash them."
            raise RunFailed(Failure.PUSH_REFUSED, message, pushed.stderr)
        else:
            message = f"The repository refused a push to {ref}. Let Overnight push there."
            raise RunFailed(Failure.PUSH_REFUSED, message, f"{rejection}\n{pushed.stderr}")

    def _explain_path(self) -> None:
        if not os.path.exists(self._path):
            raise RunFailed(Failure.REPOSITORY_UNUSABLE, f"{self.url} does not exist. {_CHECK_ADDRESS}")
        top = next((folder for folder in (self._path, *self._path.parents) if os.path.exists(folder / ".git")), None)
        if top and top != self._path:
            message = f"{self.url} is a folder inside a repository. Give all of it: --repo {shlex.quote(str(top))}"
            raise RunFailed(Failure.REPOSITORY_UNUSABLE, message)

    def _succeeded(self, finished: Finished, action: str = "used") -> Finished:
        if finished.code == 0:
            return finished
        said = shorten(" ".join(finished.stderr.split("\n\n")[0].replace("@@", "").split()), 1_000)
        # A repository may well be named certificates, or read-only.
        words = re.sub(r"'(\w+://|/)[^']*'", "''", finished.stderr)
        for pattern, fix in _LASTING.items():
            if re.search(pattern, words, re.IGNORECASE):
                advice = fix.format(known_hosts=self._folder / "known_hosts")
                raise RunFailed(Failure.REPOSITORY_UNUSABLE, f"{self.url} can't be {action} ({said}). {advice}")
        raise RunFailed(Failure.REPOSITORY_UNREACHABLE, f"{self.url} can't be reached ({said}). {_CHECK_ADDRESS}")

    async def _git(self, folder: Path, *args: str, patience_s: float = 0) -> Finished:
        address = None if self._transport == "local" else await self._vetted_address()
        credential = None if self._transport == "local" else await self._credential()
        with tempfile.TemporaryDirectory(dir=self._folder / "scratch") as scratch:
            if self._transport == "ssh":
                env = self._over_ssh(credential, address, Path(scratch))
            else:
                env = self._over_http(credential, address)
            finished = await git(folder, *args, env=env, check=False, patience_s=patience_s)
        if credential:
            return Finished(finished.code, finished.stdout, finished.stderr.replace(credential.secret, "[redacted]"))
        return finished

    @property
    def _endpoint(self) -> tuple[str, int]:
        repository = Repository.parse(self.url)
        usual_port = 22 if self._transport == "ssh" else 443 if self.url.startswith("https:") else 80
        return repository.host, repository.port or usual_port

    async def _vetted_address(self) -> str | None:
        try:
            return await asyncio.to_thread(vetted_address, self._private_hosts, *self._endpoint)
        except PrivateAddress as error:
            raise RunFailed(Failure.REPOSITORY_UNUSABLE, str(error)) from None
        except OSError as error:
            raise RunFailed(
                Failure.REPOSITORY_UNREACHABLE, f"{self.url} can't be reached ({error}). {_CHECK_ADDRESS}"
            ) from None

    def _over_http(self, credential: GitCredential | None, address: str | None) -> dict[str, str]:
        parts, config, env = urlsplit(self.url), {}, {}
        if credential:
            # The helper is for this host alone, so a redirect elsewhere gets nothing.
            helper = '!f() { printf "username=%s\\npassword=%s\\n" "$GIT_USER" "$GIT_SECRET"; }; f'
            config[f"credential.{parts.scheme}://{parts.netloc.rpartition('@')[2]}.helper"] = helper
            env = {"GIT_USER": unquote(parts.username or "") or credential.username, "GIT_SECRET": credential.secret}
        if address:
            host, port = self._endpoint
            config["http.curloptResolve"] = f"{host}:{port}:" + (f"[{address}]" if ":" in address else address)
            config["http.followRedirects"] = "false"
        for index, (name, value) in enumerate(config.items()):
            env |= {f"GIT_CONFIG_KEY_{index}": name, f"GIT_CONFIG_VALUE_{index}": value}
        return env | {"GIT_CONFIG_COUNT": str(len(config))}

    def _over_ssh(self, credential: GitCredential | None, address: str | None, scratch: Path) -> dict[str, str]:
        # ssh would pass over such a key in silence, and the server's refusal would get the blame.
        if credential and _has_passphrase(credential.secret):
            raise RunFailed(Failure.REPOSITORY_UNUSABLE, f"The key for {self.url} has a passphrase. {_WHOLE_KEY}")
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
        if address:
            options |= {"HostName": address, "HostKeyAlias": self._endpoint[0]}
        command = ["ssh", "-F", "/dev/null", *(f"-o{name}={value}" for name, value in options.items())]
        return {"GIT_SSH_COMMAND": shlex.join(command), "GIT_SSH_VARIANT": "ssh"}


def _has_passphrase(key: str) -> bool:
    header, _, body = key.partition("\n")
    if "OPENSSH" not in header:
        return "ENCRYPTED" in header or "Proc-Type: 4,ENCRYPTED" in body
    with suppress(ValueError):
        return b"bcrypt" in base64.b64decode(body[:64])  # the key derivation, which is named near the start
    return False


def _ssh_path(path: Path) -> str:
    return '"' + str(path).replace("%", "%%").replace('"', '\\"') + '"'
