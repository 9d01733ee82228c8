"""People, their roles and their API tokens."""

from uuid import UUID

from overnight.core.access.actors import Person, System
from overnight.core.access.invoker import use_case
from overnight.core.access.permissions import GRANTS, Permission, Role
from overnight.core.tenancy.store import find_organization
from overnight.kit import events
from overnight.kit.database import Tx
from overnight.kit.errors import NotFound, Unauthenticated
from overnight.kit.fields import Input, Line
from overnight.kit.tokens import token_hash

TOKEN_PREFIX = "ovn_"


class Admission(Input):
    name: Line
    role: Role
    organization_id: UUID | None = None
    token_name: Line
    token_hash: str


@use_case(Permission.DRIVE)
def admit_person(tx: Tx, actor: System, data: Admission) -> None:
    """Make sure that a person exists with a role, and set one of their tokens."""
    person_id = tx.value(
        "insert into person (name, created_at) values (%(name)s, %(now)s)"
        " on conflict (name) do update set name = excluded.name returning id",
        name=data.name,
    )
    params = {"person_id": person_id, **data.model_dump()}
    if tx.execute(
        "insert into role_binding (person_id, organization_id, role)"
        " values (%(person_id)s, %(organization_id)s, %(role)s) on conflict do nothing",
        **params,
    ):
        events.record(tx, actor, "role.bound", person_id, role=data.role, organization_id=data.organization_id)
    tx.execute(
        "insert into api_token (hash, person_id, name, created_at)"
        " values (%(token_hash)s, %(person_id)s, %(token_name)s, %(now)s)"
        " on conflict (person_id, name) do update set hash = excluded.hash",
        **params,
    )


def authenticate(tx: Tx, token: str, organization_slug: str) -> Person:
    holders = tx.rows(
        "select person.* from api_token join person on person.id = person_id where hash = %(hash)s",
        hash=token_hash(token),
    )
    if not holders:
        raise Unauthenticated("That token is not valid.")
    organization = find_organization(tx, organization_slug)
    roles = organization and tx.values(
        "select role from role_binding"
        " where person_id = %(person_id)s and (organization_id is null or organization_id = %(organization_id)s)",
        person_id=holders[0]["id"],
        organization_id=organization.id,
    )
    if organization is None or not roles:
        raise NotFound(f"You have no organization named {organization_slug}.")
    permissions = frozenset(permission for role in roles for permission in GRANTS[Role(role)])
    return Person(name=holders[0]["name"], organization_id=organization.id, permissions=permissions)
