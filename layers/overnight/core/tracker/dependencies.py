from collections.abc import Iterable, Sequence
from graphlib import CycleError, TopologicalSorter
from uuid import UUID

from overnight.core.access.actors import Actor
from overnight.core.tracker.models import TicketRecord
from overnight.kit import events
from overnight.kit.database import Tx
from overnight.kit.errors import Invalid


class Cycle(Invalid):
    code = "dependency_cycle"

    def __init__(self, path: list[str]) -> None:
        super().__init__(f"These tickets would wait for each other: {' -> '.join(path)}.")
        self.path = path


def blockers(tx: Tx, ticket_id: UUID) -> list[TicketRecord]:
    return tx.all(
        TicketRecord,
        "select ticket.* from dependency join ticket on ticket.id = blocker_id"
        " where ticket_id = %(id)s order by ticket.seq",
        id=ticket_id,
    )


def replace(tx: Tx, actor: Actor, ticket: TicketRecord, new_blockers: Sequence[TicketRecord]) -> None:
    """The caller holds `lock_plan`, and calls `refuse_cycles` once all links are in place."""
    blocker_ids = list({blocker.id for blocker in new_blockers})
    if ticket.id in blocker_ids:
        raise Cycle([ticket.key, ticket.key])
    if tx.execute("delete from dependency where ticket_id = %(id)s", id=ticket.id) or blocker_ids:
        events.record(tx, actor, "ticket.linked", ticket.id, depends_on=[blocker.key for blocker in new_blockers])
    tx.execute(
        "insert into dependency (ticket_id, blocker_id) select %(id)s, unnest(%(blockers)s::uuid[])",
        id=ticket.id,
        blockers=blocker_ids,
    )


def refuse_cycles(tx: Tx, changed: Iterable[TicketRecord]) -> None:
    edges = tx.rows(
        """
        with recursive reached (ticket_id, blocker_id) as (
            select ticket_id, blocker_id from dependency where ticket_id = any(%(ids)s)
            union
            select next.ticket_id, next.blocker_id
            from reached join dependency next on next.ticket_id = reached.blocker_id
        )
        select ticket.key as ticket, blocker.key as blocker
        from reached join ticket on ticket.id = ticket_id join ticket blocker on blocker.id = blocker_id
        order by ticket.seq, blocker.seq
        """,
        ids=[ticket.id for ticket in changed],
    )
    graph: TopologicalSorter[str] = TopologicalSorter()
    for edge in edges:
        graph.add(edge["ticket"], edge["blocker"])
    try:
        graph.prepare()
    except CycleError as error:
        raise Cycle(error.args[1][::-1]) from None
