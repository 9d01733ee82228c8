from uuid import UUID

from overnight.core.tenancy.models import Organization, Project
from overnight.kit.database import Tx
from overnight.kit.errors import NotFound, did_you_mean


def find_organization(tx: Tx, slug: str) -> Organization | None:
    return tx.first(Organization, "select * from organization where slug = %(slug)s", slug=slug)


def all_projects(tx: Tx) -> list[Project]:
    return tx.all(Project, "select * from project order by seq")


def project_by_id(tx: Tx, project_id: UUID) -> Project:
    return tx.one(Project, "select * from project where id = %(id)s", id=project_id)


def project_by_key(tx: Tx, key: str, *, lock: bool = False) -> Project:
    query = "select * from project where key = %(key)s" + (" for no key update" if lock else "")
    if project := tx.first(Project, query, key=key):
        return project
    hint = did_you_mean(key, tx.values("select key from project")) or " Create it with `overnight project create`."
    raise NotFound(f"There is no project {key}.{hint}")
