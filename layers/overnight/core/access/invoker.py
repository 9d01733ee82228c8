"""Use cases, and the one place that authorizes them, owns their transaction and dispatches their effects."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import cached_property
from typing import Any, Generic, TypeVar, get_type_hints

from psycopg.types.json import Jsonb
from pydantic import BaseModel, TypeAdapter

from overnight.core.access.actors import Actor
from overnight.core.access.permissions import Permission
from overnight.kit.database import Database, Tx
from overnight.kit.errors import Conflict, Forbidden
from overnight.kit.outbox import Dispatcher

In = TypeVar("In", bound=BaseModel)
Out = TypeVar("Out")

IDEMPOTENCY_KEYS_LAST = timedelta(days=7)


@dataclass(frozen=True)
class UseCase(Generic[In, Out]):
    function: Callable[[Tx, Any, In], Out]
    permission: Permission

    @property
    def name(self) -> str:
        return self.function.__name__

    @cached_property
    def input(self) -> type[In]:
        model: type[In] = list(get_type_hints(self.function).values())[2]
        return model

    @cached_property
    def output(self) -> TypeAdapter[Out]:
        return TypeAdapter(get_type_hints(self.function)["return"])


def use_case(permission: Permission) -> Callable[[Callable[[Tx, Any, In], Out]], UseCase[In, Out]]:
    """Declare a function of a transaction, an actor and an input. It never commits, and never uses the network."""
    return lambda function: UseCase(function, permission)


@dataclass(frozen=True)
class Invoker:
    """Runs use cases for one caller, who is authenticated anew in each transaction."""

    database: Database
    dispatcher: Dispatcher
    authenticate: Callable[[Tx], Actor]
    idempotency_key: str | None = None

    def __call__(self, case: UseCase[In, Out], data: In) -> Out:
        with self.database.transaction() as tx:
            actor = self.authenticate(tx)
            if case.permission not in actor.permissions:
                raise Forbidden(f"{actor} lacks the permission '{case.permission}', which {case.name} needs.")
            if actor.organization_id:
                tx.enter(actor.organization_id)
            if self.idempotency_key:
                result = _once(tx, actor, self.idempotency_key, case, data)
            else:
                result = case.function(tx, actor, data)
        self.dispatcher.dispatch(tx.outbox_rows)
        return result

    def without_key(self) -> "Invoker":
        """For an operation of several transactions, which must be safe to repeat in itself."""
        return replace(self, idempotency_key=None)


def _once(tx: Tx, actor: Actor, key: str, case: UseCase[In, Out], data: In) -> Out:
    fingerprint = hashlib.sha256(f"{case.name} {data.model_dump_json(exclude_unset=True)}".encode()).hexdigest()
    tx.lock(f"request/{actor}/{key}")
    for earlier in tx.rows(
        "select * from idempotent_request where actor = %(actor)s and key = %(key)s", actor=str(actor), key=key
    ):
        if earlier["fingerprint"] != fingerprint:
            raise Conflict("That Idempotency-Key was used for another request.", code="idempotency_key_reused")
        return case.output.validate_python(earlier["response"])
    result = case.function(tx, actor, data)
    tx.execute(
        "insert into idempotent_request (actor, key, fingerprint, response, created_at)"
        " values (%(actor)s, %(key)s, %(fingerprint)s, %(response)s, %(now)s)",
        actor=str(actor),
        key=key,
        fingerprint=fingerprint,
        response=Jsonb(case.output.dump_python(result, mode="json")),
    )
    return result


def forget_old_requests(tx: Tx) -> None:
    tx.execute("delete from idempotent_request where created_at < %(before)s", before=tx.now - IDEMPOTENCY_KEYS_LAST)
