"""A ticket as people see it: the tracker's record, with its flow, runs, cost and request."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime
from decimal import Decimal
from uuid import UUID

from psycopg.rows import DictRow
from pydantic import BaseModel, Field

from overnight.core.flows.models import Step
from overnight.core.questions.models import Request, RequestRecord
from overnight.core.runs.models import Run
from overnight.core.tenancy.store import IS_HELD
from overnight.core.tracker.models import TicketSpec, TicketState
from overnight.kit.database import Tx
from overnight.kit.fields import Usd

_RUN_COLUMNS = ", ".join(Run.model_fields)
_HELD_UP_BY = """
    with recursive upstream (id, key, state) as (
        select ticket.id, ticket.key, ticket.state
        union
        select blocker.id, blocker.key, blocker.state
        from upstream join dependency on ticket_id = upstream.id join ticket blocker on blocker.id = blocker_id
        where upstream.state = 'ready'
    )
    select min(key) from upstream where state in ('backlog', 'waiting', 'paused', 'cancelled')
"""
_WAITS = {Step.AWAIT_HOST: "host", Step.AWAIT_FORGE: "merge_queue", Step.BACKOFF: "retry"}


class Blocker(BaseModel):
    key: str
    state: TicketState


class Ticket(BaseModel):
    id: UUID
    key: str
    project: str
    name: str | None
    title: str
    author: str
    state: TicketState
    waiting_for: str | None = Field(
        description="A request's kind while the ticket waits for a person."
        " Otherwise project, dependency, slot, host, merge_queue, retry or null."
    )
    request: Request | None
    held_up_by: str | None = Field(
        description="A ticket that this one depends on, however indirectly, and that needs a person."
    )
    stage: str | None
    branch: str
    base_branch: str | None
    head: str | None
    merged_commit: str | None
    cost_usd: Usd
    depends_on: list[Blocker]
    spec: TicketSpec
    runs: list[Run]
    version: int
    created_at: datetime
    updated_at: datetime


def view(tx: Tx, ticket_id: UUID) -> Ticket:
    return views(tx, [ticket_id])[ticket_id]


def views(tx: Tx, ticket_ids: Sequence[UUID]) -> dict[UUID, Ticket]:
    ids = list(ticket_ids)
    # The ticket's own row is read first, so its runs and request are never older than its state.
    rows = tx.rows(
        f"""
        select ticket.*, project.key as project, {IS_HELD} as is_held,
               flow.state = 'live' as flowing, flow.step, flow.place,
               flow.landed_commit as merged_commit,
               case when ticket.state = 'ready' then ({_HELD_UP_BY}) end as held_up_by,
               (select sum(cost_usd) from model_call where ticket_id = ticket.id and status <> 'reserved') as cost_usd,
               (select to_jsonb(request) from request where ticket_id = ticket.id and status = 'open') as request
        from ticket join project on project.id = project_id
        join organization on organization.id = ticket.organization_id
        left join lateral (select * from flow where ticket_id = ticket.id order by seq desc limit 1) flow on true
        where ticket.id = any(%(ids)s)
        """,
        ids=ids,
    )
    runs = _by_ticket(tx, f"select ticket_id, {_RUN_COLUMNS} from run where ticket_id = any(%(ids)s) order by seq", ids)
    blockers = _by_ticket(
        tx,
        "select ticket_id, key, state from dependency join ticket on ticket.id = blocker_id"
        " where ticket_id = any(%(ids)s) order by ticket.seq",
        ids,
    )
    return {row["id"]: _assemble(row, runs[row["id"]], blockers[row["id"]]) for row in rows}


def _by_ticket(tx: Tx, query: str, ids: list[UUID]) -> dict[UUID, list[DictRow]]:
    grouped = defaultdict(list)
    for row in tx.rows(query, ids=ids):
        grouped[row["ticket_id"]].append(row)
    return grouped


def _assemble(row: DictRow, runs: list[DictRow], blockers: list[DictRow]) -> Ticket:
    place = row["place"] or {}
    request = row["request"] and Request.of(RequestRecord.model_validate(row["request"]), row["key"])
    waiting_for: str | None = None
    if row["state"] == TicketState.WAITING and request:
        waiting_for = request.kind
    elif row["is_held"] and row["state"] in (TicketState.READY, TicketState.IN_PROGRESS):
        waiting_for = "project"
    elif row["state"] == TicketState.READY:
        waiting_for = "dependency" if any(blocker["state"] != TicketState.DONE for blocker in blockers) else "slot"
    elif row["state"] == TicketState.IN_PROGRESS:
        waiting_for = _WAITS.get(row["step"])
    return Ticket.model_validate(
        row
        | {
            "waiting_for": waiting_for,
            "request": request,
            "stage": place["stage"] if row["flowing"] else None,
            "base_branch": place.get("base_branch"),
            "head": place.get("head"),
            "cost_usd": row["cost_usd"] or Decimal(0),
            "depends_on": blockers,
            "runs": runs,
        }
    )
