"""A private PostgreSQL with pgvector for local mode."""

from overnight.local.postgres.binaries import installed_postgres
from overnight.local.postgres.server import run_postgres

__all__ = ["installed_postgres", "run_postgres"]
