"""The steward's folder: mirrors, which last, and runs and scratch, which don't."""

import hashlib
import shutil
import stat
import time
from contextlib import suppress
from pathlib import Path
from uuid import uuid4

from overnight_contract.protocol import Source
from overnight_host.errors import HostUnusable
from overnight_host.git.mirror import Mirror
from overnight_host.programs import try_lock

# A steward that is stopping lets a push end first.
_TIME_TO_LEAVE_S = 20


def remove_tree(folder: Path) -> None:
    """Remove what a sandbox wrote, which may include folders that it made unreadable, or nested without end."""
    with suppress(RecursionError):
        shutil.rmtree(folder, ignore_errors=True)
    pending = [folder] if folder.exists() else []
    while pending:
        for path in list(pending.pop().iterdir()):
            if path.is_symlink() or not path.is_dir():
                path.unlink()
            else:
                path.chmod(stat.S_IRWXU)
                # Each folder moves to the top, so that no path grows too long.
                pending.append(path.rename(folder / uuid4().hex))
    if folder.exists():
        shutil.rmtree(folder)


class HostFolder:
    def __init__(self, path: Path) -> None:
        self.path = path.resolve()
        self.runs = self.path / "runs"
        self._mirrors: dict[str, Mirror] = {}

    def take_over(self) -> None:
        """Become the folder's only steward, and clear away what an earlier one left."""
        self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._lock = (self.path / "lock").open("wb")
        deadline = time.monotonic() + _TIME_TO_LEAVE_S
        while not try_lock(self._lock):
            if time.monotonic() > deadline:
                raise HostUnusable(f"Another steward is using {self.path}. Stop it, or choose another folder.")
            time.sleep(0.1)
        for name in ("runs", "scratch"):
            remove_tree(self.path / name)
        for name in ("runs", "scratch", "mirrors"):
            (self.path / name).mkdir(exist_ok=True)
        for pattern in ("*/*.lock", "*/refs/**/*.lock"):
            for stale in (self.path / "mirrors").glob(pattern):
                stale.unlink()

    def mirror(self, source: Source) -> Mirror:
        # One for each project, since a sandbox can read all of a mirror's objects.
        name = f"{source.project_id}-{hashlib.sha256(source.url.encode()).hexdigest()[:12]}"
        return self._mirrors.setdefault(name, Mirror(self.path / "mirrors" / name, self.path / "scratch"))
