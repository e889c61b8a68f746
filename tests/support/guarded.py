"""The chart with its default values on an API server of its own, and clients of its kinds."""

import json
from contextlib import ExitStack, contextmanager

from convsvc.kube.crd import CRDS
from convsvc.sandbox.cluster import Sandbox
from tests.support.chart import CHART, helm
from tests.support.dry_runs import admin_client, objects_url
from tests.support.folders import write
from tests.support.kubelet import Api, Kubelet
from tests.support.polling import eventually

NAMESPACE = "convsvc-system"


class Site:
    def __init__(self, box, node, client):
        self.box, self.node, self.client = box, node, client

    def statuses(self):
        return [pod.get("ops", "/converters").json() for pod in self.node.ready()]

    def schema_states(self, crd):
        return [status["schemas"].get(crd["metadata"]["name"], {}) for status in self.statuses()]

    def metric(self, name, *labels):
        """Return the sum over the replicas of the series whose text has each of `labels`."""
        pages = (pod.get("ops", "/metrics").text for pod in self.node.ready())
        lines = (line for page in pages for line in page.splitlines() if line.startswith(name))
        return sum(float(line.split()[-1]) for line in lines if all(x in line for x in labels))

    def change_versions(self, crd):
        """Give the cluster's CRD the versions of `crd`, as an operator's upgrade does."""
        patch = {"spec": {"versions": crd["spec"]["versions"]}}
        self.node.api(f"{CRDS}/{crd['metadata']['name']}", "PATCH", patch)


@contextmanager
def chart_installed(folder, files, crds, *values):
    """Yield a site with two replicas that serve `files` and have wired `crds`."""
    write(folder, files)
    names = [crd["metadata"]["name"] for crd in crds]
    flags = [f"--set-file=converters.files.{name}={folder / name}" for name in files]
    # The deadline is for a busy test machine, and the port needs no root.
    flags += [f"--set=crds={{{','.join(names)}}},timeout=20s,service.port=8443", *values]
    with ExitStack() as stack:
        box = stack.enter_context(Sandbox())
        box.start_controller_manager("deployment", "replicaset", "job")
        box.apply(*crds)
        stack.callback((api := Api(box)).close)
        node = stack.enter_context(Kubelet(api, NAMESPACE, folder / "pods"))
        place = f"--namespace={NAMESPACE}", "--create-namespace", "--no-hooks"
        result = helm("install", "convsvc", CHART, *place, *flags, box=box)
        assert result.returncode == 0, result.stderr
        site = Site(box, node, stack.enter_context(admin_client(box)))

        def states():
            return [
                s["wiring"].get(name, {}).get("state") for s in site.statuses() for name in names
            ]

        eventually(lambda: states() == ["wired"] * 2 * len(names), timeout=180)
        yield site


class Refused(Exception):
    def __init__(self, response):
        super().__init__(response.json()["message"] if response.text[0] == "{" else response.text)
        self.code = response.status_code


class Handle:
    """One object in one version. A write that the API server does not accept raises `Refused`."""

    def __init__(self, client, crd, version, name, user=None):
        self.client, self.crd, self.name = client, crd, name
        self.url = objects_url(crd, version)
        self.head = {
            "apiVersion": f"{crd['spec']['group']}/{version}",
            "kind": crd["spec"]["names"]["kind"],
        }
        self.headers = {"Impersonate-User": user} if user else {}

    def call(self, method, body=None, suffix="", media="json", **options):
        url = self.url + f"/{self.name}{suffix}" * (method != "POST")
        headers = self.headers | {"Content-Type": f"application/{media}"}
        content = body if body is None or type(body) is str else json.dumps(body)
        response = self.client.request(
            method, url, params=options, content=content, headers=headers
        )
        if not response.is_success:
            raise Refused(response)
        return response.json()

    def manifest(self, spec, **metadata):
        return self.head | {"metadata": {"name": self.name, **metadata}, "spec": spec}

    def get(self):
        return self.call("GET")

    def create(self, spec, annotations=None, **options):
        return self.call("POST", self.manifest(spec, annotations=annotations), **options)

    def apply(self, spec, manager, annotations=None, **options):
        body = self.manifest(spec, **({"annotations": annotations} if annotations else {}))
        return self.call("PATCH", body, media="apply-patch+yaml", fieldManager=manager, **options)

    def replace(self, spec, **options):
        """Do what `kubectl replace` does with a manifest."""
        version = self.get()["metadata"]["resourceVersion"]
        return self.call("PUT", self.manifest(spec, resourceVersion=version), **options)

    def patch(self, patch, suffix="", **options):
        return self.call("PATCH", patch, suffix, "merge-patch+json", **options)

    def annotate(self, annotations, **options):
        return self.patch({"metadata": {"annotations": annotations}}, **options)
