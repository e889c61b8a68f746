"""A CRD whose two versions differ in every way that changes who owns what."""

import base64
import contextlib
import copy
import io
import json
import shlex
import ssl
import sys
from unittest import mock

import httpx2
import pytest

from convsvc.cli import app
from convsvc.sandbox.cluster import with_webhook
from tests.support.polling import eventually

KINDS = [f"Gadget{letter}" for letter in "ABCDEFGHIJKLMNOPQRSTUVWXYZ"]  # one for each test
GROUP = "retiring.example.com"
TEXT, NUMBER = {"type": "string"}, {"type": "integer"}
OPEN = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}


def fields(**properties):
    return {"type": "object", "properties": properties}


def keyed(**properties):
    items = fields(name=TEXT, **properties) | {"required": ["name"]}
    keys = {"x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["name"]}
    return {"type": "array", "items": items, **keys}


SET = {"type": "array", "items": TEXT, "x-kubernetes-list-type": "set"}
V1 = fields(
    spec=fields(
        note=TEXT, image=TEXT, hostPort=TEXT, size=NUMBER, left=NUMBER, right=NUMBER, tier=TEXT,
        timeout=TEXT, config=TEXT, legacy=TEXT, user=TEXT, realm=TEXT, tags=SET,
        mode=TEXT | {"enum": ["fast", "safe"]},
        tls={"type": "array", "items": fields(cert=TEXT, key=TEXT)},
        ports=keyed(port=NUMBER), env=keyed(value=TEXT),
    ),
    status=fields(readyCount=NUMBER),
)  # fmt: skip
V2 = fields(
    spec=fields(
        note=TEXT, imageRef=TEXT, host=TEXT, port=NUMBER, size=fields(value=NUMBER), left=NUMBER,
        right=NUMBER, timeoutSeconds=NUMBER, config=OPEN, extra=TEXT, login=TEXT, groups=SET,
        policy=TEXT | {"enum": ["Fast", "Safe"]},
        tls=fields(cert=TEXT, key=TEXT),
        listeners=keyed(number=NUMBER), env={"type": "object", "additionalProperties": TEXT},
    ),
    status=fields(ready=NUMBER),
)  # fmt: skip
CONVERTER = """
from convsvc import *

def converter(kind):
    return Converter(f"retiring.example.com/{kind}", Version("v1"), Version(
        "v2",
        move("spec.image", to="spec.imageRef"),
        split("spec.hostPort", "{host}:{port:int}"),
        join("spec.login", "{user}@{realm}"),
        move("spec.size", to="spec.size.value"),
        move("spec.left", to="spec.swap"),
        move("spec.right", to="spec.left"),
        move("spec.swap", to="spec.right"),
        move("spec.tier", to="metadata.labels.tier"),
        duration("spec.timeout", "go", "seconds"),
        move("spec.timeout", to="spec.timeoutSeconds"),
        remap("spec.mode", {"fast": "Fast", "safe": "Safe"}),
        move("spec.mode", to="spec.policy"),
        parse("spec.config", "json"),
        unwrap("spec.tls"),
        move("spec.tags", to="spec.groups"),
        each("spec.ports", move("port", to="number")),
        move("spec.ports", to="spec.listeners"),
        to_map("spec.env", key="name", value="value"),
        removed("spec.legacy"),
        added("spec.extra"),
        move("status.readyCount", to="status.ready"),
    ))

"""
CONVERTER += f"converters = [converter(kind) for kind in {KINDS}]\n"


def convsvc(sandbox, *args, kubeconfig=None):
    """The command line for a cluster command, with no wait for other API servers."""
    where = f"--kubeconfig={kubeconfig or sandbox.kubeconfig}"
    quick = [] if args[0] == "wire" else ["--settle=0.3", "--rate=2000", "--patience=1"]
    return [sys.executable, "-m", "convsvc", args[0], *quick, where, *args[1:]]


def run_here(*args, status=0):
    """Run a command in this process, which is quicker, and return its output and its errors."""
    out, err = io.StringIO(), io.StringIO()
    with (
        mock.patch.object(sys, "argv", ["convsvc", *map(str, args)]),
        contextlib.redirect_stdout(out),
        contextlib.redirect_stderr(err),
        pytest.raises(SystemExit) as stop,
    ):
        app.main()
    assert stop.value.code == status, out.getvalue() + err.getvalue()
    return out.getvalue(), err.getvalue()


class Gadgets:
    """One such CRD in the sandbox, and its objects."""

    def __init__(self, sandbox, api, kind, group=GROUP):
        self.sandbox, self.api, self.kind, self.group = sandbox, api, kind, group
        self.plural = f"{kind.lower()}s"
        self.name = f"{self.plural}.{group}"
        self.crd_path = f"/apis/apiextensions.k8s.io/v1/customresourcedefinitions/{self.name}"

    def definition(self, service=None, storage="v1"):
        versions = [
            {
                "name": name,
                "served": True,
                "storage": name == storage,
                "subresources": {"status": {}},
                "schema": {"openAPIV3Schema": copy.deepcopy(schema)},
            }
            for name, schema in (("v1", V1), ("v2", V2))
        ]
        names = {"kind": self.kind, "plural": self.plural}
        crd = {
            "apiVersion": "apiextensions.k8s.io/v1",
            "kind": "CustomResourceDefinition",
            "metadata": {"name": self.name},
            "spec": {"group": GROUP, "names": names, "scope": "Namespaced", "versions": versions},
        }
        return with_webhook(crd, service.url, service.ca_pem) if service else crd

    def wire(self, service):
        """Point the CRD at `service`, and wait until the API server calls it."""
        conversion = self.definition(service)["spec"]["conversion"]
        self.edit_crd(lambda spec: spec.update(conversion=conversion))
        probe = self.body("v2", "probe", spec={"imageRef": "pruned while the strategy is None"})

        def called():
            answer = self.api.post(f"{self.path('v2')}?dryRun=All", json=probe)
            return answer.status_code == 500 or answer.json().get("spec")

        eventually(called)

    def crd(self):
        return self.api.get(self.crd_path).json()

    def edit_crd(self, change):
        def written():
            crd = self.crd()
            change(crd["spec"])
            answer = self.api.put(self.crd_path, json=crd)
            # The API server's own controllers write the status of a CRD that has just changed.
            return answer.status_code != 409 and answer.raise_for_status()

        eventually(written)

    def store_as(self, version):
        self.edit_crd(
            lambda spec: [v.update(storage=v["name"] == version) for v in spec["versions"]]
        )

    def remove_v1(self):
        """Take v1 out of the CRD, and wait until the API server no longer knows it."""
        marker = fields(marker=TEXT)

        def change(spec):
            spec["versions"] = [v for v in spec["versions"] if v["name"] != "v1"]
            spec["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["later"] = marker

        self.edit_crd(change)
        probe = self.body("v2", "probe", later={"marker": "x"})
        eventually(
            lambda: "later" in self.api.post(f"{self.path('v2')}?dryRun=All", json=probe).json()
        )

    def path(self, version, name="", namespace="default"):
        return f"/apis/{self.group}/{version}/namespaces/{namespace}/{self.plural}/{name}".rstrip(
            "/"
        )

    def body(self, version, name, **content):
        metadata = {"name": name, **content.pop("metadata", {})}
        return {
            "apiVersion": f"{self.group}/{version}",
            "kind": self.kind,
            "metadata": metadata,
            **content,
        }

    def apply(self, version, name, manager, *, namespace="default", dry_run=False, **content):
        """Apply server-side, through /status if that is the content. Returns the response."""
        path = self.path(version, name, namespace) + ("/status" if "status" in content else "")
        return self.api.patch(
            path,
            params={"fieldManager": manager} | ({"dryRun": "All"} if dry_run else {}),
            headers={"Content-Type": "application/apply-patch+yaml"},
            content=json.dumps(self.body(version, name, **content)),
        )

    def patch(self, version, name, manager, **content):
        return self.api.patch(
            self.path(version, name),
            params={"fieldManager": manager},
            headers={"Content-Type": "application/merge-patch+json"},
            content=json.dumps(content),
        )

    def get(self, version, name="", namespace="default"):
        return self.api.get(self.path(version, name, namespace)).raise_for_status().json()

    def run(self, command, *args, status=0):
        """Run `convsvc COMMAND` on this CRD, and return its JSON report."""
        line = convsvc(self.sandbox, command, self.plural, "-o", "json", *args)[3:]
        out, err = run_here(*line, status=status)
        return json.loads(out) if out else err

    def cure(self, command):
        """Run a kubectl command that a report gives."""
        program, *arguments = shlex.split(command)
        assert program == "kubectl"
        self.sandbox.kubectl(*arguments)

    def delete(self):
        """Without a webhook, deletion cannot hang."""
        if self.api.get(self.crd_path).is_success:
            self.edit_crd(lambda spec: spec.update(conversion={"strategy": "None"}))
            self.api.delete(self.crd_path)


def client(sandbox):
    """An HTTP client with the administrator's rights, since kubectl is too slow for thousands."""
    config = json.loads(sandbox.kubeconfig.read_text())
    ca = base64.b64decode(config["clusters"][0]["cluster"]["certificate-authority-data"]).decode()
    return httpx2.Client(
        base_url=sandbox.url,
        headers={"Authorization": f"Bearer {config['users'][0]['user']['token']}"},
        verify=ssl.create_default_context(cadata=ca),
        timeout=60,
        trust_env=False,
    )
