"""Many installations of the chart in one cluster, each with its own Kilns and Wheels."""

import json
import re
import threading
from contextlib import ExitStack, contextmanager, suppress

import httpx2

from convsvc.kube.crd import CRDS, ServiceRef
from convsvc.sandbox.cluster import Sandbox
from tests.support.chart import CHART, REPOSITORY, helm, shell
from tests.support.dry_runs import admin_client
from tests.support.kubelet import Api, Kubelet
from tests.support.polling import eventually
from tests.support.tunnel import Tunnel, reported
from tests.support.vendor import PATH, Vendor

# The schema of `spec` in v1, which is stored, and in v2.
_TEXT, _NUMBER = {"type": "string"}, {"type": "integer"}
_SPECS = {
    "Kiln": ({"heat": _TEXT, "note": _TEXT}, {"heat": _NUMBER}),
    "Wheel": ({"speed": _NUMBER}, {"rpm": _NUMBER}),
}
KILN = """
from convsvc import Converter, Version, removed, transform

heat = transform("spec.heat", up=lambda text: int(text.removesuffix("C")), down=lambda n: f"{n}C")
converter = Converter("GROUP/Kiln", Version("v1"), Version("v2", heat, removed("spec.note")))
"""
WHEEL = """
from convsvc import Converter, Version, move, transform

speed = transform("spec.speed", up=lambda speed: speed * 60, down=lambda rpm: rpm // 60)
converter = Converter(
    "GROUP/Wheel", Version("v1"), Version("v2", speed, move("spec.speed", to="spec.rpm"))
)
"""


@contextmanager
def parts(folder):
    """Yield a cluster, its node, the tunnel by which its API server reaches pods, and a client."""
    with ExitStack() as stack:
        tunnel = stack.enter_context(Tunnel())
        box = stack.enter_context(Sandbox(api_server_args=tunnel.flags))
        box.start_controller_manager("deployment", "replicaset", "job", "endpoint", "endpointslice")
        stack.callback((api := Api(box)).close)
        node = stack.enter_context(Kubelet(api, None, folder / "pods", tunnelled=True))
        yield box, node, tunnel, stack.enter_context(admin_client(box))


@contextmanager
def cluster(folder):
    """Yield a function that makes a Pottery in a new cluster."""
    with parts(folder) as shared:
        yield lambda name: Pottery(name, *shared, folder / name)


