"""`app.files` and the sweep, on a real ledger, in a folder, on a local S3 server and on Ceph."""

import os
import random
import socket
import stat
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from datetime import timedelta
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import ValidationError

from harness.buckets import s3_server
from harness.ceph import ceph_gateway
from harness.waiting import eventually
from jobmesh.errors import BadInput, Conflict, Forbidden, Invalid, StoreUnavailable
from jobmesh.files import Files, sweep, sweeping
from jobmesh.files.names import clean_name, media_type, new_id
from jobmesh.files.settings import FileSettings
from jobmesh.files.storage import Storage
from jobmesh.job import RunningJob, running
from jobmesh.ledger import files as rows
from jobmesh.ledger.access import clients
from jobmesh.ledger.jobs import job_actions
from jobmesh.ledger.records import ClientRecord, NewJob
from jobmesh.schemas import stores
from jobmesh.schemas.files import SaveTo, StoreKey

WEEK, NOW = timedelta(days=7), timedelta(0)
CEPH = pytest.param("ceph", marks=[pytest.mark.long, pytest.mark.timeout(1200)])


@pytest.fixture(scope="module")
def s3():
    with s3_server() as server:
        yield server


@pytest.fixture(scope="module")
def ceph():
    with ceph_gateway() as server:
        yield server


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("JOBMESH_FILES_URL", str(tmp_path / "own files"))
    monkeypatch.setenv("JOBMESH_PUBLIC_URL", "https://jobs.example")
    return tmp_path / "own files"


@pytest.fixture(params=["folder", "s3", CEPH])
def place(request, tmp_path, monkeypatch):
    """An empty store's URL, and a function that lists its keys."""
    if request.param == "folder":
        (root := tmp_path / "a place").mkdir()
        return root.as_uri(), lambda: keys_in(root)
    s3 = request.getfixturevalue(request.param)
    for name, value in s3.env.items():
        monkeypatch.setenv(name, value)
    url, bucket = s3.new_bucket()
    return f"{url}/part", lambda: sorted(
        each["path"].removeprefix("part/") for each in bucket.list().collect()
    )


@pytest.fixture
def attempt(conn, tmp_path):
    """Runs its block as a job of the client `shop`."""
    clients.save(conn, "shop", stores=["photos:shop"])

    @contextmanager
    def attempt(id="job1", token=1):
        add_job(conn, id)
        claim = "UPDATE jobmesh.jobs SET state = 'running', marked_at = now(), token = %s WHERE id = %s"
        conn.execute(claim, (token, id))
        job = RunningJob(id, "t", "q", "shop", "", None, False, 1, token, {}, tmp_path / "scratch", print)
        reset = running.set(job)
        try:
            yield job
        finally:
            running.reset(reset)

    return attempt


def keys_in(root):
    found = (path for path in root.rglob("*") if path.is_file() and path.name != ".jobmesh-store")
    return sorted(str(path.relative_to(root)) for path in found)


def add_job(conn, id, files=(), **fields):
    job_actions.insert(conn, [NewJob(id, "t", "q", "shop", "", "{}", files=list(files), **fields)])


def end_job(conn, id, state):
    conn.execute(
        "UPDATE jobmesh.jobs SET state = %s, token = NULL, finished_at = now() WHERE id = %s", (state, id)
    )


def row_count(conn):
    return conn.execute("SELECT count(*) FROM jobmesh.files").fetchone()[0]


