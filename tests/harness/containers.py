"""Builds and runs images with buildah in a chroot. The containers share this machine's network."""

import json
import os
import shutil
import subprocess
import sys
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import httpx

ROOT = Path(__file__).parents[2]
# Kept between runs, so that the base and the system packages are fetched once.
STORE = Path("/var/cache/jobmesh-images")
PYTHON_VERSION = (ROOT / ".python-version").read_text().strip()
BASE = f"localhost/python-{PYTHON_VERSION}-slim"
SYSTEM_CERTIFICATES = "/etc/ssl/certs/ca-certificates.crt"


def output_of(*command):
    """Run a command that must succeed, and return its output."""
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, f"{command}\n{done.stdout[-3000:]}\n{done.stderr[-3000:]}"
    return done.stdout.strip()


@cache
def _buildah():
    assert os.geteuid() == 0, "building images in a chroot needs root"
    if missing := [tool for tool in ("buildah", "debootstrap") if not shutil.which(tool)]:
        output_of(ROOT / "scripts/packages/install", *missing)
    for driver in ("overlay", "vfs"):  # The quick one is not to be had inside most containers.
        command = [
            "buildah",
            "--storage-driver",
            driver,
            "--root",
            STORE / driver,
            "--runroot",
            STORE / "run",
        ]
        if subprocess.run([*command, "info"], capture_output=True).returncode == 0:
            break
    return command


def buildah(*arguments):
    """Run buildah on the tests' own image store, and return its output."""
    return output_of(*_buildah(), *arguments)


@cache
def base_image():
    """Return a stand-in for the official `python:X.Y-slim`, built without a container registry.

    It is a minimal Debian 13 from apt's mirror, with conda-forge's CPython linked into /usr/local/bin.
    """
    if BASE not in buildah("images", "--format", "{{.Name}}").split():
        assert shutil.which("micromamba"), f"building {BASE} needs micromamba on PATH, to install Python"
        with TemporaryDirectory(dir=STORE) as folder:
            tree, mirror = Path(folder, "tree"), output_of(ROOT / "scripts/packages/mirror")
            output_of("debootstrap", "--variant=minbase", "trixie", tree, mirror)
            output_of("chroot", tree, "apt-get", "clean")
            output_of(
                *("micromamba", "create", "--yes", "--override-channels", "--channel=conda-forge"),
                *(f"--prefix={tree}/opt/python", "--relocate-prefix=/opt/python", f"python={PYTHON_VERSION}"),
            )
            (tree / "usr/local/bin/python3").symlink_to("/opt/python/bin/python3")
            container = buildah("from", "scratch")
            buildah("add", "--quiet", container, tree, "/")
            buildah("commit", "--quiet", "--rm", container, BASE)
    return BASE


def build(name, dockerfile, context, base):
    """Build an image and return its name. In it, pip uses this machine's package index and certificates."""
    asked = [sys.executable, "-m", "pip", "config", "get", "global.index-url"]
    index = os.getenv("PIP_INDEX_URL") or subprocess.run(asked, capture_output=True, text=True).stdout.strip()
    with TemporaryDirectory() as folder:
        settings = Path(folder, "pip.conf")
        settings.write_text(
            "[global]\ncert = /run/trusted.crt\n" + (f"index-url = {index}\n" if index else "")
        )
        buildah(
            *("build", "--isolation=chroot", "--layers", "--pull-never", f"--build-arg=BASE={base}"),
            *(f"--volume={settings}:/etc/pip.conf:ro", f"--volume={SYSTEM_CERTIFICATES}:/run/trusted.crt:ro"),
            *(f"--file={dockerfile}", f"--tag=localhost/{name}", context),
        )
    return f"localhost/{name}"


def configuration(image):
    """Return an image's OCI configuration."""
    return json.loads(buildah("inspect", "--type=image", image))["OCIv1"]["config"]


@contextmanager
def container_command(image, arguments=None, env=None, volumes=None, entrypoint=None):
    """Yield a command that runs a new container: the image's entrypoint, then `arguments`."""
    config = configuration(image)
    container = buildah("from", "--pull-never", image)
    try:
        yield [
            *(*_buildah(), "run", "--isolation=chroot"),
            *(f"--env={name}={value}" for name, value in (env or {}).items()),
            *(f"--volume={source}:{target}" for target, source in (volumes or {}).items()),
            *(container, "--", *(entrypoint or config["Entrypoint"]), *(arguments or config["Cmd"])),
        ]
    finally:
        buildah("rm", container)


def run_container(*arguments, **options):
    """Run a container to its end, capturing its output."""
    with container_command(*arguments, **options) as command:
        return subprocess.run(command, capture_output=True, text=True, timeout=300)


def status_of(url):
    """Return the HTTP status of a GET, or None if nothing answers."""
    try:
        return httpx.get(url, timeout=10, trust_env=False).status_code
    except httpx.TransportError:
        return None
