"""A flow with all that bears on it, read inside one transaction."""

from dataclasses import dataclass

from overnight.core.credentials.store import provider_key
from overnight.core.flows.decide import Facts
from overnight.core.flows.models import Flow
from overnight.core.hosts.pools import pool_admits
from overnight.core.merging import store as merging
from overnight.core.merging.gate import Gate
from overnight.core.pipelines.models import StageKind
from overnight.core.policy.rules import tighten
from overnight.core.questions import store as questions
from overnight.core.runs import store as runs
from overnight.core.tenancy.models import Limits, Project
from overnight.core.tenancy.store import project_by_id
from overnight.core.tracker.models import TicketRecord, TicketState
from overnight.kit.database import Tx
from overnight_contract.repository import repository_name


@dataclass(frozen=True)
class Situation:
    tx: Tx
    project: Project
    ticket: TicketRecord
    flow: Flow

    @classmethod
    def of(cls, tx: Tx, ticket: TicketRecord, flow: Flow) -> "Situation":
        return cls(tx, project_by_id(tx, ticket.project_id), ticket, flow)

    @property
    def limits(self) -> Limits:
        return tighten(self.project.settings.ticket_limits, self.ticket.spec.limits.model_dump())

    @property
    def base_branch(self) -> str | None:
        """It is fixed once the branch has a commit; until then a wrong setting can be put right."""
        chosen = self.ticket.spec.base_ref or self.project.settings.base_branch
        return self.flow.place.base_branch if self.flow.place.head else chosen

    @property
    def lane(self) -> str:
        return f"{repository_name(self.project.repo)} {self.base_branch}"

    @property
    def attempt(self) -> int:
        return self.flow.place.attempts_made + self.flow.stage.writes

    def gate(self) -> Gate:
        return merging.gate(self.tx, self.flow.id, self.project, self.ticket)

    def facts(self) -> Facts:
        tx, flow, place = self.tx, self.flow, self.flow.place
        about_to_merge = flow.stage.kind == StageKind.MERGE and place.run_id is None
        return Facts(
            now=tx.now,
            pipeline=flow.pipeline,
            place=place,
            run=runs.by_id(tx, place.run_id, lock=True) if place.run_id else None,
            backoff=self.ticket.spec.backoff,
            max_attempts=self.limits.max_attempts,
            held_by_person=self.project.is_held
            or self.ticket.state == TicketState.PAUSED
            or bool(questions.open_request(tx, self.ticket.id)),
            has_provider_key=provider_key(tx, self.project.id) is not None,
            pool_admits=pool_admits(tx, self.project.pool),
            missing_verdicts=self.gate().missing_verdicts(place.head or "") if about_to_merge else [],
            may_have_landed=about_to_merge and bool(merging.open_landings(tx, flow.id)),
            lane_is_busy=about_to_merge and runs.lane_is_busy(tx, self.lane),
        )
