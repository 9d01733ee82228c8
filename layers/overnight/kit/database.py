"""Postgres: a pool, and transactions that always run as one of two restricted roles."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import Any, TypeVar
from uuid import UUID

import psycopg
from psycopg.rows import DictRow, dict_row
from psycopg.types.json import Jsonb
from psycopg_pool import ConnectionPool
from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from overnight.kit.errors import Unavailable

M = TypeVar("M", bound=BaseModel)
Clock = Callable[[], datetime]

# Row-level security shows the first only its own organization's rows, and the second all.
TENANT_ROLE = "overnight_tenant"
SYSTEM_ROLE = "overnight_system"


def utc_now() -> datetime:
    return datetime.now(UTC)


def as_json(value: object) -> Jsonb | None:
    return None if value is None else Jsonb(to_jsonable_python(value))


class Tx:
    """One transaction. Queries take named parameters, and can all use %(now)s."""

    def __init__(self, connection: psycopg.Connection[DictRow], now: datetime) -> None:
        self._connection = connection
        self.now = now
        self.organization_id: UUID | None = None
        self.outbox_rows: list[DictRow] = []

    def enter(self, organization_id: UUID | None) -> None:
        """Confine the rest of the transaction to one organization; None is the system's view of all."""
        self.organization_id = organization_id
        self.execute(
            "select set_config('role', %(role)s, true), set_config('overnight.organization', %(id)s, true)",
            role=TENANT_ROLE if organization_id else SYSTEM_ROLE,
            id=str(organization_id or ""),
        )

    def show_only(self, project_ids: Iterable[UUID]) -> None:
        """Make SQL's is_visible() false for every other project."""
        self.execute("select set_config('overnight.projects', %(ids)s::uuid[]::text, true)", ids=list(project_ids))

    def execute(self, query: str, /, **params: object) -> int:
        return self._connection.execute(query, {"now": self.now, **params}).rowcount

    def rows(self, query: str, /, **params: object) -> list[DictRow]:
        return self._connection.execute(query, {"now": self.now, **params}).fetchall()

    def values(self, query: str, /, **params: object) -> list[Any]:
        return [next(iter(row.values())) for row in self.rows(query, **params)]

    def value(self, query: str, /, **params: object) -> Any:
        return next(iter(self.values(query, **params)), None)

    def all(self, model: type[M], query: str, /, **params: object) -> list[M]:
        return [model.model_validate(row) for row in self.rows(query, **params)]

    def first(self, model: type[M], query: str, /, **params: object) -> M | None:
        return next(iter(self.all(model, query, **params)), None)

    def one(self, model: type[M], query: str, /, **params: object) -> M:
        (found,) = self.all(model, query, **params)
        return found

    def lock(self, name: str) -> None:
        """Take turns, within the organization, with others that lock this name."""
        self.execute(
            "select pg_advisory_xact_lock(hashtextextended(%(name)s, 0))", name=f"{self.organization_id}/{name}"
        )


class Database:
    def __init__(self, url: str, *, clock: Clock = utc_now, max_connections: int = 4) -> None:
        self.clock = clock
        self._pool: ConnectionPool[psycopg.Connection[DictRow]] = ConnectionPool(
            url,
            kwargs={"row_factory": dict_row, "options": "-c timezone=UTC -c jit=off"},
            min_size=0,
            max_size=max_connections,
            max_idle=60,
            timeout=20,
            check=ConnectionPool.check_connection,
            open=True,
        )

    @contextmanager
    def transaction(self, organization_id: UUID | None = None) -> Iterator[Tx]:
        try:
            with self._pool.connection() as connection:
                tx = Tx(connection, self.clock())
                tx.enter(organization_id)
                yield tx
        except psycopg.OperationalError as error:
            raise Unavailable("The database is not available. Try again shortly.") from error

    def close(self) -> None:
        self._pool.close()
