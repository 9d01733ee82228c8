"""Core's schema, and what every deployment needs before its first request."""

from pathlib import Path

from overnight.core.identity.signing_keys import ensure_signing_key
from overnight.kit.migrator import apply_migrations
from overnight.kit.services import Services

FOLDER = Path(__file__).parent


def migrate(services: Services) -> list[str]:
    applied = apply_migrations(services.database_url, FOLDER)
    ensure_signing_key(services.database, services.vault)
    return applied
