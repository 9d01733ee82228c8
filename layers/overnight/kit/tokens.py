"""Random bearer tokens, of which only a hash is stored."""

import hashlib
import secrets


def new_token(prefix: str) -> str:
    return prefix + secrets.token_urlsafe(32)


def token_hash(token: str) -> str:
    # With 256 random bits there is nothing to guess, so a slow hash would add nothing.
    return hashlib.sha256(token.encode()).hexdigest()
