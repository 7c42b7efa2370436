"""A mesh of each earlier release, with work in every state, is upgraded the way the manual says."""

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from threading import Event

import httpx
import kombu
import psycopg
import pytest
from standardwebhooks import Webhook

from harness import eventually, fresh_database
from harness.receiver import http_receiver
from harness.releases import RELEASES, both_releases
from jobmesh.broker import messages
from jobmesh.ledger import revision
from jobmesh.ledger.connection import connect
from jobmesh.ledger.dispatch import admission

APP = ("--app", "deploy.upgraded_tasks:app", "--concurrency", "8")
STATES = {"waiting", "scheduled", "queued", "running", "retrying", "succeeded", "dead", "cancelled"}

SCHEMA = """
    SELECT concat_ws(' ', table_name, column_name, data_type, is_nullable, column_default)
    FROM information_schema.columns WHERE table_schema = 'jobmesh'
    UNION ALL
    SELECT pg_get_indexdef(indexrelid) || indisvalid FROM pg_index JOIN pg_class ON oid = indexrelid
    WHERE relnamespace = 'jobmesh'::regnamespace
    UNION ALL
    SELECT conname || pg_get_constraintdef(oid) FROM pg_constraint
    WHERE connamespace = 'jobmesh'::regnamespace
    ORDER BY 1
"""
TABLE_NAMES = "SELECT string_agg('jobmesh.' || tablename, ', ') FROM pg_tables WHERE schemaname = 'jobmesh'"


class Caller:
    """One client's view through whichever API `url` names."""

    def __init__(self, url, key):
        self.url, self._headers = url, {"Authorization": f"Bearer {key}"}
        self._http = httpx.Client(timeout=60, trust_env=False)

    def call(self, method, path, body=None, headers=None, **options):
        headers = self._headers | (headers or {})
        response = self._http.request(method, f"{self.url}/v1/{path}", json=body, headers=headers, **options)
        assert response.is_success, f"{method} {path}: {response.text}"
        return response

    def get(self, path):
        return self.call("GET", path).json()

    def submit(self, type, args=None, headers=None, **options):
        return self.call("POST", "jobs", {"type": type, "args": args or {}, **options}, headers).json()["id"]

    def wait(self, job_id, state="succeeded"):
        def arrived():
            job = self.get(f"jobs/{job_id}")
            assert job["state"] == state, json.dumps(job)
            return job

        return eventually(arrived)

    def result(self, job_id):
        return self.wait(job_id)["result"]

    def close(self):
        self._http.close()


def assert_kept(before, after, where):
    """This release may add fields to an answer, but changes and removes none."""
    if isinstance(before, dict):
        for name, value in before.items():
            assert_kept(value, after[name], f"{where}.{name}")
    elif isinstance(before, list):
        assert len(after) == len(before), where
        for pair in zip(before, after, strict=True):
            assert_kept(*pair, where)
    else:
        assert after == before, where


def schema_of(url):
    with psycopg.connect(url) as conn:
        return revision.applied(conn), conn.execute(SCHEMA).fetchall()


def messages_in(broker_url, queue):
    with kombu.Connection(broker_url) as connection:
        return connection.channel().queue_declare(queue, passive=True).message_count


def publish_as_a_bundle(env, ids):
    with connect(env["JOBMESH_DATABASE_URL"]) as conn:
        first, *others = admission.admit(conn, ids)
    with kombu.Connection(env["JOBMESH_BROKER_URL"], transport_options={"confirm_publish": True}) as broker:
        kombu.Producer(broker).publish(
            messages.body_of(others),
            routing_key=first.queue,
            headers=messages.headers_of(first),
            content_type=messages.CONTENT_TYPE,
            content_encoding=messages.CONTENT_ENCODING,
        )


def why_not_ready(service):
    with suppress(httpx.ConnectError):
        return httpx.get(f"{service.monitor_url}/readyz", timeout=30, trust_env=False).text
    return ""


@contextmanager
def steady_submissions(caller):
    """Submit jobs throughout the block, and give the list of their ids. Any refusal fails the test."""
    accepted, stopping = [], Event()

    def submit():
        while not stopping.wait(0.02):
            accepted.append(caller.submit("shop.add", {"x": len(accepted), "y": 0}))

    with ThreadPoolExecutor(1) as pool:
        submitting = pool.submit(submit)
        try:
            yield accepted
        finally:
            stopping.set()
            submitting.result()


