from psycopg.rows import DictRow
from pydantic import Field

from overnight.core.access.actors import Actor
from overnight.core.access.invoker import any_project, use_case
from overnight.core.access.permissions import Permission
from overnight.core.flows import replies
from overnight.core.questions import store as questions
from overnight.core.questions.models import Request, RequestKind, RequestRecord
from overnight.core.tenancy.models import Project, ProjectKey
from overnight.core.tenancy.store import project_by_id, project_by_key
from overnight.core.tracker import store as tracker
from overnight.kit.database import Tx
from overnight.kit.errors import Conflict
from overnight.kit.fields import Paragraph
from overnight.kit.paging import Page, PageQuery


class InboxItem(Request):
    title: str
    blocks: int = Field(description="How many other tickets wait for this one, directly or through others.")


class InboxQuery(PageQuery):
    project: ProjectKey | None = None


class AnswerOptions(replies.NewBudget):
    text: Paragraph


class Answer(AnswerOptions):
    request: int


@use_case(Permission.READ, on=any_project)
def list_inbox(tx: Tx, actor: Actor, query: InboxQuery) -> Page[InboxItem]:
    blocks, after = query.position(2**31, 0)
    rows = tx.rows(
        """
        with recursive held_up (root_id, ticket_id) as (
            select ticket_id, ticket_id from request where status = 'open'
            union
            select root_id, dependency.ticket_id
            from held_up join dependency on blocker_id = held_up.ticket_id
            join ticket on ticket.id = dependency.ticket_id and state not in ('done', 'cancelled')
        ), impact as (
            select root_id, count(*) - 1 as blocks from held_up group by root_id
        )
        select request.*, ticket.key, ticket.title, blocks
        from request join ticket on ticket.id = ticket_id join impact on root_id = ticket_id
        where status = 'open' and is_visible(project_id)
          and (%(project_id)s::uuid is null or project_id = %(project_id)s)
          and (-blocks, request.seq) > (-%(blocks)s::bigint, %(after)s)
        order by blocks desc, request.seq limit %(limit)s
        """,
        project_id=query.project and project_by_key(tx, query.project).id,
        blocks=blocks,
        after=after,
        limit=query.limit + 1,
    )
    return query.page(rows, _item, key=("blocks", "seq"))


def _item(row: DictRow) -> InboxItem:
    request = Request.of(RequestRecord.model_validate(row), row["key"])
    return InboxItem(**dict(request), title=row["title"], blocks=row["blocks"])


def _request_project(tx: Tx, data: Answer) -> Project:
    return project_by_id(tx, tracker.by_id(tx, questions.by_number(tx, data.request).ticket_id).project_id)


@use_case(Permission.STEER, on=_request_project)
def answer_request(tx: Tx, actor: Actor, data: Answer) -> Request:
    ticket = tracker.by_id(tx, questions.by_number(tx, data.request).ticket_id, lock=True)
    waiting = replies.waiting_on(tx, replies.set_budget(tx, actor, ticket, data))
    if waiting is None or waiting[1].number != data.request:
        closed = questions.by_number(tx, data.request)
        raise Conflict(f"Request {closed.number} was already {closed.status} by {closed.answered_by}.", code="closed")
    situation, request = waiting
    if request.kind == RequestKind.APPROVAL:
        raise replies.wrong_reply(ticket, request)
    replies.carry_on(situation, actor, request, data.text)
    return Request.of(questions.by_number(tx, data.request), ticket.key)
