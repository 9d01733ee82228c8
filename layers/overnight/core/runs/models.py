from datetime import datetime
from enum import StrEnum
from uuid import UUID

from pydantic import BaseModel

from overnight.kit.fields import Input
from overnight.kit.outbox import Effect
from overnight_contract.protocol import Failure, RunResult, Work


class RunStatus(StrEnum):
    QUEUED = "queued"
    RUNNING = "running"
    SUCCEEDED = "succeeded"
    FAILED = "failed"  # the work was not good enough
    BLOCKED = "blocked"  # it needs a person
    ERRORED = "errored"  # an infrastructure failure
    CANCELLED = "cancelled"

    @property
    def is_live(self) -> bool:
        return self in (RunStatus.QUEUED, RunStatus.RUNNING)


class Outcome(StrEnum):
    DONE = "done"
    FAILED = "failed"
    BLOCKED = "blocked"


class Report(BaseModel):
    outcome: Outcome
    summary: str
    in_inbox: bool = False  # the summary is a question that was raised


class Run(BaseModel):
    id: UUID
    stage: str
    attempt: int
    status: RunStatus
    failure: Failure | None
    error: str | None
    progress: str | None
    report: Report | None
    posture: str | None
    created_at: datetime
    started_at: datetime | None
    finished_at: datetime | None


class RunDetail(Run):
    result: RunResult | None


class RunRecord(RunDetail):
    organization_id: UUID
    project_id: UUID
    ticket_id: UUID | None
    flow_id: UUID | None
    pool: str
    lane: str | None
    work: Work
    host_id: UUID | None
    claim_id: UUID | None
    fence: int | None
    lease_expires_at: datetime | None
    in_grace: bool
    park_at: datetime | None
    transcript_batches: int


class RunRef(Input):
    run_id: UUID


class RunQueued(Effect):
    kind = "run_queued"
    run_id: UUID
    pool: str


class RunMoved(Effect):
    """A flow's run was claimed, or has ended."""

    kind = "run_moved"
    flow_id: UUID


class RunAlive(Effect):
    kind = "run_alive"
    flow_id: UUID


class LaneFreed(Effect):
    kind = "lane_freed"
