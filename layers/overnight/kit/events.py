"""The event log: what happened, written in the transaction that made it happen."""

from datetime import datetime
from typing import Any
from uuid import UUID

from pydantic import BaseModel

from overnight.kit.database import Tx, as_json
from overnight.kit.paging import PageQuery


class Event(BaseModel):
    type: str
    actor: str
    subject_id: UUID
    data: dict[str, Any]
    at: datetime


class EventPage(BaseModel):
    items: list[Event]
    next_cursor: str  # never null: the log has no last page


def record(tx: Tx, actor: object, event_type: str, subject_id: UUID, **data: object) -> None:
    tx.execute(
        "insert into event (type, actor, subject_id, data, at)"
        " values (%(type)s, %(actor)s, %(subject_id)s, %(data)s, %(now)s)",
        type=event_type,
        actor=str(actor),
        subject_id=subject_id,
        data=as_json(data),
    )


def tail(tx: Tx, query: PageQuery, subject_id: UUID | None = None) -> EventPage:
    """The events after a cursor.

    Sequence numbers are drawn before the commit, so a reader that followed them would skip an event that commits
    late. This follows transaction ids instead, and stops short of the oldest transaction that is still open.
    """
    transaction, seq = query.position(0, 0)
    rows = tx.rows(
        """
        select * from event
        where (transaction_id, seq) > (%(transaction)s::text::xid8, %(seq)s)
          and transaction_id < pg_snapshot_xmin(pg_current_snapshot())
          and (%(subject_id)s::uuid is null or subject_id = %(subject_id)s)
        order by transaction_id, seq limit %(limit)s
        """,
        transaction=transaction,
        seq=seq,
        subject_id=subject_id,
        limit=query.limit,
    )
    if rows:
        transaction, seq = rows[-1]["transaction_id"], rows[-1]["seq"]
    return EventPage(items=[Event.model_validate(row) for row in rows], next_cursor=f"{transaction}.{seq}")
