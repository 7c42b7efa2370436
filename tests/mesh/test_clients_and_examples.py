"""The TypeScript client and the example apps, on one mesh."""

import json
import re
import shutil
import subprocess
import sys
from contextlib import contextmanager
from io import BytesIO
from pathlib import Path

import httpx
import pytest
from PIL import Image

from harness import clean_environment, eventually, node, start_mesh
from harness.manual import code_blocks
from harness.node import CLIENT
from jobmesh_cli.stack.service import Service

ROOT = Path(__file__).parents[2]
EXAMPLES = ROOT / "examples"


@pytest.fixture(scope="module")
def mesh():
    with start_mesh(queues=["email", "images"], app="apps.desk:app", lease_seconds=30) as mesh:
        yield mesh


@pytest.fixture(scope="module")
def _built():
    node.build()


@pytest.fixture
def caller(mesh):
    """The environment of a service that knows only the API."""
    return clean_environment(JOBMESH_URL=mesh.api_url, JOBMESH_API_KEY=mesh.api_key, no_proxy="*")


def succeed(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@contextmanager
def serving(command, env, log):
    """A client of a web app, which takes a free port and prints its address."""
    with log.open("w") as output:
        server = subprocess.Popen(command, cwd=EXAMPLES, env=env, stdout=output, stderr=output)

    def address():
        found = re.search(r"(http://127\.0\.0\.1:\d+)\s", log.read_text())
        assert found, log.read_text()
        return found[1]

    try:
        with httpx.Client(base_url=eventually(address), timeout=60, trust_env=False) as http:
            yield http
    finally:
        server.kill()
        server.wait()


def mails_to(mesh, address):
    return [mail["Subject"] for mail in mesh.mails() if mail["X-RcptTo"] == address]


@pytest.mark.usefixtures("_built")
def test_the_generated_types_match_the_api(mesh):
    generated = succeed(
        "node", "generator/generate.mjs", cwd=CLIENT, input=mesh.http.get("/openapi.json").text
    )
    is_current = generated == (CLIENT / "src" / "schema.ts").read_text("utf-8")
    assert is_current, "run `npm run generate` in clients/typescript"


@pytest.mark.usefixtures("_built")
def test_the_compiler_refuses_wrong_arguments():
    succeed(CLIENT / "node_modules" / ".bin" / "tsc", "--project", "test", cwd=CLIENT)


@pytest.mark.usefixtures("_built")
def test_the_typescript_client(caller):
    report = succeed("node", "--test", "--test-reporter=tap", "test/client.test.mjs", cwd=CLIENT, env=caller)
    assert "# pass 14\n" in report


@pytest.mark.usefixtures("_built")
def test_the_manuals_example_runs_on_the_installed_package(caller, tmp_path):
    source = shutil.copytree(CLIENT, tmp_path / "source", ignore=shutil.ignore_patterns("node_modules"))
    package = json.loads((source / "package.json").read_text())
    (source / "package.json").write_text(json.dumps(package | {"scripts": {}}))  # It is built already.
    (project := tmp_path / "project").mkdir()
    (project / "package.json").write_text("{}")
    succeed("npm", "install", "--install-links", "--offline", "--no-audit", source, cwd=project)
    assert [path.name for path in (project / "node_modules").glob("[!.]*")] == ["@jobmesh"]

    ((_, code),) = code_blocks("guides/typescript-client.md")
    (project / "example.mjs").write_text(code)
    Image.new("RGB", (1024, 768)).save(project / "photo.jpg")
    assert "succeeded" in succeed("node", "example.mjs", cwd=project, env=caller)
    with Image.open(project / "small.webp") as small:
        assert small.size == (512, 384)


@pytest.mark.parametrize(
    "directory",
    [CLIENT, CLIENT / "generator", EXAMPLES / "nestjs", EXAMPLES.parent / "bench/http_workers"],
    ids=lambda directory: directory.name,
)
def test_a_lock_file_names_no_registry(directory):
    packages = json.loads((directory / "package-lock.json").read_text())["packages"]
    assert not [name for name, package in packages.items() if "://" in package.get("resolved", "")]


@pytest.mark.usefixtures("_built")
def test_the_nestjs_example(mesh, caller, tmp_path):
    with serving(["node", "nestjs/dist/main.js"], caller | {"PORT": "0"}, tmp_path / "log") as http:
        job = http.post("/invitations", json={"email": "nest@example.com"}).json()["id"]
        eventually(lambda: http.get(f"/invitations/{job}").json() == {"state": "succeeded"})
        assert mails_to(mesh, "nest@example.com") == ["You are invited"]
        assert http.post("/invitations", json={"email": "nobody"}).status_code == 422
        assert http.get("/invitations/absent").status_code == 404
        greeting = http.post("/greetings", json={"name": "Nest"}).json()
        assert greeting == {"state": "succeeded", "text": "Welcome, Nest!"}
        assert http.post("/greetings", json={"name": 5}).status_code == 422


def test_the_fastapi_example(mesh, caller, tmp_path):
    command = [sys.executable, "-m", "uvicorn", "fastapi_app:api", "--port", "0"]
    with serving(command, caller, tmp_path / "log") as http:
        eventually(lambda: http.get("/pricing").json()["views"])

        first, again = (http.post("/signups", json={"email": "fast@example.com"}).json() for _ in range(2))
        assert first == again
        mesh.wait(first["job"], "succeeded")
        assert mails_to(mesh, "fast@example.com") == ["Welcome"]

        def avatar_from(content):
            url = http.post("/avatars", files={"photo": ("me.jpg", content)}).json()["url"]
            return eventually(lambda: (answer := http.get(url)).status_code != 202 and answer)

        Image.new("RGB", (640, 480)).save(photo := BytesIO(), "JPEG")
        avatar = Image.open(BytesIO(avatar_from(photo.getvalue()).content))
        assert (avatar.format, avatar.size) == ("WEBP", (128, 128))
        assert avatar_from(b"no picture").status_code == 422
        assert [http.get(f"/avatars/{job}").status_code for job in ("absent", first["job"])] == [404, 404]


def test_the_flask_example(mesh, caller, tmp_path):
    worker = mesh.add_worker("quotes", app="flask_app:jobs", env={"PYTHONPATH": str(EXAMPLES)}, wait=False)
    command = [sys.executable, "-m", "flask", "--app", "flask_app:web", "run", "--port", "0"]
    with serving(command, caller, tmp_path / "log") as http:
        worker.wait_ready()
        url = eventually(
            lambda: (answer := http.post("/quotes", data={"cents": [1000, 250]})).is_success and answer
        )
        eventually(lambda: http.get(url.json()["url"]).json() == {"state": "SUCCESS", "total": "14.88"})
        assert http.post("/quotes", data={"cents": "many"}).status_code == 422


def test_the_workers_dockerfile_copies_all_that_its_command_needs(mesh, tmp_path):
    lines = (EXAMPLES / "crm_worker" / "Dockerfile").read_text().splitlines()
    instructions = dict(line.split(" ", 1) for line in lines if line.startswith(("COPY", "CMD")))
    for name in instructions["COPY"].split()[1:-1]:
        shutil.copy(EXAMPLES / "crm_worker" / name, tmp_path)
    program, *arguments = json.loads(instructions["CMD"])
    assert program == "jobmesh"
    mesh.stack.add(Service("crm", arguments, home=mesh.stack.home, env=mesh.env, cwd=tmp_path)).wait_ready()
    queues = {queue["name"]: queue["workers"] for queue in mesh.http.get("/v1/queues").json()["queues"]}
    assert (queues["crm-high"], queues["crm-low"]) == (1, 0)
