"""The programs that Overnight installs into the user's cache, on first use and without root."""

from overnight_host.programs.apt import install_debian_packages
from overnight_host.programs.bwrap import bubblewrap, installed_bubblewrap
from overnight_host.programs.cache import cache_folder, install, installed, try_lock
from overnight_host.programs.claude import CLAUDE_CODE_VERSION, claude_code, installed_claude_code
from overnight_host.programs.conda import create_conda_environment
from overnight_host.programs.steps import ProgramError, Progress, Ticker, Unavailable, tail
from overnight_host.programs.wheels import Wheel, unpack_wheel

__all__ = [
    "CLAUDE_CODE_VERSION",
    "ProgramError",
    "Progress",
    "Ticker",
    "Unavailable",
    "Wheel",
    "bubblewrap",
    "cache_folder",
    "claude_code",
    "create_conda_environment",
    "install",
    "install_debian_packages",
    "installed",
    "installed_bubblewrap",
    "installed_claude_code",
    "tail",
    "try_lock",
    "unpack_wheel",
]
