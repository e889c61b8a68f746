"""Objects for the misbehaving converter, and ways to call a service that the API server lacks."""

import http.client
import json
import socket
import ssl
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path
from urllib.parse import urlsplit

import psutil

from convsvc.kube import review

MISBEHAVING = Path(__file__).with_name("misbehaving.py")
GROUP = "faults.example.com"
V1, V2 = f"{GROUP}/v1", f"{GROUP}/v2"


def thing(do=None, *, kind="Widget", name=None, spec=None, **job):
    """A v1 object, by default with a name of its own, so that no other's fault is remembered."""
    return {
        "apiVersion": V1,
        "kind": kind,
        "metadata": {"name": name or f"o-{uuid.uuid4().hex[:8]}", "namespace": "prod"},
        "spec": {"size": 3, **({"job": {"do": do, **job}} if do else {}), **(spec or {})},
    }


def reviewed(service, objects, to=V2):
    """Send a review as the API server does, and return the whole ConversionReview answered."""
    body = review.request(str(uuid.uuid4()), objects, to)
    headers = {"Content-Type": "application/json"}
    status, answer = post(service, body, path="/convert?timeout=30s", headers=headers)
    assert status == 200, answer
    return json.loads(answer)


def converted(service, obj, to=V2):
    response = reviewed(service, [obj], to)["response"]
    assert response["result"] == {"status": "Success"}, response["result"]
    (result,) = response["convertedObjects"]
    return result


def refused(service, obj, to=V2):
    response = reviewed(service, [obj], to)["response"]
    assert response["result"]["status"] == "Failure", response
    assert "convertedObjects" not in response
    return response["result"]["message"]


def admitted(service, new, old=None, path="/validate?timeout=30s"):
    """Return whether the guard allows a write and its message, or an HTTP error and its text."""
    group, version = new["apiVersion"].split("/")
    kind = {"group": group, "version": version, "kind": new["kind"]}
    request = {"uid": str(uuid.uuid4()), "kind": kind, "object": new, "oldObject": old}
    review = {"kind": "AdmissionReview", "apiVersion": "admission.k8s.io/v1", "request": request}
    status, body = post(service, json.dumps(review), path=path)
    if status != 200:
        return status, body.decode()
    response = json.loads(body)["response"]
    assert response["uid"] == request["uid"]
    return response["allowed"], response.get("status", {}).get("message")


def assert_converts(service, kind="Widget"):
    assert converted(service, thing(kind=kind))["spec"] == {"replicas": 3}


def address(service):
    url = urlsplit(service.url)
    return url.hostname, url.port


def trusting(service):
    return ssl.create_default_context(cafile=service.ca_file)


def connect(service):
    return http.client.HTTPSConnection(*address(service), context=trusting(service), timeout=60)


def tls_socket(service):
    plain = socket.create_connection(address(service), timeout=60)
    return trusting(service).wrap_socket(plain, server_hostname="127.0.0.1")


def read_response(sock):
    response = http.client.HTTPResponse(sock)
    response.begin()
    return response.status, response.read()


def post(service, body, *, path="/convert", method="POST", headers=None):
    with closing(connect(service)) as connection:
        connection.request(method, path, body, headers or {})
        response = connection.getresponse()
        return response.status, response.read()


def body_for(*objects, to=V2, uid="uid-1"):
    return review.request(uid, objects, to)


def result_of(body):
    return json.loads(body)["response"]["result"]


def descendants(service):
    return psutil.Process(service.process.pid).children(recursive=True)


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@contextmanager
def at_once(function, arguments):
    """Yield the futures of `function` over `arguments`, each in a thread of its own."""
    arguments = list(arguments)
    with ThreadPoolExecutor(len(arguments)) as threads:
        yield [threads.submit(function, argument) for argument in arguments]


@contextmanager
def steady_load(service, obj, callers=4):
    """Call without pause on kept connections, and never retry, as the API server does.

    Yields the list of answers so far. A caller stops once a new connection is refused.
    """
    answers, stop = [], threading.Event()

    def call(_):
        with closing(connect(service)) as connection:
            while not stop.is_set():
                if connection.sock is None:
                    try:
                        connection.connect()
                    except OSError:
                        return
                connection.request("POST", "/convert", body_for(obj))
                response = connection.getresponse()
                answers.append((json.load(response)["response"], response.will_close))

    with at_once(call, range(callers)) as futures:
        try:
            yield answers
        finally:
            stop.set()
    for future in futures:
        future.result()
