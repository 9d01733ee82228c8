"""Namespaces of its own, no capabilities, no network, and of the host only its programs, read-only."""

import asyncio
import os
import subprocess
import sys
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from pathlib import Path

from overnight_contract.protocol import Posture
from overnight_host import inside
from overnight_host.children import Launch
from overnight_host.egress import Egress
from overnight_host.errors import HostUnusable
from overnight_host.sandboxes.base import PYTHON, Mount, search_path

_PORT = 47_800
_USER_ID = "1000"
_SOCKET = "egress.sock"
_PROGRAM_FOLDERS = ("usr", "bin", "sbin", "lib", "lib32", "lib64", "libx32", "nix/store")
# By name, since a steward that is root could otherwise show a sandbox /etc/shadow, or a registry's password.
_FROM_ETC = (
    "alternatives ca-certificates crypto-policies fonts java* ld.so.* localtime maven/logging maven/m2.conf mime.types"
    " os-release perl php pki/ca-trust pki/java pki/tls/cert.pem pki/tls/certs pki/tls/openssl.cnf protocols python3*"
    " services ssl/cert.pem ssl/certs ssl/openssl.cnf timezone"
)
_OWN_ETC = {
    "passwd": f"agent:x:{_USER_ID}:{_USER_ID}::/home/agent:/bin/sh\nnobody:x:65534:65534::/:/bin/false\n",
    "group": f"agent:x:{_USER_ID}:\nnogroup:x:65534:\n",
    "hosts": "127.0.0.1 localhost sandbox\n::1 localhost\n",
}
_PLACES = {"workspace": "/workspace", "home": "/home/agent", "tmp": "/tmp"}
_FIX = (
    "It needs user namespaces. On Ubuntu 24.04 and later, allow them for bwrap with an AppArmor profile;"
    " in a container, allow nested namespaces. Or do without a sandbox: --posture process."
)


class Bubblewrap:
    posture = Posture.BUBBLEWRAP

    def __init__(
        self, program: Path, tools: Sequence[Path], hidden: Sequence[Path], *, can_forbid_nesting: bool
    ) -> None:
        self.tools = tools
        self._command = [
            str(program),
            *("--unshare-all", "--unshare-user", "--uid", _USER_ID, "--gid", _USER_ID, "--hostname", "sandbox"),
            *("--die-with-parent", "--new-session", "--cap-drop", "ALL"),
            *(["--disable-userns"] if can_forbid_nesting else []),
            *("--proc", "/proc", "--dev", "/dev"),
        ]
        self._host_files = _host_files(tools, hidden)

    @classmethod
    def probed(cls, program: Path, tools: Sequence[Path], hidden: Sequence[Path]) -> "Bubblewrap":
        usage = subprocess.run([program, "--help"], capture_output=True, text=True, check=False).stdout
        isolation = cls(program, tools, hidden, can_forbid_nesting="--disable-userns" in usage)
        argv = [*isolation._command, *isolation._host_files, "--", "git", "--version"]
        env = {"PATH": os.pathsep.join(search_path(tools))}
        tried = subprocess.run(argv, env=env, capture_output=True, text=True, errors="replace", check=False)
        if "execvp git" in tried.stderr:
            raise HostUnusable("A sandbox can't find git. Install it under /usr, or name its folder with --tools.")
        if tried.returncode:
            raise HostUnusable(f"bubblewrap can't make a sandbox here ({tried.stderr.strip()}). {_FIX}")
        return isolation

    def place(self, mount: Mount) -> str:
        return _PLACES.get(mount.name, f"/overnight/{mount.name}")

    @asynccontextmanager
    async def connect(self, folder: Path, egress: Egress) -> AsyncIterator[None]:
        for name, content in _OWN_ETC.items():
            (folder / name).write_text(content)
        # A socket's path can be about 100 bytes, and the steward's folder may be anywhere.
        handle = os.open(folder, os.O_RDONLY)
        try:
            server = await asyncio.start_unix_server(egress.accept, f"/proc/self/fd/{handle}/{_SOCKET}")
            egress.port = _PORT
            try:
                yield
            finally:
                server.close()
        finally:
            os.close(handle)

    def confine(self, folder: Path, argv: Sequence[str], env: Mapping[str, str], mounts: Sequence[Mount]) -> Launch:
        socket, scripts = Mount(folder / _SOCKET, _SOCKET), Mount(inside.FOLDER, "inside")
        options = []
        for mount in dict.fromkeys([*mounts, socket, scripts]):
            options += ["--bind" if mount.writable else "--ro-bind", str(mount.source), self.place(mount)]
        # After the run's own folders, since a toolchain may be under /tmp or /home.
        options += self._host_files
        for name in _OWN_ETC:
            options += ["--ro-bind", str(folder / name), f"/etc/{name}"]
        options += ["--remount-ro", "/", "--chdir", self.place(mounts[0])]
        forwarder = [str(PYTHON), "-IS", f"{self.place(scripts)}/forward.py", self.place(socket), str(_PORT)]
        return Launch([*self._command, *options, "--", *forwarder, *argv], env)


def _host_files(tools: Sequence[Path], hidden: Sequence[Path]) -> list[str]:
    options, shown = [], []
    for path in (Path("/", name) for name in _PROGRAM_FOLDERS):
        if path.is_symlink():
            options += ["--symlink", os.readlink(path), str(path)]
        elif path.is_dir():
            shown.append(path)
    shown += [path for pattern in _FROM_ETC.split() for path in sorted(Path("/etc").glob(pattern)) if path.exists()]
    for path in (*_python_files(), *tools):
        if not any(path.is_relative_to(other) for other in shown):
            shown.append(path)
    options += [part for path in shown for part in ("--ro-bind", str(path), str(path))]
    for path in hidden:
        if any(path.is_relative_to(other) for other in shown):
            options += ["--tmpfs", str(path)]
    return options


def _python_files() -> list[Path]:
    # Not the whole prefix, which can be a home folder or ~/.local.
    prefix = Path(sys.base_prefix).resolve()
    return [path for path in (PYTHON.parent, prefix / "lib", prefix / "lib64", prefix / "include") if path.is_dir()]
