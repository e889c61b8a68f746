"""A real Prometheus watches two services and the API server, while things go wrong."""

import contextlib
import json
import secrets
import socket
from datetime import timedelta

import pytest

from convsvc import Converter, Version, removed
from convsvc.cluster.canary import canary_name
from convsvc.kube.crd import ServiceRef, webhook_conversion
from convsvc.kube.guard import configurations
from convsvc.sandbox.cluster import with_webhook
from convsvc.sandbox.service import LocalService
from convsvc.tls.issue import new_ca, new_leaf
from tests.support import calls, otlp
from tests.support.monitoring import (
    api_server_job,
    dashboard_queries,
    documented_metrics,
    exposed_metrics,
    prometheus,
)
from tests.support.platforms import SERVICE_ADDRESSES, needs_linux
from tests.support.polling import eventually
from tests.support.rbac import least_rules

NAME = "monitoring"
CRD_NAME = f"sprockets.{calls.GROUP}"
# Queries that need another fault or more time. test_on_call.py sees each of them find something.
ELSEWHERE = {
    "Alerts: {{alertname}} {{crd}}{{kind}}",
    "Alerts: {{alertname}} {{crd}}{{kind}} (pending)",
    "Failing CRDs: {{namespace}}, all: no ready replica",
    "Failing CRDs: {{crd}}: its caBundle is wrong",
    "Wiring: {{crd}}: its caBundle is wrong",
    "Certificates and permissions: {{namespace}}: certificate refused",
    "Upstream failures by cause: {{kind}}.{{group}}: {{cause}}",
    "marks: Converter changed",
}
SCHEMA = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
CRD = {
    "apiVersion": "apiextensions.k8s.io/v1",
    "kind": "CustomResourceDefinition",
    "metadata": {"name": CRD_NAME},
    "spec": {
        "group": calls.GROUP,
        "scope": "Cluster",
        "names": {"kind": "Sprocket", "plural": "sprockets"},
        "versions": [
            {"name": name, "served": True, "storage": name == "v2", "schema": SCHEMA}
            for name in ("v1", "v2")
        ],
    },
}


def another_crd(kind, conversion=None):
    names = {"kind": kind, "plural": f"{kind.lower()}s"}
    spec = CRD["spec"] | {"names": names, "conversion": conversion or {"strategy": "None"}}
    return CRD | {"metadata": {"name": f"{names['plural']}.{calls.GROUP}"}, "spec": spec}


@pytest.fixture
def converting(sandbox, tmp_path):
    """A service that the API server calls for Sprockets."""
    (tmp_path / "misbehaving.py").write_text(calls.MISBEHAVING.read_text())
    quarantine = f"--quarantine={calls.V2}/Gizmo"
    with LocalService("--converters", tmp_path, "--timeout=3", quarantine) as service:
        sandbox.apply(with_webhook(CRD, service.url, service.ca_pem))
        yield service
        sandbox.kubectl("delete", "crd", CRD_NAME)


@pytest.fixture
def neglected(sandbox, tmp_path_factory, monkeypatch):
    """A service behind a closed port, with an old certificate and no right to write Events."""
    needs_linux(SERVICE_ADDRESSES)
    certificates = tmp_path_factory.mktemp("certificates")
    ca = new_ca(NAME, timedelta(days=365).total_seconds())
    with monkeypatch.context() as patch:
        patch.setattr("convsvc.tls.issue.CLOCK_SKEW", timedelta(days=29))
        new_leaf(ca, [f"{NAME}.{NAME}.svc"], timedelta(days=1).total_seconds()).write(certificates)
    (certificates / "ca.crt").write_bytes(ca.cert_pem)
    with socket.socket() as closed:
        closed.bind((sandbox.add_service(NAME, NAME, 9443), 9443))
        ref = ServiceRef(NAME, NAME, 9443)
        crds = another_crd("Cog"), another_crd("Gear", webhook_conversion(ref, ca.cert_pem))
        names = [CRD_NAME, *(crd["metadata"]["name"] for crd in crds)]
        cluster_rules, namespace_rules = least_rules(ref, names, create=True)
        rules = [r for r in cluster_rules + namespace_rules if r["resources"] != ["events"]]
        rules.remove(cluster_rules[-1])  # It may not install the guard either.
        role = {"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole"}
        sandbox.apply(*crds, {**role, "metadata": {"name": NAME}, "rules": rules})
        binding = (f"--clusterrole={NAME}", f"--serviceaccount={NAME}:{NAME}")
        sandbox.kubectl("create", "clusterrolebinding", NAME, *binding)
        with LocalService(
            "--bundled",
            f"--cert-dir={certificates}",
            f"--service={ref}",
            *(f"--wire={name}" for name in (*names, "unreadables.example.com")),
            "--canary-period=1",
            f"--kubeconfig={sandbox.kubeconfig_for(NAME, NAME)}",
        ) as service:
            yield service
    made = (f"clusterrole/{NAME}", f"clusterrolebinding/{NAME}", f"crd/{canary_name(ref)}")
    sandbox.kubectl("delete", "--ignore-not-found", *made, *(f"crd/{name}" for name in names[1:]))


