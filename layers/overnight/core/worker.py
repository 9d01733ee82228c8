"""The worker's jobs: scheduling passes, and the sweep that makes up for whatever was lost."""

from uuid import UUID

from overnight.core.access.actors import System
from overnight.core.access.invoker import forget_old_requests, use_case
from overnight.core.access.permissions import Permission
from overnight.core.budgets.ledger import estimate_abandoned_calls
from overnight.core.flows.store import replace_silent_executions
from overnight.core.plane import ControlPlane
from overnight.core.runs.leases import lapse_outside_flows
from overnight.core.runs.store import announce_again
from overnight.core.scheduler.use_cases import schedule
from overnight.kit.database import Tx
from overnight.kit.fields import Input, Nothing


class Sweep(Input):
    # Local mode's engine, queues and gateway forget everything when it stops, so nothing is worth waiting for.
    after_restart: bool = False


def run_scheduler(plane: ControlPlane, organization_id: UUID) -> None:
    plane.as_system(organization_id)(schedule, Nothing())


def sweep(plane: ControlPlane, *, after_restart: bool = False) -> None:
    plane.dispatcher.retry_due()
    for organization_id in plane.as_system()(_repair, Sweep(after_restart=after_restart)):
        run_scheduler(plane, organization_id)


@use_case(Permission.DRIVE)
def _repair(tx: Tx, actor: System, data: Sweep) -> list[UUID]:
    """Returns the organizations that have ready tickets, in case a request for scheduling was lost."""
    replace_silent_executions(tx, every=data.after_restart)
    announce_again(tx, every=data.after_restart)
    lapse_outside_flows(tx, actor)
    estimate_abandoned_calls(tx, every=data.after_restart)
    forget_old_requests(tx)
    return tx.values("select distinct organization_id from ticket where state = 'ready'")
