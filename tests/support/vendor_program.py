"""Someone else's conversion webhook for Kilns. It is a program, and imports nothing of convsvc.

v1 has `spec.heat`. v2 has `spec.celsius` and `spec.vent`, which v1 keeps in the annotation
`GROUP/vent`. As in knative's webhooks, the certificate has its CA's subject and no authority key
identifier, and the server demands TLS 1.3 and a bare `application/json`.

Usage: vendor_program.py FOLDER HOST PORT NAME...

It writes `ca-cert.pem` and `port` to the folder, and a line for each call to `calls`. SIGHUP makes
a new CA. The file `settings` is read for each call; see `vendor.py`.
"""

import base64
import contextlib
import json
import signal
import socket
import ssl
import sys
import threading
import time
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from ipaddress import ip_address
from pathlib import Path
from urllib.request import HTTPSHandler, ProxyHandler, Request, build_opener

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

FOLDER, HOST, PORT, *NAMES = Path(sys.argv[1]), *sys.argv[2:]
PEM = serialization.Encoding.PEM
PATH = "/resource-conversion"
CLUSTER_API = "cluster.x-k8s.io/conversion-data"
UPJET = "internal.upjet.crossplane.io/field-conversions"


def certificate(key, signer, *, is_ca, days):
    subject = x509.Name.from_rfc4514_string(f"CN={NAMES[0][:64]},O={settings()['organization']}")
    names = [x509.IPAddress(ip_address(n)) if n[0].isdigit() else x509.DNSName(n) for n in NAMES]
    usage = x509.KeyUsage(True, False, False, False, False, is_ca, False, False, False)
    now = datetime.now(UTC)
    builder = (
        x509.CertificateBuilder(subject, subject, key.public_key(), x509.random_serial_number())
        .not_valid_before(now - timedelta(days=7))
        .not_valid_after(now + timedelta(days=days))
        .add_extension(usage, critical=True)
        .add_extension(x509.ExtendedKeyUsage([x509.OID_SERVER_AUTH]), critical=False)
        .add_extension(x509.BasicConstraints(is_ca, None), critical=True)
        .add_extension(x509.SubjectAlternativeName(names), critical=False)
    )
    if is_ca:
        identifier = x509.SubjectKeyIdentifier.from_public_key(key.public_key())
        builder = builder.add_extension(identifier, critical=False)
    return builder.sign(signer, hashes.SHA256()).public_bytes(PEM)


def publish(name, data):
    (FOLDER / "draft").write_bytes(data)
    (FOLDER / "draft").replace(FOLDER / name)


def settings():
    return json.loads((FOLDER / "settings").read_text())


def keep_vent(notes, group, scheme, vent, hub):
    if scheme == "cluster-api":
        notes[CLUSTER_API] = json.dumps(hub)
    elif scheme == "upjet" and (vent is not None or UPJET in notes):
        notes[UPJET] = json.dumps({} if vent is None else {"spec.vent": vent})
    elif scheme == "field" and vent is not None:
        notes[f"{group}/vent"] = str(vent)


def take_vent(notes, group, scheme):
    if scheme == "cluster-api":
        return json.loads(notes.pop(CLUSTER_API, "{}")).get("spec", {}).get("vent")
    if scheme == "upjet":  # It never removes its annotation.
        return json.loads(notes.get(UPJET, "{}")).get("spec.vent")
    if scheme == "field" and f"{group}/vent" in notes:
        return int(notes.pop(f"{group}/vent"))
    return None


def keep_heights(racks, notes, version):
    """Keep v1's `height` of each rack in an annotation of v2, by index, as Tekton does."""
    if version == "v1":
        for rack, height in zip(racks, json.loads(notes.pop("heights", "[]")), strict=False):
            rack |= {"height": height} if height else {}
    elif any(heights := [rack.pop("height", None) for rack in racks]):
        notes["heights"] = json.dumps(heights)


