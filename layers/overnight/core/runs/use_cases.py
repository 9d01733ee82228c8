"""What people ask about runs."""

from pydantic import Field

from overnight.core.access.actors import Actor
from overnight.core.access.invoker import use_case
from overnight.core.access.permissions import Permission
from overnight.core.runs import store
from overnight.core.runs.models import RunDetail, RunRef
from overnight.core.tenancy.models import ProjectRef
from overnight.core.tenancy.store import get_platform, named_project, project_by_key
from overnight.kit.database import Tx
from overnight.kit.fields import Input
from overnight_contract.protocol import Environment, Source, VerifyJob, Work


class VerifyOptions(Input):
    reach_only: bool = Field(False, description="Only ask the remote for its base branch.")


class Verification(ProjectRef, VerifyOptions):
    pass


@use_case(Permission.PLAN, on=named_project)
def verify_project(tx: Tx, actor: Actor, data: Verification) -> RunDetail:
    project = project_by_key(tx, data.project)
    settings = project.settings
    work = Work(
        source=Source(
            project_id=project.id,
            url=project.repo,
            base_branch=settings.base_branch,
            private_hosts=get_platform(tx).private_hosts,
        ),
        environment=Environment(
            setup=settings.setup,
            allowed_hosts=settings.allowed_hosts,
            timeout_s=settings.ticket_limits.max_wall_clock_s,
        ),
        job=VerifyJob(checks=settings.checks, reach_only=data.reach_only),
    )
    return RunDetail.model_validate(store.enqueue(tx, actor, project, "verify", work).model_dump())


@use_case(Permission.READ, on=store.run_project)
def get_run(tx: Tx, actor: Actor, ref: RunRef) -> RunDetail:
    return RunDetail.model_validate(store.by_id(tx, ref.run_id).model_dump())
