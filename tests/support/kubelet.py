"""The part of a node: runs the pods that the real controllers make, as processes on loopback."""

import base64
import contextlib
import http.server
import ipaddress
import json
import random
import ssl
import sys
import threading

import httpx2

from convsvc.sandbox.flags import CERTIFICATE
from convsvc.tls.issue import new_ca, new_leaf
from tests.support.platforms import needs_kubernetes
from tests.support.pod import Pod
from tests.support.service_proxy import ServiceProxy
from tests.support.tunnel import reported

NODE = "local"


class Api:
    """The sandbox's API server as its administrator, without the cost of starting kubectl."""

    def __init__(self, box):
        self.url = box.url
        self.ca = (box.folder / CERTIFICATE).read_bytes()
        token = json.loads(box.kubeconfig.read_text())["users"][0]["user"]["token"]
        trust = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        trust.load_verify_locations(cadata=self.ca.decode())
        headers = {"Authorization": f"Bearer {token}"}
        self._client = httpx2.Client(headers=headers, verify=trust, trust_env=False, timeout=60)

    def __call__(self, path, method="GET", body=None):
        """Return the reply, or None if there is no such object."""
        headers = {"Content-Type": "application/merge-patch+json"} if method == "PATCH" else {}
        reply = self._client.request(method, self.url + path, json=body, headers=headers)
        if reply.status_code == 404:
            return None
        assert reply.is_success, f"{method} {path}: {reply.text}"
        return reply.json()

    def close(self):
        self._client.close()


