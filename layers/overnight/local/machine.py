"""What local mode needs of the machine, checked before anything is started."""

import re
import shutil
import socket
import subprocess
from collections.abc import Sequence
from pathlib import Path

from overnight.local.errors import StartupError
from overnight_contract.protocol import Posture
from overnight_host.errors import HostUnusable
from overnight_host.programs import ProgramError, Progress
from overnight_host.sandboxes import prepare_isolation

_OLDEST_GIT = (2, 32)


def check_git() -> str:
    needed = f"git {_OLDEST_GIT[0]}.{_OLDEST_GIT[1]} or later"
    if shutil.which("git") is None:
        raise StartupError(f"git is not on PATH. Install {needed}.")
    said = subprocess.run(["git", "--version"], capture_output=True, text=True, check=False).stdout.strip()
    if tuple(map(int, re.findall(r"\d+", said)[:2])) < _OLDEST_GIT:
        raise StartupError(f"This is {said}. Install {needed}.")
    return said


def check_sandbox(posture: Posture, tools: Sequence[Path], progress: Progress) -> None:
    for folder in tools:
        if not folder.is_dir():
            raise StartupError(f"--tools {folder} is not a folder.")
    try:
        prepare_isolation(posture, tools, [], progress)
    except (HostUnusable, ProgramError) as error:
        fix = "" if "--posture" in str(error) else " To do without a sandbox: --posture process."
        raise StartupError(f"There is no sandbox. {error}{fix}") from None


def listen(port: int, address: str = "127.0.0.1") -> socket.socket:
    try:
        listener = socket.create_server((address, port), family=socket.AF_INET6 if ":" in address else socket.AF_INET)
    except OSError as error:
        cause = (error.strerror or str(error)).partition(" (")[0].lower()
        raise StartupError(f"Port {port} can't be used: {cause}. Choose another with --port.") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
