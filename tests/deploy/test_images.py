"""Every image, built and then started with the command and environment of the example overlay's manifests.

All share this machine's network, so each listens on loopback and on a free port instead of the manifest's.
"""

import json
import os
import re
import signal
import subprocess
from contextlib import ExitStack
from functools import cache
from io import BytesIO
from pathlib import Path
from types import SimpleNamespace

import httpx
import pypdf
import pytest
from cryptography.hazmat.primitives.asymmetric import rsa
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat
from PIL import Image

from harness import clean_environment, containers, fresh_database, fresh_vhost
from harness.buckets import s3_server
from harness.containers import ROOT, container_command, run_container, status_of
from harness.manifests import K8S, environment, pods, render
from harness.receiver import Answer, http_receiver
from harness.smtp import mail_server
from jobmesh import Client
from jobmesh.routes import task_routes
from jobmesh_cli.stack.ports import HOST, Port
from jobmesh_cli.stack.process import Process

pytestmark = [pytest.mark.long, pytest.mark.timeout(3600)]

SERVICES = sorted(path.parent.name for path in ROOT.glob("services/*/Dockerfile"))
# A package of each extra that no other service has a use for.
OWN_PACKAGE = {
    "api": "fastapi",
    "dispatcher": "pika",
    "email-worker": "css-inline",
    "media-worker": "pyvips",
    "report-worker": "typst",
    "webhook-worker": "standardwebhooks",
}


@cache
def image(name):
    if name == "billing-worker":
        folder = K8S / "overlays/example/billing"
        return containers.build(name, folder / "Dockerfile", folder, image("email-worker"))
    return containers.build(name, ROOT / "services" / name / "Dockerfile", ROOT, containers.base_image())


def image_of(container):
    return image(container["image"].rpartition("/")[2].partition(":")[0])


@pytest.fixture(scope="module", autouse=True)
def _no_old_layers_stay():
    yield
    containers.buildah("rm", "--all")  # A build that was interrupted leaves one, which holds its layers.
    containers.buildah("rmi", "--prune")


@pytest.mark.parametrize("service", SERVICES)
def test_an_image_refuses_to_start_without_a_file_store(service):
    done = run_container(image(service))
    assert done.returncode == 1
    assert "JOBMESH_FILES_URL is not set" in done.stderr


@pytest.mark.parametrize("service", SERVICES)
def test_an_image_has_only_its_own_extra_at_the_pinned_versions(service):
    listed = run_container(image(service), ["list", "--format=freeze"], entrypoint=["pip"]).stdout
    installed = dict(line.split("==") for line in listed.lower().replace("_", "-").split())
    assert installed.keys() & {*OWN_PACKAGE.values(), "pytest", "aiosmtpd"} == {OWN_PACKAGE[service]}
    pins = set(re.findall(r"^(\S+)==(\S+)", (ROOT / "constraints.txt").read_text(), re.MULTILINE))
    assert {name for name, _ in installed.items() - pins} <= {"jobmesh", "pip"}


def stand_in_for_fcm(receiver, folder):
    """Its key file goes where the Secret jobmesh-fcm would put it."""
    key = rsa.generate_private_key(65537, 2048).private_bytes(
        Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()
    )
    account = {"project_id": "p", "client_email": "p@example.com", "token_uri": f"{receiver.url}/token"}
    (folder / "key.json").write_text(json.dumps(account | {"private_key": key.decode()}))
    receiver.answers["/token"] = [Answer(body=b'{"access_token": "t"}')]
    receiver.answers["/v1/projects/p/messages:send"] = [Answer(body=b'{"name": "projects/p/messages/1"}')]
    return {"JOBMESH_FCM_URL": receiver.url, "JOBMESH_FCM_CREDENTIALS_FILE": "/etc/jobmesh/fcm/key.json"}


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    objects = render("overlays/example")

    def folder(mode):
        (path := tmp_path_factory.mktemp("volume")).chmod(mode)
        return path

    with ExitStack() as stack:
        smtp, receiver = stack.enter_context(mail_server()), stack.enter_context(http_receiver())
        s3 = stack.enter_context(s3_server())
        bucket_url, bucket = s3.new_bucket()
        secrets = {
            "jobmesh": {"JOBMESH_FILES_URL": bucket_url, "JOBMESH_SMTP_URL": smtp.url},
            "jobmesh-stores": s3.env,
            "jobmesh-postgres-app": {"uri": stack.enter_context(fresh_database(migrated=False))},
            "jobmesh-rabbitmq-default-user": {"connection_string": stack.enter_context(fresh_vhost())},
        }
        fcm = folder(0o755)
        local = {"JOBMESH_METRICS_HOST": HOST, "JOBMESH_WEBHOOK_ALLOW": HOST} | stand_in_for_fcm(
            receiver, fcm
        )
        api_port, logs, processes = Port.free(), folder(0o700), {}

        def start(name, container):
            port = Port.free()
            stack.callback(port.release)
            env = environment(container, objects, secrets) | local | {"JOBMESH_METRICS_PORT": port.number}
            mounts = {one["name"]: one["mountPath"] for one in container["volumeMounts"]}
            volumes = {path: fcm if volume == "fcm" else folder(0o1777) for volume, path in mounts.items()}
            listen = ["--host", HOST, "--port", str(api_port.number)] if name == "jobmesh-api" else []
            command = stack.enter_context(
                container_command(image_of(container), container["args"] + listen, env, volumes)
            )
            probe = f"http://{HOST}:{port.number}{container['readinessProbe']['httpGet']['path']}"
            process = Process(
                name, command, logs=logs, env=clean_environment(), ready=lambda: status_of(probe) == 200
            )
            stack.callback(process.destroy)
            process.start(wait=False)
            return process

        for name, pod in pods(objects).items():
            (migration,), (main,) = pod["spec"]["initContainers"], pod["spec"]["containers"]
            done = run_container(
                image_of(migration), migration["args"], environment(migration, objects, secrets)
            )
            assert done.returncode == 0, done.stderr
            processes[name] = start(name, main)
        for process in processes.values():
            process.wait_ready()

        (api,) = pods(objects)["jobmesh-api"]["spec"]["containers"]
        create = ["jobmesh", "keys", "create", "operator", "--admin"]
        key = run_container(
            image_of(api), create, environment(api, objects, secrets), entrypoint=["env"]
        ).stdout
        url, headers = f"http://{HOST}:{api_port.number}", {"Authorization": f"Bearer {key.strip()}"}
        yield SimpleNamespace(
            client=stack.enter_context(Client(url, key)),
            http=stack.enter_context(
                httpx.Client(base_url=url, headers=headers, timeout=60, trust_env=False)
            ),
            processes=processes,
            smtp=smtp,
            receiver=receiver,
            bucket=bucket,
        )


