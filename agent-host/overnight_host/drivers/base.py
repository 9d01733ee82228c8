from dataclasses import dataclass
from typing import Protocol

from overnight_contract.tools import Tool
from overnight_host.transcript import Transcript
from overnight_host.workspace import Workspace


@dataclass(frozen=True)
class Session:
    model: str
    instructions: str
    brief: str
    tools: list[Tool]
    token: str


@dataclass(frozen=True)
class Ending:
    """How the runtime says that it ended. Whether the stage passed is not for it to say."""

    api_error: str | None = None
    crash: str | None = None


class Driver(Protocol):
    async def run(self, session: Session, workspace: Workspace, transcript: Transcript) -> Ending: ...
