"""Core put together: who a token is, and what carries out each effect."""

from collections.abc import Callable
from functools import partial
from uuid import UUID

from pydantic import BaseModel

from overnight.core.access.actors import Actor, System
from overnight.core.access.invoker import Invoker
from overnight.core.credentials.use_cases import ProviderKeyAdded
from overnight.core.flows import replies, steering, waits
from overnight.core.flows.models import Execution, ExecutionNeeded, FlowChanged
from overnight.core.hosts import use_cases as hosts
from overnight.core.identity import api_tokens, people
from overnight.core.identity.oidc import Issuer
from overnight.core.identity.run_tokens import Audience, is_run_token
from overnight.core.runs import leases
from overnight.core.runs.models import LaneFreed, RunAlive, RunMoved, RunQueued
from overnight.core.tenancy.store import ProjectsChanged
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
        self.issuer = Issuer(services.settings, services.database.clock) if services.settings.oidc_issuer else None
        self._connect_effects()

    def for_token(
        self, token: str, audience: Audience = Audience.API, *, organization: str | None = None, key: str | None = None
    ) -> Invoker:
        """For a sign-in token this may call the issuer, so it blocks. `key` is the request's idempotency key."""
        database, admins = self.services.database, self.services.settings.platform_admins
        authenticate: Callable[[Tx], Actor]
        if token.startswith(api_tokens.TOKEN_PREFIX):
            authenticate = partial(api_tokens.authenticate, token=token, organization=organization, admins=admins)
        elif token.startswith(hosts.TOKEN_PREFIX):
            authenticate = partial(hosts.authenticate, token=token)
        elif audience == Audience.API and self.issuer and not is_run_token(token):
            identity = self.issuer.verify(token)
            # In a transaction of its own: claims that shrank must be kept even if the request is then refused.
            with database.transaction() as tx:
                person_id = people.remember(tx, identity)
            authenticate = partial(people.as_actor, person_id=person_id, organization=organization, admins=admins)
        else:
            authenticate = partial(leases.authenticate, token=token, audience=audience)
        return Invoker(database, self.dispatcher, authenticate, key)

    def as_system(self, organization_id: UUID | None = None) -> Invoker:
        return Invoker(self.services.database, self.dispatcher, lambda _: System(organization_id=organization_id))

    def _connect_effects(self) -> None:
        on, system, engine = self.dispatcher.on, self.as_system, self.services.engine
        on(ScheduleNeeded, self._ask_for_scheduling)
        on(ProjectsChanged, lambda owner, _: system(owner)(steering.follow_projects, Nothing()))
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
