from uuid import UUID

from overnight.core.access.actors import Actor
from overnight.core.access.invoker import Invoker, use_case
from overnight.core.access.permissions import Permission
from overnight.core.credentials.models import (
    Credential,
    CredentialKind,
    CredentialRef,
    Form,
    NewCredential,
    sealing_context,
)
from overnight.kit import events, outbox
from overnight.kit.database import Tx, as_json
from overnight.kit.errors import NotFound
from overnight.kit.fields import Input, Nothing
from overnight.kit.paging import Page, PageQuery
from overnight.kit.vault import Sealed, Vault


class ProviderKeyAdded(outbox.Effect):
    kind = "provider_key_added"


class SealedCredential(Input):
    kind: CredentialKind
    form: Form
    base_url: str | None
    username: str | None
    secret: Sealed


def add_credential(invoke: Invoker, vault: Vault, data: NewCredential) -> Credential:
    """Add a credential, or replace the one for the same purpose. Sealing happens between two transactions."""
    invoke = invoke.without_key()
    base_url = data.base_url and data.base_url.rstrip("/")
    context = sealing_context(invoke(_own_organization, Nothing()), data.kind, base_url)
    secret = vault.seal(data.clean_secret, context)
    sealed = SealedCredential(kind=data.kind, form=data.form, base_url=base_url, username=data.username, secret=secret)
    return invoke(_store_credential, sealed)


@use_case(Permission.ADMINISTER)
def _own_organization(tx: Tx, actor: Actor, _: Nothing) -> UUID:
    organization_id: UUID = tx.value("select current_organization()")
    return organization_id


@use_case(Permission.ADMINISTER)
def _store_credential(tx: Tx, actor: Actor, data: SealedCredential) -> Credential:
    params = {**data.model_dump(), "secret": as_json(data.secret)}
    tx.lock("credentials")
    tx.execute(
        "delete from credential where kind = %(kind)s"
        " and (kind <> 'git' or (form = %(form)s and base_url is not distinct from %(base_url)s))",
        **params,
    )
    credential = tx.one(
        Credential,
        "insert into credential (kind, form, base_url, username, secret, updated_at)"
        " values (%(kind)s, %(form)s, %(base_url)s, %(username)s, %(secret)s, %(now)s) returning *",
        **params,
    )
    events.record(tx, actor, "credential.added", credential.id, kind=data.kind, base_url=data.base_url)
    if data.kind != CredentialKind.GIT:
        outbox.add(tx, ProviderKeyAdded())
    return credential


@use_case(Permission.ADMINISTER)
def list_credentials(tx: Tx, actor: Actor, query: PageQuery) -> Page[Credential]:
    rows = tx.rows("select * from credential where seq > %(after)s order by seq limit %(limit)s", **query.window)
    return query.page(rows, Credential.model_validate)


@use_case(Permission.ADMINISTER)
def remove_credential(tx: Tx, actor: Actor, ref: CredentialRef) -> Credential:
    credential = tx.first(Credential, "delete from credential where id = %(id)s returning *", id=ref.id)
    if credential is None:
        raise NotFound(f"There is no credential {ref.id}.")
    events.record(tx, actor, "credential.removed", credential.id, kind=credential.kind, base_url=credential.base_url)
    return credential
