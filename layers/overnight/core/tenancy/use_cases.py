from typing import Any

from psycopg.errors import ForeignKeyViolation

from overnight.core.access.actors import Actor
from overnight.core.access.invoker import use_case
from overnight.core.access.permissions import Permission
from overnight.core.tenancy import store
from overnight.core.tenancy.models import (
    NewOrganization,
    NewProject,
    Organization,
    Project,
    ProjectRef,
    ProjectSettings,
    ProjectUpdate,
)
from overnight.kit import events, outbox
from overnight.kit.database import Tx, as_json
from overnight.kit.errors import Conflict, StaleVersion
from overnight.kit.paging import Page, PageQuery
from overnight.topology import DEFAULT_POOL


class ProjectChanged(outbox.Effect):
    kind = "project_changed"


@use_case(Permission.ADMINISTER_PLATFORM)
def create_organization(tx: Tx, actor: Actor, data: NewOrganization) -> Organization:
    tx.enter(None)
    organization = tx.first(
        Organization,
        "insert into organization (slug, created_at) values (%(slug)s, %(now)s) on conflict do nothing returning *",
        slug=data.slug,
    )
    if organization is None:
        raise Conflict(f"The organization {data.slug} already exists.", code="already_exists")
    events.record(tx, actor, "organization.created", organization.id, slug=data.slug)
    tx.enter(actor.organization_id)
    return organization


@use_case(Permission.ADMINISTER_PLATFORM)
def list_organizations(tx: Tx, actor: Actor, query: PageQuery) -> Page[Organization]:
    tx.enter(None)
    rows = tx.rows("select * from organization where seq > %(after)s order by seq limit %(limit)s", **query.window)
    return query.page(rows, Organization.model_validate)


@use_case(Permission.ADMINISTER)
def create_project(tx: Tx, actor: Actor, data: NewProject) -> Project:
    project = tx.first(
        Project,
        "insert into project (key, repo, pool, settings, created_at)"
        " values (%(key)s, %(repo)s, %(pool)s, %(settings)s, %(now)s) on conflict do nothing returning *",
        key=data.key,
        repo=data.repo,
        pool=DEFAULT_POOL,
        settings=as_json(data.settings),
    )
    if project is None:
        raise Conflict(
            f"The project {data.key} already exists. Change it with `overnight project update {data.key}`.",
            code="already_exists",
        )
    events.record(tx, actor, "project.created", project.id, key=project.key, repo=project.repo)
    return project


@use_case(Permission.READ)
def get_project(tx: Tx, actor: Actor, ref: ProjectRef) -> Project:
    return store.project_by_key(tx, ref.project)


@use_case(Permission.READ)
def list_projects(tx: Tx, actor: Actor, query: PageQuery) -> Page[Project]:
    rows = tx.rows("select * from project where seq > %(after)s order by seq limit %(limit)s", **query.window)
    return query.page(rows, Project.model_validate)


@use_case(Permission.ADMINISTER)
def update_project(tx: Tx, actor: Actor, data: ProjectUpdate) -> Project:
    project = store.project_by_key(tx, data.project, lock=True)
    if project.version != data.changes.version:
        raise StaleVersion(project.key, project.version)
    given = data.changes.settings.model_dump(mode="json", exclude_unset=True)
    settings = ProjectSettings.model_validate(_overlay(project.settings.model_dump(), given))
    events.record(tx, actor, "project.updated", project.id, repo=data.changes.repo, settings=given)
    outbox.add(tx, ProjectChanged())
    return tx.one(
        Project,
        "update project set repo = %(repo)s, settings = %(settings)s, version = version + 1"
        " where id = %(id)s returning *",
        id=project.id,
        repo=data.changes.repo or project.repo,
        settings=as_json(settings),
    )


@use_case(Permission.ADMINISTER)
def delete_project(tx: Tx, actor: Actor, ref: ProjectRef) -> Project:
    project = store.project_by_key(tx, ref.project)
    try:
        tx.execute("delete from project where id = %(id)s", id=project.id)
    except ForeignKeyViolation:
        raise Conflict(f"{project.key} has tickets, so it can't be deleted.", code="project_in_use") from None
    events.record(tx, actor, "project.deleted", project.id, key=project.key)
    return project


def _overlay(current: dict[str, Any], given: dict[str, Any]) -> dict[str, Any]:
    return current | {
        name: _overlay(current[name], value) if isinstance(value, dict) else value for name, value in given.items()
    }
