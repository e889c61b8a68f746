"""A cluster with one CRD for each finding of `convsvc doctor`."""

import contextlib
import json
from datetime import UTC, datetime, timedelta

from convsvc.tls.issue import new_ca
from tests.support.broken_webhooks import (
    GROUP,
    SIZED,
    YEAR,
    address_of,
    client_config,
    crd,
    resource,
    service,
    silent_port,
    thing,
    webhook,
)

SILENT = ("firewalled", "isolated", "open-port", "meshed", "fargate", "host")
# No example object passes this schema's rule.
UNGUESSABLE = {
    "type": "object",
    "required": ["code"],
    "properties": {"code": {"type": "string"}},
    "x-kubernetes-validations": [{"rule": "self.code == 'open sesame'"}],
}
PATTERNED = {
    "type": "object",
    "required": ["code"],
    "properties": {"code": {"type": "string", "pattern": "^x{3}-[0-9]{9}$"}},
}


@contextlib.contextmanager
def healthy(box, ca, folder):
    """Install a working webhook in the namespace `well`, and CRDs with nothing wrong."""
    well = client_config("well", ca.cert_pem)
    box.apply(*service("well"))
    with webhook(address_of(box, "well"), ca, ["hook.well.svc"], folder):
        box.apply(
            crd("fine", well),
            crd("fine-empty", well),
            crd("single", specs=[SIZED]),
            crd("alike", specs=[SIZED, {**SIZED, "description": "Only the words differ."}]),
            crd("retired", well, served=["v1"]),
            *(thing("fine", name) for name in "abc"),
            thing("single"),
            admission(
                "Validating", "working", hook("a", "well", ca.cert_pem, plural="serviceaccounts")
            ),
        )
        yield


@contextlib.contextmanager
def broken(box, ca):
    """Install every fault, beside what `healthy` has installed."""

    def to(namespace, pem=ca.cert_pem, **where):
        return client_config(namespace, pem, **where)

    def ca_ending_in(days):
        start = datetime.now(UTC) + timedelta(days=days) - timedelta(seconds=YEAR)
        return new_ca("old", YEAR, start).cert_pem

    box.apply(
        *service("closed"),
        *service("unready", ready=False),
        *service("firewalled"),
        *service("isolated", target="https"),
        *(each for name in SILENT[2:] for each in service(name, target=10250)),
        *_pods_and_policies(),
        *_olm(ca),
    )
    with contextlib.ExitStack() as stack:
        for name in SILENT:
            stack.enter_context(silent_port(address_of(box, name)))
        with_objects = {
            **{name: to(name) for name in SILENT},
            "refused": to("closed"),
            "untrusted": to("well", new_ca("stranger", YEAR).cert_pem),
            "slow": to("well", path="/slow"),
            "failing": to("well", path="/refuse"),
            "poisoned": to("well"),
            "no-service": to("nowhere"),
            "no-port": to("well", port=8443),
            "no-endpoint": to("unready"),
            "empty-bundle": to("well", b""),
            "expired": to("well", ca_ending_in(-1)),
            "expiring": to("closed", ca_ending_in(3.5)),
            "moved": to("well"),
            "moved-dead": to("closed"),
            "scoped": to("operator"),
        }
        # As a person would: a caBundle that a program owns gets other advice.
        created = (json.dumps(crd(name, config)) for name, config in with_objects.items())
        box.kubectl("create", "-f", "-", input="\n".join(created))
        box.apply(
            crd("silent-empty", to("firewalled")),
            crd("wrong-path", to("well", path="/missing")),
            crd("untestable", to("closed"), specs=[UNGUESSABLE] * 2),
            crd("patterned", to("closed"), specs=[PATTERNED] * 2),
            crd("picky", to("well", path="/refuse")),
            crd("differing", specs=[SIZED, {"type": "object"}]),
            crd("dropped"),
            *(thing(name) for name in with_objects),
            *(thing("poisoned", name) for name in ("b", "hang", "poison-1", "poison-2", "z")),
            thing("dropped", version="v2"),
            admission("Mutating", "a-harmless", hook("a", "nowhere", b"", "Ignore")),
            admission(
                "Validating",
                "b-blocking",
                hook("a", "nowhere", b""),
                hook("b", "closed", ca.cert_pem),
            ),
        )
        box.apply(
            crd("moved", to("well"), storage="v2"),
            crd("moved-dead", to("closed"), storage="v2"),
            crd("dropped", specs=[SIZED]),
        )
        # The API server takes this only at creation, and then never establishes the CRD.
        box.kubectl("create", "-f", "-", input=json.dumps(crd("placeholder", to("well", b"\n"))))
        yield


