"""A person's reply to a ticket's request, which sets its flow going again."""

from pydantic import Field

from overnight.core.access.actors import Actor, System
from overnight.core.access.invoker import use_case
from overnight.core.access.permissions import Permission
from overnight.core.budgets.ledger import budget_of
from overnight.core.flows import store
from overnight.core.flows.situation import Situation
from overnight.core.flows.views import Ticket, view
from overnight.core.merging import store as merging
from overnight.core.merging.gate import Evidence, EvidenceKind
from overnight.core.policy.rules import above
from overnight.core.questions import store as questions
from overnight.core.questions.models import Request, RequestKind, RequestRecord, RequestStatus
from overnight.core.tenancy.models import TokenLimit
from overnight.core.tenancy.store import project_by_id
from overnight.core.tracker import store as tracker
from overnight.core.tracker.models import TicketRecord, TicketRef, TicketState
from overnight.kit import events
from overnight.kit.database import Tx
from overnight.kit.errors import Conflict, Forbidden
from overnight.kit.fields import Input, Nothing, Paragraph, UsdLimit
from overnight_contract.protocol import Failure
from overnight_contract.repository import CommitId


class NewBudget(Input):
    max_usd: UsdLimit | None = None
    max_tokens: TokenLimit | None = None


class ApprovalOptions(Input):
    commit: CommitId | None = Field(None, description="The commit that you looked at. Any other is refused.")


class Approval(TicketRef, ApprovalOptions):
    pass


class RejectionOptions(Input):
    reason: Paragraph


class Rejection(TicketRef, RejectionOptions):
    pass


def waiting_on(tx: Tx, ticket: TicketRecord) -> tuple[Situation, RequestRecord] | None:
    """The caller holds the ticket's lock."""
    flow, request = store.live_flow(tx, ticket), questions.open_request(tx, ticket.id)
    return (Situation.of(tx, ticket, flow), request) if flow and request else None


def wrong_reply(ticket: TicketRecord, request: RequestRecord) -> Conflict:
    next_step = Request.of(request, ticket.key).next_step
    return Conflict(f"{ticket.key} waits for: {request.kind}. Use: {next_step}", code="wrong_reply")


def set_budget(tx: Tx, actor: Actor, ticket: TicketRecord, budget: NewBudget) -> TicketRecord:
    given = {name: getattr(budget, name) for name in NewBudget.model_fields if getattr(budget, name) is not None}
    if not given:
        return ticket
    project = project_by_id(tx, ticket.project_id)
    if above(project.settings.ticket_limits, given):
        raise Conflict(
            f"That is more than {project.key} gives a ticket. {_raise_project(project.key)}", code="above_limit"
        )
    spec = ticket.spec.model_copy(update={"limits": ticket.spec.limits.model_copy(update=given)})
    return tracker.revise(tx, actor, ticket, title=ticket.title, spec=spec)


def carry_on(situation: Situation, actor: Actor, request: RequestRecord, answer: str | None) -> None:
    tx, ticket, flow = situation.tx, situation.ticket, situation.flow
    if request.kind == RequestKind.BUDGET:
        exhausted, limits = budget_of(tx, ticket.id), situation.limits
        if (limits.max_usd, limits.max_tokens) == (exhausted.max_usd, exhausted.max_tokens):
            raise Conflict(
                f"{ticket.key} would stop again at once: raise its budget with --budget-usd or --budget-tokens.",
                code="budget_unchanged",
            )
    if request.kind == RequestKind.ATTEMPTS:
        store.move(tx, flow, flow.place.but(attempts_forgiven=flow.place.attempts_made))
    questions.close(tx, actor, request, RequestStatus.ANSWERED, answer)
    if ticket.state == TicketState.WAITING:
        tracker.set_state(tx, actor, ticket, TicketState.IN_PROGRESS)
    store.wake(tx, flow)


@use_case(Permission.APPROVE, on=tracker.ticket_project)
def approve_ticket(tx: Tx, actor: Actor, data: Approval) -> Ticket:
    situation, request = _judge(tx, actor, data.ticket, passed=True)
    if data.commit not in (None, request.commit):
        raise Conflict(f"{data.ticket} is now at {request.commit}, not {data.commit}.", code="head_moved")
    carry_on(situation, actor, request, None)
    return view(tx, situation.ticket.id)


@use_case(Permission.APPROVE, on=tracker.ticket_project)
def reject_ticket(tx: Tx, actor: Actor, data: Rejection) -> Ticket:
    situation, request = _judge(tx, actor, data.ticket, passed=False)
    flow = situation.flow
    back = flow.pipeline.after_failure_of(flow.stage)
    store.move(tx, flow, flow.place.but(stage=back.name, attempts_forgiven=flow.place.attempts_made))
    carry_on(situation, actor, request, f"Not approved. {data.reason}")
    return view(tx, situation.ticket.id)


@use_case(Permission.DRIVE)
def resume_tickets_that_lacked_a_key(tx: Tx, actor: System, _: Nothing) -> None:
    causes = [Failure.MISSING_KEY, Failure.MODEL_REFUSED]
    for ticket_id in tx.values(
        "select ticket_id from request where status = 'open' and cause = any(%(causes)s) order by ticket_id",
        causes=causes,
    ):
        waiting = waiting_on(tx, tracker.by_id(tx, ticket_id, lock=True))
        if waiting and waiting[1].cause in causes:
            carry_on(waiting[0], actor, waiting[1], None)


def _judge(tx: Tx, actor: Actor, key: str, *, passed: bool) -> tuple[Situation, RequestRecord]:
    ticket = tracker.by_key(tx, key, lock=True)
    waiting = waiting_on(tx, ticket)
    if waiting is None:
        raise Conflict(f"{ticket.key} is {ticket.state}, and is not waiting for approval.", code="wrong_state")
    situation, request = waiting
    if request.kind != RequestKind.APPROVAL or request.commit is None:
        raise wrong_reply(ticket, request)
    if passed and situation.project.settings.separate_approver and actor.id in ticket.author_ids:
        raise Forbidden(f"You wrote {ticket.key}, so someone else must approve it.", code="own_ticket")
    evidence = Evidence(kind=EvidenceKind.APPROVAL, passed=passed, commit=request.commit, given_by=str(actor))
    merging.add_evidence(tx, situation.flow.id, evidence)
    events.record(tx, actor, "ticket.approved" if passed else "ticket.rejected", ticket.id, commit=request.commit)
    return waiting


def _raise_project(key: str) -> str:
    return f"Raise that first: `overnight project update {key} --ticket-budget-usd N` (or --ticket-budget-tokens)."
