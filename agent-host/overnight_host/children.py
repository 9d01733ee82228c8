"""Child processes. Each has a process group and only the environment given, and none outlives its block."""

import asyncio
import os
import signal
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

_GRACE_S = 3
_CHUNK_BYTES = 65_536


class Child:
    def __init__(
        self, process: asyncio.subprocess.Process, stdout: asyncio.StreamReader, stderr: asyncio.StreamReader
    ) -> None:
        self._process = process
        self.stdout = stdout
        self.stderr = stderr

    async def wait(self) -> int:
        return await self._process.wait()


@dataclass(frozen=True)
class Launch:
    argv: Sequence[str | Path]
    env: Mapping[str, str]
    cwd: Path | None = None


async def chunks(stream: asyncio.StreamReader) -> AsyncIterator[bytes]:
    while chunk := await stream.read(_CHUNK_BYTES):
        yield chunk


@asynccontextmanager
async def spawn(
    launch: Launch, *, stdin: bytes = b"", merge_stderr: bool = False, patience_s: float = 0
) -> AsyncIterator[Child]:
    """`patience_s` is how long a child that is still going gets, on the way out, before it is asked to stop."""
    # The pipes are ours, not asyncio's, whose wait() would last as long as a grandchild held one open.
    (out, out_end, out_pipe), (err, err_end, err_pipe) = await _pipe(), await _pipe()
    in_end, in_pipe = await _input_pipe()
    try:
        try:
            process = await asyncio.create_subprocess_exec(
                *launch.argv,
                env=launch.env,
                cwd=launch.cwd,
                stdin=in_end,
                stdout=out_end,
                stderr=out_end if merge_stderr else err_end,
                start_new_session=True,
            )
        finally:
            for end in (in_end, out_end, err_end):
                os.close(end)
        in_pipe.write(stdin)
        in_pipe.close()
        reaper = asyncio.create_task(_clear_up_after(process, out_pipe, err_pipe))
        try:
            yield Child(process, out, err)
        finally:
            await _stop(process, patience_s)
            reaper.cancel()
    finally:
        if in_pipe.get_write_buffer_size():
            in_pipe.abort()
        for pipe in (in_pipe, out_pipe, err_pipe):
            pipe.close()


async def _input_pipe() -> tuple[int, asyncio.WriteTransport]:
    read_end, write_end = os.pipe()
    transport, _ = await asyncio.get_running_loop().connect_write_pipe(asyncio.Protocol, os.fdopen(write_end, "wb", 0))
    return read_end, transport


async def _pipe() -> tuple[asyncio.StreamReader, int, asyncio.ReadTransport]:
    read_end, write_end = os.pipe()
    reader = asyncio.StreamReader()
    transport, _ = await asyncio.get_running_loop().connect_read_pipe(
        lambda: asyncio.StreamReaderProtocol(reader), os.fdopen(read_end, "rb", 0)
    )
    return reader, write_end, transport


async def _clear_up_after(process: asyncio.subprocess.Process, *pipes: asyncio.ReadTransport) -> None:
    await process.wait()
    _signal(process, signal.SIGKILL)
    # One that left the group may hold a pipe open for ever.
    await asyncio.sleep(_GRACE_S)
    for pipe in pipes:
        pipe.close()


async def _stop(process: asyncio.subprocess.Process, patience_s: float) -> None:
    # This often runs in a cancelled task, where asyncio.timeout raises the wrong error before Python 3.11.3.
    exit_seen = asyncio.ensure_future(process.wait())
    try:
        for wait_s, then in ((patience_s, signal.SIGTERM), (_GRACE_S, signal.SIGKILL)):
            await asyncio.wait([exit_seen], timeout=wait_s)
            if process.returncode is None:
                _signal(process, then)
    finally:
        # The leader may have exited politely and left its children behind.
        _signal(process, signal.SIGKILL)
    await process.wait()


def _signal(process: asyncio.subprocess.Process, number: signal.Signals) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, number)
