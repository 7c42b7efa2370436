"""An app that submits straight to a ledger, with no worker to take its jobs."""

import pytest
from psycopg.rows import dict_row

from jobmesh import Jobmesh


@pytest.fixture
def app(database_url, monkeypatch, tmp_path):
    for name in ("JOBMESH_URL", "JOBMESH_API_KEY"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("JOBMESH_DATABASE_URL", database_url)
    monkeypatch.setenv("JOBMESH_FILES_URL", str(tmp_path / "files"))
    app = Jobmesh("shop", set_as_current=False)
    yield app
    app.ledger.close()


@pytest.fixture
def task(app):
    @app.task(name="shop.work", shared=False)
    def work(*args, **kwargs):
        pass

    return work


@pytest.fixture
def rows(conn):
    """Returns a table's rows as dicts, by default the jobs in the order of their submission."""
    cursor = conn.cursor(row_factory=dict_row)
    return lambda table="jobs ORDER BY seq": cursor.execute(f"TABLE jobmesh.{table}").fetchall()
