"""No isolation: a command gets its own folders and an empty environment, and all the rights of the steward's user."""

import asyncio
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from pathlib import Path

from overnight_contract.protocol import Posture
from overnight_host.children import Launch
from overnight_host.egress import Egress
from overnight_host.sandboxes.base import Mount

WARNING = (
    "The process posture has no sandbox. Agents and checks can read your files, Overnight's keys among them,"
    " and can reach any network."
)


class PlainProcess:
    posture = Posture.PROCESS

    def __init__(self, tools: Sequence[Path]) -> None:
        self.tools = tools

    def place(self, mount: Mount) -> str:
        return str(mount.source)

    @asynccontextmanager
    async def connect(self, folder: Path, egress: Egress) -> AsyncIterator[None]:
        server = await asyncio.start_server(egress.accept, "127.0.0.1", 0)
        egress.port = server.sockets[0].getsockname()[1]
        try:
            yield
        finally:
            server.close()

    def confine(self, folder: Path, argv: Sequence[str], env: Mapping[str, str], mounts: Sequence[Mount]) -> Launch:
        return Launch(argv, env, mounts[0].source)