def reconcile():
    """As knative's webhooks do, put our CA and path in a CRD that names any Service."""
    while True:
        time.sleep(0.2)
        if not (owned := settings()["rewrites"]):
            continue
        context = ssl.create_default_context(cadata=owned["ca"])
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        client = build_opener(ProxyHandler({}), HTTPSHandler(context=context))
        headers = {"Authorization": f"Bearer {owned['token']}", "User-Agent": "webhook"}
        headers["Content-Type"] = "application/json"
        ca = base64.b64encode((FOLDER / "ca-cert.pem").read_bytes()).decode()
        with contextlib.suppress(OSError):
            crd = json.load(client.open(Request(owned["url"], headers=headers)))
            config = crd["spec"]["conversion"].get("webhook", {}).get("clientConfig", {})
            if "service" in config and (config["caBundle"], config["service"]["path"]) != (
                ca,
                PATH,
            ):
                config["caBundle"], config["service"]["path"] = ca, PATH
                client.open(Request(owned["url"], json.dumps(crd).encode(), headers, method="PUT"))


def convert(obj, desired, chosen):
    group, _, version = desired.partition("/")
    if obj["apiVersion"] == desired:
        raise ValueError("the object is in that version already")
    if version not in chosen["versions"]:
        raise ValueError(f"no conversion to {version}")
    spec, notes = obj.setdefault("spec", {}), obj["metadata"].setdefault("annotations", {})
    if version == "v2":
        if "heat" in spec:
            spec["celsius"] = spec.pop("heat")
        if (vent := take_vent(notes, group, chosen["keeps"])) is not None:
            spec["vent"] = vent
        spec |= chosen["defaults"] | spec
    else:
        hub = {"apiVersion": obj["apiVersion"], "kind": obj["kind"], "spec": dict(spec)}
        if "celsius" in spec:
            spec["heat"] = spec.pop("celsius")
        keep_vent(notes, group, chosen["keeps"], spec.pop("vent", None), hub)
    spec |= {name: {} for name in chosen["structs"]} | dict.fromkeys(chosen["nulls"]) | spec
    for rack in spec.get("racks") or []:
        rack |= chosen["in_racks"].get(version, {}) | rack
    if chosen["keeps"] == "racks":
        keep_heights(spec.get("racks") or [], notes, version)
    if not notes:
        del obj["metadata"]["annotations"]
    return obj | {"apiVersion": desired}


def answer_to(review, fault, chosen):
    request = review["request"]
    response = {"uid": request["uid"], "result": {"status": "Success"}}
    try:
        if fault == "failure":
            raise ValueError("the kiln is too hot at 9999")
        desired = request["desiredAPIVersion"]
        objects = [convert(obj, desired, chosen) for obj in request["objects"]]
    except ValueError as error:
        response["result"] = {"status": "Failure", "message": str(error)}
    else:
        response["convertedObjects"] = objects
    answer = {"kind": "ConversionReview", "apiVersion": review["apiVersion"], "response": response}
    match fault:
        case "wrong-uid":
            response["uid"] = "another"
        case "no-envelope":
            del answer["kind"], answer["apiVersion"], response["uid"]
        case "no-objects":
            objects.clear()
        case "wrong-version":
            objects[-1]["apiVersion"] += "beta9"
        case "wrong-kind":
            objects[-1]["kind"] = "Oven"
        case "renamed":
            objects[-1]["metadata"]["name"] = "another"
        case "bad-label":
            objects[-1]["metadata"]["labels"] = {"heat": "too hot at 9999"}
        case "large-annotation":
            objects[-1]["metadata"]["annotations"] = {"note": "9" * 2**18}
    return json.dumps(answer).encode() + b"\n"


