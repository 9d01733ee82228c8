"""A run's transcript on its way to the control plane: redacted, bounded, and sent in numbered batches."""

import asyncio
import time
from contextlib import suppress

from overnight_contract.protocol import Entry, EntryKind, Lease, TranscriptBatch
from overnight_host.client import ControlPlaneClient

MAX_TRANSCRIPT_CHARS = 10_000_000
_SPARE_FOR_NOTES = 100_000  # a full transcript still says how its run ended
_BATCH_CHARS = 250_000
_BATCH_ENTRIES = 1_000
_SEND_EVERY_S = 0.5


class Transcript:
    def __init__(self, client: ControlPlaneClient, lease: Lease, token: str | None) -> None:
        self._client = client
        self._lease = lease
        self._token = token
        self._pending: list[Entry] = []
        self._room = MAX_TRANSCRIPT_CHARS
        self._closed = asyncio.Event()

    def redact(self, text: str) -> str:
        return text.replace(self._token, "[run token]") if self._token else text

    def add(self, kind: EntryKind, text: str) -> None:
        had_room = self._room > 0
        if not had_room and (kind != EntryKind.NOTE or self._room <= -_SPARE_FOR_NOTES):
            return
        entry = Entry(at=time.time(), kind=kind, text=self.redact(text))
        self._pending.append(entry)
        self._room -= len(entry.text) + 100
        if had_room and self._room <= 0:
            full = f"The transcript stops here, at its limit of {MAX_TRANSCRIPT_CHARS:,} characters."
            self._pending.append(Entry(at=time.time(), kind=EntryKind.NOTE, text=full))

    def note(self, text: str) -> None:
        self.add(EntryKind.NOTE, text)

    def close(self) -> None:
        self._closed.set()

    async def send_until_closed(self) -> None:
        number = 0
        while self._pending or not self._closed.is_set():
            with suppress(TimeoutError):
                # Not wait_for, which before Python 3.12 drops a cancellation that comes with the event.
                async with asyncio.timeout(_SEND_EVERY_S):
                    await self._closed.wait()
            while entries := self._take():
                await self._client.append_transcript(TranscriptBatch(lease=self._lease, number=number, entries=entries))
                number += 1

    def _take(self) -> list[Entry]:
        count = size = 0
        while count < min(len(self._pending), _BATCH_ENTRIES) and size < _BATCH_CHARS:
            size += len(self._pending[count].text)
            count += 1
        taken, self._pending = self._pending[:count], self._pending[count:]
        return taken
