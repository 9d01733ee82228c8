from pydantic import AwareDatetime, Field

from overnight.core.access.actors import Actor
from overnight.core.access.invoker import use_case
from overnight.core.access.permissions import Permission
from overnight.core.tenancy.models import ProjectKey
from overnight.core.tenancy.store import named_project
from overnight.core.tracker import store as tracker
from overnight.core.tracker.models import TicketKey
from overnight.kit import events
from overnight.kit.database import Tx
from overnight.kit.fields import Line
from overnight.kit.paging import PageQuery

_MATCHES = """
    organization_id is not distinct from current_organization()
    and (%(actor)s::text is null or %(actor)s in (actor, on_behalf_of)
         or 'person:' || %(actor)s in (actor, on_behalf_of))
    and (%(type)s::text is null or type = %(type)s or starts_with(type, %(type)s || '.'))
    and (%(since)s::timestamptz is null or at >= %(since)s) and (%(until)s::timestamptz is null or at < %(until)s)
    and (%(project_id)s::uuid is null or project_id = %(project_id)s)
    and (%(ticket_id)s::uuid is null or subject_id = %(ticket_id)s)
"""


class PlatformAuditQuery(PageQuery):
    actor: Line | None = Field(None, description="Who did it, or for whom it was done.")
    type: Line | None = Field(None, description="Such as `ticket`, or `ticket.created`.")
    since: AwareDatetime | None = None
    until: AwareDatetime | None = None


class AuditQuery(PlatformAuditQuery):
    project: ProjectKey | None = None
    ticket: TicketKey | None = None


def _read(tx: Tx, query: PlatformAuditQuery, **scope: object) -> events.EventPage:
    filters = query.model_dump(include={"actor", "type", "since", "until"})
    return events.tail(tx, query, _MATCHES, **filters, **({"project_id": None, "ticket_id": None} | scope))


@use_case(Permission.ADMINISTER, on=named_project, while_archived=True)
def read_audit(tx: Tx, actor: Actor, query: AuditQuery) -> events.EventPage:
    project = named_project(tx, query)
    ticket = tracker.by_key(tx, query.ticket) if query.ticket else None
    return _read(tx, query, project_id=project and project.id, ticket_id=ticket and ticket.id)


@use_case(Permission.ADMINISTER_PLATFORM)
def read_platform_audit(tx: Tx, actor: Actor, query: PlatformAuditQuery) -> events.EventPage:
    return _read(tx, query)
