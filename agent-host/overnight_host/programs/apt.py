"""Programs from the distribution's Debian packages, unpacked without root and without changing the system."""

import os
import shlex
import shutil
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from overnight_host.programs.steps import ProgramError, Progress, Unavailable, run_step

# The machine's own sources and keys, with private state. The hooks that it clears would touch the system's.
_CONFIG = """\
Dir::State::Lists "{state}/lists";
Dir::Cache "{state}";
Dir::Cache::Archives "{state}/archives";
Dir::Log "{state}";
Debug::NoLocking "true";
Acquire::Languages "none";
#clear APT::Update::Pre-Invoke;
#clear APT::Update::Post-Invoke;
#clear APT::Update::Post-Invoke-Success;
#clear APT::Install::Pre-Invoke;
#clear APT::Install::Post-Invoke-Success;
#clear AptCli::Hooks;
"""


def install_debian_packages(title: str, packages: Sequence[str], folder: Path, progress: Progress) -> None:
    """Unpack packages, and what they need that the machine lacks, under `folder/root`. Programs go in `folder/bin`."""
    apt_get, dpkg_deb = shutil.which("apt-get"), shutil.which("dpkg-deb")
    if apt_get is None or dpkg_deb is None:
        raise Unavailable("apt-get is not on PATH.")
    root = folder / "root"
    root.mkdir(parents=True)
    fix = "Check the network and apt's sources."
    with tempfile.TemporaryDirectory(dir=folder) as temporary:
        state = Path(temporary)
        for name in ("lists", "archives"):
            (state / name / "partial").mkdir(parents=True)
        (state / "apt.conf").write_bytes(os.fsencode(_CONFIG.format(state=state)))
        apt = [apt_get, "--config-file", str(state / "apt.conf"), "--quiet", "--yes"]
        # One broken third-party source fails an update, yet leaves the lists that are needed.
        with suppress(ProgramError):
            run_step(f"Reading the distribution's package lists for {title}", [*apt, "update"], progress, fix=fix)
        download = ["install", "--download-only", "--reinstall", "--no-install-recommends", *packages]
        run_step(f"Downloading {title}", [*apt, *download], progress, fix=fix)
        for archive in sorted((state / "archives").glob("*.deb")):
            package = archive.name.partition("_")[0]
            run_step(f"Unpacking {package}", [dpkg_deb, "--extract", archive, root], progress, fix="Try again.")
    _expose_programs(root, folder / "bin")


def _expose_programs(root: Path, bin_folder: Path) -> None:
    bin_folder.mkdir()
    found = [*root.glob("lib/*-linux-*/*.so*"), *root.glob("usr/lib/*-linux-*/*.so*")]
    libraries = os.pathsep.join(sorted({str(library.parent) for library in found}))
    programs = {program.name: program for program in (*root.glob("usr/sbin/*"), *root.glob("usr/bin/*"))}
    for name, program in programs.items():
        if libraries:
            script = f'#!/bin/sh\nLD_LIBRARY_PATH={shlex.quote(libraries)} exec {shlex.quote(str(program))} "$@"\n'
            (bin_folder / name).write_bytes(os.fsencode(script))
            (bin_folder / name).chmod(0o755)
        else:
            (bin_folder / name).symlink_to(program)
