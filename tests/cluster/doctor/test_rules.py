"""The finer points of single findings, which need no cluster."""

import re
import textwrap
from datetime import UTC, datetime, timedelta
from pathlib import Path
from types import SimpleNamespace

import pytest

from convsvc.cluster.doctor.checks import bundle, suspects, versions
from convsvc.cluster.doctor.observe.route import NetworkRoute
from convsvc.cluster.doctor.observe.state import CrdState
from convsvc.kube.crd import Crd, ServiceRef
from convsvc.kube.examples import smallest_bodies
from convsvc.kube.schema import Schema
from convsvc.tls.issue import new_ca
from tests.support.broken_webhooks import client_config, crd

TEXT, NUMBER = {"type": "string"}, {"type": "integer"}
ANYTHING = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}


def fields(**properties):
    return {"type": "object", "properties": properties}


def state_of(*arguments, **keywords):
    async def nothing(*_):
        return []

    empty_cluster = SimpleNamespace(
        **dict.fromkeys(["items", "find", "crds", "replies_of"], nothing)
    )
    return CrdState(Crd.parse(crd("any", *arguments, **keywords)), empty_cluster)


def route(*pods, **more):
    return NetworkRoute(ServiceRef("ns", "hook"), 9443, {"app": "hook"}, list(pods), **more)


@pytest.mark.parametrize(
    ("old", "new", "evidence"),
    [
        pytest.param(fields(a=TEXT), fields(a={**TEXT, "maxLength": 3}), None, id="validation"),
        pytest.param(fields(a=TEXT), {**fields(), **ANYTHING}, "spec (takes any key", id="opened"),
        pytest.param({**fields(a=TEXT), **ANYTHING}, ANYTHING, None, id="kept as unknown"),
        pytest.param(fields(), fields(a=TEXT), "spec.a (not in v1)", id="added"),
        pytest.param(fields(a=TEXT), fields(a=NUMBER), "(string in v1, integer in v2)", id="type"),
        pytest.param(NUMBER, {"type": "number"}, "(number in v2, integer in v1)", id="widened"),
        pytest.param(
            {"x-kubernetes-int-or-string": True}, TEXT, "(int-or-string in v1", id="narrowed"
        ),
        pytest.param(
            {"type": "array", "items": fields(a=TEXT)},
            {"type": "array", "items": fields()},
            "spec[].a (not in v2)",
            id="in a list",
        ),
    ],
)
async def test_only_differences_that_lose_data_count(old, new, evidence):
    findings = await versions.check(state_of(specs=[old, new]))
    assert [evidence in each.evidence for each in findings] == ([True] if evidence else [])


@pytest.mark.parametrize(
    ("authorities", "expected"),
    [
        pytest.param([(3650, 60)], [], id="two months left"),
        pytest.param([(3650, 20)], ["ca-bundle-expiring"], id="twenty days left"),
        pytest.param([(1, 0.4)], [], id="short-lived and renewed on time"),
        pytest.param([(1, 0.1)], ["ca-bundle-expiring"], id="short-lived and overdue"),
        pytest.param([(365, -1), (365, 300)], [], id="an old CA beside its successor"),
    ],
)
async def test_when_a_bundle_expires_soon(authorities, expected):
    now = datetime.now(UTC)
    pem = b"".join(
        new_ca("ca", life * 86400, now + timedelta(days=left - life)).cert_pem
        for life, left in authorities
    )
    findings = await bundle.check(state_of(client_config("ns", pem)))
    assert [each.id for each in findings] == expected


async def test_a_url_may_rely_on_public_authorities():
    assert await bundle.check(state_of({"url": "https://example.com"})) == []