def store_everything(caller, receiver):
    """Leave work of every kind in the ledger, and return its ids by name."""
    file = caller.call("POST", "files", params={"name": "é.txt"}, content=b"kept").json()["id"]
    table = caller.call("POST", "files", params={"name": "t.csv"}, content=b"a,b\n1,2\n").json()["id"]
    endpoint = caller.call("POST", "endpoints", {"url": f"{receiver.url}/hook"}).json()
    steps = {
        "first": {"type": "shop.hold", "args": {"value": 20}},
        "second": {"type": "shop.add", "args": {"x": {"$from": "first"}, "y": 1}},
    }
    workflow = caller.call("POST", "workflows", {"steps": steps, "tags": ["order:7"]}).json()
    job = {"type": "shop.add", "args": {"x": {"$tick": "date"}, "y": "!"}}
    caller.call("PUT", "schedules/yearly", {"cron": "0 0 29 2 *", "timezone": "Europe/Berlin", "job": job})
    sums = {"x": 1, "y": 1}
    stored = {
        "succeeded": caller.submit("shop.add", sums, {"Idempotency-Key": "once"}, tags=["member:1"]),
        "dead": caller.submit("shop.fail"),
        "cancelled": caller.submit("shop.add", sums, delay_seconds=3600),
        "scheduled": caller.submit("shop.add", sums, delay_seconds=3600),
        "retrying": caller.submit("shop.retry"),
        "running": workflow["steps"]["first"]["id"],
        "waiting": workflow["steps"]["second"]["id"],
        "queued": caller.submit("webhook.deliver", {"endpoint": endpoint["id"], "payload": {"paid": True}}),
    }
    caller.call("POST", f"jobs/{stored['cancelled']}/cancel")
    for state in STATES:
        caller.wait(stored[state], state)
    return stored | {
        "file": file,
        "published": caller.submit("table.parse", {"file": table}),
        "output": caller.result(caller.submit("shop.shout", {"file": file})),
        "endpoint": endpoint,
        "workflow": workflow["id"],
        "canvases": caller.result(caller.submit("shop.start"))["ids"],
    }


def migrate_under_load(old, new, caller):
    """Migrate past an open transaction while the old API takes jobs, and return those jobs' ids."""
    url = new.env["JOBMESH_DATABASE_URL"]
    with steady_submissions(caller) as accepted:
        with psycopg.connect(url) as held:
            # The lock that a write in `app.within` takes, on whichever table the migration alters.
            [tables] = held.execute(TABLE_NAMES).fetchone()
            held.execute(f"LOCK {tables} IN ROW EXCLUSIVE MODE")
            migration = new.start("migrate")
            eventually(lambda: f"PostgreSQL process {held.info.backend_pid} " in migration.log)
            old.run("migrate")  # An old pod restarts in the middle.
            so_far = len(accepted)
            eventually(lambda: len(accepted) > so_far + 20)
            assert migration.alive
        assert migration.wait(120) == 0, migration.log

    migrated = schema_of(url)
    old.run("migrate")
    with fresh_database() as fresh:
        assert schema_of(url) == migrated == schema_of(fresh)
    assert migrated[0] == revision.newest()
    return accepted


