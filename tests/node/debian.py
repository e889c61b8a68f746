"""Images and an etcd made from Debian's packages, with no container engine and no registry."""

import fcntl
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

from tests.support.chart import REPOSITORY

MACHINE = Path(__file__).parent / "machine"
STORE = REPOSITORY / "build" / "node"
BASE = "localhost/base:latest"
_TRUSTED = "/etc/ssl/certs/ca-certificates.crt"


def run(*command):
    result = subprocess.run([*map(str, command)], capture_output=True, text=True)
    assert result.returncode == 0, f"{command}: {result.stdout}{result.stderr}"
    return result.stdout.strip()


def buildah(*arguments):
    store = f"--root={STORE}/layers", f"--runroot={STORE}/run"
    return run("unshare", "--mount", "sh", MACHINE / "buildah.sh", *store, *arguments)


@contextmanager
def _alone(name):
    """Let one test process make a thing, while the others wait and then find it made."""
    STORE.mkdir(parents=True, exist_ok=True)
    with (STORE / f"{name.replace('/', '-')}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def etcd():
    """Return etcd 3.5. With 3.4, no list comes from the cache that hides a dead webhook."""
    program = STORE / "etcd"
    with _alone("etcd"), tempfile.TemporaryDirectory(dir=STORE) as root:
        if not program.exists():
            run("mmdebstrap", "--variant=extract", "--include=etcd-server", "trixie", root)
            shutil.move(Path(root, "usr/bin/etcd"), program)
    return program


def make_base():
    with _alone(BASE), tempfile.TemporaryDirectory() as folder:
        if BASE not in buildah("images", "--format={{.Name}}:{{.Tag}}").split():
            packages = "--include=python3,python3-venv,ca-certificates"
            run("mmdebstrap", "--variant=apt", packages, "bookworm", f"{folder}/root.tar")
            container = buildah("from", "scratch")
            buildah("add", container, f"{folder}/root.tar", "/")
            buildah("config", '--cmd=["/bin/sleep", "infinity"]', container)
            buildah("commit", "--rm", container, BASE)


def build(image, dockerfile, context):
    """Build with this machine's network and trust, so that pip reaches the same index."""
    access = "--network=host", f"--volume={_TRUSTED}:{_TRUSTED}:ro", "--pull-never"
    names = f"--build-arg=BASE={BASE}", f"--tag={image}", f"--file={dockerfile}"
    with _alone(image):
        buildah("build", "--layers", *access, *names, context)
