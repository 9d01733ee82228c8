"""Keeps one steward running, as a process of its own that holds none of the control plane's keys."""

import logging
import os
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from overnight.local.errors import StartupError
from overnight_host.git.command import INHERITED_VARIABLES
from overnight_host.main import READY, TIME_TO_PARK_S
from overnight_host.programs import cache_folder

log = logging.getLogger(__name__)


class StewardProcess:
    def __init__(self, arguments: Sequence[str], environment: Mapping[str, str], log_file: Path) -> None:
        self._command = [sys.executable, "-P", "-m", "overnight_host", "run", "--supervised", *arguments]
        inherited = {name: os.environ[name] for name in (*INHERITED_VARIABLES, "PYTHONPATH") if name in os.environ}
        self._environment = {**inherited, "OVERNIGHT_CACHE": str(cache_folder()), "PYTHONUTF8": "1", **environment}
        self._log_file = log_file
        self._process: subprocess.Popen[str] | None = None

    def start(self) -> None:
        with self._log_file.open("a") as log_file:
            # Its standard input closes when this process dies, however that happens.
            self._process = subprocess.Popen(
                self._command,
                env=self._environment,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log_file,
                text=True,
                start_new_session=True,
            )
        assert self._process.stdout is not None
        if self._process.stdout.readline().strip() != READY:
            self._process.wait()
            last_line = self._log_file.read_text(errors="replace").strip().rpartition("\n")[2]
            raise StartupError(f"The steward did not start: {last_line} (see {self._log_file})")

    def restart_if_dead(self) -> None:
        if self._process and self._process.poll() is not None:
            log.error("The steward exited with %s, and is being started again", self._process.returncode)
            self.stop()
            self.start()

    def abandon(self) -> None:
        """Make it stop at once, as if this process had died. With no database it could save nothing."""
        if self._process and self._process.stdin:
            self._process.stdin.close()
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(TIME_TO_PARK_S)

    def stop(self) -> None:
        if self._process is None:
            return
        with self._process as process:
            process.terminate()
            try:
                process.wait(2 * TIME_TO_PARK_S)
            except subprocess.TimeoutExpired:
                process.kill()