def scrape_configs(sandbox, **services):
    ours = [
        {
            "targets": [service.ops_url.removeprefix("http://")],
            "labels": {"namespace": namespace, "pod": f"{namespace}-0"},
        }
        for namespace, service in services.items()
    ]
    return [{"job_name": "convsvc", "static_configs": ours}, api_server_job(sandbox, "3s")]


def create_sprocket(sandbox, do):
    obj = calls.thing(do, kind="Sprocket")
    del obj["metadata"]["namespace"]
    path = f"/apis/{calls.V1}/sprockets?dryRun=All"
    return sandbox.kubectl("create", "--raw", path, "-f", "-", input=json.dumps(obj), check=False)


@pytest.fixture
def write_to_the_guard(sandbox, converting, neglected):
    """Return a function that has one write refused, one fail, and one pass the guard unseen."""
    guard = configurations(NAME, [f"cogs.{calls.GROUP}"], ServiceRef(NAME, NAME, 9443), b"")
    sandbox.apply(*guard)
    kind = {"group": calls.GROUP, "version": "v1", "kind": "Sprocket"}
    cog = {"apiVersion": calls.V2, "kind": "Cog", "metadata": {"name": "a"}}

    def write():
        for obj in (calls.thing("refuse", kind="Sprocket"), "no object"):
            request = {"uid": "1", "kind": kind, "object": obj}
            review = {"apiVersion": "admission.k8s.io/v1", "request": request}
            calls.post(converting, json.dumps(review).encode(), path="/validate")
        path = f"/apis/{calls.V2}/cogs?dryRun=All"
        sandbox.kubectl("create", "--raw", path, "-f", "-", input=json.dumps(cog))

    yield write
    sandbox.kubectl("delete", *(f"{each['kind']}/{NAME}" for each in guard))


def cause_faults(service, folder):
    (folder / "broken.py").write_text("def (")
    incompressible = secrets.token_urlsafe(170_000)
    calls.converted(service, calls.thing("refuse", kind="Gizmo", padding=incompressible))
    damaged = calls.thing()
    damaged["metadata"]["annotations"] = {"convsvc/stash": "damaged"}
    calls.converted(service, damaged)
    # An earlier converter kept `size` in the stash, and the present one moves it.
    earlier = Converter(f"{calls.GROUP}/Gadget", Version("v1"), Version("v2", removed("spec.size")))
    calls.converted(service, earlier.convert(calls.thing(kind="Gadget"), "v2"), calls.V1)
    stuck = [calls.thing("sleep") for _ in range(16)]
    with calls.at_once(lambda obj: calls.refused(service, obj), stuck) as answers:
        assert all(answer.result() for answer in answers)


