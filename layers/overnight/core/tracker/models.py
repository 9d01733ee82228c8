from datetime import datetime
from enum import StrEnum
from typing import Annotated
from uuid import UUID

from pydantic import BaseModel, Field, StringConstraints

from overnight.core.tenancy.models import (
    Commands,
    LimitsLayer,
    PathPatterns,
    ProjectKey,
)
from overnight.kit.fields import Input, Line, Paragraph, Text
from overnight.kit.patterns import TICKET_KEY
from overnight_contract.repository import BranchName
from overnight_contract.tools import Tool

TicketKey = Annotated[str, StringConstraints(to_upper=True, pattern=TICKET_KEY)]
Dependencies = Annotated[list[TicketKey], Field(max_length=100)]


class TicketState(StrEnum):
    BACKLOG = "backlog"
    READY = "ready"
    IN_PROGRESS = "in_progress"
    WAITING = "waiting"
    PAUSED = "paused"
    DONE = "done"
    CANCELLED = "cancelled"


class RiskClass(StrEnum):
    LOW = "low"
    MEDIUM = "medium"
    HIGH = "high"


class Backoff(StrEnum):
    EXPONENTIAL = "exponential"
    LINEAR = "linear"
    FIXED = "fixed"


class TicketLimits(LimitsLayer):
    """Null leaves the project's limit. A ticket can lower one, never raise it."""


class TicketSpec(Input):
    """The work that a ticket asks for, and the rules that it adds to its project's."""

    objective: Text
    acceptance: Annotated[list[Paragraph], Field(max_length=100)] = []
    risk_class: RiskClass = RiskClass.LOW
    base_ref: BranchName | None = None
    write_paths: PathPatterns = []
    denied_paths: PathPatterns = []
    allowed_tools: Annotated[list[Tool], Field(max_length=50)] | None = None
    checks: Commands = []
    limits: TicketLimits = TicketLimits()
    backoff: Backoff = Backoff.EXPONENTIAL


class TicketRecord(BaseModel):
    id: UUID
    project_id: UUID
    key: str
    name: str | None
    title: str
    author: str
    author_ids: list[UUID]
    state: TicketState
    spec: TicketSpec
    branch: str
    version: int
    created_at: datetime
    updated_at: datetime

    @property
    def is_editable(self) -> bool:
        """Evidence is about what a ticket asked for, so that can't change under a flow."""
        return self.state in (TicketState.BACKLOG, TicketState.READY, TicketState.CANCELLED)


class TicketRef(Input):
    ticket: TicketKey


class NewTicket(Input):
    project: ProjectKey
    spec: TicketSpec
    title: Line | None = Field(None, description="Null means the objective's first line.")
    name: Line | None = Field(None, description="What task files call this ticket in `dependsOn`.")
    idempotency_key: Line | None = Field(None, description="A project has one ticket for each key.")
    depends_on: Dependencies = []
    ready: bool = Field(True, description="False leaves the ticket in the backlog.")


class TicketChanges(Input):
    """Only the fields that are given change."""

    version: int
    title: Line | None = None
    spec: TicketSpec | None = None
    depends_on: Dependencies | None = None


class TicketUpdate(TicketRef):
    changes: TicketChanges
