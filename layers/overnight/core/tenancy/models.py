from datetime import datetime
from decimal import Decimal
from enum import StrEnum
from typing import Annotated
from uuid import UUID

from pydantic import BaseModel, Field, StringConstraints

from overnight.kit.fields import Input, Line, Paragraph, UsdLimit
from overnight_contract.egress import HostPattern
from overnight_contract.paths import DEFAULT_DENIED_PATHS, PathPattern
from overnight_contract.repository import BranchName, RepositoryUrl

DEFAULT_ORGANIZATION = "default"
DEFAULT_MODEL = "claude-sonnet-5-5"

ProjectKey = Annotated[str, StringConstraints(to_upper=True, pattern=r"^[A-Za-z][A-Za-z0-9]{0,15}$")]
Slug = Annotated[str, StringConstraints(pattern=r"^[a-z][a-z0-9-]{0,39}$")]
Commands = Annotated[list[Paragraph], Field(max_length=50)]
PathPatterns = Annotated[list[PathPattern], Field(max_length=200)]
TokenLimit = Annotated[int, Field(ge=0, le=10**12)]
WallClockLimit = Annotated[int, Field(ge=1, le=24 * 3600)]
StepLimit = Annotated[int, Field(ge=1, le=100_000)]
AttemptLimit = Annotated[int, Field(ge=1, le=100)]


class Organization(BaseModel):
    id: UUID
    slug: str
    created_at: datetime


class NewOrganization(Input):
    slug: Slug


class MergeMode(StrEnum):
    REVIEW = "review"
    AUTO = "auto"


class Limits(Input):
    """Money, tokens and attempts count for a whole ticket; time and steps, for each run."""

    max_usd: UsdLimit = Decimal(20)
    max_tokens: TokenLimit | None = None
    max_wall_clock_s: WallClockLimit = 3600
    max_steps: StepLimit = 300
    max_attempts: AttemptLimit = 3


class ProjectSettings(Input):
    base_branch: BranchName | None = Field(None, description="Null means the repository's own default branch.")
    merge: MergeMode = MergeMode.REVIEW
    setup: Commands = []
    checks: Commands = []
    allowed_hosts: Annotated[list[HostPattern], Field(max_length=200)] = []
    denied_paths: PathPatterns = list(DEFAULT_DENIED_PATHS)
    model: Line = DEFAULT_MODEL
    max_parallel_tickets: Annotated[int, Field(ge=1, le=1_000)] = 4
    ticket_limits: Limits = Limits()


class Project(BaseModel):
    id: UUID
    key: str
    repo: str
    pool: str
    settings: ProjectSettings
    version: int
    created_at: datetime


class ProjectRef(Input):
    project: ProjectKey


class NewProject(Input):
    key: ProjectKey
    repo: RepositoryUrl
    settings: ProjectSettings = ProjectSettings()


class ProjectChanges(Input):
    """Only the fields that are given change, inside `settings` too."""

    version: int
    repo: RepositoryUrl | None = None
    settings: ProjectSettings = ProjectSettings()


class ProjectUpdate(ProjectRef):
    changes: ProjectChanges