def test_faults_show_on_the_dashboard_and_raise_their_alerts(
    sandbox, converting, neglected, write_to_the_guard, tmp_path
):
    with prometheus(scrape_configs(sandbox, converting=converting, neglected=neglected)) as watcher:
        query = watcher.query

        def alerts(namespace):
            found = query(f'ALERTS{{namespace="{namespace}"}}')
            return {(each["metric"]["alertname"], each["metric"].get("kind")) for each in found}

        def healthy():
            assert create_sprocket(sandbox, "nothing").returncode == 0
            assert query('rate(convsvc_reviews_total{kind="Sprocket", result="success"}[1m]) > 0')
            # A busy machine is truly slow.
            return alerts("converting") <= {("ConvsvcSlow", "Sprocket")}

        def calls_are_lost():
            assert "x509" in create_sprocket(sandbox, "nothing").stderr
            return ("ConvsvcUnreachable", None) in alerts("converting")

        def the_guard_fails():
            write_to_the_guard()
            return ("ConvsvcGuardFailing", None) in alerts("converting")

        eventually(healthy, interval=0.5)
        # First, because a page suppresses this warning.
        eventually(the_guard_fails, interval=1)
        # This service has no canary, so only the API server's count can show a wrong caBundle.
        sandbox.apply(with_webhook(CRD, converting.url, neglected.ca_pem))
        eventually(calls_are_lost, interval=0.5)
        sandbox.apply(with_webhook(CRD, converting.url, converting.ca_pem))
        cause_faults(converting, tmp_path)

        def all_is_shown():
            # The API server's series for failures appears with the first, so a rate needs more.
            assert "the job is not allowed" in create_sprocket(sandbox, "refuse").stderr
            write_to_the_guard()
            # A single failure raises nothing.
            calls.refused(converting, calls.thing("segfault", kind="Gadget"))
            calls.refused(converting, calls.thing("sleep"))
            queries = dashboard_queries(
                namespace=".*", kind=".*", __rate_interval="5m", __range="1h"
            )
            empty = {title for title, text in queries.items() if not query(text)}
            assert {title for title in empty if not title.endswith(": {{namespace}}")} <= ELSEWHERE
            assert {alert for alert in alerts("converting") if alert[0] != "ConvsvcSlow"} == {
                ("ConvsvcFailing", "Gadget"),
                ("ConvsvcTimingOut", "Widget"),
                ("ConvsvcConverterNotLoaded", None),
                ("ConvsvcObjectsQuarantined", "Gizmo"),
                ("ConvsvcStashNearLimit", "Gizmo"),
                ("ConvsvcStashDropped", "Widget"),
                ("ConvsvcStashStranded", "Gadget"),
                ("ConvsvcGuardRefusing", "Sprocket"),
            }
            # These two were pending until a page suppressed them.
            assert query('count_over_time(ALERTS{alertname="ConvsvcSlow", kind="Widget"}[1h])')
            assert query('count_over_time(ALERTS{alertname="ConvsvcWiringDrifted"}[1h])')
            assert alerts("neglected") == {
                ("ConvsvcUnreachable", None),
                ("ConvsvcCertificateExpiring", None),
                ("ConvsvcConverterNotLoaded", None),
                ("ConvsvcUnconverted", None),
                ("ConvsvcGuardMissing", None),
                ("ConvsvcSchemaNotFollowed", None),
                ("ConvsvcPermissionDenied", None),
            }
            return True

        eventually(all_is_shown, timeout=90, interval=1)
        for name, (_, labels) in exposed_metrics(neglected).items():
            assert labels in (None, documented_metrics()[name][1]), name

        neglected.process.kill()
        eventually(lambda: ("ConvsvcDown", None) in alerts("neglected"))


def test_a_served_review_reaches_the_collector_before_the_service_exits():
    trace = "0af7651916cd43dd8448eb211c80319c"
    with contextlib.ExitStack() as stack:
        collector = stack.enter_context(otlp.collector())
        env = {"OTEL_EXPORTER_OTLP_ENDPOINT": collector.url, "no_proxy": "127.0.0.1"}
        service = stack.enter_context(
            LocalService("--converters", calls.MISBEHAVING, "--drain-delay=0", env=env)
        )
        body = calls.body_for(calls.thing("refuse", name="a"))
        calls.post(service, body, headers={"Traceparent": f"00-{trace}-b7ad6b7169203331-01"})
        service.process.terminate()
        assert service.process.wait(60) == 0
        (span,) = eventually(lambda: collector.spans)

    assert span.trace_id.hex() == trace
    assert otlp.attributes(span)["convsvc.kind"] == "Widget"
    assert span.status.message.startswith("Widget prod/a, v1 -> v2: spec.job: the job is not")
