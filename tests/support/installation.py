"""An installation of convsvc on the sandbox: a Service, its least role, replicas and a CRD."""

import base64
import contextlib
import http.client
import http.server
import json
import secrets
import shlex
import socket
import ssl
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import urlsplit

import httpx2

from convsvc.cluster import canary
from convsvc.cluster.wiring.guard import COLLECTIONS, guard_name
from convsvc.kube import review
from convsvc.kube.crd import CRDS, Crd, ServiceRef, crd_path
from convsvc.sandbox.service import LocalService
from convsvc.tls.issue import read_certificates
from tests.support.platforms import SERVICE_ADDRESSES, needs_linux
from tests.support.polling import eventually
from tests.support.rbac import least_rules
from tests.support.service_proxy import ServiceProxy

PORT = 9443
CONVERTER = """
from convsvc import Converter, Version, move

converter = Converter("{group}/{kind}", Version("v1"), Version("v2", move("spec.a", to="spec.b")))
"""


class Api:
    """Calls as the administrator, far cheaper than a kubectl each."""

    def __init__(self, sandbox):
        config = json.loads(sandbox.kubeconfig.read_text())
        authority = base64.b64decode(config["clusters"][0]["cluster"]["certificate-authority-data"])
        self._tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        self._tls.load_verify_locations(cadata=authority.decode())
        self._token = config["users"][0]["user"]["token"]
        self._address = urlsplit(sandbox.url).netloc

    def call(self, method, path, body=None):
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        headers = {"Authorization": f"Bearer {self._token}", "Content-Type": kind}
        connection = http.client.HTTPSConnection(self._address, context=self._tls, timeout=60)
        with contextlib.closing(connection):
            connection.request(method, path, body and json.dumps(body), headers)
            response = connection.getresponse()
            return response.status, json.load(
                response
            ) if response.status < 300 else response.read()

    def get(self, path):
        status, body = self.call("GET", path)
        return body if status == 200 else None

    def write(self, method, path, body=None):
        status, answer = self.call(method, path, body)
        assert status < 300, answer
        return answer


