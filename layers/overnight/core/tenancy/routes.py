from typing import Annotated

from fastapi import APIRouter, Query

from overnight.core.access.http import Invoke, Outside
from overnight.core.tenancy import use_cases
from overnight.core.tenancy.models import (
    NewOrganization,
    NewProject,
    Organization,
    Project,
    ProjectChanges,
    ProjectKey,
    ProjectRef,
    ProjectUpdate,
)
from overnight.kit.errors import Invalid, Problem
from overnight.kit.paging import Page, PageQuery
from overnight.kit.settings import Settings
from overnight_contract.repository import Repository

router = APIRouter(tags=["tenancy"])


def _refuse_foreign_path(settings: Settings, repo: str | None) -> None:
    if repo and not settings.allow_local_repositories and Repository.parse(repo).transport == "local":
        raise Invalid.of([Problem(field="repo", message="must be an https or ssh address; paths need local mode")])


@router.post("/organizations", status_code=201)
def create_organization(data: NewOrganization, invoke: Invoke) -> Organization:
    return invoke(use_cases.create_organization, data)


@router.get("/organizations")
def list_organizations(query: Annotated[PageQuery, Query()], invoke: Invoke) -> Page[Organization]:
    return invoke(use_cases.list_organizations, query)


@router.post("/projects", status_code=201)
def create_project(data: NewProject, invoke: Invoke, outside: Outside) -> Project:
    _refuse_foreign_path(outside.settings, data.repo)
    return invoke(use_cases.create_project, data)


@router.get("/projects")
def list_projects(query: Annotated[PageQuery, Query()], invoke: Invoke) -> Page[Project]:
    return invoke(use_cases.list_projects, query)


@router.get("/projects/{key}")
def get_project(key: ProjectKey, invoke: Invoke) -> Project:
    return invoke(use_cases.get_project, ProjectRef(project=key))


@router.patch("/projects/{key}")
def update_project(key: ProjectKey, changes: ProjectChanges, invoke: Invoke, outside: Outside) -> Project:
    _refuse_foreign_path(outside.settings, changes.repo)
    return invoke(use_cases.update_project, ProjectUpdate(project=key, changes=changes))


@router.delete("/projects/{key}")
def delete_project(key: ProjectKey, invoke: Invoke) -> Project:
    """Delete a project that has no tickets."""
    return invoke(use_cases.delete_project, ProjectRef(project=key))
