"""Finding or installing bubblewrap. Whether the kernel lets it make a sandbox is the sandbox's own probe."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

from overnight_host.programs.apt import install_debian_packages
from overnight_host.programs.cache import install, installed
from overnight_host.programs.conda import create_conda_environment
from overnight_host.programs.steps import ProgramError, Progress

_NAME = "bubblewrap"
_PROGRAM = "bin/bwrap"
_OLDEST = (0, 4)
_INSTALL_COMMANDS = {
    "apt-get": "apt-get install bubblewrap",
    "dnf": "dnf install bubblewrap",
    "yum": "yum install bubblewrap",
    "zypper": "zypper install bubblewrap",
    "pacman": "pacman -S bubblewrap",
    "apk": "apk add bubblewrap",
}


def installed_bubblewrap() -> Path | None:
    if (found := shutil.which("bwrap")) and _is_new_enough(found):
        return Path(found).absolute()
    return installed(_NAME, _PROGRAM)


def bubblewrap(progress: Progress) -> Path:
    """The machine's own bwrap if it is new enough, else one in the cache, installed first if need be."""
    if sys.platform != "linux":
        raise ProgramError("bubblewrap runs only on Linux. Use a Linux host, or `--posture process` for no sandbox.")
    return installed_bubblewrap() or install(
        _NAME,
        _PROGRAM,
        lambda folder: create_conda_environment(_NAME, ["bubblewrap>=0.8"], folder, progress),
        lambda folder: install_debian_packages(_NAME, ["bubblewrap"], folder, progress),
        progress=progress,
        fix=_how_to_install(),
    )


def _is_new_enough(program: str) -> bool:
    try:
        answer = subprocess.run([program, "--version"], stdin=subprocess.DEVNULL, capture_output=True, timeout=10)
    except (OSError, subprocess.TimeoutExpired):
        return False
    version = re.match(rb"bubblewrap (\d+)\.(\d+)", answer.stdout)
    return version is not None and (int(version[1]), int(version[2])) >= _OLDEST


def _how_to_install() -> str:
    known = (command for manager, command in _INSTALL_COMMANDS.items() if shutil.which(manager))
    command = next(known, _INSTALL_COMMANDS["apt-get"])
    return f"Install bubblewrap {_OLDEST[0]}.{_OLDEST[1]} or newer yourself, for example with `sudo {command}`."
