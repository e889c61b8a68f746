"""One installation of the chart in a namespace of its own, and the person who runs it."""

import base64
import json
from contextlib import contextmanager

import yaml

from convsvc.kube.crd import CRDS
from tests.support.chart import CHART, MANIFESTS, shell
from tests.support.polling import eventually

VERSION = yaml.safe_load((CHART / "Chart.yaml").read_text())["appVersion"]
IMAGE = f"convsvc:{VERSION}"

# Each version has the heat under a name of its own, and a text that the first or the rest lack.
FIELDS = {"v1": ("heat", "cone"), "v2": ("celsius", "glaze"), "v3": ("degrees", "glaze")}
KILN = """
from convsvc import Converter, Version, added, move, removed

v2 = Version("v2", move("spec.heat", to="spec.celsius"), removed("spec.cone"), added("spec.glaze"))
converter = Converter("GROUP/Kiln", Version("v1"), v2)
"""
KILN_V3 = KILN.replace("v2)", 'v2, Version("v3", move("spec.celsius", to="spec.degrees")))')


class Site:
    def __init__(self, name, cluster, folder):
        self.name, self.cluster, self.folder, self.client = name, cluster, folder, cluster.client
        self.group = f"{name}.example.com"
        self.kilns = f"kilns.{self.group}"
        (folder / "manifests").symlink_to(MANIFESTS)
        self.run('kubectl create namespace "$NS"')

    def run(self, script, succeeds=True, **variables):
        """Run commands as the docs give them, in this installation's namespace."""
        names = {"NS": self.name, "CRD": self.kilns, **variables}
        result = shell(
            script.replace("convsvc-system", self.name), self.cluster, self.folder, **names
        )
        assert succeeds in (None, result.returncode == 0), result.stdout
        return result.stdout

    def kubectl(self, arguments, succeeds=True):
        return self.run(f'kubectl -n "$NS" {arguments}', succeeds)

    def get(self, path):
        return self.client.get(path).raise_for_status().json()

    def path(self, version, name="", kind="Kiln"):
        return f"/apis/{self.group}/{version}/namespaces/{self.name}/{kind.lower()}s/{name}"

    def write_crd(self, *versions, kind="Kiln", **more):
        """Write a CRD that stores v1 and has `more` in its spec, and return its file's name."""

        def version(name):
            number, text = FIELDS[name]
            fields = {number: {"type": "integer"}, text: {"type": "string"}}
            root = {"spec": {"type": "object", "properties": fields}}
            schema = {"openAPIV3Schema": {"type": "object", "properties": root}}
            return {"name": name, "served": True, "storage": name == "v1", "schema": schema}

        names = {"kind": kind, "plural": f"{kind.lower()}s"}
        spec = {"group": self.group, "scope": "Namespaced", "names": names, **more}
        crd = {
            "apiVersion": "apiextensions.k8s.io/v1",
            "kind": "CustomResourceDefinition",
            "metadata": {"name": f"{names['plural']}.{self.group}", "labels": {self.name: ""}},
            "spec": spec | {"versions": [*map(version, versions)]},
        }
        (file := self.folder / f"{names['plural']}.json").write_text(json.dumps(crd))
        return file.name

    def apply_crd(self, *versions, kind="Kiln"):
        file = self.write_crd(*versions, kind=kind)
        self.run(f"kubectl apply -f {file}")
        # `kubectl wait` fails at once while the CRD has no conditions.
        eventually(lambda: self.run(f"kubectl wait --for=condition=established -f {file}"))

    def store(self, name, kind="Kiln", **spec):
        head = {"apiVersion": f"{self.group}/v1", "kind": kind, "metadata": {"name": name}}
        self.client.post(self.path("v1", kind=kind), json=head | {"spec": spec}).raise_for_status()

    def converter(self, text, name="kiln"):
        """Return the flag that gives Helm this converter."""
        (self.folder / f"{name}.py").write_text(text.replace("GROUP", self.group))
        return f"--set-file converters.files.{name}.py={name}.py"

    def install(self, *flags, chart=CHART, succeeds=True):
        values = self.converter(KILN), f"--set 'crds={{{self.kilns}}}'", *flags
        return self.helm(f"install convsvc {chart}", *values, succeeds=succeeds)

    def upgrade(self, *flags, chart=CHART, succeeds=True):
        command = f"upgrade convsvc {chart} --reset-then-reuse-values"
        return self.helm(command, *flags, succeeds=succeeds)

    def helm(self, *arguments, succeeds=True):
        return self.run(f'helm {" ".join(arguments)} -n "$NS" --wait', succeeds)

    def pods(self):
        """Return the replicas that are not on their way out."""
        selector = self.get(f"/api/v1/namespaces/{self.name}/services/convsvc")["spec"]["selector"]
        query = ",".join(map("=".join, selector.items()))
        pods = self.get(f"/api/v1/namespaces/{self.name}/pods?labelSelector={query}")["items"]
        return {p["metadata"]["name"]: p for p in pods if "deletionTimestamp" not in p["metadata"]}

    def conversion(self):
        return self.get(f"{CRDS}/{self.kilns}")["spec"]["conversion"]

    def bundle(self):
        return base64.b64decode(self.conversion()["webhook"]["clientConfig"].get("caBundle", ""))

    @contextmanager
    def firewall(self, port):
        """Drop what the API server sends to that port of any pod, as a cloud's firewall does."""
        # The address matters, since the kubelet has port 10250 too.
        rule = "OUTPUT", "-d", "10.244.0.0/16", "-p", "tcp", f"--dport={port}", "-j", "DROP"
        self.cluster.on_node("iptables", "-I", *rule)
        try:
            yield
        finally:
            self.cluster.on_node("iptables", "-D", *rule)

    def describe(self):
        script = """
            kubectl -n "$NS" get pods,jobs -o wide
            kubectl -n "$NS" get events --sort-by=.metadata.creationTimestamp | tail -n 30
            kubectl -n "$NS" logs -l app.kubernetes.io/name=convsvc --prefix --tail=30
        """
        return self.run(f"set +e{script}", succeeds=None)

    def remains(self):
        """Return the names of what the installation has in its namespace and cluster-wide."""
        inside = self.kubectl("get all,secrets,configmaps,sa,roles,rolebindings,netpol,pdb -o name")
        of_any_namespace = {"serviceaccount/default", "configmap/kube-root-ca.crt"}
        return set(inside.split()) - of_any_namespace | self._cluster_wide()

    def _cluster_wide(self):
        kinds = "crds,clusterroles,clusterrolebindings,validatingadmissionpolicies"
        kinds += ",validatingadmissionpolicybindings,validatingwebhookconfigurations"
        names = self.kubectl(f"get {kinds},mutatingwebhookconfigurations -o name").split()
        return {name for name in names if self.name in name and not name.endswith(self.group)}

    def remove(self):
        """Leave nothing behind, whatever state the test ended in."""
        self.run('kubectl delete crd -l "$NS" --timeout=30s', succeeds=None)
        self.run('helm uninstall convsvc -n "$NS" --no-hooks', succeeds=None)
        names = " ".join([f"namespace/{self.name}", *self._cluster_wide()])
        self.kubectl(f"delete --wait=false --ignore-not-found {names}")