class TestOwnStore:
    def test_files_come_back_whole_and_go_when_swept(self, ledger, conn, place, monkeypatch, tmp_path):
        url, keys = place
        monkeypatch.setenv("JOBMESH_FILES_URL", url)
        files, large = Files(ledger), random.Random(1).randbytes(11 * 2**20)
        (tmp_path / "large").write_bytes(large)
        entry = files.save(tmp_path / "large", name="Größe 100%.csv")
        empty = files.save(b"", name="empty")
        copy = files.fetch(entry["id"])
        assert (copy.name, copy.content_type, copy.size) == ("Größe 100%.csv", "text/csv", len(large))
        assert copy.path.read_bytes() == large
        assert files.read(empty["id"]) == b""
        with pytest.raises(BadInput, match="the limit is 10"):
            files.read(entry["id"], max_bytes=10)
        assert sweep(ledger, NOW) == 2
        assert (keys(), row_count(conn)) == ([], 0)

    def test_a_failed_write_leaves_nothing(self, ledger, conn, place):
        url, keys = place
        storage = Storage(ledger, FileSettings(files_url=url))
        with suppress(EOFError), storage.writer(rows.StoredFile(new_id(), "shop", "a", "a/b", 0)) as target:
            target.write(bytes(6 * 2**20))
            raise EOFError
        assert keys() == []
        assert conn.execute("SELECT state FROM jobmesh.files").fetchall() == [("deleted",)]

    def test_bytes_and_their_name_are_synced_before_the_file_is_ready(self, ledger, conn, monkeypatch):
        files, synced, fsync = Files(ledger), [], os.fsync
        files.save(b"makes the folder", name="first")

        def watch(descriptor):
            fsync(descriptor)
            status = os.fstat(descriptor)
            [(pending,)] = conn.execute("SELECT count(*) FROM jobmesh.files WHERE state = 'pending'")
            synced.append(("folder" if stat.S_ISDIR(status.st_mode) else status.st_size, pending))

        monkeypatch.setattr(os, "fsync", watch)
        files.save(b"12345", name="second")
        assert synced == [(5, 1), ("folder", 1), ("folder", 1)]

    @pytest.mark.parametrize("mount_point_stays", [False, True])
    def test_a_vanished_folder_is_an_outage(self, ledger, conn, folder, tmp_path, mount_point_stays):
        early = Files(ledger)
        id = early.save(b"kept", name="a")["id"]
        folder.rename(tmp_path / "away")
        if mount_point_stays:
            folder.mkdir()
        for files in (early, Files(ledger)):
            with pytest.raises(StoreUnavailable):
                files.read(id)
            with pytest.raises(StoreUnavailable):
                files.save(b"new", name="b")
        with pytest.raises(StoreUnavailable):
            sweep(ledger, WEEK)
        (tmp_path / "away").rename(folder)
        assert early.read(id) == b"kept"

    def test_a_process_with_another_folder_does_not_blame_the_file(self, ledger, tmp_path):
        id = Files(ledger).save(b"a", name="a")["id"]
        with pytest.raises(StoreUnavailable, match="share one JOBMESH_FILES_URL"):
            Files(ledger, FileSettings(files_url=str(tmp_path / "other"))).read(id)

    def test_a_half_restored_file_is_not_passed_off_as_whole(self, ledger, folder):
        id = Files(ledger).save(b"a,b,c", name="a")["id"]
        (folder / keys_in(folder)[0]).write_bytes(b"a,b")
        with pytest.raises(StoreUnavailable):
            Files(ledger).read(id)

    def test_a_process_without_the_setting_finds_the_meshs_store(self, ledger, monkeypatch):
        id = Files(ledger).save(b"a", name="a")["id"]
        monkeypatch.delenv("JOBMESH_FILES_URL")
        assert Files(ledger).read(id) == b"a"

    @pytest.mark.parametrize("server", ["s3", CEPH])
    def test_a_missing_bucket_and_a_silent_server_are_outages(self, ledger, server, request, monkeypatch):
        s3 = request.getfixturevalue(server)
        for name, value in s3.env.items():  # A store's own endpoint must win over these.
            monkeypatch.setenv(name, value)
        with socket.socket() as closed:
            closed.bind(("127.0.0.1", 0))
            stores = {
                "gone": {"url": "s3://no-such-bucket", **s3.options},
                "down": {
                    "url": "s3://any",
                    **s3.options,
                    "endpoint": "http://{}:{}".format(*closed.getsockname()),
                },
            }
            files = Files(ledger, FileSettings(stores=stores))
            for store, reason in [("gone", "NoSuchBucket"), ("down", "no answer")]:
                with pytest.raises(StoreUnavailable, match=reason):
                    files.read({"store": store, "key": "a"})

    @pytest.mark.parametrize("server", [CEPH])  # The other server checks no signatures.
    def test_a_wrong_secret_is_named(self, ledger, server, request):
        s3 = request.getfixturevalue(server)
        store = {"url": s3.new_bucket()[0], **s3.options, "secret_access_key": "mistyped"}
        with pytest.raises(StoreUnavailable, match="SignatureDoesNotMatch"):
            Files(ledger, FileSettings(stores={"photos": store})).read({"store": "photos", "key": "a"})

    def test_a_task_reaches_its_clients_files_and_its_own_outputs(self, ledger, attempt):
        files = Files(ledger)
        foreign = files.save(b"an admin's", name="a")["id"]
        with attempt() as job:
            own = files.save(b"own", name="b")["id"]
            assert job.outputs == [own]
            assert files.fetch(own).path.parent == job.scratch
            with pytest.raises(BadInput, match="no file"):
                files.read(foreign)
        with pytest.raises(BadInput, match="no file"):
            files.read(own)

    @pytest.mark.parametrize("url", ["gs://bucket", "s3://key:secret@bucket", "file://host/folder"])
    def test_urls_that_are_refused(self, url):
        with pytest.raises(ValidationError, match="give a folder") as refusal:
            FileSettings(files_url=url)
        assert "secret" not in str(refusal.value)


