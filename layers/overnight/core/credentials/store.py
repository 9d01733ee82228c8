from overnight.core.credentials.models import CredentialKind, Form, StoredCredential
from overnight.kit.database import Tx
from overnight_contract.repository import Repository

MISSING_KEY = "There is no model provider key. Add one with `overnight credential add anthropic`."


def provider_key(tx: Tx) -> StoredCredential | None:
    return tx.first(StoredCredential, "select * from credential where kind = %(kind)s", kind=CredentialKind.ANTHROPIC)


def git_credential(tx: Tx, url: str) -> StoredCredential | None:
    """The credential whose address is the longest start of the repository's."""
    repository = Repository.parse(url)
    if repository.transport == "local":
        return None
    candidates = tx.all(
        StoredCredential,
        "select * from credential where kind = %(kind)s and form = %(form)s order by length(base_url) desc nulls last",
        kind=CredentialKind.GIT,
        form=Form.SSH_KEY if repository.transport == "ssh" else Form.TOKEN,
    )
    return next((found for found in candidates if found.base_url is None or _covers(found.base_url, url)), None)


def _covers(base_url: str, url: str) -> bool:
    base, repository = Repository.parse(base_url), Repository.parse(url)
    if repository.transport == "http" and (
        base.port != repository.port or (base_url.startswith("https:") and not url.startswith("https:"))
    ):
        return False
    return f"{repository.name}/".startswith(base.name.rstrip("/") + "/")
