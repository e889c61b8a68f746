"""A cluster of one node, in namespaces and cgroups of its own, with a real kubelet."""

import base64
import ctypes
import json
import os
import secrets
import shutil
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

import psutil

from convsvc.sandbox.tools import cache_folder, tool
from convsvc.tls.issue import new_ca, new_leaf
from tests.node import debian
from tests.node.debian import MACHINE
from tests.support.polling import eventually
from tests.support.service_proxy import ServiceProxy

_ADDRESS, _PORT = "10.250.0.1", 6443
_KUBERNETES = "kube-apiserver kube-controller-manager kube-scheduler kube-proxy kubelet kubectl"
_NEEDED = "containerd ctr runc /usr/lib/cni/bridge iptables conntrack ip unshare buildah mmdebstrap"
_DAY = 24 * 3600


def obstacle():
    """Return why this machine cannot host a node, if it cannot."""
    if sys.platform != "linux" or os.geteuid():
        return "it needs root on Linux"
    if missing := [name for name in _NEEDED.split() if not shutil.which(name)]:
        return f"it lacks {', '.join(missing)}; install what tests/node/packages.txt lists"
    if any(folder.is_relative_to("/var/lib") for folder in (MACHINE, cache_folder())):
        return "the clone or XDG_CACHE_HOME is in /var/lib, which the node replaces with its own"
    with tempfile.TemporaryDirectory(prefix="convsvc-node-") as folder:
        command = ["sh", MACHINE / "enter.sh", folder, "sh", MACHINE / "prepare.sh"]
        trial = subprocess.run(command, capture_output=True, text=True)
    return f"its kernel refuses: {trial.stderr.strip()}" if trial.returncode else None


class OwnNode:
    def __init__(self, folder, pid):
        self.folder, self.pid = folder, pid
        self.kubeconfig = folder / "kubeconfig"

    def on_node(self, *command):
        return debian.run("nsenter", f"--target={self.pid}", "--all", *command)

    def build(self, image, dockerfile, context):
        debian.build(image, dockerfile, context)

    def load(self, image):
        archive = self.folder / f"{secrets.token_hex(4)}.tar"
        debian.buildah("push", image, f"docker-archive:{archive}:{image}")
        self.on_node("ctr", "--namespace=k8s.io", "images", "import", f"/run/node/{archive.name}")
        archive.unlink()


@contextmanager
def own_node():
    debian.make_base()
    programs = [debian.etcd(), *map(tool, _KUBERNETES.split())]
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="convsvc-node-")))
        shutil.copytree(MACHINE, folder, dirs_exist_ok=True)
        (folder / "bin").mkdir()
        for program in programs:
            (folder / "bin" / program.name).symlink_to(program)
        ca, token = new_ca("node", _DAY), secrets.token_urlsafe()
        new_leaf(ca, [_ADDRESS, "10.96.0.1", "127.0.0.1"], _DAY).write(folder)
        (folder / "ca.crt").write_bytes(ca.cert_pem)
        (folder / "tokens.csv").write_text(f"{token},admin,admin,system:masters\n")
        _write_kubeconfig(folder / "inside.kubeconfig", f"{_ADDRESS}:{_PORT}", ca, token)

        # However this process ends, the pipe closes, and the node ends and removes its cgroups.
        command = ["sh", "enter.sh", folder, "sh", "init.sh"]
        environment = {"PATH": f"{folder}/bin:{os.environ['PATH']}", "HOME": "/run"}
        options = {"cwd": folder, "env": environment, "start_new_session": True}
        outer = stack.enter_context(subprocess.Popen(command, stdin=subprocess.PIPE, **options))
        try:
            eventually(lambda: _runs(folder, outer, "kube-proxy"), timeout=240)
        except (AssertionError, KeyboardInterrupt):
            _inside(outer).kill()  # It reads its input only once it has started.
            raise
        node = OwnNode(folder, _inside(outer).pid)
        stack.callback((door := _Door(node.pid)).close)
        _write_kubeconfig(node.kubeconfig, f"127.0.0.1:{door.server_address[1]}", ca, token)
        node.load(debian.BASE)
        yield node


def _runs(folder, outer, program):
    if outer.poll() is not None:
        raise RuntimeError(f"the node ended with status {outer.returncode}")
    logs = [f"{log.name}: {log.read_text()[-400:]}" for log in folder.glob("*.log")]
    assert (folder / f"{program}.log").exists(), "\n".join(logs)
    return True


def _inside(outer):
    (unshare,) = psutil.Process(outer.pid).children()
    (init,) = unshare.children()
    return init


class _Door(ServiceProxy):
    """The API server on the host's loopback, as kind offers it. Pods stay out of reach."""

    def __init__(self, pid):
        self._pid = pid
        super().__init__(("127.0.0.1", 0), lambda: [(_ADDRESS, _PORT)])

    def serve_forever(self, poll_interval):
        # The socket listens outside already. This thread, and those that it starts, dial inside.
        with Path(f"/proc/{self._pid}/ns/net").open() as namespace:
            assert ctypes.CDLL(None).setns(namespace.fileno(), 0) == 0
        super().serve_forever(poll_interval)


def _write_kubeconfig(path, address, ca, token):
    authority = base64.b64encode(ca.cert_pem).decode()
    cluster = {"server": f"https://{address}", "certificate-authority-data": authority}
    config = {
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "node", "cluster": cluster}],
        "users": [{"name": "admin", "user": {"token": token}}],
        "contexts": [{"name": "node", "context": {"cluster": "node", "user": "admin"}}],
        "current-context": "node",
    }
    path.touch(mode=0o600)
    path.write_text(json.dumps(config))