class Pottery:
    """One installation in the namespace `name`, with the person who runs it."""

    def __init__(self, name, box, node, tunnel, client, folder):
        self.name, self.box, self.node, self.api = name, box, node, node.api
        self.tunnel, self.client, self.folder = tunnel, client, folder
        self.group, self.service = f"{name}.example.com", f"{name}/convsvc"
        self.kilns, self.wheels = f"kilns.{self.group}", f"wheels.{self.group}"
        self.deployment = f"/apis/apps/v1/namespaces/{name}/deployments/convsvc"
        # The namespace of its users' objects.
        self.team = f"team-{name}"
        folder.mkdir()
        (folder / "manifests").symlink_to(REPOSITORY / "manifests")
        for namespace in (name, self.team):
            self.api("/api/v1/namespaces", "POST", {"metadata": {"name": namespace}})
        box.apply(*map(self._crd, _SPECS))
        self.store("Kiln", "first", heat="1200C", note="cone 6")
        for wheel in ("first", "second", "third"):
            self.store("Wheel", wheel, speed=2)

    def _crd(self, kind):
        def version(name, spec):
            root = {"spec": {"type": "object", "properties": spec}}
            schema = {"openAPIV3Schema": {"type": "object", "properties": root}}
            return {"name": name, "served": True, "storage": name == "v1", "schema": schema}

        names = {"kind": kind, "plural": f"{kind.lower()}s"}
        spec = {"group": self.group, "scope": "Namespaced", "names": names}
        return {
            "apiVersion": "apiextensions.k8s.io/v1",
            "kind": "CustomResourceDefinition",
            "metadata": {"name": f"{names['plural']}.{self.group}"},
            "spec": spec | {"versions": [*map(version, ("v1", "v2"), _SPECS[kind])]},
        }

    def path(self, kind, version, name=""):
        return f"/apis/{self.group}/{version}/namespaces/{self.team}/{kind.lower()}s/{name}"

    def store(self, kind, name, **spec):
        head = {"apiVersion": f"{self.group}/v1", "kind": kind, "metadata": {"name": name}}
        return self.api(self.path(kind, "v1"), "POST", head | {"spec": spec})

    @contextmanager
    def vendor(self):
        """Give the Kilns to someone else's webhook, behind the Service `vendor` on port 8443."""
        ref = ServiceRef(self.team, "vendor", 8443, PATH)
        # Not with `kubectl apply`, whose download of all schemas times out on a busy API server.
        port = {"name": "https", "port": ref.port}
        service = {"metadata": {"name": ref.name}, "spec": {"ports": [port]}}
        service = self.api(f"/api/v1/namespaces/{self.team}/services", "POST", service)
        address = service["spec"]["clusterIP"]
        subset = {"addresses": [{"ip": reported(address)}], "ports": [port]}
        endpoints = {"metadata": {"name": ref.name}, "subsets": [subset]}
        self.api(f"/api/v1/namespaces/{self.team}/endpoints", "POST", endpoints)
        metadata = {"name": ref.name, "labels": {"kubernetes.io/service-name": ref.name}}
        sliced = {"addressType": "IPv4", "endpoints": [{"addresses": [reported(address)]}]}
        path = f"/apis/discovery.k8s.io/v1/namespaces/{self.team}/endpointslices"
        self.api(path, "POST", {"metadata": metadata, "ports": [port], **sliced})
        self.box.kubectl("delete", "crd", self.kilns)
        with Vendor(address, ref.port, [ref.host]) as vendor:
            self.api(CRDS, "POST", vendor.crd(self.group, target=ref))
            eventually(lambda: self.store("Kiln", "first", heat=1200), timeout=300, interval=1)
            yield vendor

    def files(self, **converters):
        for name, text in converters.items():
            (self.folder / f"{name}.py").write_text(text.replace("GROUP", self.group))
        return [f"--set-file=converters.files.{n}.py={self.folder / n}.py" for n in converters]

    def helm(self, verb, *flags, succeeds=True):
        chart = [CHART] if verb in ("install", "upgrade", "template") else []
        result = helm(verb, "convsvc", *chart, f"--namespace={self.name}", *flags, box=self.box)
        assert (result.returncode == 0) == succeeds, result.stdout + result.stderr
        return (
            result.stdout
            if verb in ("template", "status") and succeeds
            else result.stdout + result.stderr
        )

    def values(self, *values, wire=None):
        crds = ",".join([self.kilns, self.wheels] if wire is None else wire)
        # The deadline is for a busy test machine.
        base = f"crds={{{crds}}},timeout=20s,replicas=1,drainDelaySeconds=1"
        return [*self.files(kiln=KILN, wheel=WHEEL), *(f"--set={v}" for v in (base, *values))]

    def install(self, *values, wire=None):
        """Install without the hooks, which take seconds. Later upgrades have them."""
        self.helm("install", "--no-hooks", *self.values(*values, wire=wire))
        self.status("--wait", code=0)

    def run(self, script, **variables):
        return shell(script, self.box, self.folder, NS=self.name, **variables)

    def convsvc(self, *arguments, code):
        result = self.run(" ".join(["convsvc", *arguments]))
        assert result.returncode == code, result.stdout
        return result.stdout

    def status(self, *flags, code):
        return self.convsvc("status", f"--service={self.service}", *flags, code=code)

    def problems(self):
        """Return what `status -o json` finds wrong, by reason."""
        (status,) = json.loads(self.status("--output=json", code=1))["installations"]
        return {problem["reason"]: problem for problem in status["problems"]}

    def pods(self):
        return [pod for pod in self.node.ready() if pod.namespace == self.name]

    def report(self):
        return self.pods()[0].get("ops", "/converters").json()

    def waits_for(self, words):
        """Tell whether a running Job of the chart has said that it waits for this."""
        pods = [pod for pod in list(self.node.pods.values()) if pod.namespace == self.name]
        return any(
            p.process.poll() is None and re.search(f"waiting: .*{words}", p.log()) for p in pods
        )

    def drop(self, *pods):
        self.tunnel.dropped |= {f"{reported(pod.address)}:10250" for pod in pods}

    def set_bundle(self, crd, bundle, manager="gitops"):
        patch = {"spec": {"conversion": {"webhook": {"clientConfig": {"caBundle": bundle}}}}}
        self.api(f"{CRDS}/{crd}?fieldManager={manager}", "PATCH", patch)

    def events(self):
        """Return the latest message of each reason among the pods' Events on the Service."""
        # Kubernetes writes Events on a Service too, and some of those have no `lastTimestamp`.
        query = "fieldSelector=involvedObject.kind=Service,source=convsvc"
        events = self.api(f"/api/v1/namespaces/{self.name}/events?{query}")["items"]
        ordered = sorted(events, key=lambda event: event["lastTimestamp"])
        return {event["reason"]: event["message"] for event in ordered}

    def read(self, kind, name="first", timeout=60):
        return self.client.get(self.api.url + self.path(kind, "v2", name), timeout=timeout)

    @contextmanager
    def in_use(self):
        """Read a Kiln and a Wheel in v2 every few seconds, as the kinds' users do."""
        stop = threading.Event()

        def read(kind):
            while not stop.wait(3):
                with suppress(httpx2.HTTPError):
                    self.read(kind, timeout=10)

        for kind in _SPECS:
            threading.Thread(target=read, args=[kind], daemon=True).start()
        try:
            yield
        finally:
            stop.set()


def runbook_blocks():
    """Return each shell block of the runbook, by its section's heading."""
    sections = re.split(r"(?m)^#+ (.*)\n", (REPOSITORY / "docs/runbook.md").read_text())[1:]
    blocks = (re.findall(r"(?s)```sh\n(.*?)```", text) for text in sections[1::2])
    return {title: found for title, found in zip(sections[::2], blocks, strict=True) if found}
