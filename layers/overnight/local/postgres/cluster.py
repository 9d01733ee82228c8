"""A cluster's folder, and the PostgreSQL programs that run on it."""

import os
import shutil
import subprocess
import sys
import time
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from threading import Thread
from typing import IO

from overnight.local.postgres import launcher
from overnight_host.programs import ProgramError, Progress, Ticker, tail

DATABASE = "overnight"
SUPERUSER = "postgres"

# None of the user's PG* or locale variables.
_ENVIRONMENT = {"PATH": os.defpath, "LC_ALL": "C", "TZ": "UTC"}
# The built-in provider sorts and folds case alike in every build and on every system, so indexes stay valid.
_LOCALE = ("--encoding=UTF8", "--locale=C", "--locale-provider=builtin", "--builtin-locale=C.UTF-8")


@dataclass(frozen=True)
class Cluster:
    data: Path
    bin_folder: Path
    log: IO[bytes]
    server_lock: IO[bytes]

    def create(self, progress: Progress) -> None:
        """Made under another name and renamed, so that a crash leaves no half-made cluster."""
        draft = self.data.with_suffix(".draft")
        if draft.exists():
            shutil.rmtree(draft)
        draft.mkdir(mode=0o700)
        doing = "Creating the database"
        progress(doing)
        ticker = Ticker(doing, progress)
        access = (f"--username={SUPERUSER}", "--auth-local=trust", "--auth-host=reject")
        self._run(ticker, draft, "initdb", *access, *_LOCALE, "--no-instructions")
        single_user = ("--single", "-c", "exit_on_error=on", "postgres")
        self._run(ticker, draft, "postgres", *single_user, stdin=f"create database {DATABASE}\n".encode())
        draft.rename(self.data)
        _sync_folder(self.data.parent)

    def spawn(self, data: Path, program: str, *arguments: str, stdin: bytes = b"") -> subprocess.Popen[bytes]:
        """Start a program in its own session, out of reach of the terminal's Ctrl-C."""
        launch = [sys.executable, "-I", "-S", launcher.__file__, str(os.getpid()), str(data)]
        started: Future[subprocess.Popen[bytes]] = Future()

        # Linux sends the parent-death signal when the starting thread ends, so that thread must outlive the program.
        def start_and_outlive() -> None:
            try:
                process = subprocess.Popen(
                    [*launch, str(self.bin_folder / program), *arguments],
                    stdin=subprocess.PIPE,
                    stdout=self.log,
                    stderr=self.log,
                    cwd="/",
                    env={**_ENVIRONMENT, "PGDATA": str(data)},
                    pass_fds=[self.server_lock.fileno()],
                    start_new_session=True,
                )
            except Exception as error:
                started.set_exception(error)
            else:
                started.set_result(process)
                process.wait()

        Thread(target=start_and_outlive, name=program, daemon=True).start()
        process = started.result()
        assert process.stdin is not None
        with suppress(BrokenPipeError), process.stdin:
            process.stdin.write(stdin)
        return process

    def failure(self, what: str) -> ProgramError:
        log = Path(self.log.name)
        return ProgramError(f"{what}:\n{tail(log.read_bytes())}\nFix that and start again. The whole log is in {log}.")

    def _run(self, ticker: Ticker, data: Path, program: str, *arguments: str, stdin: bytes = b"") -> None:
        process = self.spawn(data, program, *arguments, stdin=stdin)
        try:
            while process.poll() is None:
                ticker.tick()
                time.sleep(0.02)
        finally:
            process.terminate()
            process.wait()
        if process.returncode != 0:
            raise self.failure("PostgreSQL could not create its database")


def _sync_folder(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