class TestNamedStores:
    def test_a_retry_overwrites_and_nothing_is_pruned(self, ledger, conn, place, attempt, monkeypatch):
        url, keys = place
        monkeypatch.setenv("JOBMESH_STORES", f'{{"photos": "{url}"}}')
        files, save_to = Files(ledger), SaveTo(store="photos", prefix="shop/é #1?%41")
        for job, token, content in [("job1", 1, b"first"), ("job1", 2, b"second"), ("job2", 3, b"other")]:
            with attempt(job, token):
                entry = files.save(content, name="a+b [1].txt", save_to=save_to)
        conn.execute("DELETE FROM jobmesh.jobs")
        sweep(ledger, NOW)
        assert row_count(conn) == 0
        assert keys() == ["shop/é #1?%41/job1/a+b [1].txt", "shop/é #1?%41/job2/a+b [1].txt"]
        assert entry["key"] == keys()[1]
        with attempt():
            assert files.read(StoreKey(store="photos", key=keys()[0])) == b"second"
            for absent in ("shop/absent", "shop/é #1?%41"):
                with pytest.raises(BadInput, match="has nothing under"):
                    files.read({"store": "photos", "key": absent})

    @pytest.mark.parametrize("retry", [None, "running", "succeeded"])
    def test_a_failed_attempts_output_is_removed_unless_a_retry_wrote_it(
        self, ledger, conn, place, attempt, monkeypatch, retry
    ):
        url, keys = place
        monkeypatch.setenv("JOBMESH_STORES", f'{{"photos": "{url}"}}')
        files, save_to = Files(ledger), SaveTo(store="photos", prefix="shop")
        with attempt(token=1):
            files.save(b"first", name="a.txt", save_to=save_to)
        if retry:
            with attempt(token=2):
                files.save(b"second", name="a.txt", save_to=save_to)
        if retry != "running":
            end_job(conn, "job1", retry or "dead")
        sweep(ledger, WEEK)
        assert keys() == (["shop/job1/a.txt"] if retry else [])

    def test_a_retry_waits_while_its_key_is_being_emptied(self, ledger, conn, attempt, tmp_path):
        file = rows.StoredFile(new_id(), "shop", "a", "text/plain", 0, "photos", "shop/job1/a")
        files = Files(ledger, FileSettings(stores={"photos": str(tmp_path)}))

        def retry():
            with attempt():
                files.save(b"second", name="a", save_to={"store": "photos", "prefix": "shop"})

        waiting = """SELECT FROM pg_locks JOIN pg_database AS db ON db.oid = database
                     WHERE locktype = 'advisory' AND NOT granted AND datname = current_database()"""
        with ThreadPoolExecutor() as pool, ledger.connection() as other, rows.unclaimed_key(other, file):
            pool.submit(retry)
            eventually(lambda: other.execute(waiting).rowcount)
            assert not (tmp_path / file.key).exists()
        assert (tmp_path / file.key).read_bytes() == b"second"

    def test_a_traceback_quotes_nothing_of_a_buckets_reply(self, ledger, s3, monkeypatch):
        for name, value in s3.env.items():
            monkeypatch.setenv(name, value)
        files = Files(ledger, FileSettings(stores={"photos": "s3://absent-bucket"}))
        with pytest.raises(StoreUnavailable, match="NoSuchBucket") as raised:
            files.read({"store": "photos", "key": "a"})
        assert "<Message>" not in "".join(traceback.format_exception(raised.value))

    @pytest.mark.parametrize(
        "key",
        ["mall/a", "shopping/a", "shop", "shop/../mall/a", "/shop/a", "shop//a", "shop/..\\a", "shop/link/a"],
    )
    def test_no_key_leaves_the_grant(self, ledger, attempt, tmp_path, key):
        root = tmp_path / "photos"
        for name in ("mall", "shopping", "shop"):
            (root / name).mkdir(parents=True)
            (root / name / "a").write_text("private")
        (root / "shop/link").symlink_to(root / "mall")
        files = Files(ledger, FileSettings(stores={"photos": str(root), "other": str(root)}))
        with attempt():
            with pytest.raises((Forbidden, BadInput)):
                files.read({"store": "photos", "key": key})
            with pytest.raises(Forbidden):
                files.read({"store": "other", "key": "shop/a"})
            if key != "shop":
                with pytest.raises((Forbidden, BadInput)):
                    files.save(b"x", name="x", save_to={"store": "photos", "prefix": key})
        assert keys_in(root) == ["mall/a", "shop/a", "shopping/a"]

    @settings(derandomize=True, max_examples=200, deadline=None, database=None)
    @given(st.lists(st.sampled_from(["shop", "shop/", "/", "..", ".", "a", "\\", "%2e", " "])).map("".join))
    def test_what_is_granted_lies_inside_the_prefix(self, key):
        client = ClientRecord("shop", False, False, [], [], ["photos:shop"], b"")
        try:
            stores.require(client, "photos", stores.checked_key(key))
        except ValueError, Forbidden:
            return
        assert Path("/store/shop") in Path(os.path.normpath(Path("/store") / key)).parents

    def test_an_input_past_the_limit(self, ledger, tmp_path):
        (tmp_path / "a").write_bytes(b"12345")
        files = Files(ledger, FileSettings(stores={"s": str(tmp_path)}, max_file_bytes=4))
        with pytest.raises(BadInput, match="5 bytes, and the limit is 4"):
            files.fetch({"store": "s", "key": "a"})