@pytest.mark.timeout(500)
@pytest.mark.parametrize("old_revision", RELEASES)
def test_everything_that_an_earlier_release_stored_is_kept_and_finishes(old_revision, tmp_path, request):
    gate = tmp_path / "gate"
    settings = {"UPGRADE_GATE": str(gate), "JOBMESH_WEBHOOK_ALLOW": "127.0.0.1", "JOBMESH_GRACE_SECONDS": "1"}
    with http_receiver() as receiver, both_releases(RELEASES[old_revision], **settings) as (old, new):
        old.run("migrate")
        assert schema_of(old.env["JOBMESH_DATABASE_URL"])[0] == old_revision < revision.newest()
        api, dispatcher, worker = old.start_api(), old.start("dispatcher"), old.start("worker", "shop", *APP)
        key = json.loads(old.run("keys", "create", "web", "--type", "*", "--json"))["key"]
        for service in (api, dispatcher, worker):
            service.wait_ready()
        caller = Caller(api.url, key)
        request.addfinalizer(caller.close)
        stored = store_everything(caller, receiver)
        eventually(lambda: messages_in(old.env["JOBMESH_BROKER_URL"], "reports") == 1)
        paths = [f"jobs/{stored[state]}" for state in STATES - {"retrying"}]
        paths += [f"files/{stored['file']}", f"files/{stored['output']}", f"workflows/{stored['workflow']}"]
        paths += [f"endpoints/{stored['endpoint']['id']}", "schedules/yearly"]
        before = {path: caller.get(path) for path in paths}

        new_api = new.start_api()  # Too early, so it must ask for no traffic.
        eventually(lambda: "run `jobmesh migrate`" in why_not_ready(new_api))

        accepted = migrate_under_load(old, new, caller)

        # The new API and dispatcher take over, and show what the old ones did.
        api.stop(), dispatcher.stop()
        new_dispatcher = new.start("dispatcher")
        new_dispatcher.wait_ready(), new_api.wait_ready()
        caller.url = new_api.url
        for path, answer in before.items():
            assert_kept(answer, caller.get(path), path)
        repeat = caller.submit("shop.add", {"x": 1, "y": 1}, {"Idempotency-Key": "once"}, tags=["member:1"])
        assert repeat == stored["succeeded"]
        assert caller.call("GET", f"files/{stored['output']}/content").content == b"KEPT"
        assert [caller.result(job) for job in accepted] == list(range(len(accepted)))

        # The old worker ends what it was running. Restarted, it registers, runs jobs and submits others.
        gate.touch()
        assert [caller.result(stored[state]) for state in ("waiting", "retrying")] == [21, "retried"]
        assert len(caller.wait(stored["running"])["attempts"]) == 1
        assert [caller.result(job) for job in stored["canvases"]] == [3, 7, 7]
        worker.restart()
        started = caller.result(caller.submit("shop.start"))
        assert started["library"].startswith(str(old.folder))
        assert [caller.result(job) for job in started["ids"]] == [3, 7, 7]

        # After a rollback it may meet a bundle that was meant for a newer worker.
        new_dispatcher.stop()
        bundled = [caller.submit("shop.add", {"x": number, "y": 0}) for number in range(3)]
        publish_as_a_bundle(new.env, bundled)
        assert caller.result(bundled[0]) == 0
        new_dispatcher.start()
        assert [caller.result(job) for job in bundled] == [0, 1, 2]

        # Canvases that the old worker began are ended by a new one, as is all the rest.
        gate.unlink()
        begun = caller.result(caller.submit("shop.start"))["ids"]
        worker.stop()
        gate.touch()
        new.start("worker", "shop", *APP), new.start("worker", "webhooks"), new.start("worker", "reports")
        assert [caller.result(job) for job in begun] == [3, 7, 7]
        assert caller.result(caller.submit("shop.start"))["library"].startswith(str(new.folder))
        caller.call("POST", f"jobs/{stored['scheduled']}/cancel")
        for state, result in {"dead": "mended", "cancelled": 2, "scheduled": 2}.items():
            caller.call("POST", f"jobs/{stored[state]}/replay")
            assert caller.result(stored[state]) == result
        loud = caller.result(caller.submit("shop.shout", {"file": stored["file"]}))
        assert caller.call("GET", f"files/{loud}/content").content == b"KEPT"
        assert caller.result(caller.call("POST", "schedules/yearly/run").json()["job"]["id"]).endswith("!")
        assert caller.result(stored["published"])["row_count"] == 1
        caller.wait(stored["queued"])
        [delivery] = receiver.requests
        assert Webhook(stored["endpoint"]["secret"]).verify(delivery.body, delivery.headers) == {"paid": True}


@pytest.mark.timeout(500)
def test_steps_output_and_unique_keys_of_revision_0002_survive_the_migration(tmp_path, request):
    charges_file = tmp_path / "charges"
    app = ("--app", "deploy.upgraded_durable_tasks:app", "--concurrency", "2")
    with both_releases(RELEASES["0002"], UPGRADE_CHARGES_FILE=str(charges_file)) as (old, new):

        def start_services(release):
            api = release.start_api()
            services = [api, release.start("dispatcher"), release.start("worker", "shop", *app)]
            for service in services:
                service.wait_ready()
            return api.url, services

        def submit_unique():
            return caller.submit("shop.echo", {"value": "unique"}, unique_key="u", delay_seconds=3600)

        def submit_debounced(value, debounce_seconds):
            options = {"unique_key": "d", "debounce_seconds": debounce_seconds}
            return caller.submit("shop.echo", {"value": value}, **options)

        def get_output_events(job_id):
            events = caller.call("GET", f"jobs/{job_id}/events").text.split("\n\n")
            return [event for event in events if "event: output" in event]

        old.run("migrate")
        url, old_services = start_services(old)
        caller = Caller(url, json.loads(old.run("keys", "create", "web", "--type", "*", "--json"))["key"])
        request.addfinalizer(caller.close)
        order = caller.submit("shop.fulfil", {"order_id": "o1"})
        emitter = caller.submit("shop.echo", {"value": "token"})
        unique, debounced = submit_unique(), submit_debounced("v1", 3600)
        caller.wait(emitter)
        eventually(lambda: len(caller.get(f"jobs/{order}/steps")["steps"]) == 3)
        caller.wait(order, "waiting")
        paths = [f"jobs/{job_id}" for job_id in (order, emitter, unique, debounced)] + [f"jobs/{order}/steps"]
        responses = {path: caller.get(path) for path in paths}
        [output_event] = get_output_events(emitter)
        for service in old_services:
            service.stop()

        new.run("migrate")
        caller.url, _ = start_services(new)

        for path, response in responses.items():
            assert_kept(response, caller.get(path), path)
        assert get_output_events(emitter) == [output_event]
        assert submit_unique() == unique
        assert submit_debounced("v2", 1) == debounced
        assert caller.result(debounced) == "v2"
        caller.call("POST", f"jobs/{order}/events", {"name": "approval", "data": "approved"})
        assert caller.result(order) == ["pay_o1", "label", "approved"]
        assert charges_file.read_text() == "o1\n"
