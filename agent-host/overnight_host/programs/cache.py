"""The user's cache of programs, shared by all homes.

A program is built in a folder of its own and published by a symbolic link, so it is there whole or not at all.
Renaming the folder would not do: a conda environment records its own path.
"""

import fcntl
import glob
import os
import platform
import secrets
import shutil
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import IO

from overnight_host.programs.steps import ProgramError, Progress, Ticker, Unavailable

# Fills a folder, which does not exist yet.
Source = Callable[[Path], None]


def cache_folder() -> Path:
    if chosen := os.environ.get("OVERNIGHT_CACHE"):
        return Path(chosen).expanduser().absolute()
    if (xdg := Path(os.environ.get("XDG_CACHE_HOME", ""))).is_absolute():
        return xdg / "overnight"
    return Path.home() / ("Library/Caches" if sys.platform == "darwin" else ".cache") / "overnight"


def installed(name: str, program: str) -> Path | None:
    """The file `program` of the install called `name`, if that install was completed."""
    path = Path(os.path.realpath(_link(name))) / program
    return path if os.access(path, os.X_OK) else None


def install(name: str, program: str, *sources: Source, progress: Progress, fix: str = "") -> Path:
    """The file `program` of the install called `name`, built by the first source that works unless it is there."""
    if path := installed(name, program):
        return path
    link = _link(name)
    try:
        link.parent.mkdir(parents=True, exist_ok=True)
        with open(f"{link}.lock", "ab") as lock:
            ticker = Ticker(f"Waiting for another process to install {name}", progress)
            while not try_lock(lock):
                ticker.tick()
                time.sleep(0.05)
            return installed(name, program) or _build(link, program, sources, progress, fix)
    except OSError as error:
        raise ProgramError(
            f"Could not install {name} in {link.parent}: {error}.\n"
            "Set OVERNIGHT_CACHE to a folder that you can write to, on a disk with free space."
        ) from error


def try_lock(file: IO[bytes]) -> bool:
    """Take a lock that lasts until every process that shares the open file has closed it or died."""
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _link(name: str) -> Path:
    # A home directory may be shared by machines of different kinds.
    return cache_folder() / f"{name}-{sys.platform}-{platform.machine()}"


def _build(link: Path, program: str, sources: tuple[Source, ...], progress: Progress, fix: str) -> Path:
    link.unlink(missing_ok=True)
    for abandoned in link.parent.glob(f"{glob.escape(link.name)}.build-*"):
        shutil.rmtree(abandoned, ignore_errors=True)
    failures: list[str] = []
    for source in sources:
        # A new name each time: the package manager of a killed install may still be writing to the last one.
        folder = link.parent.resolve() / f"{link.name}.build-{secrets.token_hex(4)}"
        try:
            source(folder)
            if not os.access(folder / program, os.X_OK):
                raise ProgramError(f"The install left no {program} that can be run. Is {link.parent} mounted noexec?")
            link.symlink_to(folder.name)
            return folder / program
        except ProgramError as error:
            failures.append(str(error))
            if not isinstance(error, Unavailable) and source is not sources[-1]:
                progress("That did not work; trying another source")
        finally:
            if not link.is_symlink():
                shutil.rmtree(folder, ignore_errors=True)
    raise ProgramError("\n".join([*failures, fix]).strip())
