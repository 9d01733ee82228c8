"""Running one step of an install, with progress while it lasts and its output when it fails."""

import os
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

Progress = Callable[[str], None]

_TICK_SECONDS = 5


class ProgramError(Exception):
    """A program could not be installed or started. The message names the cause and the fix."""


class Unavailable(ProgramError):
    """This machine lacks the package manager that a source needs."""


class Ticker:
    """Repeats a line every few seconds, so that a long wait never looks like a hang."""

    def __init__(self, doing: str, progress: Progress) -> None:
        self._doing, self._progress = doing, progress
        self._started = self._shown = time.monotonic()

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self._started

    def tick(self) -> None:
        if time.monotonic() - self._shown >= _TICK_SECONDS:
            self._shown = time.monotonic()
            self._progress(f"{self._doing} ({self.elapsed:.0f} s)")


def tail(output: bytes, lines: int = 12) -> str:
    """The last lines of a program's output, indented to sit under a message."""
    kept = [line.rstrip() for line in output[-8000:].decode(errors="replace").splitlines() if line.strip()]
    return "\n".join(f"    {line}" for line in kept[-lines:])


def run_step(
    doing: str, command: Sequence[str | Path], progress: Progress, *, fix: str, env: Mapping[str, str] | None = None
) -> None:
    """Run a package manager. It keeps the user's environment, which holds their mirrors and proxies."""
    progress(doing)
    ticker = Ticker(doing, progress)
    with tempfile.TemporaryFile() as output:
        try:
            process = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                env={**os.environ, **(env or {})},
                start_new_session=True,
            )
        except OSError as error:
            raise ProgramError(f"{doing} failed: {error}.\n{fix}") from error
        try:
            while process.poll() is None:
                ticker.tick()
                time.sleep(0.05)
        finally:
            if process.returncode is None:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                process.wait()
        if process.returncode != 0:
            output.seek(0)
            raise ProgramError(f"{doing} failed:\n{tail(output.read())}\n{fix}")
