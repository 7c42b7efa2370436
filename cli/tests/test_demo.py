"""`jobmesh demo`, from the checkout and as it is installed elsewhere."""

import json
import re
import shutil
import subprocess
import sys
import tomllib
from email import message_from_bytes, policy
from itertools import chain
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.version import Version
from PIL import Image
from pypdf import PdfReader

from harness.commands import JOBMESH, run_jobmesh

ROOT = Path(__file__).parents[2]
UV = Path(sys.executable).with_name("uv")


def check_demo(folder, program=JOBMESH):
    # A user's own settings must not draw the demo's jobs or mail to real servers.
    settings = {"JOBMESH_SMTP_URL": "not a URL", "JOBMESH_DATABASE_URL": "not a URL"}
    demo = run_jobmesh("demo", cwd=folder, program=program, **settings)
    assert demo.returncode == 0, demo.stdout + demo.stderr
    story = r"email\.send +dead.*dead-letter exchange: rejected.*email\.send +succeeded"
    assert re.search(story, demo.stdout, re.DOTALL)
    order = (
        r"shop\.fulfil +waiting.*SIGKILL.*shop\.fulfil +succeeded.*paid in attempt 1 .*label for the teapot"
    )
    assert re.search(order, demo.stdout, re.DOTALL)

    def named(label):
        return [Path(path) for path in re.findall(rf"^  {label} +(/.*)$", demo.stdout, re.MULTILINE)]

    (photo,), (report,) = named("Photo"), named("Report")
    with Image.open(photo) as picture:
        assert picture.size == (800, 533)
    text = PdfReader(report).pages[0].extract_text()
    assert "Sales in June" in text
    assert "Coffee" in text
    mails = [message_from_bytes(path.read_bytes(), policy=policy.default) for path in named("Mail")]
    replayed, of_workflow, welcome = sorted(mails, key=lambda mail: mail["Subject"])
    assert welcome["Subject"] == "Welcome to Jobmesh, Reader"
    assert [part.get_content() for part in replayed.iter_attachments()] == [report.read_bytes()]
    [attachment] = of_workflow.iter_attachments()
    assert attachment.get_content().startswith(b"%PDF")
    assert f'the receiver got {{"report": "{attachment.get_filename()}", "mail": "accepted"}}' in demo.stdout


def test_the_demo_ends_with_mails_a_photo_and_a_pdf(tmp_path):
    check_demo(tmp_path)


def run(*command, cwd=None):
    return subprocess.run(command, cwd=cwd, check=True, stdout=subprocess.PIPE, text=True).stdout


def check_installation(working_directory, venv):
    """Run `--help`, which builds every command, and then the demo, with the `jobmesh` in `venv`."""
    usage = run_jobmesh("--help", cwd=working_directory, program=venv / "bin/jobmesh")
    assert usage.returncode == 0, usage.stderr
    check_demo(working_directory, venv / "bin/jobmesh")


@pytest.fixture
def source_directory(tmp_path):
    """A copy of the checkout's files, without those that Git ignores."""
    directory = tmp_path / "source"
    for name in run("git", "ls-files", "-z", "-co", "--exclude-standard", cwd=ROOT).split("\0"):
        if (ROOT / name).is_file():
            (directory / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, directory / name)
    return directory


@pytest.mark.timeout(600)
def test_a_wheel_runs_the_demo_on_the_latest_libraries(source_directory, tmp_path):
    """Installs without constraints.txt, so this fails when a library's new release breaks Jobmesh."""
    venv = tmp_path / "venv"
    run(UV, "build", "--wheel", "--python", sys.executable, "--out-dir", tmp_path, source_directory)
    shutil.rmtree(source_directory)
    [wheel] = tmp_path.glob("jobmesh-*.whl")
    run(UV, "venv", "--python", sys.executable, venv)
    run(UV, "pip", "install", "--python", venv, "--refresh", f"jobmesh[all] @ {wheel.as_uri()}")
    print(run(UV, "pip", "freeze", "--python", venv))  # On a failure, compare this with constraints.txt.

    check_installation(tmp_path, venv)


@pytest.mark.long
@pytest.mark.timeout(1200)
@pytest.mark.parametrize("source", ["path", "git"])
def test_a_pip_installation_runs_the_demo_twice(source, source_directory, tmp_path):
    requirement = f"{source_directory}[all]"
    if source == "git":
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
        for arguments in (["init", "--quiet"], ["add", "."], [*identity, "commit", "--message=copy"]):
            run("git", *arguments, cwd=source_directory)
        requirement = f"jobmesh[all] @ git+{source_directory.as_uri()}"
    venv = tmp_path / "venv"
    run(sys.executable, "-m", "venv", venv)
    run(venv / "bin/pip", "install", requirement)
    shutil.rmtree(source_directory)

    check_installation(tmp_path, venv)
    check_demo(tmp_path, venv / "bin/jobmesh")


def read_lower_bounds():
    """Return the `>=` version of each of Jobmesh's dependencies, by name."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    requirements = map(
        Requirement, chain(project["dependencies"], *project["optional-dependencies"].values())
    )
    return {
        requirement.name: Version(specifier.version)
        for requirement in requirements
        for specifier in requirement.specifier
        if specifier.operator == ">="
    }


@pytest.mark.long
@pytest.mark.timeout(1200)
def test_the_demo_and_the_commands_run_on_the_lowest_versions_that_are_allowed(tmp_path):
    venv = tmp_path / "venv"
    run(UV, "venv", "--python", sys.executable, venv)
    # Resolved first, since to an installation of Jobmesh itself its dependencies would not be direct ones.
    pins = tmp_path / "lowest.txt"
    lowest = ["--resolution", "lowest-direct", "--python", venv]
    wheels_only = ["--only-binary", ":all:", "--no-binary", "pyvips"]  # pyvips is pure Python, in an sdist.
    pins.write_text(run(UV, "pip", "compile", *lowest, *wheels_only, "--all-extras", ROOT / "pyproject.toml"))
    run(UV, "pip", "install", "--python", venv, "--requirements", pins, ROOT)

    packages = json.loads(run(UV, "pip", "list", "--format=json", "--python", venv))
    installed = {package["name"]: Version(package["version"]) for package in packages}
    lower_bounds = read_lower_bounds()
    assert {name: installed[name] for name in lower_bounds} == lower_bounds
    check_installation(tmp_path, venv)
