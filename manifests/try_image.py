"""Build the image with buildah and run it as a container runtime would, with no engine or registry.

Needs root, buildah and debootstrap. The base and the layers are kept in build/image.
"""

import json
import os
import re
import shlex
import shutil
import signal
import socket
import ssl
import subprocess
import sys
import tempfile
import time
import urllib.request
from pathlib import Path
from typing import Any

import psutil

from convsvc.tls.issue import new_ca, new_leaf

REPOSITORY = Path(__file__).resolve().parents[1]
STORE = REPOSITORY / "build" / "image"
BASE = "localhost/convsvc-base"
TRUSTED = "/etc/ssl/certs/ca-certificates.crt"
WAIT = 60  # Seconds for what takes a few, so that a busy machine passes.

CONVERTER = """
import semver
from convsvc import Converter, Version, transform

step = transform("spec.release", up=lambda text: semver.Version.parse(text).to_dict())
converter = Converter("example.com/Widget", Version("v1"), Version("v2", step))
"""


def buildah(*args: str | Path) -> str:
    """Run buildah on a store of our own."""
    command = ["buildah", f"--root={STORE}/layers", f"--runroot={STORE}/run", *map(str, args)]
    environment = {**os.environ, "BUILDAH_ISOLATION": "chroot"}
    result = subprocess.run(command, env=environment, stdout=subprocess.PIPE, text=True, check=True)
    return result.stdout.strip()


def make_base() -> None:
    """Make a Debian image with Python, unless the store has one."""
    if BASE in buildah("images", "--format={{.Name}}").split():
        return
    with tempfile.TemporaryDirectory() as root:
        Path(root).chmod(0o755)
        packages = "--include=python3,python3-venv,ca-certificates"
        subprocess.run(["debootstrap", "--variant=minbase", packages, "bookworm", root], check=True)
        container = buildah("from", "scratch")
        buildah("add", container, root, "/")
        buildah("commit", "--rm", container, BASE)


def build(tag: str, dockerfile: Path, context: Path, *options: str) -> None:
    """Build with this machine's network and trust, so that pip reaches the same index."""
    access = ["--network=host", f"--volume={TRUSTED}:{TRUSTED}:ro", "--pull-never"]
    buildah("build", "--layers", *access, *options, f"--tag={tag}", f"--file={dockerfile}", context)
    print(f"ok: built {tag}")


def build_all(folder: Path) -> None:
    """Build the stock image, the derived one that docs/deploy.md shows, and the OLM example's."""
    build("convsvc:0.2.0", REPOSITORY / "Dockerfile", REPOSITORY, f"--build-arg=BASE={BASE}")
    page = (REPOSITORY / "docs" / "deploy.md").read_text()
    (derived,) = re.findall(r"```dockerfile\n(.*?)```", page, re.DOTALL)
    (folder / "Dockerfile").write_text(derived)
    (folder / "converters").mkdir()
    (folder / "converters" / "widget.py").write_text(CONVERTER)
    build("derived", folder / "Dockerfile", folder)
    olm = REPOSITORY / "manifests" / "olm"
    build("cronjob-conversion", olm / "Dockerfile", REPOSITORY)
    build("cronjob-conversion-bundle", olm / "bundle.Dockerfile", olm)


def start(root: str, config: dict[str, Any], tmp: Path, *args: str) -> subprocess.Popen[bytes]:
    """Run the image's entry point as PID 1, as its user, on a read-only root with `tmp` at /tmp."""
    chroot = shutil.which("chroot") or "/usr/sbin/chroot"
    steps = [
        ["mount", "--bind", "-o", "ro", root, root],
        ["mount", "--bind", str(tmp), f"{root}/tmp"],
        ["mount", "--rbind", "/dev", f"{root}/dev"],
        ["mount", "-t", "proc", "proc", f"{root}/proc"],
        [
            *("exec", "env", "-i", *config["Env"], chroot, f"--userspec={config['User']}", root),
            *config["Entrypoint"],
            *args,
        ],
    ]
    script = "\n".join(map(shlex.join, steps))
    return subprocess.Popen(["unshare", "--mount", "--pid", "--kill-child", "sh", "-ec", script])


