"""The one token that a session holds: a signed statement of which run it is."""

from datetime import datetime
from uuid import UUID, uuid4

import jwt
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from pydantic import BaseModel

from overnight.kit.database import Database, Tx, as_json
from overnight.kit.errors import Unauthenticated
from overnight.kit.vault import Sealed, Vault

_ISSUER = "overnight"
_AUDIENCE = "overnight-session"
_ALGORITHM = "EdDSA"


class RunClaims(BaseModel):
    run_id: UUID
    fence: int
    expires_at: datetime


def _context(key_id: UUID) -> str:
    return f"signing-key/{key_id}"


def ensure_signing_key(database: Database, vault: Vault) -> None:
    with database.transaction() as tx:
        if tx.value("select exists (select from signing_key)"):
            return
    key_id, key = uuid4(), Ed25519PrivateKey.generate()
    sealed = vault.seal(key.private_bytes_raw().hex(), _context(key_id))
    with database.transaction() as tx:
        tx.execute(
            "insert into signing_key values (%(id)s, %(public_key)s, %(private_key)s, %(now)s)",
            id=key_id,
            public_key=key.public_key().public_bytes_raw().hex(),
            private_key=as_json(sealed),
        )


def newest_signing_key(database: Database, vault: Vault) -> tuple[UUID, Ed25519PrivateKey]:
    with database.transaction() as tx:
        (newest,) = tx.rows("select * from signing_key order by created_at desc limit 1")
    secret = vault.open(Sealed.model_validate(newest["private_key"]), _context(newest["id"]))
    return newest["id"], Ed25519PrivateKey.from_private_bytes(bytes.fromhex(secret))


def sign(database: Database, vault: Vault, claims: RunClaims) -> str:
    key_id, key = newest_signing_key(database, vault)
    return jwt.encode(
        {"iss": _ISSUER, "aud": _AUDIENCE, "sub": str(claims.run_id), "fence": claims.fence, "exp": claims.expires_at},
        key,
        algorithm=_ALGORITHM,
        headers={"kid": str(key_id)},
    )


def verify(tx: Tx, token: str) -> RunClaims:
    """Check the signature. Whether the run still lives is for the caller to ask."""
    try:
        key_id = UUID(jwt.get_unverified_header(token)["kid"])
        public_key = tx.value("select public_key from signing_key where id = %(id)s", id=key_id) or ""
        payload = jwt.decode(
            token,
            Ed25519PublicKey.from_public_bytes(bytes.fromhex(public_key)),
            algorithms=[_ALGORITHM],
            issuer=_ISSUER,
            audience=_AUDIENCE,
            options={"verify_exp": False},  # read against the transaction's clock instead
        )
    except (jwt.PyJWTError, KeyError, ValueError):
        raise Unauthenticated("That token is not valid.") from None
    return RunClaims(run_id=payload["sub"], fence=payload["fence"], expires_at=payload["exp"])
