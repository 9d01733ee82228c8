"""A fresh checkout in a fresh sandbox. Once it is open, the steward touches it only from inside."""

import asyncio
import os
import shutil
import tempfile
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from pathlib import Path

from overnight_contract.protocol import Failure
from overnight_host import inside
from overnight_host.children import Child, chunks, spawn
from overnight_host.egress import LOOPBACK_NAMES, Egress
from overnight_host.errors import RunFailed
from overnight_host.folders import remove_tree
from overnight_host.git.command import AUTHOR_EMAIL, AUTHOR_NAME, GitError, git
from overnight_host.git.mirror import Mirror, Tips
from overnight_host.sandboxes.base import PYTHON, Isolation, Mount, search_path

MAX_BUNDLE_BYTES = 200_000_000
_COLLECT_TIMEOUT_S = 600
_CA_BUNDLES = ("/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt")
# Each of these programs would otherwise trust only its own list, and not a company's authority.
_CA_VARIABLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "PIP_CERT", "NODE_EXTRA_CA_CERTS")


class Workspace:
    def __init__(
        self, folder: Path, isolation: Isolation, egress: Egress, mirror: Mirror, env: Mapping[str, str]
    ) -> None:
        self.folder = folder
        self.egress = egress
        self.place = isolation.place
        self._isolation = isolation
        self._mirror = mirror
        self._env = env
        self._checkout, self._home, self._tmp = (self.new_mount(name) for name in ("workspace", "home", "tmp"))
        self._objects = Mount(mirror.objects, "objects")

    def new_mount(self, name: str) -> Mount:
        (self.folder / name).mkdir()
        return Mount(self.folder / name, name, writable=True)

    @property
    def proxy_url(self) -> str:
        return f"http://127.0.0.1:{self.egress.port}"

    def run(
        self,
        argv: Sequence[str],
        *,
        env: Mapping[str, str] | None = None,
        mounts: Sequence[Mount] = (),
        stdin: bytes = b"",
        merge_stderr: bool = False,
    ) -> AbstractAsyncContextManager[Child]:
        """Each command sees the files that earlier ones left. Its processes all end with it."""
        every_mount = [self._checkout, self._home, self._tmp, self._objects, *mounts]
        launch = self._isolation.confine(self.folder, argv, {**self._environment(), **(env or {})}, every_mount)
        return spawn(launch, stdin=stdin, merge_stderr=merge_stderr)

    def shell(self, command: str) -> AbstractAsyncContextManager[Child]:
        shell = shutil.which("bash", path=os.pathsep.join(search_path(self._isolation.tools))) or "/bin/sh"
        return self.run([shell, "-c", command], merge_stderr=True)

    async def mark_setup(self) -> None:
        await self._collect("mark")

    async def take_work(self, start: str) -> str:
        """Bring what the session left into the mirror, as a commit that nothing refers to."""
        try:
            return await self._mirror.take_bundle(await self._collect("bundle", start))
        except (GitError, IndexError) as error:
            raise _unusable(str(error)) from None

    async def _collect(self, *args: str) -> Path:
        scripts, saved = Mount(inside.FOLDER, "inside"), self.folder / "collected"
        argv = [str(PYTHON), "-IS", f"{self.place(scripts)}/collect.py", *args]
        try:
            async with asyncio.timeout(_COLLECT_TIMEOUT_S), self.run(argv, mounts=[scripts]) as child:
                complaint = asyncio.create_task(last_words(child.stderr))
                with saved.open("wb") as file:
                    async for chunk in chunks(child.stdout):
                        file.write(chunk)
                        if file.tell() > MAX_BUNDLE_BYTES:
                            raise _unusable(f"they are larger than {MAX_BUNDLE_BYTES:,} bytes.")
                if await child.wait():
                    raise _unusable(await complaint)
        except TimeoutError:
            raise _unusable("that took too long.") from None
        return saved

    async def check_out(self, tips: Tips, commit: str, branch: str) -> None:
        checkout = self._checkout.source
        await self._mirror.check_out(checkout, commit, branch, {f"refs/remotes/origin/{tips.base_branch}": tips.base})
        await git(checkout, "symbolic-ref", "refs/remotes/origin/HEAD", f"refs/remotes/origin/{tips.base_branch}")
        with (checkout / ".git/config").open("a") as config:
            config.write(f"[user]\n\tname = {AUTHOR_NAME}\n\temail = {AUTHOR_EMAIL}\n[gc]\n\tauto = 0\n")
        (checkout / ".git/objects/info/alternates").write_bytes(os.fsencode(self.place(self._objects)) + b"\n")

    def _environment(self) -> dict[str, str]:
        home = self.place(self._home)
        # A loopback name means the sandbox itself, unless the project allows it: then it means the host.
        allowed = {pattern.partition(":")[0] for pattern in self.egress.allowed_hosts}
        direct = ",".join(
            [*(name for name in LOOPBACK_NAMES if name not in allowed), "::1", f"127.0.0.1:{self.egress.port}"]
        )
        network = {"http_proxy": self.proxy_url, "https_proxy": self.proxy_url, "no_proxy": direct}
        authorities = next((path for path in _CA_BUNDLES if os.path.exists(path)), None)
        return {
            "HOME": home,
            "TMPDIR": self.place(self._tmp),
            "PATH": os.pathsep.join([f"{home}/.local/bin", *search_path(self._isolation.tools)]),
            "LANG": "C.UTF-8",
            "TERM": "dumb",
            "CI": "true",
            **network,
            **{name.upper(): value for name, value in network.items()},
            **(dict.fromkeys(_CA_VARIABLES, authorities) if authorities else {}),
            **self._env,
        }


@asynccontextmanager
async def open_workspace(
    parent: Path,
    isolation: Isolation,
    egress: Egress,
    mirror: Mirror,
    *,
    tips: Tips,
    commit: str,
    branch: str,
    env: Mapping[str, str],
) -> AsyncIterator[Workspace]:
    folder = Path(tempfile.mkdtemp(dir=parent))
    try:
        workspace = Workspace(folder, isolation, egress, mirror, env)
        await workspace.check_out(tips, commit, branch)
        async with isolation.connect(folder, egress):
            yield workspace
    finally:
        await egress.close()
        await asyncio.to_thread(remove_tree, folder)


async def last_words(stream: asyncio.StreamReader) -> str:
    tail = b""
    async for chunk in chunks(stream):
        tail = (tail + chunk)[-4_000:]
    return tail.decode(errors="replace").strip()


def _unusable(why: str) -> RunFailed:
    return RunFailed(Failure.WORKSPACE_UNUSABLE, f"The workspace's changes could not be collected: {why}")
