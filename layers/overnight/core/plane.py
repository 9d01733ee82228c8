"""Core put together: who a token is, and what carries out each effect."""

from functools import partial
from uuid import UUID

from pydantic import BaseModel

from overnight.core.access.actors import Actor, System
from overnight.core.access.invoker import Invoker
from overnight.core.credentials.use_cases import ProviderKeyAdded
from overnight.core.flows import replies, waits
from overnight.core.flows.models import Execution, ExecutionNeeded, FlowChanged
from overnight.core.hosts import use_cases as hosts
from overnight.core.identity import people
from overnight.core.runs import leases
from overnight.core.runs.models import LaneFreed, RunAlive, RunMoved, RunQueued
from overnight.core.tenancy.models import DEFAULT_ORGANIZATION
from overnight.core.tenancy.use_cases import ProjectChanged
from overnight.core.tracker.store import ScheduleNeeded
from overnight.kit.database import Tx
from overnight.kit.fields import Nothing
from overnight.kit.outbox import Dispatcher, Effect
from overnight.kit.services import Services
from overnight_contract.protocol import QueueMessage


class SchedulingPass(BaseModel):
    """The message on the worker's queue."""

    organization_id: UUID


class ControlPlane:
    def __init__(self, services: Services) -> None:
        self.services = services
        self.dispatcher = Dispatcher(services.database)
        self._connect_effects()

    def for_token(
        self, token: str, organization: str = DEFAULT_ORGANIZATION, idempotency_key: str | None = None
    ) -> Invoker:
        authenticate = partial(_authenticate, token=token, organization=organization)
        return Invoker(self.services.database, self.dispatcher, authenticate, idempotency_key)

    def as_system(self, organization_id: UUID | None = None) -> Invoker:
        return Invoker(self.services.database, self.dispatcher, lambda _: System(organization_id=organization_id))

    def _connect_effects(self) -> None:
        on, system, engine = self.dispatcher.on, self.as_system, self.services.engine
        on(ScheduleNeeded, self._ask_for_scheduling)
        on(ProjectChanged, self._ask_for_scheduling)
        on(ExecutionNeeded, self._start_execution)
        on(RunQueued, self._announce_run)
        on(FlowChanged, lambda owner, effect: waits.wake(system(owner), engine, effect.flow_id))
        on(RunMoved, lambda owner, effect: waits.wake(system(owner), engine, effect.flow_id))
        on(RunAlive, lambda owner, effect: waits.pass_heartbeat(system(owner), engine, effect.flow_id))
        on(LaneFreed, lambda owner, _: waits.wake_merge_queue(system(owner), engine))
        on(ProviderKeyAdded, lambda owner, _: system(owner)(replies.resume_tickets_that_lacked_a_key, Nothing()))

    def _ask_for_scheduling(self, organization_id: UUID, _: Effect) -> None:
        message = SchedulingPass(organization_id=organization_id)
        self.services.queues.send(self.services.settings.worker_queue_url, message.model_dump_json())

    def _start_execution(self, organization_id: UUID, effect: ExecutionNeeded) -> None:
        execution = Execution(organization_id=organization_id, flow_id=effect.flow_id, generation=effect.generation)
        self.services.engine.start(f"{effect.flow_id}-{effect.generation}", execution.model_dump_json())

    def _announce_run(self, _: UUID, effect: RunQueued) -> None:
        queue_url = self.services.settings.pool_queue_urls[effect.pool]
        self.services.queues.send(queue_url, QueueMessage(run_id=effect.run_id).model_dump_json())


def _authenticate(tx: Tx, token: str, organization: str) -> Actor:
    if token.startswith(people.TOKEN_PREFIX):
        return people.authenticate(tx, token, organization)
    if token.startswith(hosts.TOKEN_PREFIX):
        return hosts.authenticate(tx, token)
    return leases.authenticate(tx, token)
