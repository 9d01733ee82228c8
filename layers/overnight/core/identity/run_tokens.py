"""The one token that a session holds: a signed statement of its run, its ticket and what it can do."""

from datetime import datetime
from enum import StrEnum
from uuid import UUID

import jwt
from pydantic import BaseModel

from overnight.core.access.permissions import Permission
from overnight.core.identity.signing_keys import ALGORITHM, current_key, public_keys
from overnight.kit.database import Database, Tx
from overnight.kit.errors import Unauthenticated
from overnight.kit.vault import Vault

_ISSUER = "overnight"
# All that a run token can ever carry. Neither approves anything or changes policy.
CAPABILITIES = frozenset({Permission.CALL_MODELS, Permission.WORK_OWN_TICKET})


class Audience(StrEnum):
    API = "overnight-api"  # which no run token has
    GATEWAY = "overnight-gateway"
    TRACKER = "overnight-tracker"


class RunClaims(BaseModel):
    run_id: UUID
    fence: int
    organization_id: UUID
    project_id: UUID
    ticket_id: UUID
    capabilities: list[Permission]
    expires_at: datetime


def sign(database: Database, vault: Vault, claims: RunClaims) -> str:
    key_id, key = current_key(database, vault)
    registered = {
        "iss": _ISSUER,
        "aud": [Audience.GATEWAY, Audience.TRACKER],
        "sub": str(claims.run_id),
        "exp": claims.expires_at,
    }
    own = claims.model_dump(mode="json", exclude={"run_id", "expires_at"})
    return jwt.encode(registered | own, key, algorithm=ALGORITHM, headers={"kid": str(key_id)})


def is_run_token(token: str) -> bool:
    """By its own word only."""
    try:
        return bool(jwt.decode(token, options={"verify_signature": False}).get("iss") == _ISSUER)
    except jwt.PyJWTError:
        return False


def verify(tx: Tx, token: str, audience: Audience) -> RunClaims:
    """Check the signature and the audience. Whether the run still lives is for the caller to ask."""
    try:
        payload = jwt.decode(
            token,
            public_keys(tx)[jwt.get_unverified_header(token)["kid"]],
            algorithms=[ALGORITHM],
            issuer=_ISSUER,
            audience=audience,
            options={"verify_exp": False},  # read against the transaction's clock instead
        )
    except (jwt.PyJWTError, KeyError):
        raise Unauthenticated("That token is not valid.") from None
    return RunClaims.model_validate(payload | {"run_id": payload["sub"], "expires_at": payload["exp"]})
