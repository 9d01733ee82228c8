from datetime import timedelta

from pydantic import Field

from overnight.core.access.actors import Session
from overnight.core.access.invoker import use_case
from overnight.core.access.permissions import Permission
from overnight.core.questions import store
from overnight.core.questions.models import Ask, RequestKind
from overnight.core.runs import store as runs
from overnight.core.runs.models import Outcome, Report
from overnight.core.runs.reporting import Summary, own_run, refuse_after_question
from overnight.kit.database import Tx
from overnight.kit.fields import Input
from overnight_contract.protocol import Failure

# A session that has asked should end by itself. One that carries on is ended.
_TIME_TO_WRAP_UP = timedelta(seconds=30)


class Question(Input):
    question: Summary = Field(description="All that a person needs in order to answer, with the options you see.")


@use_case(Permission.WORK_OWN_TICKET)
def raise_question(tx: Tx, session: Session, data: Question) -> str:
    """Ask a person something that you can't find out and must not guess. This ends your session."""
    run = own_run(tx, session)
    refuse_after_question(run)
    store.ask(tx, session, session.ticket_id, Ask(RequestKind.QUESTION, data.question, Failure.QUESTION))
    runs.save_report(tx, run.id, Report(outcome=Outcome.BLOCKED, summary=data.question, in_inbox=True))
    runs.park(tx, run.id, tx.now + _TIME_TO_WRAP_UP)
    return "The question is in the inbox. End your turn now: a new session will get the answer and your work so far."