class TestSweep:
    def test_keeps_what_is_young_used_or_linked(self, ledger, conn, folder):
        files = Files(ledger)
        young, used, linked, idle = (files.save(b"x", name="a")["id"] for _ in range(4))
        conn.execute(
            "UPDATE jobmesh.files SET created_at = now() - interval '8 days' WHERE id <> %s", (young,)
        )
        add_job(conn, "job1", [used])
        files.link(linked, 3600)
        sweep(ledger, WEEK)
        assert {Path(key).name for key in keys_in(folder)} == {young, used, linked}
        assert sweep(ledger, WEEK) == 0
        with pytest.raises(BadInput, match="deleted or have expired"):
            files.read(idle)

        conn.execute("DELETE FROM jobmesh.jobs")
        conn.execute("UPDATE jobmesh.files SET kept_until = kept_until - interval '2 hours'")
        sweep(ledger, WEEK)
        assert {Path(key).name for key in keys_in(folder)} == {young}

    def test_an_output_lasts_as_long_as_its_job(self, ledger, conn, folder, attempt):
        with attempt():
            id = Files(ledger).save(b"x", name="a")["id"]
        conn.execute("UPDATE jobmesh.files SET state = 'ready'")
        end_job(conn, "job1", "succeeded")
        sweep(ledger, NOW)
        assert Files(ledger).read(id) == b"x"
        conn.execute("DELETE FROM jobmesh.jobs")
        sweep(ledger, WEEK)
        assert keys_in(folder) == []

    def test_a_lost_attempts_files_go_and_its_late_write_leaves_nothing(self, ledger, conn, folder, attempt):
        late = rows.StoredFile(new_id(), "shop", "a", "a/b", 0)
        with attempt(token=1):
            Files(ledger).save(b"lost", name="a")
        with attempt(token=2):
            live = Files(ledger).save(b"live", name="a")["id"]
        writer = Storage(ledger).writer(late, "job1", 1)
        writer.__enter__().write(b"partial")
        assert len(keys_in(folder)) == 3
        sweep(ledger, WEEK)
        assert [Path(key).name for key in keys_in(folder)] == [live]
        with pytest.raises(StoreUnavailable):
            writer.__exit__(None, None, None)
        assert (len(keys_in(folder)), row_count(conn)) == (1, 1)

    def test_an_upload_whose_process_died(self, ledger, conn):
        rows.begin(conn, rows.StoredFile(new_id(), "shop", "a", "a/b", 0))
        assert sweep(ledger, NOW) == 0
        conn.execute("UPDATE jobmesh.files SET created_at = now() - interval '2 days'")
        assert (sweep(ledger, WEEK), row_count(conn)) == (1, 0)

    def test_a_pass_is_bounded(self, ledger, monkeypatch):
        monkeypatch.setattr(sweeping, "BATCH", 2)
        for _ in range(5):
            Files(ledger).save(b"x", name="a")
        assert [sweep(ledger, NOW) for _ in range(4)] == [2, 2, 1, 0]


