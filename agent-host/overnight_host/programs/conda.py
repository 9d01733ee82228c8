"""Programs from conda-forge."""

import shutil
from collections.abc import Sequence
from pathlib import Path

from overnight_host.programs.steps import Progress, Unavailable, run_step

_QUIET = {"CONDA_NOTIFY_OUTDATED_CONDA": "false", "CONDA_REGISTER_ENVS": "false", "CONDA_REPORT_ERRORS": "false"}


def create_conda_environment(title: str, packages: Sequence[str], folder: Path, progress: Progress) -> None:
    manager = shutil.which("micromamba") or shutil.which("mamba") or shutil.which("conda")
    if manager is None:
        raise Unavailable("None of micromamba, mamba and conda is on PATH.")
    channel = ["--override-channels", "--channel", "conda-forge"]
    run_step(
        f"Installing {title} from conda-forge",
        [manager, "create", "--yes", "--quiet", "--prefix", folder, *channel, *packages],
        progress,
        fix=f"Check that {Path(manager).name} can reach conda-forge.",
        env=_QUIET,
    )
