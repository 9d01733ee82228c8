"""Planning tickets and reading them."""

from overnight.core.access.actors import Actor
from overnight.core.access.invoker import any_project, use_case
from overnight.core.access.permissions import Permission
from overnight.core.flows.views import Ticket, view, views
from overnight.core.tenancy.models import ProjectKey
from overnight.core.tenancy.store import named_project, project_by_key
from overnight.core.tracker import dependencies
from overnight.core.tracker import store as tracker
from overnight.core.tracker.models import NewTicket, TicketKey, TicketRef, TicketState, TicketUpdate
from overnight.kit import events, outbox
from overnight.kit.database import Tx
from overnight.kit.errors import Conflict, StaleVersion
from overnight.kit.paging import Page, PageQuery


class TicketQuery(PageQuery):
    project: ProjectKey | None = None
    state: TicketState | None = None


class EventQuery(PageQuery):
    ticket: TicketKey | None = None


@use_case(Permission.PLAN, on=named_project)
def create_ticket(tx: Tx, actor: Actor, data: NewTicket) -> Ticket:
    project = project_by_key(tx, data.project)
    tracker.lock_plan(tx)
    ticket = tracker.by_idempotency_key(tx, project, data.idempotency_key)
    if ticket is None:
        blockers = [tracker.by_key(tx, key) for key in data.depends_on]
        ticket = tracker.insert(tx, actor, project, data)
        dependencies.replace(tx, actor, ticket, blockers)
        outbox.add(tx, tracker.ScheduleNeeded())
    return view(tx, ticket.id)


@use_case(Permission.PLAN, on=tracker.ticket_project)
def update_ticket(tx: Tx, actor: Actor, data: TicketUpdate) -> Ticket:
    changes = data.changes
    tracker.lock_plan(tx)
    ticket = tracker.by_key(tx, data.ticket, lock=True)
    if ticket.version != changes.version:
        raise StaleVersion(ticket.key, ticket.version)
    if not ticket.is_editable:
        raise Conflict(
            f"{ticket.key} is {ticket.state}. Only a ticket that is in the backlog, ready or cancelled can be edited.",
            code="wrong_state",
        )
    tracker.revise(tx, actor, ticket, title=changes.title or ticket.title, spec=changes.spec or ticket.spec)
    if changes.depends_on is not None:
        dependencies.replace(tx, actor, ticket, [tracker.by_key(tx, key) for key in changes.depends_on])
        dependencies.refuse_cycles(tx, [ticket])
        outbox.add(tx, tracker.ScheduleNeeded())
    return view(tx, ticket.id)


@use_case(Permission.READ, on=tracker.ticket_project)
def get_ticket(tx: Tx, actor: Actor, ref: TicketRef) -> Ticket:
    return view(tx, tracker.by_key(tx, ref.ticket).id)


@use_case(Permission.READ, on=any_project)
def list_tickets(tx: Tx, actor: Actor, query: TicketQuery) -> Page[Ticket]:
    rows = tx.rows(
        """
        select id, seq from ticket
        where seq > %(after)s and (%(project_id)s::uuid is null or project_id = %(project_id)s)
          and (%(state)s::text is null or state = %(state)s) and is_visible(project_id)
        order by seq limit %(limit)s
        """,
        project_id=query.project and project_by_key(tx, query.project).id,
        state=query.state,
        **query.window,
    )
    tickets = views(tx, [row["id"] for row in rows])
    return query.page(rows, lambda row: tickets[row["id"]])


@use_case(Permission.READ, on=any_project)
def list_events(tx: Tx, actor: Actor, query: EventQuery) -> events.EventPage:
    condition = (
        "project_id is not null and is_visible(project_id) and type !~ '^(credential|binding)'"
        " and (%(id)s::uuid is null or subject_id = %(id)s)"
    )
    return events.tail(tx, query, condition, id=tracker.by_key(tx, query.ticket).id if query.ticket else None)