class Kubelet:
    """Scheduler, kubelet and kube-proxy for one namespace or all, while the `with` block lasts.

    An API server that is `tunnelled` needs no kube-proxy, and can reach each pod.
    """

    def __init__(self, api, namespace, folder, image_files=None, tunnelled=False):
        needs_kubernetes(30, "the chart's admission policies")
        self.api = api
        self.pods = {}  # By uid; those that have ended stay, for their logs.
        self.versions_together = set()  # The `version` labels of the pods at each pod's start.
        self._prefix = f"/api/v1/namespaces/{namespace}" if namespace else "/api/v1"
        self._tunnelled = tunnelled
        # The namespaces in which a changed ConfigMap does not reach the pods yet.
        self.slow_volumes = set()
        self._folder = folder
        self._image_files = image_files or {}
        self._reported = {}
        self._proxies = {}
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._run)
        self._failure = None

    def __enter__(self):
        self._logs = self._serve_logs()
        status = {
            "addresses": [{"type": "InternalIP", "address": "127.0.0.1"}],
            "daemonEndpoints": {"kubeletEndpoint": {"Port": self._logs.server_address[1]}},
        }
        self.api("/api/v1/nodes", "POST", {"metadata": {"name": NODE}, "status": status})
        self._thread.start()
        return self

    def __exit__(self, *exception):
        self._stop.set()
        self._thread.join()
        for proxy in self._proxies.values():
            proxy.close()
        for pod in self.pods.values():
            pod.kill()
            print(f"--- {pod.name}\n{pod.log()}", file=sys.stderr)  # pytest shows it on failure.
        self._logs.shutdown()
        self._logs.server_close()
        self.api(f"/api/v1/nodes/{NODE}", "DELETE")
        if self._failure:
            raise self._failure

    def ready(self):
        """Return the replicas that pass their readiness probe and are not being deleted."""
        pods = [pod for pod in list(self.pods.values()) if "job-name" not in pod.labels]
        return [pod for pod in pods if pod.ready and not pod.terminating]

    def _run(self):
        try:
            settled = False
            # Polling costs more than idle pods.
            while not self._stop.wait((1 if settled else 0.25) * max(1, len(self.ready()) / 3)):
                documents = self.api(f"{self._prefix}/pods")["items"]
                if not self._tunnelled:
                    self._sync_services()  # After the listing: no pod starts before its Service.
                for document in documents:
                    self._sync_pod(document)
                pods = [self.pods.get(document["metadata"]["uid"]) for document in documents]
                settled = bool(pods) and all(p and p.ready and not p.terminating for p in pods)
        except Exception as error:
            self._failure = error

    def _sync_pod(self, document):
        metadata = document["metadata"]
        prefix = f"/api/v1/namespaces/{metadata['namespace']}"
        uid, path = metadata["uid"], f"{prefix}/pods/{metadata['name']}"
        volumes = self._volumes(prefix, document["spec"])
        if uid not in self.pods:
            unpullable = ".invalid/" in document["spec"]["containers"][0]["image"]
            if volumes is None or unpullable or "deletionTimestamp" in metadata:
                return
            binding = {"metadata": {"name": metadata["name"]}, "target": {"name": NODE}}
            if not self.api(f"{path}/binding", "POST", binding):
                return
            self.pods[uid] = Pod(
                document,
                self._folder / uid,
                address=_pod_address(),
                api_url=self.api.url,
                volumes=volumes,
                mounted={**self._image_files, **self._service_account(prefix, document)},
            )
            running = (pod for pod in self.pods.values() if pod.process.poll() is None)
            labels = [pod.labels for pod in running if "job-name" not in pod.labels]
            if versions := {each["app.kubernetes.io/version"] for each in labels}:
                self.versions_together.add(tuple(sorted(versions)))
        pod = self.pods[uid]
        if metadata["namespace"] not in self.slow_volumes:
            pod.update(volumes or {})
        if "deletionTimestamp" in metadata:
            pod.terminate()
        status = pod.status(reported(pod.address) if self._tunnelled else pod.address)
        if status != self._reported.get(uid):
            self.api(f"{path}/status", "PATCH", {"status": status})
            self._reported[uid] = status
        if pod.terminating and status["phase"] != "Running":
            self.api(f"{path}?gracePeriodSeconds=0", "DELETE")

    def _volumes(self, prefix, spec):
        """Return the files of each ConfigMap and Secret volume, or None while one is missing."""
        volumes = {}
        for volume in spec.get("volumes", []):
            if source := volume.get("configMap"):
                found, decode = self.api(f"{prefix}/configmaps/{source['name']}"), str.encode
            elif source := volume.get("secret"):
                found = self.api(f"{prefix}/secrets/{source['secretName']}")
                decode = base64.b64decode
            else:
                assert "emptyDir" in volume, volume
                continue
            if found is None:
                return None
            data = found.get("data", {})
            items = source.get("items") or [{"key": key, "path": key} for key in data]
            volumes[volume["name"]] = {item["path"]: decode(data[item["key"]]) for item in items}
        return volumes

    def _service_account(self, prefix, document):
        spec = document["spec"]
        if not spec.get("automountServiceAccountToken", True):
            return {}
        path = f"{prefix}/serviceaccounts/{spec['serviceAccountName']}/token"
        files = {
            "token": self.api(path, "POST", {"spec": {}})["status"]["token"].encode(),
            "ca.crt": self.api.ca,
            "namespace": document["metadata"]["namespace"].encode(),
        }
        return {"/var/run/secrets/kubernetes.io/serviceaccount": files}

    def _sync_services(self):
        for service in self.api(f"{self._prefix}/services")["items"]:
            spec = service["spec"]
            for port in spec["ports"]:
                address = (spec["clusterIP"], port["port"])
                assert ipaddress.ip_address(address[0]).is_loopback
                if address not in self._proxies:
                    endpoints = self._endpoints(spec["selector"], port["targetPort"])
                    self._proxies[address] = ServiceProxy(address, endpoints)

    def _endpoints(self, selector, target_port):
        return lambda: [
            (pod.address, pod.port(target_port))
            for pod in self.ready()
            if selector.items() <= pod.labels.items()
        ]

    def _serve_logs(self):
        """Answer the API server's /containerLogs/NAMESPACE/POD/CONTAINER, which Helm asks for."""
        pods = self.pods

        class Handler(http.server.BaseHTTPRequestHandler):
            def do_GET(self):
                name = self.path.split("/")[3]
                log = "".join(pod.log() for pod in list(pods.values()) if pod.name == name)
                self.send_response(200)
                self.end_headers()
                with contextlib.suppress(OSError):
                    self.wfile.write(log.encode())

        folder = self._folder / "kubelet"
        folder.mkdir(parents=True)
        new_leaf(new_ca("kubelet", 3600), ["127.0.0.1"], 3600).write(folder)
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(folder / "tls.crt", folder / "tls.key")
        server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.05]).start()
        return server


def _pod_address():
    """One of a million loopback addresses outside the Services' range, so ports never clash."""
    return str(ipaddress.ip_address("127.128.0.1") + random.SystemRandom().randrange(2**20))
