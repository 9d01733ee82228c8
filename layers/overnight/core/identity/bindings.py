"""A binding gives a role, at a scope, to everyone whose sign-in has a value in a claim."""

from uuid import UUID

from pydantic import BaseModel, Field

from overnight.core.access.actors import Actor
from overnight.core.access.invoker import use_case
from overnight.core.access.permissions import Permission, Role
from overnight.core.tenancy.models import ProjectKey
from overnight.core.tenancy.store import named_project
from overnight.kit import events
from overnight.kit.database import Tx
from overnight.kit.errors import Conflict, Invalid, NotFound
from overnight.kit.fields import Input, Line
from overnight.kit.paging import Page, PageQuery

# Outside any organization, current_organization() is null, and so these are the platform's.
_IN_SCOPE = """
    select role_binding.*, key as project from role_binding left join project on project.id = project_id
    where role_binding.organization_id is not distinct from current_organization()
"""


class NewBinding(Input):
    claim: Line = Field(description="`groups`, `email` (only a verified one counts), `sub`, or any other.")
    value: Line
    role: Role
    project: ProjectKey | None = None


class Binding(BaseModel):
    id: UUID
    claim: str
    value: str
    role: Role
    project: str | None


class BindingRef(Input):
    id: UUID


def _add_binding(tx: Tx, actor: Actor, data: NewBinding) -> Binding:
    if data.role == Role.PLATFORM_ADMIN and tx.organization_id:
        raise Invalid("platform-admin can be bound only on the platform.")
    if data.project and not tx.organization_id:
        raise Invalid("A binding on the platform covers every project, so it can't name one.")
    project = named_project(tx, data)
    binding_id = tx.value(
        "insert into role_binding (project_id, claim, value, role, created_at)"
        " values (%(project_id)s, %(claim)s, %(value)s, %(role)s, %(now)s) on conflict do nothing returning id",
        project_id=project.id if project else None,
        claim=data.claim,
        value=data.value.lower() if data.claim == "email" else data.value,
        role=data.role,
    )
    if binding_id is None:
        raise Conflict("That binding already exists.", code="already_exists")
    events.record(tx, actor, "binding.added", binding_id, **data.model_dump())
    return tx.one(Binding, f"{_IN_SCOPE} and role_binding.id = %(id)s", id=binding_id)


def _list_bindings(tx: Tx, actor: Actor, query: PageQuery) -> Page[Binding]:
    sql = f"{_IN_SCOPE} and role_binding.seq > %(after)s order by role_binding.seq limit %(limit)s"
    return query.page(tx.rows(sql, **query.window), Binding.model_validate)


def _remove_binding(tx: Tx, actor: Actor, ref: BindingRef) -> Binding:
    binding = tx.first(Binding, f"{_IN_SCOPE} and role_binding.id = %(id)s", id=ref.id)
    if binding is None:
        raise NotFound(f"There is no binding {ref.id}.")
    tx.execute("delete from role_binding where id = %(id)s", id=ref.id)
    events.record(tx, actor, "binding.removed", binding.id, **binding.model_dump(exclude={"id"}))
    return binding


add_binding = use_case(Permission.ADMINISTER)(_add_binding)
list_bindings = use_case(Permission.ADMINISTER, while_archived=True)(_list_bindings)
remove_binding = use_case(Permission.ADMINISTER, while_archived=True)(_remove_binding)
add_platform_binding = use_case(Permission.ADMINISTER_PLATFORM)(_add_binding)
list_platform_bindings = use_case(Permission.ADMINISTER_PLATFORM)(_list_bindings)
remove_platform_binding = use_case(Permission.ADMINISTER_PLATFORM)(_remove_binding)