class Installation(contextlib.ExitStack):
    def __init__(self, sandbox, folder, *, kinds=("Widget",), secret="certs"):
        needs_linux(SERVICE_ADDRESSES)
        super().__init__()
        self.sandbox, self.folder, self.api = sandbox, folder, Api(sandbox)
        self.namespace = f"wiring-{secrets.token_hex(3)}"
        self.group = f"{self.namespace}.example.com"
        self.service = ServiceRef(self.namespace, "convsvc", PORT)
        self.names = {kind: f"{kind.lower()}s.{self.group}" for kind in kinds}
        self.canary_path = crd_path(canary.canary_name(self.service))
        self.secret_path = f"/api/v1/namespaces/{self.namespace}/secrets/{secret}"
        self.address = (sandbox.add_service(self.namespace, "convsvc", PORT), PORT)
        self.kubeconfig = sandbox.kubeconfig_for(self.namespace, "convsvc")
        self.endpoints = []
        self._secret = secret
        self.callback(self._remove)
        self.open_port()
        self.callback(self.close_port)

    def open_port(self):
        self._proxy = ServiceProxy(self.address, lambda: self.endpoints)

    def close_port(self):
        self._proxy.close()

    def grant(self, *wired, guard=True):
        """Give the service account the documented role, and no more."""
        names = [self.names[kind] for kind in wired]
        rules = least_rules(self.service, names, self._secret, create=True)
        rules[0][:] = [rule for rule in rules[0] if guard or "admission" not in str(rule)]
        subject = {"kind": "ServiceAccount", "name": "convsvc", "namespace": self.namespace}
        group = "rbac.authorization.k8s.io"
        documents = []
        for kind, each in zip(("ClusterRole", "Role"), rules, strict=True):
            common = {"apiVersion": f"{group}/v1", "metadata": {"name": self.namespace}}
            if kind == "Role":
                common["metadata"]["namespace"] = self.namespace
            role = {"apiGroup": group, "kind": kind, "name": self.namespace}
            documents.append({**common, "kind": kind, "rules": each})
            documents.append(
                {**common, "kind": f"{kind}Binding", "roleRef": role, "subjects": [subject]}
            )
        self.sandbox.apply(*documents)

    def revoke(self):
        rbac, name = "/apis/rbac.authorization.k8s.io/v1", self.namespace
        for plural in ("clusterroles", "clusterrolebindings", f"namespaces/{name}/roles"):
            self.api.call("DELETE", f"{rbac}/{plural}/{name}")

    def install_crd(self, kind="Widget", versions=("v1", "v2"), conversion=None, annotations=None):
        schema = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
        common = {"served": True, "schema": {"openAPIV3Schema": schema}}
        spec = {
            "group": self.group,
            "scope": "Cluster",
            "names": {"kind": kind, "plural": f"{kind.lower()}s"},
            "versions": [{"name": name, "storage": name == "v1", **common} for name in versions],
            "conversion": conversion,
        }
        metadata = {"name": f"{kind.lower()}s.{self.group}", "annotations": annotations}
        self.api.write("POST", CRDS, {"metadata": metadata, "spec": spec})
        eventually(lambda: self.api.get(self.objects_path(kind, "v1")))

    def objects_path(self, kind, version):
        return f"/apis/{self.group}/{version}/{kind.lower()}s"

    def crd(self, kind="Widget"):
        return self.api.get(crd_path(f"{kind.lower()}s.{self.group}"))

    def patch_crd(self, patch, kind="Widget"):
        return self.api.write("PATCH", crd_path(f"{kind.lower()}s.{self.group}"), patch)

    def trusted(self, kind="Widget"):
        return read_certificates(Crd.parse(self.crd(kind)).ca_bundle)

    def secret(self):
        data = (self.api.get(self.secret_path) or {}).get("data") or {}
        return {key: base64.b64decode(value) for key, value in data.items()}

    def events(self):
        ours = f"/api/v1/namespaces/{self.namespace}/events?fieldSelector=source=convsvc"
        items = self.api.get(ours)["items"]
        return [(item["reason"], item["message"].partition(":")[0]) for item in items]

    def start(self, *arguments, kinds=("Widget",), replicas=1, ready=True):
        """Start replicas at the same moment, and put them behind the Service."""
        folder = self.folder / f"converters-{secrets.token_hex(3)}"
        folder.mkdir()
        for kind in kinds:
            text = CONVERTER.format(group=self.group, kind=kind)
            (folder / f"{kind.lower()}.py").write_text(text)
        common = ["--converters", folder, "--workers", "2", "--drain-delay", "0"]
        common += ["--service", str(self.service), "--kubeconfig", self.kubeconfig]
        started = [LocalService(*common, *arguments, ready=ready) for _ in range(replicas)]
        with ThreadPoolExecutor() as pool:
            list(pool.map(self.enter_context, started))
        self.endpoints = [*self.endpoints, *map(address_of, started)]
        return started

    def list_endpoints(self, count):
        """Do the EndpointSlice controller's part. Nothing dials these documentation addresses."""
        labels = {"kubernetes.io/service-name": "convsvc"}
        self.sandbox.apply(
            {
                "apiVersion": "discovery.k8s.io/v1",
                "kind": "EndpointSlice",
                "metadata": {"name": "convsvc", "namespace": self.namespace, "labels": labels},
                "addressType": "IPv4",
                "endpoints": [{"addresses": [f"192.0.2.{n + 1}"]} for n in range(count)],
            }
        )

    def wire(self, *arguments, kind="Widget"):
        command = self.wire_command(*arguments, kind=kind)
        return subprocess.run(command, capture_output=True, text=True, timeout=120)

    def wire_command(self, *arguments, kind="Widget"):
        target = [] if "--url" in arguments else ["--service", self.service]
        command = [sys.executable, "-m", "convsvc", "wire", f"{kind.lower()}s.{self.group}"]
        return [*map(str, [*command, *target, "--kubeconfig", self.sandbox.kubeconfig, *arguments])]

    def findings(self, kind="Widget"):
        """Return the ids of what `doctor` finds in a CRD whose webhook works."""
        command = [sys.executable, "-m", "convsvc", "doctor", self.names[kind], "--output=json"]
        command += ["--kubeconfig", self.sandbox.kubeconfig]
        output = subprocess.run(command, capture_output=True, timeout=120).stdout
        [diagnosis] = json.loads(output)["crds"]
        assert diagnosis["verdict"] in ("healthy", "at risk"), diagnosis
        return [finding["id"] for finding in diagnosis["findings"]]

    def documented(self, page, start):
        """The words of a page's shell example, with this installation's names for its own."""
        text = (Path(__file__).parents[2] / "docs" / page).read_text().replace("\\\n", "")
        [line] = [line for line in text.splitlines() if line.startswith(f"{start} ")]
        names = {
            "convsvc/convsvc": str(self.service),
            "convsvc-certs": self._secret,
            "widgets.example.com": self.names["Widget"],
            "convsvc": self.namespace,
        }
        return [names.get(word, word) for word in shlex.split(line)[1:]]

    def probes(self):
        return self.api.get(f"{CRDS}?labelSelector={canary.LABEL}%3Dtemporary")["items"]

    def round_trip(self, kind="Widget"):
        """Have the API server convert an object there and back, and store nothing."""
        body = {"apiVersion": f"{self.group}/v2", "kind": kind, "metadata": {"name": "trial"}}
        path = self.objects_path(kind, "v2") + "?dryRun=All"
        return self.api.write("POST", path, body | {"spec": {"b": 1}})

    def connect(self, bundle):
        """Shake hands as the API server would with that bundle."""
        context = ssl.create_default_context(cadata=bundle.decode())
        plain = socket.create_connection(self.address, timeout=60)
        return context.wrap_socket(plain, server_hostname=self.service.host)

    def served_certificate(self, bundle):
        with self.connect(bundle) as tls:
            return tls.getpeercert()["serialNumber"]

    def review(self, bundle, obj):
        """Convert an object to v2 without the API server."""
        with contextlib.closing(http.client.HTTPConnection(self.service.host)) as connection:
            connection.sock = self.connect(bundle)
            body = review.request("1", [obj], f"{self.group}/v2")
            connection.request("POST", "/convert", body, {"Content-Type": "application/json"})
            return json.load(connection.getresponse())["response"]

    @contextlib.contextmanager
    def steady_traffic(self):
        """Call without pause, and yield the serial numbers seen. Any failed call fails the test.

        The API server keeps its connection for Widgets, so each round adds two that are fresh: the
        canary's, and one of our own that trusts only what the Widgets' caBundle holds.
        """
        stop, serials = threading.Event(), []
        version = f"{canary.canary_group(self.service)}/v2"
        body = {"apiVersion": version, "kind": canary.KIND, "metadata": {"name": "c"}, "nonce": "n"}

        def run():
            while not stop.wait(0.03):
                self.round_trip()
                answer = self.api.write("POST", f"/apis/{version}/{canary.PLURAL}?dryRun=All", body)
                assert answer["proof"] == canary.proof("n")
                serials.append(self.served_certificate(Crd.parse(self.crd()).ca_bundle))

        with ThreadPoolExecutor() as pool:
            traffic = pool.submit(run)
            try:
                eventually(lambda: serials or traffic.done())
                yield serials
            finally:
                stop.set()
                traffic.result()

    def _remove(self):
        self.revoke()
        for collection in COLLECTIONS:
            self.api.call("DELETE", f"{collection}/{guard_name(self.service)}")
        for crd in self.api.get(CRDS)["items"]:
            if self.namespace in crd["spec"]["group"]:
                path = crd_path(crd["metadata"]["name"])
                # With the replicas gone, a CRD that has objects would wait for its webhook.
                none = {"spec": {"conversion": {"strategy": "None", "webhook": None}}}
                self.api.call("PATCH", path, none)
                self.api.call("DELETE", path)


