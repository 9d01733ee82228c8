"""The steward's own copy of a project's repository. Every fact about a change is worked out here."""

import asyncio
import hashlib
import os
import shutil
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from overnight_contract.protocol import Failure
from overnight_host.errors import RunFailed
from overnight_host.git.command import git
from overnight_host.git.remote import Remote, Survey

_SHA256_LENGTH = 64


@dataclass(frozen=True)
class Tips:
    base_branch: str
    base: str
    head: str | None  # None: the ticket's branch is not on the remote


@dataclass(frozen=True)
class Merged:
    tree: str  # with conflict markers, where there are conflicts
    conflicts: list[str]


class Mirror:
    def __init__(self, folder: Path, scratch: Path) -> None:
        self.folder = folder
        self.objects = folder / "objects"
        self._scratch = scratch
        self._fetching = asyncio.Lock()

    async def fetch(self, remote: Remote, base_branch: str | None, branch: str | None, also: str | None = None) -> Tips:
        async with self._fetching:
            survey = await remote.survey()
            base_branch = survey.base_branch(base_branch)
            await self._create(survey)
            base_ref, branch_ref = f"refs/heads/{base_branch}", f"refs/heads/{branch}"
            # Copies are named by hash: over time a remote can have both `a` and `a/b`, which one folder can't.
            copies = {
                ref: f"refs/copies/{hashlib.sha256(os.fsencode(ref)).hexdigest()}"
                for ref in (base_ref, branch and branch_ref, also)
                if ref and ref in survey.refs
            }
            await remote.fetch(self.folder, ["+refs/tags/*:refs/tags/*", *(f"+{a}:{b}" for a, b in copies.items())])
            head = await self.resolve(copies[branch_ref]) if branch_ref in copies else None
            return Tips(base_branch, await self.resolve(copies[base_ref]), head)

    async def resolve(self, name: str) -> str:
        return (await git(self.folder, "rev-parse", "--verify", name)).text

    async def tree(self, commit: str) -> str:
        return await self.resolve(f"{commit}^{{tree}}")

    async def has(self, commit: str) -> bool:
        return (await git(self.folder, "cat-file", "-e", f"{commit}^{{commit}}", check=False)).code == 0

    async def contains(self, commit: str, ancestor: str) -> bool:
        if not await self.has(ancestor):
            return False
        return (await git(self.folder, "merge-base", "--is-ancestor", ancestor, commit, check=False)).code == 0

    async def differs(self, base: str, commit: str) -> bool:
        return (await git(self.folder, "diff", "--quiet", f"{base}...{commit}", "--", check=False)).code != 0

    async def read(self, commit: str, path: str) -> bytes | None:
        """A regular file's content. A link is no file."""
        entry = (await git(self.folder, "ls-tree", commit, "--", path)).text.split()
        if not entry or not entry[0].startswith("100"):
            return None
        return (await git(self.folder, "cat-file", "blob", entry[2])).stdout

    async def changed_paths(self, before: str, after: str) -> list[str]:
        """With no rename detection, so that both names of a moved file count."""
        options = ("-r", "-z", "--name-only", "--no-renames", "--ignore-submodules=none")
        return (await git(self.folder, "diff-tree", *options, before, after)).names

    async def subjects(self, since: str, tip: str) -> list[str]:
        return (await git(self.folder, "log", "-z", "--reverse", "-n50", "--format=%s", f"{since}..{tip}")).names

    async def commit(self, tree: str, parents: Iterable[str], message: str) -> str:
        options = [part for parent in parents for part in ("-p", parent)]
        return (await git(self.folder, "commit-tree", tree, *options, stdin=f"{message}\n".encode())).text

    async def take_bundle(self, bundle: Path) -> str:
        """Returns the bundle's commit. No ref is made for it."""
        return (await git(self.folder, "bundle", "unbundle", bundle)).text.split()[0]

    async def rebuild(self, tree: str, *, undoing: Iterable[str], back_to: str) -> str:
        """The tree, with some paths as they were. Passing through an index also refuses names like `.git`."""
        undone = set(undoing)
        original = (await git(self.folder, "ls-tree", "-r", "-z", back_to)).names if undone else []
        entries = [f"0 {'0' * len(tree)}\t{path}" for path in undone]
        entries += [entry for entry in original if entry.partition("\t")[2] in undone]
        with tempfile.TemporaryDirectory(dir=self._scratch) as scratch:
            env = {"GIT_INDEX_FILE": f"{scratch}/index"}
            await git(self.folder, "read-tree", tree, env=env)
            await git(self.folder, "update-index", "-z", "--index-info", env=env, stdin=_nul_ended(entries))
            return (await git(self.folder, "write-tree", env=env)).text

    async def merge(self, head: str, base: str) -> Merged:
        with tempfile.TemporaryDirectory(dir=self._scratch) as scratch:
            folder = Path(scratch)
            await self.check_out(folder, head, "merging")
            env = {"GIT_OBJECT_DIRECTORY": str(self.objects)}
            merging = await git(folder, "merge", "--no-commit", "--no-ff", base, env=env, check=False)
            conflicts = (await git(folder, "diff", "--name-only", "--diff-filter=U", "-z", env=env)).names
            if conflicts:
                options = ("--all", "--force", "--pathspec-from-file=-", "--pathspec-file-nul")
                await git(folder, "add", *options, env=env, stdin=_nul_ended(conflicts))
            elif merging.code:
                message = "The base branch can't be merged into the ticket's. Was its history rewritten?"
                raise RunFailed(Failure.REPOSITORY_UNUSABLE, message, merging.stderr)
            return Merged((await git(folder, "write-tree", env=env)).text, conflicts)

    async def check_out(self, folder: Path, commit: str, branch: str, refs: dict[str, str] | None = None) -> None:
        """Make a repository in an empty folder. It borrows this one's objects, so nothing is copied."""
        await git(folder, "init", "--quiet", "--template=", _object_format(commit))
        (folder / ".git/objects/info/alternates").write_bytes(os.fsencode(self.objects) + b"\n")
        if (self.folder / "shallow").exists():
            shutil.copy(self.folder / "shallow", folder / ".git")
        # Builds read their version from tags.
        tags = await git(self.folder, "for-each-ref", "--format=%(objectname) %(refname)", "refs/tags")
        others = "".join(f"{target} {ref}\n" for ref, target in (refs or {}).items())
        (folder / ".git/packed-refs").write_bytes(tags.stdout + os.fsencode(others))
        await git(folder, "checkout", "--quiet", "-B", branch, commit)

    async def _create(self, survey: Survey) -> None:
        if self.folder.exists():
            return
        with tempfile.TemporaryDirectory(dir=self._scratch) as scratch:
            any_commit = survey.refs[f"refs/heads/{survey.branches[0]}"]
            await git(Path(scratch), "init", "--quiet", "--bare", "--template=", _object_format(any_commit), "new")
            Path(scratch, "new").rename(self.folder)


def _object_format(commit: str) -> str:
    return "--object-format=" + ("sha256" if len(commit) == _SHA256_LENGTH else "sha1")


def _nul_ended(names: Iterable[str]) -> bytes:
    return b"".join(os.fsencode(name) + b"\0" for name in names)
