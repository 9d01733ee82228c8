"""OpenSSH for tests of ssh remotes: the machine's own where it has one, else installed into the user's cache."""

import hashlib
import os
import shlex
import shutil
import sys
from functools import cache
from pathlib import Path

from overnight_host.programs import bubblewrap, create_conda_environment, install, install_debian_packages

_UID = "1000"


@cache
def openssh_bin() -> dict[str, Path]:
    """`ssh`, `ssh-keygen` and `sshd`. Run sshd with -D and `StrictModes no`, and log in as the current user."""
    programs = {name: _find(name) for name in ("ssh", "ssh-keygen", "sshd")}
    if sys.platform == "linux" and os.geteuid() == 0:
        programs["sshd"] = _unprivileged(programs["sshd"])
    return programs


def _say(line: str) -> None:
    sys.stderr.write(f"{line}\n")


def _find(name: str) -> Path:
    if found := shutil.which(name) or shutil.which(name, path="/usr/sbin"):
        return Path(found).absolute()
    sshd = install(
        "openssh",
        "bin/sshd",
        lambda folder: create_conda_environment("OpenSSH", ["openssh"], folder, _say),
        _from_debian,
        progress=_say,
        fix="Install OpenSSH's client and server yourself.",
    )
    return sshd.with_name(name)


def _from_debian(folder: Path) -> None:
    install_debian_packages("OpenSSH", ["openssh-client", "openssh-server"], folder, _say)
    # Since 9.8 sshd runs helper programs, which it looks for where the package would have put them.
    helpers = {"SshdSessionPath": "sshd-session", "SshdAuthPath": "sshd-auth"}
    paths = {option: folder / "root/usr/lib/openssh" / name for option, name in helpers.items()}
    options = [f'-o{option}="{path}"' for option, path in paths.items() if path.exists()]
    sshd = folder / "bin/sshd"
    _write_script(sshd, [str(sshd.rename(folder / "bin/sshd-plain")), *options])


def _unprivileged(sshd: Path) -> Path:
    """As root, sshd wants an account and a folder that only a system install makes.

    So it runs in a user namespace in which the name `root` belongs to an ordinary user who owns root's files.
    """
    bwrap = bubblewrap(_say)

    def build(folder: Path) -> None:
        folder.mkdir()
        (folder / "passwd").write_text(f"root:x:{_UID}:{_UID}::/:/bin/sh\n")
        (folder / "shadow").write_text("root:*:::::::\n")
        command = [str(bwrap), "--dev-bind", "/", "/", "--die-with-parent", "--cap-drop", "ALL"]
        command += ["--unshare-user", "--uid", _UID, "--gid", _UID]
        for name in ("passwd", "shadow"):
            command += ["--ro-bind", str(folder / name), f"/etc/{name}"]
        _write_script(folder / "sshd", [*command, str(sshd)])

    key = hashlib.sha256(bytes(bwrap) + bytes(sshd)).hexdigest()[:8]
    return install(f"sshd-unprivileged-{key}", "sshd", build, progress=_say)


def _write_script(path: Path, command: list[str]) -> None:
    path.write_text(f'#!/bin/sh\nexec {shlex.join(command)} "$@"\n')
    path.chmod(0o755)
