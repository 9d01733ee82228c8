"""Turns a flow's stage into a run. All commands and policy come from the database, never from the branch."""

from overnight.core.access.actors import Actor
from overnight.core.budgets.ledger import set_ceiling
from overnight.core.flows import context, store
from overnight.core.flows.situation import Situation
from overnight.core.merging import store as merging
from overnight.core.pipelines.models import StageKind
from overnight.core.runs import store as runs
from overnight.core.runs.models import RunStatus
from overnight.core.tenancy.store import get_platform
from overnight_contract.paths import PathRules
from overnight_contract.protocol import AgentJob, CheckJob, Environment, MergeJob, RunResult, Source, Work
from overnight_contract.text import plain
from overnight_contract.tools import Tool


def start_run(situation: Situation, actor: Actor) -> None:
    tx, project, ticket, flow = situation.tx, situation.project, situation.ticket, situation.flow
    limits = situation.limits
    job: AgentJob | CheckJob | MergeJob
    match flow.stage.kind:
        case StageKind.AGENT:
            set_ceiling(tx, ticket.id, ticket.key, limits.max_usd, limits.max_tokens)
            job = _agent_job(situation)
        case StageKind.CHECK:
            job = CheckJob(checks=merging.required_checks(project, ticket))
        case StageKind.MERGE:
            job = _merge_job(situation)
    work = Work(
        source=Source(
            project_id=project.id,
            url=project.repo,
            base_branch=situation.base_branch,
            branch=ticket.branch,
            head=flow.place.head,
            private_hosts=get_platform(tx).private_hosts,
        ),
        environment=Environment(
            setup=project.settings.setup,
            allowed_hosts=project.settings.allowed_hosts,
            timeout_s=limits.max_wall_clock_s,
        ),
        job=job,
    )
    run = runs.enqueue(
        tx,
        actor,
        project,
        flow.stage.name,
        work,
        ticket_id=ticket.id,
        flow_id=flow.id,
        attempt=situation.attempt,
        lane=situation.lane if isinstance(job, MergeJob) else None,
    )
    store.move(tx, flow, flow.place.but(run_id=run.id, not_before=None))


def last_summary(situation: Situation, *, of_author: bool) -> str:
    """What the latest session that passed said: one that wrote the change, or one that reviewed it."""
    for run in reversed(runs.of_flow(situation.tx, situation.flow.id)):
        wrote = situation.flow.pipeline.stage(run.stage).writes
        if run.report and run.status == RunStatus.SUCCEEDED and wrote == of_author:
            return plain(run.report.summary)
    return ""


def _subject(situation: Situation) -> str:
    return plain(f"{situation.ticket.key}: {situation.ticket.title}")


def _agent_job(situation: Situation) -> AgentJob:
    stage, spec = situation.flow.stage, situation.ticket.spec
    told = context.gather(situation)
    tools = list(Tool) if spec.allowed_tools is None else spec.allowed_tools
    return AgentJob(
        model=situation.project.settings.model,
        instructions=f"{context.HOUSE_RULES}\n\nYour stage is {stage.name}.\n{stage.instructions}",
        brief=context.brief(told),
        tools=tools,
        max_steps=situation.limits.max_steps,
        writes=stage.writes,
        paths=PathRules(denied=told.denied_paths, writable=told.write_paths),
        commit_subject=_subject(situation),
        merge_base_first=stage.writes and situation.flow.place.conflicted,
        unreported=_unreported(situation),
    )


def _unreported(situation: Situation) -> RunResult | None:
    """The result of a session that had reported and was lost around its push, if nothing has run since."""
    for run in reversed(runs.of_flow(situation.tx, situation.flow.id)):
        if run.status != RunStatus.ERRORED:
            return None
        if run.report and (result := merging.intended_result(situation.tx, run.id)):
            return result
    return None


def _merge_job(situation: Situation) -> MergeJob:
    gate, head = situation.gate(), situation.flow.place.head or ""
    paragraphs = [_subject(situation), last_summary(situation, of_author=True), f"Ticket: {situation.ticket.key}"]
    return MergeJob(
        checks=list(gate.checks),
        checked_trees=gate.checked_trees(),
        equivalent_heads=[head, *(merge for merge in gate.base_merges if head in gate.lineage(merge)[1:])],
        landings=merging.open_landings(situation.tx, situation.flow.id),
        landing_ref=f"refs/overnight/landing/{situation.ticket.branch}",
        message="\n\n".join(filter(None, paragraphs)),
    )
