"""A type that revision 0002 retired, by deleting its row, is still known to be retired."""

import shutil

import psycopg

from harness import fresh_database
from jobmesh.ledger import revision
from jobmesh.ledger.migrations import migrate
from jobmesh.ledger.registry import types

REGISTRATION = """
    INSERT INTO jobmesh.audit (actor, action, subject, detail)
    VALUES ('worker', 'type.register', %s, '{"queue": "node"}')
"""


def test_type_whose_row_was_deleted_is_retired(tmp_path, monkeypatch):
    for released in ("0001", "0002"):
        shutil.copytree(revision.VERSIONS / released, tmp_path / released)
    with fresh_database() as url, psycopg.connect(url, autocommit=True) as conn:
        conn.execute("DROP SCHEMA jobmesh CASCADE")
        with monkeypatch.context() as patch:
            patch.setattr(revision, "VERSIONS", tmp_path)
            migrate(url)
        for name in ("active", "deleted", "deleted"):
            conn.execute(REGISTRATION, [name])
        conn.execute("INSERT INTO jobmesh.types (name, queue, schema) VALUES ('active', 'node', '{}')")
        migrate(url)
        registered = types.by_name(conn, {})
    retired = {name: record.retired for name, [record] in registered.items()}
    assert retired == {"active": False, "deleted": True}
