"""Where repository code and agents run."""

from collections.abc import Sequence
from pathlib import Path

from overnight_contract.protocol import Posture
from overnight_host import programs
from overnight_host.sandboxes.base import Isolation
from overnight_host.sandboxes.bubblewrap import Bubblewrap
from overnight_host.sandboxes.process import PlainProcess


def prepare_isolation(
    posture: Posture, tools: Sequence[Path], hidden: Sequence[Path], progress: programs.Progress
) -> Isolation:
    """Install what the posture needs, and prove that it works here. Raises HostUnusable or ProgramError."""
    if posture == Posture.PROCESS:
        return PlainProcess(tools)
    return Bubblewrap.probed(programs.bubblewrap(progress), tools, hidden)
