"""Ending whatever is left of an earlier server, without trusting a pid file: its number may have been reused."""

import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import IO

from overnight_host.programs import ProgramError, Progress, Ticker, try_lock

_QUIT_AFTER_SECONDS, _KILL_AFTER_SECONDS, _GIVE_UP_AFTER_SECONDS = 20, 30, 60


def read_pid_file(data: Path) -> tuple[int | None, str]:
    """The pid and the status that the server last wrote."""
    try:
        lines = (data / "postmaster.pid").read_bytes().splitlines()
        return int(lines[0]), lines[-1].decode(errors="replace").strip()
    except (FileNotFoundError, IndexError, ValueError):
        return None, ""


def end_leftovers(data: Path, server_lock: IO[bytes], progress: Progress) -> None:
    """Return holding `server_lock`, which every earlier process inherited, with nothing running in `data`."""
    ticker = Ticker("Waiting for PostgreSQL to stop", progress)
    while (running := _processes_in(data)) or not try_lock(server_lock):
        if ticker.elapsed > _GIVE_UP_AFTER_SECONDS:
            raise ProgramError(
                f"An earlier PostgreSQL in {data} does not stop. End the processes that hold {server_lock.name} open."
            )
        postmaster, _ = read_pid_file(data)
        if ticker.elapsed > _KILL_AFTER_SECONDS:
            _signal(running, signal.SIGKILL)
        elif postmaster in running and ticker.elapsed < _QUIT_AFTER_SECONDS:
            _signal({postmaster}, signal.SIGINT, signal.SIGCONT)
        else:
            _signal(running, signal.SIGQUIT, signal.SIGCONT)
        ticker.tick()
        time.sleep(0.05)
    (data / "postmaster.pid").unlink(missing_ok=True)


def _signal(pids: set[int], *signals: signal.Signals) -> None:
    for pid in pids:
        with suppress(ProcessLookupError, PermissionError):
            for each in signals:
                os.kill(pid, each)


def _processes_in(data: Path) -> set[int]:
    """The proof that a process is this server's: it is named postgres, and its working directory is `data`."""
    if not (data / "postmaster.pid").exists():
        return set()
    if sys.platform != "linux":
        lsof = ["/usr/sbin/lsof", "-t", "-a", "-c", "/^postgres$/", "-d", "cwd", "--", str(data)]
        return {int(pid) for pid in subprocess.run(lsof, capture_output=True).stdout.split()}
    found = set()
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if (process / "comm").read_bytes() == b"postgres\n" and (process / "cwd").samefile(data):
                found.add(int(process.name))
    return found
