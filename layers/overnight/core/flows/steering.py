"""Pausing, resuming, retrying and cancelling. Each changes the record, then wakes the flow to read it."""

from contextlib import suppress

from pydantic import Field

from overnight.core.access.actors import Actor, System
from overnight.core.access.invoker import use_case
from overnight.core.access.permissions import Permission
from overnight.core.flows import replies, store
from overnight.core.flows.models import Flow, FlowState
from overnight.core.flows.views import Ticket, view
from overnight.core.merging import store as merging
from overnight.core.questions import store as questions
from overnight.core.questions.models import RequestKind, RequestStatus
from overnight.core.runs import store as runs
from overnight.core.runs.models import RunRecord, RunStatus
from overnight.core.runs.verdict import Verdict
from overnight.core.tenancy.store import all_projects
from overnight.core.tracker import store as tracker
from overnight.core.tracker.models import TicketRecord, TicketRef, TicketState
from overnight.kit import events, outbox
from overnight.kit.database import Tx
from overnight.kit.errors import Conflict
from overnight.kit.fields import Input, Nothing
from overnight_contract.protocol import AgentJob, Failure


class AlreadyLanding(Conflict):
    code = "already_landing"


class CancelOptions(Input):
    force: bool = Field(False, description="Also when a push to the base was lost track of, and may have landed.")


class Cancellation(TicketRef, CancelOptions):
    pass


class Retry(TicketRef, replies.NewBudget):
    pass


@use_case(Permission.STEER, on=tracker.ticket_project)
def pause_ticket(tx: Tx, actor: Actor, ref: TicketRef) -> Ticket:
    ticket = _lock(tx, ref, "paused", unless=(TicketState.DONE, TicketState.CANCELLED))
    if flow := store.live_flow(tx, ticket):
        _hold(tx, actor, ticket, flow)
        store.wake(tx, flow)
    tracker.set_state(tx, actor, ticket, TicketState.PAUSED)
    return view(tx, ticket.id)


@use_case(Permission.STEER, on=tracker.ticket_project)
def resume_ticket(tx: Tx, actor: Actor, ref: TicketRef) -> Ticket:
    ticket = _lock(tx, ref, "resumed", unless=(TicketState.DONE, TicketState.CANCELLED))
    if ticket.state in (TicketState.PAUSED, TicketState.BACKLOG):
        state = TicketState.READY
        if flow := store.live_flow(tx, ticket):
            state = TicketState.WAITING if questions.open_request(tx, ticket.id) else TicketState.IN_PROGRESS
            store.wake(tx, flow)
        tracker.set_state(tx, actor, ticket, state)
    return view(tx, ticket.id)


@use_case(Permission.STEER, on=tracker.ticket_project)
def retry_ticket(tx: Tx, actor: Actor, data: Retry) -> Ticket:
    ticket = replies.set_budget(tx, actor, _lock(tx, data, "retried", unless=(TicketState.DONE,)), data)
    flow = store.live_flow(tx, ticket)
    if ticket.state == TicketState.CANCELLED:
        tracker.set_state(tx, actor, ticket, TicketState.READY)
    elif waiting := replies.waiting_on(tx, ticket):
        situation, request = waiting
        if request.kind in (RequestKind.QUESTION, RequestKind.APPROVAL):
            raise replies.wrong_reply(ticket, request)
        replies.carry_on(situation, actor, request, None)
    elif flow and flow.place.not_before:
        store.move(tx, flow, flow.place.but(not_before=None))
        events.record(tx, actor, "ticket.retried", ticket.id)
        store.wake(tx, flow)
    else:
        raise Conflict(f"{ticket.key} is {ticket.state}, and has nothing to retry.", code="wrong_state")
    return view(tx, ticket.id)


@use_case(Permission.STEER, on=tracker.ticket_project)
def cancel_ticket(tx: Tx, actor: Actor, ref: Cancellation) -> Ticket:
    ticket = _lock(tx, ref, "cancelled", unless=(TicketState.DONE,))
    if flow := store.live_flow(tx, ticket):
        if run := _stoppable_run(tx, ticket, flow, force=ref.force):
            runs.end(tx, actor, run, Verdict(Failure.STOPPED, "The ticket was cancelled."))
        if request := questions.open_request(tx, ticket.id):
            questions.close(tx, actor, request, RequestStatus.WITHDRAWN)
        store.end(tx, flow, FlowState.CANCELLED)
        store.wake(tx, flow)
    tracker.set_state(tx, actor, ticket, TicketState.CANCELLED)
    return view(tx, ticket.id)


@use_case(Permission.DRIVE)
def follow_projects(tx: Tx, actor: System, _: Nothing) -> None:
    """Stop the runs of projects that are now held, and let the flows of the others look again."""
    held = {project.id for project in all_projects(tx) if project.is_held}
    for flow_id in tx.values("select id from flow where state = 'live' order by ticket_id"):
        ticket, flow = store.lock(tx, flow_id)
        if ticket.project_id in held:
            with suppress(AlreadyLanding):
                _hold(tx, actor, ticket, flow)
        store.wake(tx, flow)
    outbox.add(tx, tracker.ScheduleNeeded())


def _hold(tx: Tx, actor: Actor, ticket: TicketRecord, flow: Flow) -> None:
    run = _stoppable_run(tx, ticket, flow)
    if run and run.status == RunStatus.RUNNING and isinstance(run.work.job, AgentJob):
        runs.park(tx, run.id, tx.now)
    elif run:
        runs.end(tx, actor, run, Verdict(Failure.STOPPED, "The work was paused."))


def _lock(tx: Tx, ref: TicketRef, verb: str, *, unless: tuple[TicketState, ...]) -> TicketRecord:
    ticket = tracker.by_key(tx, ref.ticket, lock=True)
    if ticket.state in unless:
        raise Conflict(f"{ticket.key} is {ticket.state}, so it can't be {verb}.", code="wrong_state")
    return ticket


def _stoppable_run(tx: Tx, ticket: TicketRecord, flow: Flow, *, force: bool = False) -> RunRecord | None:
    """The flow's live run. Its lock keeps an intent to land from being recorded after this has looked for one."""
    store.lock(tx, flow.id)
    run = runs.by_id(tx, flow.place.run_id, lock=True) if flow.place.run_id else None
    in_hand = run and run.status in (RunStatus.RUNNING, RunStatus.SUCCEEDED)
    if merging.open_landings(tx, flow.id) and (in_hand or not force):
        raise AlreadyLanding(
            f"{ticket.key} is being merged, and may already be on {flow.place.base_branch}: it is too late to stop it."
            + ("" if in_hand else " If the repository is gone for good, use `ticket cancel --force`."),
        )
    return run if run and run.status.is_live else None