def hook(name, namespace, ca_pem, policy="Fail", plural=None, path="/", **more):
    """A webhook for the creation of a core resource, or else of one that does not exist."""
    rule = {
        "apiGroups": ["" if plural else "elsewhere.example.com"],
        "apiVersions": ["*"],
        "operations": ["CREATE"],
        "resources": [plural or "others"],
    }
    return {
        "name": f"{name}.example.com",
        "clientConfig": client_config(namespace, ca_pem, path=path),
        "failurePolicy": policy,
        "sideEffects": "None",
        "admissionReviewVersions": ["v1"],
        "rules": [rule],
        **more,
    }


def admission(kind, name, *webhooks, **metadata):
    api, kind = "admissionregistration.k8s.io/v1", f"{kind}WebhookConfiguration"
    return resource(api, kind, None, name, metadata, webhooks=list(webhooks))


def _pods_and_policies():
    def pod(namespace, *sidecars, labels=(), **spec):
        main = {"name": "hook", "image": "hook"}
        main["ports"] = [{"name": "https", "containerPort": 10250}]
        spec["containers"] = [main, *({"name": name, "image": name} for name in sidecars)]
        metadata = {"labels": {"app": "hook", **dict(labels)}}
        return resource("v1", "Pod", namespace, "hook", metadata, spec=spec)

    def policy(namespace, *ingress):
        spec = {"podSelector": {}, "policyTypes": ["Ingress"], "ingress": list(ingress)}
        return resource("networking.k8s.io/v1", "NetworkPolicy", namespace, "fence", spec=spec)

    return [
        pod("isolated"),
        policy("isolated", {"from": [{"namespaceSelector": {}}]}),
        pod("open-port"),
        policy("open-port", {"ports": [{"port": "https"}]}),
        pod("meshed", "istio-proxy"),
        pod("fargate", labels={"eks.amazonaws.com/fargate-profile": "default"}),
        pod("host", hostNetwork=True),
    ]


def _olm(ca):
    """What OLM leaves in a cluster for an operator that is installed for one namespace."""

    def api(kind, version):
        document = crd(
            "any", specs=[{"type": "object", "x-kubernetes-preserve-unknown-fields": True}]
        )
        document["metadata"]["name"] = f"{kind.lower()}s.operators.coreos.com"
        document["spec"]["group"] = "operators.coreos.com"
        document["spec"]["names"] = {"plural": f"{kind.lower()}s", "kind": kind}
        document["spec"]["versions"][0]["name"] = version
        return document

    csv = {
        "installModes": [{"type": "AllNamespaces", "supported": True}],
        "webhookdefinitions": [
            {"type": "ConversionWebhook", "conversionCRDs": [f"scoped.{GROUP}"]}
        ],
    }
    selector = {"matchLabels": {"olm.operatorgroup.uid/1234": ""}}
    return [
        *service("operator"),
        api("OperatorGroup", "v1"),
        api("ClusterServiceVersion", "v1alpha1"),
        resource(
            "operators.coreos.com/v1",
            "OperatorGroup",
            "operator",
            "mine",
            spec={"targetNamespaces": ["team-a"]},
        ),
        resource(
            "operators.coreos.com/v1alpha1", "ClusterServiceVersion", "operator", "op.v1", spec=csv
        ),
        admission(
            "Validating",
            "c-scoped",
            hook("a", "operator", ca.cert_pem, namespaceSelector=selector),
            labels={"olm.owner": "op.v1", "olm.owner.namespace": "operator"},
        ),
        # An operator for all namespaces, whose webhook has a selector of its own.
        resource("operators.coreos.com/v1", "OperatorGroup", "closed", "all", spec={}),
        admission(
            "Validating",
            "d-global",
            hook("a", "closed", ca.cert_pem, namespaceSelector=selector),
            labels={"olm.owner": "op.v1", "olm.owner.namespace": "closed"},
        ),
    ]