@pytest.mark.parametrize(
    ("spec", "blocks"),
    [
        pytest.param({}, True, id="deny all"),
        pytest.param({"policyTypes": ["Egress"]}, False, id="egress only"),
        pytest.param({"podSelector": {"matchLabels": {"app": "web"}}}, False, id="other pods"),
        pytest.param(
            {"podSelector": {"matchExpressions": [{"key": "app", "operator": "Exists"}]}},
            True,
            id="by expression",
        ),
        pytest.param({"ingress": [{}]}, False, id="allow all"),
        pytest.param({"ingress": [{"ports": [{"port": 443}]}]}, True, id="another port"),
        pytest.param({"ingress": [{"ports": [{"port": 1, "endPort": 9999}]}]}, False, id="range"),
        pytest.param({"ingress": [{"ports": [{"protocol": "UDP"}]}]}, True, id="UDP"),
        pytest.param(
            {"ingress": [{"from": [{"ipBlock": {"cidr": "0.0.0.0/0"}}]}]}, False, id="any"
        ),
        pytest.param(
            {"ingress": [{"from": [{"ipBlock": {"cidr": "10.0.0.0/8"}}]}]}, True, id="some"
        ),
    ],
)
def test_which_network_policies_may_block(spec, blocks):
    policy = {"metadata": {"name": "fence"}, "spec": {"policyTypes": ["Ingress"], **spec}}
    assert (suspects.network_policy(route(policies=[policy])) is not None) == blocks


@pytest.mark.parametrize(
    ("sidecar", "annotations", "patch"),
    [
        ("istio-proxy", {"traffic.sidecar.istio.io/excludeInboundPorts": "80,9443"}, None),
        ("istio-proxy", {"traffic.sidecar.istio.io/excludeInboundPorts": "80"}, '"80,9443"'),
        ("linkerd-proxy", {}, '"config.linkerd.io/skip-inbound-ports":"9443"'),
        ("logger", {"ambient.istio.io/redirection": "enabled"}, 'dataplane-mode":"none"'),
        ("logger", {}, None),
    ],
)
def test_which_meshes_take_the_port(sidecar, annotations, patch):
    owner = {"kind": "ReplicaSet", "name": "my-hook-5d9c7"}
    metadata = {
        "name": "a",
        "namespace": "ns",
        "annotations": annotations,
        "ownerReferences": [owner],
    }
    cause = suspects.mesh(
        route({"metadata": metadata, "spec": {"initContainers": [{"name": sidecar}]}})
    )
    if patch is None:
        assert cause is None
    else:
        assert cause.commands[0].startswith("kubectl patch deployment/my-hook -n ns ")
        assert patch in cause.commands[0]


async def test_the_example_in_contributing_finds_its_fault():
    page, names = (Path(__file__).parents[3] / "CONTRIBUTING.md").read_text(), {}
    exec(textwrap.dedent(re.search(r"Add a finding.*?```python\n(.*?)```", page, re.S)[1]), names)
    assert await names["check"](state_of()) == []
    [finding] = await names["check"](state_of(served=["v2"]))
    assert finding.id == "storage-not-served"


def test_calico_beside_the_vpc_plugin_is_no_overlay():
    vpc_plugin = {"metadata": {"name": "aws-node"}, "status": {"desiredNumberScheduled": 3}}
    daemon_sets = [{"metadata": {"name": "calico-node"}}, vpc_plugin]
    assert suspects.eks_overlay(route(daemon_sets=daemon_sets)) is None


def test_example_objects_grow_to_meet_cel_rules():
    spec = fields(
        mode={**TEXT, "enum": ["fast", "safe"]},
        port={**NUMBER, "minimum": 1024},
        version={**TEXT, "pattern": r"^v\d+$"},
        tier={**TEXT, "default": "gold"},
        now=fields(network=TEXT),
        later=fields(network=TEXT),
    )
    spec["required"] = ["mode", "port", "version", "tier"]
    spec["x-kubernetes-validations"] = [
        {"rule": "has(self.now.network) || has(self.later.network)"}
    ]
    least = {"mode": "fast", "port": 1024, "version": "v1"}
    assert [each["spec"] for each in smallest_bodies(Schema(fields(spec=spec), root=True))] == [
        least,
        {**least, "now": {"network": "a"}},
        {**least, "now": {"network": "a"}, "later": {"network": "a"}},
    ]