def admit(review, fields):
    """Set these fields of `spec`, or with None refuse the write."""
    response = {"uid": review.pop("request")["uid"], "allowed": fields is not None}
    if fields:
        patch = [{"op": "add", "path": f"/spec/{k}", "value": v} for k, v in fields.items()]
        response["patch"] = base64.b64encode(json.dumps(patch).encode()).decode()
        response["patchType"] = "JSONPatch"
    return json.dumps(review | {"response": response}).encode()


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def setup(self):
        self.request.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.request = self.server.context.wrap_socket(self.request, server_side=True)
        self.answered = 0
        super().setup()

    def finish(self):
        super().finish()
        self.request.close()

    def log_message(self, *_):
        pass

    def do_POST(self):
        review = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if review["kind"] == "AdmissionReview":
            return self.reply(200, admit(review, settings()["admits"]))
        chosen, objects = settings(), review["request"]["objects"]
        names = [obj["metadata"].get("name") for obj in objects]
        noted = {"path": self.path, "review": review["apiVersion"], "names": names}
        noted |= {"host": self.headers["Host"], "port": self.client_address[1]}
        with (FOLDER / "calls").open("a") as calls:
            calls.write(json.dumps(noted) + "\n")
        asked = (obj["metadata"].get("labels", {}).get("fault") for obj in objects)
        fault = chosen["fault"] or next(filter(None, asked), None)
        if self.headers["Content-Type"] != "application/json":
            return self.reply(415, b"invalid Content-Type")
        if review["apiVersion"].partition("/")[2] not in chosen["reviews"]:
            return self.reply(400, b"unknown review version")
        self.misbehave(fault, answer_to(review, fault, chosen))
        self.answered += 1

    def misbehave(self, fault, body):
        self.close_connection = fault in ("hang", "close", "cut-short", "not-http", "until-close")
        match fault:
            case "hang":
                self.request.recv(1)
            case "close":
                pass
            case "close-used" if self.answered:
                self.close_connection = True
            case "not-http":
                self.wfile.write(b"too hot at 9999\r\n\r\n")
            case "http-500":
                self.reply(500, b"too hot at 9999")
            case "not-json":
                self.reply(200, b"<html>too hot at 9999</html>")
            case "cut-short":
                self.reply(200, body[:20], f"Content-Length: {len(body)}")
            case "until-close":
                self.reply(200, body, "Connection: close")
            case "chunked":
                chunks = (b"%x\r\n%b\r\n" % (len(c), c) for c in (body[:9], body[9:], b""))
                self.reply(200, b"".join(chunks), "Transfer-Encoding: chunked")
            case "trickle" | "endless":
                self.reply(200, b"", "Connection: close")
                while True:
                    self.wfile.write(b" " * (1 if fault == "trickle" else 2**20))
                    time.sleep(0.05 if fault == "trickle" else 0)
            case _:
                self.reply(200, body)

    def reply(self, status, body, framing=None):
        framing = framing or f"Content-Length: {len(body)}"
        head = f"HTTP/1.1 {status} -\r\nContent-Type: application/json\r\n{framing}\r\n\r\n"
        self.wfile.write(head.encode() + body)


class Server(ThreadingHTTPServer):
    request_queue_size = 1024

    def rotate(self, *_):
        ca_key, key = (ec.generate_private_key(ec.SECP256R1()) for _ in range(2))
        days = settings()["days"]
        secret = key.private_bytes(
            PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        )
        publish("server.pem", certificate(key, ca_key, is_ca=False, days=days["leaf"]) + secret)
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.minimum_version = ssl.TLSVersion.TLSv1_3
        context.load_cert_chain(FOLDER / "server.pem")
        self.context = context
        publish("ca-cert.pem", certificate(ca_key, ca_key, is_ca=True, days=days["ca"]))

    def handle_error(self, request, address):
        if not isinstance(sys.exception(), OSError):
            super().handle_error(request, address)


if __name__ == "__main__":
    server = Server((HOST, int(PORT)), Handler)
    server.rotate()
    signal.signal(signal.SIGHUP, server.rotate)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    threading.Thread(target=reconcile, daemon=True).start()
    publish("port", str(server.server_port).encode())
    while True:
        signal.pause()
