"""Which organizations a pool serves. The pools themselves are part of the deployment."""

from typing import Annotated

from pydantic import BaseModel, Field

from overnight.core.access.actors import Actor
from overnight.core.access.invoker import use_case
from overnight.core.access.permissions import Permission
from overnight.core.tenancy.models import Slug
from overnight.core.tenancy.store import get_platform
from overnight.kit import events
from overnight.kit.database import Tx
from overnight.kit.errors import NotFound
from overnight.kit.fields import Input
from overnight.kit.paging import Page

POOL_REFUSES = (
    "The project's pool does not serve this organization. A platform admin can change that: `overnight pool`."
)


class Pool(BaseModel):
    name: str
    organizations: list[str] | None


class PoolLimitOptions(Input):
    organizations: Annotated[list[Slug], Field(max_length=1_000)] | None = Field(description="Null means all.")


class Deployed(Input):
    pools: list[str]

    def require(self, name: str) -> None:
        if name not in self.pools:
            raise NotFound(f"There is no pool {name}. This deployment has: {', '.join(self.pools)}.")


class PoolLimit(PoolLimitOptions, Deployed):
    pool: str


def pool_admits(tx: Tx, pool: str) -> bool:
    return bool(tx.value("select pool_admits(%(pool)s)", pool=pool))


@use_case(Permission.ADMINISTER_PLATFORM)
def list_pools(tx: Tx, actor: Actor, deployed: Deployed) -> Page[Pool]:
    rows = tx.rows(
        "select pool, array(select slug from organization where id = any(organization_ids) order by slug) as slugs"
        " from pool_limit"
    )
    limits = {row["pool"]: row["slugs"] for row in rows}
    return Page(items=[Pool(name=name, organizations=limits.get(name)) for name in deployed.pools])


@use_case(Permission.ADMINISTER_PLATFORM)
def limit_pool(tx: Tx, actor: Actor, data: PoolLimit) -> Pool:
    """Runs that have started carry on. No other is claimed."""
    data.require(data.pool)
    found = tx.rows("select id, slug from organization where slug = any(%(slugs)s)", slugs=data.organizations or [])
    if missing := sorted(set(data.organizations or []) - {row["slug"] for row in found}):
        raise NotFound(f"There is no organization {missing[0]}.")
    tx.lock("pool limits")
    tx.execute("delete from pool_limit where pool = %(pool)s", pool=data.pool)
    if data.organizations is not None:
        ids = [row["id"] for row in found]
        tx.execute("insert into pool_limit values (%(pool)s, %(ids)s::uuid[])", pool=data.pool, ids=ids)
    events.record(tx, actor, "pool.limited", get_platform(tx).id, pool=data.pool, organizations=data.organizations)
    return Pool(name=data.pool, organizations=data.organizations)
