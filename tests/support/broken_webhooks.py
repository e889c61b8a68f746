"""CRDs and other objects for `convsvc doctor` to examine, and webhooks that fail on purpose."""

import asyncio
import base64
import contextlib
import json
import os
import re
import socket
import ssl
import subprocess
import sys
import sysconfig
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import msgspec

from convsvc.cluster.client import connect
from convsvc.cluster.doctor.examine import examine
from convsvc.sandbox.tools import tool
from convsvc.tls.issue import new_leaf
from tests.support.platforms import SERVICE_ADDRESSES, needs_linux

GROUP = "doctor.example.com"
YEAR = 365 * 24 * 3600
SIZED = {"type": "object", "properties": {"size": {"type": "integer"}}}


def run_doctor(kubeconfig, *arguments):
    command = [sys.executable, "-m", "convsvc", "doctor", "--kubeconfig", kubeconfig, *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=240)


def diagnose(kubeconfig, *names, timeout=30, **options):
    """Return the report as `-o json` has it, without starting a process."""

    async def run():
        async with connect(kubeconfig) as cluster:
            return await examine(cluster, names, timeout=timeout, max_objects=100, **options)

    return json.loads(json.dumps(msgspec.to_builtins(asyncio.run(run()))))


def run_printed(box, commands, folder, **env):
    """Run a finding's commands in a shell, as they are printed."""
    path = os.pathsep.join([str(tool("kubectl").parent), sysconfig.get_path("scripts"), os.defpath])
    env |= {"PATH": path, "KUBECONFIG": str(box.kubeconfig), "HOME": str(box.folder)}
    script = ["sh", "-e", "-c", "\n".join(commands)]
    env["PYTHONPATH"] = os.environ.get("PYTHONPATH", "")
    return subprocess.run(
        script, env=env, cwd=folder, check=True, stdout=subprocess.PIPE, text=True
    )


def crd(name, client_config=None, *, specs=(SIZED, SIZED), storage="v1", served=("v1", "v2")):
    """A CRD of plural `name` with versions v1, v2..., whose `spec` schemas are `specs`."""
    versions = [
        {
            "name": (version := f"v{number}"),
            "served": version in served,
            "storage": version == storage,
            "schema": {"openAPIV3Schema": {"type": "object", "properties": {"spec": spec}}},
        }
        for number, spec in enumerate(specs, 1)
    ]
    conversion = {"strategy": "None"}
    if client_config:
        webhook = {"conversionReviewVersions": ["v1"], "clientConfig": client_config}
        conversion = {"strategy": "Webhook", "webhook": webhook}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{name}.{GROUP}"},
        "spec": {
            "group": GROUP,
            "names": {"plural": name, "singular": f"{name}-item", "kind": kind_of(name)},
            "scope": "Namespaced",
            "versions": versions,
            "conversion": conversion,
        },
    }


def kind_of(plural):
    return plural.title().replace("-", "") + "Item"


def thing(plural, name="a", version="v1", **metadata):
    return resource(
        f"{GROUP}/{version}", kind_of(plural), "default", name, metadata, spec={"size": 1}
    )


def resource(api_version, kind, namespace, name, metadata=(), **body):
    place = {"namespace": namespace} if namespace else {}
    metadata = {"name": name, **place, **dict(metadata)}
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, **body}


def client_config(namespace, ca_pem, port=9443, path="/convert"):
    service = {"namespace": namespace, "name": "hook", "port": port, "path": path}
    return {"service": service, "caBundle": base64.b64encode(ca_pem).decode()}


def service(namespace, *, target=9443, ready=True):
    """A namespace with the Service `hook` on port 9443, and one endpoint that nothing dials."""
    ports = [{"port": 9443, "targetPort": target}]
    return [
        resource("v1", "Namespace", None, namespace),
        resource(
            "v1", "Service", namespace, "hook", spec={"selector": {"app": "hook"}, "ports": ports}
        ),
        resource(
            "discovery.k8s.io/v1",
            "EndpointSlice",
            namespace,
            "hook",
            {"labels": {"kubernetes.io/service-name": "hook"}},
            addressType="IPv4",
            ports=[{"name": "", "port": 9443}],
            endpoints=[{"addresses": ["192.0.2.1"], "conditions": {"ready": ready}}],
        ),
    ]


def address_of(box, namespace):
    needs_linux(SERVICE_ADDRESSES)
    query = "get", "service", "hook", "-n", namespace, "-o", "jsonpath={.spec.clusterIP}"
    return box.kubectl(*query).stdout


def silent_port(address, port=9443):
    """Accept connections and never answer, which to the caller looks like a firewall."""
    return socket.create_server((address, port), backlog=4096)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    wbufsize = -1

    def do_POST(self):
        review = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if review["kind"] == "AdmissionReview":
            code = 500 if self.path.startswith("/refuse") else 403
            response = {"allowed": not self.path.startswith(("/refuse", "/deny"))}
            if self.path.startswith("/overwrite"):
                patch = b'[{"op": "add", "path": "/spec/note", "value": "policy"}]'
                response |= {"patchType": "JSONPatch", "patch": base64.b64encode(patch).decode()}
            status = {"code": code, "message": "no"}
            if quoting := re.match(r"/quote/(\d+)", self.path):
                message = f"{quoting[1]}: {review['request']['oldObject']}"
                response, status = {"allowed": False}, {"code": int(quoting[1]), "message": message}
            return self._answer(review, 200, response | {"status": status})
        request, status = review["request"], 200
        names = [each["metadata"]["name"] for each in request["objects"]]
        converted = [{**o, "apiVersion": request["desiredAPIVersion"]} for o in request["objects"]]
        response = {"result": {"status": "Success"}, "convertedObjects": converted}
        if convert := self.server.conversions.get(converted[0]["kind"]):
            try:
                convert(converted[0], request["desiredAPIVersion"].rpartition("/")[2])
            except ValueError as error:
                response = {"result": {"status": "Failure", "message": str(error)}}
        elif self.path.startswith("/slow"):
            time.sleep(1.5)
        elif self.path.startswith("/missing"):
            status = 404
        elif self.path.startswith("/refuse") or names[0].startswith("poison"):
            response = {"result": {"status": "Failure", "message": "[bold]no\x1b[2J such size"}}
        elif names[0].startswith("hang"):
            self.server.stopping.wait()
        return self._answer(review, status, response)

    def _answer(self, review, status, response):
        response["uid"] = review.pop("request")["uid"]
        body = json.dumps({**review, "response": response}).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


class _Server(ThreadingHTTPServer):
    request_queue_size = 256

    def server_bind(self):  # Without the reverse DNS lookup of its base class.
        self.socket.bind(self.server_address)

    def handle_error(self, *_):
        pass  # The tests mean callers to give up, or to reject the certificate.


@contextlib.contextmanager
def webhook(address, ca, names, folder, conversions=()):
    """Converts by renaming the version, unless the path or an object's name asks otherwise.

    `conversions` has, by kind, a function that is given the object to change, and its new version.
    """
    new_leaf(ca, names, YEAR).write(folder)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(folder / "tls.crt", folder / "tls.key")
    with _Server((address, 9443), _Handler) as server:
        server.stopping, server.conversions = threading.Event(), dict(conversions)
        server.socket = context.wrap_socket(
            server.socket, server_side=True, do_handshake_on_connect=False
        )
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield
        finally:
            server.stopping.set()
            server.shutdown()
