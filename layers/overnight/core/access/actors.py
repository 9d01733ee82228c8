from dataclasses import dataclass
from uuid import UUID

from overnight.core.access.permissions import Permission


@dataclass(frozen=True, kw_only=True)
class Actor:
    organization_id: UUID | None  # None: works across organizations
    permissions: frozenset[Permission]


@dataclass(frozen=True, kw_only=True)
class Person(Actor):
    name: str

    def __str__(self) -> str:
        return f"person:{self.name}"


@dataclass(frozen=True, kw_only=True)
class Session(Actor):
    """The agent in a run that is still going."""

    run_id: UUID
    ticket_id: UUID
    project_id: UUID
    permissions: frozenset[Permission] = frozenset({Permission.WORK_OWN_TICKET})

    def __str__(self) -> str:
        return f"run:{self.run_id}"


@dataclass(frozen=True, kw_only=True)
class Host(Actor):
    id: UUID
    name: str
    pool: str
    posture: str | None
    organization_id: UUID | None = None
    permissions: frozenset[Permission] = frozenset({Permission.HOST_RUNS})

    def __str__(self) -> str:
        return f"host:{self.name}"


@dataclass(frozen=True, kw_only=True)
class System(Actor):
    """The control plane itself. No token authenticates as it."""

    permissions: frozenset[Permission] = frozenset({Permission.DRIVE})

    def __str__(self) -> str:
        return "system"
