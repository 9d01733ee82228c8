import asyncio
from uuid import uuid4

from overnight_contract.protocol import EntryKind, Lease
from overnight_host.transcript import MAX_TRANSCRIPT_CHARS, Transcript


class Receiver:
    def __init__(self):
        self.batches = []

    async def append_transcript(self, batch):
        self.batches.append(batch)


def test_a_full_transcript_says_so_and_still_says_how_the_run_ended():
    receiver = Receiver()
    transcript = Transcript(receiver, Lease(run_id=uuid4(), fence=1), "the-token")
    for _ in range(1_200):
        transcript.add(EntryKind.OUTPUT, "x" * 10_000)
    transcript.note("It failed, with the-token.")
    transcript.close()
    asyncio.run(transcript.send_until_closed())

    texts = [entry.text for batch in receiver.batches for entry in batch.entries]
    assert texts[-2].startswith("The transcript stops here")
    assert texts[-1] == "It failed, with [run token]."
    assert 0.98 * MAX_TRANSCRIPT_CHARS < sum(map(len, texts)) < MAX_TRANSCRIPT_CHARS
    assert [batch.number for batch in receiver.batches] == list(range(len(receiver.batches)))
