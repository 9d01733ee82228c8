"""The folder that holds all of one local Overnight's state."""

import json
import secrets
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from overnight.core.identity.api_tokens import TOKEN_PREFIX
from overnight.kit.files import write_private
from overnight.kit.tokens import new_token
from overnight.local.errors import StartupError
from overnight_host.programs import try_lock


class Home:
    def __init__(self, path: Path) -> None:
        self.path = path.expanduser().resolve()
        self.postgres = self.path / "postgres"
        self.blobs = self.path / "blobs"
        self.host = self.path / "host"
        self.logs = self.path / "logs"
        self.address_file = self.path / "local.json"
        self.key_file = self.path / "master.key"

    @contextmanager
    def owned(self) -> Iterator[None]:
        try:
            for folder in (self.path, self.blobs, self.logs):
                folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            lock = (self.path / "lock").open("wb")
        except OSError as error:
            raise StartupError(f"{self.path} can't be a home ({error.strerror}). Choose another with --home.") from None
        with lock:
            if not try_lock(lock):
                raise StartupError(f"Overnight is already running in {self.path}. Stop it, or choose another --home.")
            # The file says that a server is ready, so one that a crash left behind would lie.
            self.address_file.unlink(missing_ok=True)
            try:
                yield
            finally:
                self.address_file.unlink(missing_ok=True)

    def master_key(self) -> bytes:
        return bytes.fromhex(self._kept(self.key_file, lambda: secrets.token_hex(32)))

    def admin_token(self) -> str:
        return self._kept(self.path / "admin.token", lambda: new_token(TOKEN_PREFIX))

    def announce(self, url: str, token: str) -> None:
        write_private(self.address_file, json.dumps({"url": url, "token": token}).encode())

    def _kept(self, path: Path, make: Callable[[], str]) -> str:
        if not path.exists():
            write_private(path, f"{make()}\n".encode())
        return path.read_text().strip()


class FolderBlobs:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def put(self, key: str, content: bytes) -> None:
        path = self._folder / key
        path.parent.mkdir(parents=True, exist_ok=True)
        write_private(path, content)

    def get(self, key: str) -> bytes:
        return (self._folder / key).read_bytes()
