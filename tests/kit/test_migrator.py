from concurrent.futures import ThreadPoolExecutor
from uuid import uuid4

import psycopg
import pytest
from psycopg.conninfo import make_conninfo

from overnight.core.migrations import FOLDER
from overnight.kit.database import Database
from overnight.kit.errors import Conflict
from overnight.kit.migrator import apply_migrations


@pytest.fixture
def empty(cluster):
    name = f"empty_{uuid4().hex}"
    with psycopg.connect(cluster, autocommit=True) as connection:
        connection.execute(f"create database {name}")
    return make_conninfo(cluster, dbname=name)


def test_of_several_migrators_at_once_one_applies_each_file(empty):
    with ThreadPoolExecutor(3) as pool:
        applied = sorted(pool.map(lambda _: apply_migrations(empty, FOLDER), range(3)))
    assert applied == [[], [], [path.stem for path in sorted(FOLDER.glob("*.sql"))]]
    with psycopg.connect(empty) as connection:
        assert connection.execute("select '[0,0]'::vector <-> '[3,4]'").fetchone() == (5,)


def test_a_migration_that_fails_leaves_nothing_of_itself(empty, tmp_path):
    (tmp_path / "1.sql").write_text("create table kept (n int);")
    (tmp_path / "2.sql").write_text("create table half (n int); select 1 / 0;")
    with pytest.raises(psycopg.errors.DivisionByZero):
        apply_migrations(empty, tmp_path)
    (tmp_path / "2.sql").write_text("create table half (n int);")
    assert apply_migrations(empty, tmp_path) == ["2"]

    (tmp_path / "2.sql").unlink()
    with pytest.raises(Conflict, match="A newer Overnight"):
        apply_migrations(empty, tmp_path)


def test_an_owner_who_is_no_superuser_is_walled_too(empty):
    owner = f"owner_{uuid4().hex}"
    with psycopg.connect(empty, autocommit=True) as connection:
        connection.execute(f"create extension vector; create role {owner} login createrole")
        connection.execute(f"grant create on schema public to {owner}")
        connection.execute(f"grant overnight_tenant, overnight_system to {owner} with admin true, set false")
    url = make_conninfo(empty, user=owner)
    apply_migrations(url, FOLDER)

    database = Database(url)
    with database.transaction() as system, database.transaction(uuid4()) as stranger:
        assert (system.values("select slug from organization"), stranger.values("select slug from organization")) == (
            ["default"],
            [],
        )
    database.close()
