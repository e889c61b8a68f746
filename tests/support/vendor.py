"""Running `vendor_program.py`, a conversion webhook that someone else wrote, and its CRD."""

import base64
import json
import signal
import sys
from pathlib import Path

from convsvc import yaml
from convsvc.kube.crd import crd_path, webhook_conversion
from convsvc.sandbox.processes import ProcessGroup
from tests.support.polling import eventually

PROGRAM = Path(__file__).with_name("vendor_program.py")
PATH = "/resource-conversion"


class Vendor:
    """The webhook at `url`, whose certificate is for `names` and whose CA is in `ca_file`.

    `set` changes its settings: `fault` is how it answers every call (an object asks for one with
    the label `fault`), `reviews` and `versions` are those that it knows, and `days` is how long its
    next certificates last. `keeps` is its annotation for `vent`: "field", "cluster-api", "upjet",
    or None to lose it; "racks" keeps only the racks' heights. It adds `defaults` on the way to v2,
    an empty object for each of `structs`, null for each of `nulls`, and `in_racks[version]` to each
    rack. As an admission webhook it sets the fields in `admits`, or with None refuses.
    """

    def __init__(self, host="127.0.0.1", port=0, names=None, **settings):
        self.host, self.port, self.names = host, port, names or [host]
        self.settings = {"fault": None, "reviews": ["v1", "v1beta1"], "versions": ["v1", "v2"]}
        self.settings |= {"keeps": "field", "defaults": {}, "structs": [], "rewrites": None}
        self.settings |= {"organization": "vendor.example.com", "admits": {}}
        self.settings |= {"nulls": [], "in_racks": {}}
        self.settings |= {"days": {"ca": 7, "leaf": 7}} | settings

    def __enter__(self):
        self._group = ProcessGroup()
        self.folder = self._group.folder
        self.ca_file = self.folder / "ca-cert.pem"
        self.set()
        (self.folder / "calls").touch()
        command = [sys.executable, "-I", PROGRAM, self.folder, self.host, str(self.port)]
        self.process = self._group.start("vendor", [*command, *self.names])
        eventually(lambda: (self.folder / "port").exists() or self.process.poll() is not None)
        assert self.process.poll() is None, self._group.log("vendor")
        self.port = int((self.folder / "port").read_text())
        self.url = f"https://{self.host}:{self.port}{PATH}"
        return self

    def __exit__(self, *_):
        self._group.close()

    @property
    def ca_pem(self):
        return self.ca_file.read_bytes()

    def set(self, **settings):
        self.settings |= settings
        (self.folder / "settings.new").write_text(json.dumps(self.settings))
        (self.folder / "settings.new").replace(self.folder / "settings")

    def rotate(self):
        """Replace the CA and the certificate at once, as knative does."""
        before = self.ca_pem
        self.process.send_signal(signal.SIGHUP)
        eventually(lambda: self.ca_pem != before)

    def rewrite(self, crd_name, kubeconfig):
        """Keep its own `caBundle` and `path` in this CRD, as the user of `kubeconfig`."""
        config = yaml.load(kubeconfig.read_text())
        cluster, user = config["clusters"][0]["cluster"], config["users"][0]["user"]
        ca = base64.b64decode(cluster["certificate-authority-data"]).decode()
        url = cluster["server"] + crd_path(crd_name)
        self.set(rewrites={"url": url, "ca": ca, "token": user["token"]})

    def stop(self):
        self.process.kill()
        self.process.wait()

    def calls(self):
        lines = (self.folder / "calls").read_text().splitlines(keepends=True)
        return [json.loads(line) for line in lines if line.endswith("\n")]

    def crd(self, group, *, storage="v1", target=None):
        """Return the CRD of `group`'s Kilns, which calls this webhook at `target` or its URL."""

        def version(name, *fields):
            spec = {"type": "object", "properties": {f: {"type": "integer"} for f in fields}}
            schema = {"openAPIV3Schema": {"type": "object", "properties": {"spec": spec}}}
            return {"name": name, "served": True, "storage": name == storage, "schema": schema}

        conversion = webhook_conversion(target or self.url, self.ca_pem)
        conversion["webhook"]["conversionReviewVersions"] = self.settings["reviews"]
        spec = {"group": group, "scope": "Namespaced", "names": {"kind": "Kiln", "plural": "kilns"}}
        versions = [version("v1", "heat"), version("v2", "celsius", "vent")]
        return {
            "apiVersion": "apiextensions.k8s.io/v1",
            "kind": "CustomResourceDefinition",
            "metadata": {"name": f"kilns.{group}"},
            "spec": spec | {"versions": versions, "conversion": conversion},
        }


def kiln(group, version, name="first", *, fault=None, **spec):
    metadata = {"name": name, "namespace": "default"}
    metadata |= {"labels": {"fault": fault}} if fault else {}
    return {"apiVersion": f"{group}/{version}", "kind": "Kiln", "metadata": metadata, "spec": spec}