def address_of(service):
    return "127.0.0.1", urlsplit(service.url).port


def state(service, crd):
    return json.loads(service.get("/converters")[1])["wiring"].get(crd, {}).get("state")


@contextlib.contextmanager
def silent_port():
    """A port whose connections are never taken up."""
    with socket.create_server(("127.0.0.1", 0), backlog=128) as listener:
        yield listener.getsockname()


@contextlib.contextmanager
def tls_port(pair, folder):
    """A port that shakes hands with this certificate, and hangs up."""
    folder.mkdir()
    pair.write(folder)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(folder / "tls.crt", folder / "tls.key")

    class Server(ServiceProxy):
        def finish_request(self, request, client_address):
            with contextlib.suppress(OSError):
                context.wrap_socket(request, server_side=True).close()

    with contextlib.closing(Server(("127.0.0.1", 0), None)) as server:
        yield server.server_address


@contextlib.contextmanager
def one_route(path, url, folder):
    """Yield the URL of a proxy that passes `path` alone on to `url`. `folder` has its TLS pair."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            if urlsplit(self.path).path != path:
                return self.send_error(404)
            answer = httpx2.post(url, json=json.loads(body), verify=False, trust_env=False)
            self.send_response(answer.status_code)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(answer.content)))
            self.end_headers()
            return self.wfile.write(answer.content)

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(folder / "tls.crt", folder / "tls.key")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.05]).start()
        try:
            yield f"https://127.0.0.1:{server.server_port}{path}"
        finally:
            server.shutdown()
