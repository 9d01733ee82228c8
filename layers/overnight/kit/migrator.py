"""Applies plain SQL migrations, forward only, each in one transaction."""

from pathlib import Path

import psycopg

from overnight.kit.errors import Conflict


def apply_migrations(url: str, folder: Path) -> list[str]:
    """Apply the folder's files that the database lacks, in name order, and return their names."""
    files = {path.stem: path for path in sorted(folder.glob("*.sql"))}
    with psycopg.connect(url, autocommit=True, connect_timeout=60) as connection:
        connection.execute("select pg_advisory_lock(hashtextextended('overnight migrations', 0))")
        connection.execute(
            "create table if not exists migration"
            " (name text primary key, applied_at timestamptz not null default now())"
        )
        applied = {name for (name,) in connection.execute("select name from migration")}
        if unknown := sorted(applied - files.keys()):
            raise Conflict(f"A newer Overnight has written this database (migration {unknown[-1]}). Upgrade first.")
        missing = [name for name in files if name not in applied]
        for name in missing:
            with connection.transaction():
                connection.execute(files[name].read_bytes())
                connection.execute("insert into migration (name) values (%s)", (name,))
    return missing
