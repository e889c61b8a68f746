"""kubectl as a client of one version of a CRD."""

import json
import queue
import subprocess
import threading
from contextlib import contextmanager

from convsvc.sandbox.cluster import with_webhook
from convsvc.sandbox.tools import tool
from convsvc.yaml.codec import dump


@contextmanager
def installed(sandbox, service, *crds):
    """Install the CRDs, converted by `service`, and remove them while it still runs."""
    try:
        sandbox.apply(*(with_webhook(crd, service.url, service.ca_pem) for crd in crds))
        yield
    finally:
        names = [crd["metadata"]["name"] for crd in crds]
        sandbox.kubectl("delete", "crd", *names, "--ignore-not-found")


class Client:
    def __init__(self, sandbox, crd, version):
        spec = crd["spec"]
        self.kubectl = sandbox.kubectl
        self.kubeconfig = sandbox.kubeconfig
        self.kind = spec["names"]["kind"]
        self.api_version = f"{spec['group']}/{version}"
        self.resource = f"{spec['names']['plural']}.{version}.{spec['group']}"
        self.path = f"/apis/{self.api_version}/{spec['names']['plural']}"

    def json(self, *arguments, input=None):
        return json.loads(self.kubectl(*arguments, "-ojson", input=input).stdout)

    def manifest(self, name, spec):
        metadata = {"name": name}
        return {
            "apiVersion": self.api_version,
            "kind": self.kind,
            "metadata": metadata,
            "spec": spec,
        }

    def get(self, name):
        return self.json("get", self.resource, name)

    def list(self, *flags):
        """Return the objects by name."""
        items = self.json("get", self.resource, *flags)["items"]
        return {obj["metadata"]["name"]: obj for obj in items}

    def send(self, verb, obj, *flags):
        """Create, replace or apply an object, and return it as it then is."""
        return self.json(verb, "-f-", *flags, input=dump(obj))

    def send_all(self, verb, objects, *flags):
        self.kubectl(verb, "-f-", *flags, input="---\n".join(map(dump, objects)))

    def patch(self, name, patch, *flags):
        return self.json(
            "patch", self.resource, name, "--type=merge", "-p", json.dumps(patch), *flags
        )

    @contextmanager
    def watch(self):
        """Yield a function that returns the next event, starting with those for what exists."""
        command = [tool("kubectl"), "--kubeconfig", self.kubeconfig, "get", "--raw"]
        lines = queue.Queue()
        with subprocess.Popen(
            [*command, f"{self.path}?watch=1"], stdout=subprocess.PIPE
        ) as process:
            reader = threading.Thread(target=lambda: [lines.put(line) for line in process.stdout])
            reader.start()
            try:
                yield lambda: json.loads(lines.get(timeout=60))
            finally:
                process.kill()
                reader.join()