class TestDeleting:
    @pytest.mark.parametrize("state", ["queued", "dead", "cancelled"])
    def test_a_job_that_may_yet_run_holds_its_file(self, ledger, conn, state):
        id = Files(ledger).save(b"x", name="a")["id"]
        add_job(conn, "job1", [id])
        if state != "queued":
            end_job(conn, "job1", state)
        with pytest.raises(Conflict):
            rows.delete(conn, id)
        end_job(conn, "job1", "succeeded")
        rows.delete(conn, id)
        with pytest.raises(Invalid):
            add_job(conn, "job2", [id])

    def test_an_unfinished_workflow_holds_its_steps_files(self, ledger, conn):
        id = Files(ledger).save(b"x", name="a")["id"]
        conn.execute("INSERT INTO jobmesh.workflows (id, client) VALUES ('flow', 'shop')")
        add_job(conn, "first", [id], workflow="flow", step="first")
        add_job(conn, "second", workflow="flow", step="second", blockers=1)
        end_job(conn, "first", "succeeded")
        with pytest.raises(Conflict):
            rows.delete(conn, id)

    def test_a_submission_in_flight_wins_over_a_delete_and_a_sweep(self, ledger, conn):
        id = Files(ledger).save(b"x", name="a")["id"]

        def delete():
            with ledger.connection() as other:
                rows.delete(other, id)

        with ThreadPoolExecutor(1) as thread, conn.transaction():
            add_job(conn, "job1", [id])
            assert sweep(ledger, NOW) == 0
            deleting = thread.submit(delete)
            blocked = "SELECT count(*) FROM pg_locks WHERE pg_backend_pid() = ANY(pg_blocking_pids(pid))"
            eventually(lambda: conn.execute(blocked).fetchone()[0])
        assert isinstance(deleting.exception(), Conflict)
        assert Files(ledger).read(id) == b"x"


@pytest.mark.parametrize(
    ("given_name", "name"),
    [
        ("C:\\Users\\me\\a.jpg", "a.jpg"),
        ("../../a.jpg", "a.jpg"),
        ("a\r\nb\0.jpg", "ab.jpg"),
        ("..", "file"),
        ("é" * 300 + ".jpg", "é" * 125 + ".jpg"),
    ],
)
def test_names(given_name, name):
    assert clean_name(given_name) == name


@pytest.mark.parametrize(
    ("name", "declared", "type"),
    [
        ("a.JPG", "application/x-www-form-urlencoded", "image/jpeg"),
        ("a.heic", "application/octet-stream", "image/heic"),
        ("a.webp", None, "image/webp"),
        ("a.txt", "Text/CSV; charset=UTF-8", "text/csv; charset=utf-8"),
        ("a", "nonsense", "application/octet-stream"),
    ],
)
def test_media_types(name, declared, type):
    assert media_type(name, declared) == type