def expect(holds: bool, claim: str) -> None:
    """Print a claim that holds, or stop at one that does not."""
    if not holds:
        raise SystemExit(f"FAILED: {claim}")
    print(f"ok: {claim}")


def free_port() -> int:
    """Return a loopback port that nothing listens on."""
    with socket.create_server(("127.0.0.1", 0)) as holder:
        return int(holder.getsockname()[1])


def try_serving(root: str, config: dict[str, Any], tmp: Path) -> None:
    """Serve with the image's own command, convert one object, and stop it as a kubelet does."""
    authority = new_ca("try", 3600)
    certificates = tmp / "k8s-webhook-server" / "serving-certs"
    certificates.mkdir(parents=True)
    new_leaf(authority, ["127.0.0.1"], 3600).write(certificates)
    (certificates / "tls.key").chmod(0o644)  # As in a Secret volume.
    trust = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    trust.load_verify_locations(cadata=authority.cert_pem.decode())
    client = urllib.request.build_opener(
        urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=trust)
    )

    def converts() -> bool:
        widget = {"apiVersion": "example.com/v1", "kind": "Widget", "metadata": {"name": "a"}}
        objects = [{**widget, "spec": {"release": "1.2.3"}}]
        review = {
            "apiVersion": "apiextensions.k8s.io/v1",
            "kind": "ConversionReview",
            "request": {"uid": "1", "desiredAPIVersion": "example.com/v2", "objects": objects},
        }
        url, headers = f"https://127.0.0.1:{port}/convert", {"Content-Type": "application/json"}
        request = urllib.request.Request(url, json.dumps(review).encode(), headers)
        with client.open(request, timeout=WAIT) as reply:
            converted = json.load(reply)["response"].get("convertedObjects") or []
        return [each["spec"]["release"]["minor"] for each in converted] == [2]

    def ready() -> bool:
        try:
            client.open(f"http://127.0.0.1:{ops_port}/readyz", timeout=WAIT).close()
        except OSError:
            return False
        return True

    port, ops_port = free_port(), free_port()
    flags = ["--host=127.0.0.1", f"--port={port}", f"--ops-port={ops_port}"]
    runtime = start(root, config, tmp, *config["Cmd"], *flags)
    try:
        deadline = time.monotonic() + WAIT
        while not ready() and runtime.poll() is None and time.monotonic() < deadline:
            time.sleep(0.1)
        expect(ready(), "it is ready, on a read-only root")
        (first,) = psutil.Process(runtime.pid).children()
        users = {process.uids().effective for process in [first, *first.children(recursive=True)]}
        expect(users == {65532}, "every process runs as user 65532")
        expect(converts(), "it converts, with a dependency that the derived image added")
        first.send_signal(signal.SIGTERM)
        while ready() and time.monotonic() < deadline + WAIT:
            time.sleep(0.1)
        expect(not ready() and converts(), "after SIGTERM to PID 1 it is unready, and converts")
        expect(runtime.wait(WAIT) == 0, "it exits 0 when the drain ends")
    finally:
        runtime.kill()
        runtime.wait()


def main() -> None:
    """Build, run, and say what held."""
    if os.geteuid() or not all(map(shutil.which, ["buildah", "debootstrap"])):
        sys.exit("This needs root, buildah and debootstrap: apt-get install buildah debootstrap")
    make_base()
    with tempfile.TemporaryDirectory() as context, tempfile.TemporaryDirectory() as tmp:
        build_all(Path(context))
        Path(tmp).chmod(0o1777)
        config = json.loads(buildah("inspect", "--type=image", "derived"))["OCIv1"]["config"]
        container = buildah("from", "--pull-never", "derived")
        try:
            root = buildah("mount", container)
            try_serving(root, config, Path(tmp))
            for command in ("wire", "unwire"):
                status = start(root, config, Path(tmp), command, "--help").wait(WAIT)
                expect(status == 0, f"it has `convsvc {command}`")
        finally:
            buildah("rm", container)


if __name__ == "__main__":
    main()