def test_a_job_of_each_kind_runs_and_workers_share_files_by_s3(cluster, tmp_path):
    client, ran = cluster.client, set()

    def run(type, **args):
        job = client.wait(client.submit(type, args, max_attempts=1), 600)
        assert job.state == "succeeded", (job.error, [one.log_tail() for one in cluster.processes.values()])
        ran.add(type)
        return job.result

    def fetched(result):
        return client.download(result["files"][0]["id"], tmp_path / result["files"][0]["name"])

    Image.new("RGB", (800, 600), "teal").save(tmp_path / "photo.jpg")
    resized = run("image.resize", file=client.upload(tmp_path / "photo.jpg").id, outputs=[{"width": 200}])
    assert Image.open(fetched(resized)).size == (200, 150)

    source = ["-f", "lavfi", "-i", "testsrc=duration=1:size=640x480:rate=10"]
    subprocess.run(["ffmpeg", "-v", "error", *source, tmp_path / "clip.mkv"], check=True)
    video = run("video.transcode", file=client.upload(tmp_path / "clip.mkv").id, resolution=240)
    assert fetched(video).read_bytes()[4:8] == b"ftyp"

    table = client.upload("City,Sales\n東京,3\nالقاهرة,4\n".encode(), "sales.csv").id
    assert run("table.parse", file=table)["row_count"] == 2
    report = run("report.render", file=table, title="Sales")
    fonts = pypdf.PdfReader(fetched(report)).pages[0]["/Resources"]["/Font"].values()
    assert all(name in str([font["/BaseFont"] for font in fonts]) for name in ("CJK", "Arabic"))

    attachments = [{"file": result["files"][0]["id"]} for result in (resized, report)]
    run("email.send", to="reader@example.com", subject="Files", text="Attached.", attachments=attachments)
    (mail,) = cluster.smtp.mails
    assert [part.get_content() for part in mail.parsed.iter_attachments()] == [
        fetched(result).read_bytes() for result in (resized, report)
    ]
    stored = {Path(entry["path"]).name for entry in cluster.bucket.list().collect()}
    assert stored >= {attachment["file"] for attachment in attachments}

    run("webhook.deliver", url=f"{cluster.receiver.url}/hook", payload={"paid": True})
    assert json.loads(cluster.receiver.requests_to("/hook")[0].body) == {"paid": True}
    assert run("push.send", device_token="device", title="Hi") == {"message_id": "projects/p/messages/1"}
    assert run("billing.total", cents=[250, 750]) == {"total_cents": 1000}
    assert ran >= task_routes.keys()


def test_the_apis_image_serves_the_console_and_draws_a_pdfs_page(cluster, tmp_path):
    assert "<title>" in cluster.http.get("/", follow_redirects=True).raise_for_status().text
    Image.new("RGB", (600, 800), "teal").save(tmp_path / "teal.pdf")
    file = cluster.client.upload(tmp_path / "teal.pdf")
    page = cluster.http.get(f"/console/api/files/{file.id}/pages/1").raise_for_status()
    assert Image.open(BytesIO(page.content)).getpixel((50, 50))[:3] == pytest.approx((0, 128, 128), abs=3)


def test_each_runs_as_its_own_user_under_an_init_and_ends_cleanly_on_sigterm(cluster):
    for process in cluster.processes.values():
        (init,) = [child for child in process.children() if child.name() == "tini"]
        assert {one.uids().effective for one in [init, *init.children(recursive=True)]} == {10001}
        os.kill(init.pid, signal.SIGTERM)
    assert {name: process.wait() for name, process in cluster.processes.items()} == dict.fromkeys(
        cluster.processes, 0
    )
