from overnight.core.access.actors import Host, System
from overnight.core.access.invoker import use_case
from overnight.core.access.permissions import Permission
from overnight.kit import events
from overnight.kit.database import Tx
from overnight.kit.errors import Conflict, Unauthenticated
from overnight.kit.fields import Input, Line
from overnight.kit.tokens import token_hash
from overnight_contract.protocol import PROTOCOL_VERSION, Hello

TOKEN_PREFIX = "ovh_"


class Enrolment(Input):
    name: Line
    pool: Line
    token_hash: str


@use_case(Permission.DRIVE)
def enrol_host(tx: Tx, actor: System, data: Enrolment) -> None:
    """Enrolling a name again ends its earlier token."""
    host_id = tx.value(
        "insert into host (name, pool, token_hash) values (%(name)s, %(pool)s, %(token_hash)s)"
        " on conflict (name) do update set pool = excluded.pool, token_hash = excluded.token_hash returning id",
        **data.model_dump(),
    )
    events.record(tx, actor, "host.enrolled", host_id, name=data.name, pool=data.pool)


def authenticate(tx: Tx, token: str) -> Host:
    for host in tx.rows("select id, name, pool, posture from host where token_hash = %(hash)s", hash=token_hash(token)):
        return Host(**host)
    raise Unauthenticated("That token is not valid.")


def record_start(tx: Tx, host: Host, hello: Hello) -> None:
    if hello.protocol != PROTOCOL_VERSION:
        raise Conflict(
            f"This host speaks protocol {hello.protocol}, and the control plane {PROTOCOL_VERSION}."
            " Install the same release on both.",
            code="protocol_mismatch",
        )
    tx.execute(
        "update host set posture = %(posture)s, started_at = %(now)s where id = %(id)s",
        id=host.id,
        posture=hello.posture,
    )
    events.record(tx, host, "host.started", host.id, posture=hello.posture)
