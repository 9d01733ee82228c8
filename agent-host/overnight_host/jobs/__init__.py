"""What the steward does for each kind of run."""

from overnight_contract.protocol import AgentJob, CheckJob, MergeJob, VerifyJob
from overnight_host.jobs.agent import run_agent
from overnight_host.jobs.check import run_check, run_verify
from overnight_host.jobs.merge import run_merge
from overnight_host.jobs.run import Run


async def perform(run: Run) -> None:
    """Fills in `run.result`. Raises RunFailed."""
    match run.work.job:
        case AgentJob() as agent:
            await run_agent(run, agent)
        case CheckJob() as check:
            await run_check(run, check)
        case MergeJob() as merge:
            await run_merge(run, merge)
        case VerifyJob() as verify:
            await run_verify(run, verify)
