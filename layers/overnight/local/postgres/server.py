"""Starting and stopping the server."""

import re
import signal
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from overnight.local.postgres.binaries import install_postgres
from overnight.local.postgres.cluster import DATABASE, SUPERUSER, Cluster
from overnight.local.postgres.leftovers import end_leftovers, read_pid_file
from overnight_host.programs import ProgramError, Progress, Ticker, try_lock

# Only part of the socket's name. The URL gives it, so that the user's PGPORT does not.
_PORT = 5432
_SETTINGS = {
    "listen_addresses": "",
    "port": _PORT,
    "unix_socket_permissions": "0700",
    "max_connections": 200,
    "fsync": "on",
    "jit": "off",
}
_STOP_SECONDS = 30


@contextmanager
def run_postgres(folder: Path, progress: Progress) -> Iterator[str]:
    """Run the cluster kept in `folder`, making it if need be, and yield a superuser's URL, new at each start."""
    bin_folder = install_postgres(progress).parent
    with ExitStack() as stack:
        try:
            cluster = stack.enter_context(_claim(folder.resolve(), bin_folder, progress))
            if not cluster.data.exists():
                cluster.create(progress)
            sockets = stack.enter_context(_socket_folder(folder.resolve() / "socket"))
            stack.enter_context(_serve(cluster, sockets, progress))
        except OSError as error:
            raise ProgramError(
                f"Could not run PostgreSQL in {folder}: {error}.\nUse a folder of your own, on a disk with free space."
            ) from error
        yield f"postgresql://{SUPERUSER}@/{DATABASE}?host={sockets}&port={_PORT}"


@contextmanager
def _claim(folder: Path, bin_folder: Path, progress: Progress) -> Iterator[Cluster]:
    folder.mkdir(parents=True, exist_ok=True)
    folder.chmod(0o700)
    data, log_path = folder / "data", folder / "postgres.log"
    # The owner's lock dies with this process; the server's lasts until the last PostgreSQL process has gone.
    with (folder / "owner.lock").open("ab") as owner_lock, (folder / "server.lock").open("ab") as server_lock:
        if not try_lock(owner_lock):
            raise ProgramError(f"Another Overnight is using the database in {folder}. Stop it, or use another home.")
        end_leftovers(data, server_lock, progress)
        with suppress(FileNotFoundError):
            log_path.replace(folder / "postgres.previous.log")
        with log_path.open("ab") as log:
            yield Cluster(data, bin_folder, log, server_lock)


@contextmanager
def _socket_folder(link: Path) -> Iterator[Path]:
    """A private folder with a short, plain path: a socket's is limited to about 100 bytes, and goes in a URL."""
    if link.is_symlink():
        # Left by a killed start. It is removed only if empty, since a copied home points at the original's.
        with suppress(OSError):
            link.readlink().rmdir()
        link.unlink()
    usual = tempfile.gettempdir()
    parent = usual if re.fullmatch(r"[\w/.-]{1,60}", usual, re.ASCII) else "/tmp"
    with tempfile.TemporaryDirectory(prefix="overnight-pg-", dir=parent) as sockets:
        link.symlink_to(sockets)
        try:
            yield Path(sockets)
        finally:
            link.unlink(missing_ok=True)


@contextmanager
def _serve(cluster: Cluster, sockets: Path, progress: Progress) -> Iterator[None]:
    settings = {**_SETTINGS, "unix_socket_directories": sockets}
    server = cluster.spawn(cluster.data, "postgres", *(f"--{name}={value}" for name, value in settings.items()))
    try:
        # No deadline: recovery after a crash takes as long as it takes.
        ticker = Ticker("Waiting for PostgreSQL to start", progress)
        while read_pid_file(cluster.data) != (server.pid, "ready"):
            if server.poll() is not None:
                raise cluster.failure("PostgreSQL did not start")
            ticker.tick()
            time.sleep(0.02)
        yield
    finally:
        _stop(server)
        # A server that was killed leaves its backends behind.
        end_leftovers(cluster.data, cluster.server_lock, progress)


def _stop(server: subprocess.Popen[bytes]) -> None:
    """A fast shutdown, then an immediate one, then none. Committed work survives all three."""
    for request in (signal.SIGINT, signal.SIGQUIT, signal.SIGKILL):
        server.send_signal(request)
        with suppress(subprocess.TimeoutExpired):
            server.wait(_STOP_SECONDS)
            return
