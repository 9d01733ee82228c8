import os
import sys
from collections.abc import Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from overnight_contract.protocol import Posture
from overnight_host.children import Launch
from overnight_host.egress import Egress

# The interpreter itself, outside any virtual environment: a sandbox gets Python, but none of Overnight's packages.
PYTHON = Path(os.path.realpath(getattr(sys, "_base_executable", sys.executable)))
_SYSTEM_PATH = ("/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin", "/sbin", "/bin")


@dataclass(frozen=True)
class Mount:
    """A file or folder of the host's that a command may see."""

    source: Path
    name: str
    writable: bool = False


class Isolation(Protocol):
    """How this host confines a command."""

    posture: Posture
    tools: Sequence[Path]

    def place(self, mount: Mount) -> str:
        """Where a command finds a mount."""

    def connect(self, folder: Path, egress: Egress) -> AbstractAsyncContextManager[None]:
        """Lead a loopback port of this run's commands to its proxy, and set `egress.port`."""

    def confine(self, folder: Path, argv: Sequence[str], env: Mapping[str, str], mounts: Sequence[Mount]) -> Launch:
        """The first mount is the working directory."""


def search_path(tools: Sequence[Path]) -> list[str]:
    added = [str(folder / "bin" if (folder / "bin").is_dir() else folder) for folder in tools]
    python = [] if str(PYTHON.parent) in _SYSTEM_PATH else [str(PYTHON.parent)]
    return [*added, *python, *_SYSTEM_PATH]
