"""The guard's paths in a real service: what a hang, a crash or a failure of its own leads to."""

import base64
import json

import pytest

from convsvc.kube.crd import CRD_HEADER, ServiceRef, webhook_conversion
from convsvc.sandbox.service import LocalService
from convsvc.tls.issue import new_ca
from tests.support.calls import GROUP, MISBEHAVING, V2, admitted, assert_converts, post, thing
from tests.support.installation import silent_port
from tests.support.polling import eventually


@pytest.fixture(scope="module")
def service():
    flags = ("--timeout", "2", "--worker-memory", "200Mi", "--quarantine", f"{V2}/Gadget")
    with LocalService("--converters", MISBEHAVING, *flags) as running:
        yield running


@pytest.mark.parametrize("kind", ["Widget", "Gadget"], ids=["plain", "with quarantine"])
@pytest.mark.parametrize(
    ("do", "cause"),
    [
        ("refuse", "not allowed"),
        ("raise", "KeyError"),
        ("sleep", "timed out"),
        ("segfault", "SIGSEGV"),
    ],
)
def test_a_write_that_each_read_would_fail_on_is_refused(service, kind, do, cause):
    new = thing(do, kind=kind)
    before = service.metric("guard_refusals_total", kind=kind, reason="unconvertible")
    allowed, message = admitted(service, new, thing(kind=kind))
    assert allowed is False
    assert message.startswith(f"{kind} prod/{new['metadata']['name']}, v1 -> v2: spec.job: ")
    assert cause in message
    assert "Fix: " in message
    assert service.metric("guard_refusals_total", kind=kind, reason="unconvertible") == before + 1
    name = f"prod/{new['metadata']['name']}"
    eventually(lambda: name in [event["object"] for event in service.events("write refused")])
    assert new["metadata"]["name"] not in service.get("/converters")[1]
    assert_converts(service)


@pytest.mark.parametrize("do", ["sleep", "segfault"])
def test_a_stored_object_that_stops_a_worker_leaves_the_write_to_the_failure_policy(service, do):
    old, before = thing(do), service.metric("guard_reviews_total", result="failed")
    status, message = admitted(service, {**old, "spec": {**old["spec"], "size": 4}}, old)
    assert (status, message.partition(":")[0]) == (500, "A write of Widget in v1")
    assert service.metric("guard_reviews_total", result="failed") == before + 1
    finalized = {**old, "metadata": {**old["metadata"], "finalizers": []}}
    assert admitted(service, finalized, old) == (True, None)


def test_a_slow_converter_does_not_let_a_hanging_object_through(service):
    old = thing("sleep", seconds=0.35)
    allowed, message = admitted(
        service, {**old, "spec": {**old["spec"], "second": {"do": "sleep"}}}, old
    )
    assert (allowed, "timed out" in message) == (False, True)


def test_a_write_is_not_blamed_if_the_api_server_allows_less_than_the_deadline(service):
    assert admitted(service, thing("sleep"), path="/validate?timeout=1s")[0] == 500


def test_what_the_guard_cannot_judge_is_an_http_error_and_no_verdict(service):
    assert admitted(service, thing()) == (True, None)
    for obj in (thing(kind="Unknown"), {**thing(), "apiVersion": f"{GROUP}/v9"}):
        status, message = admitted(service, obj)
        assert status == 500
        assert "there is no converter" in message
    for path in ("/mutate", "/mutate/crd", "/validate", "/validate/restore"):
        assert post(service, b'{"kind": "ConversionReview"}', path=path)[0] == 400
    assert service.metric("reviews_total", result="unknown_kind") == 0


def test_a_crd_keeps_a_bundle_that_vouches_for_the_service_and_no_other(service):
    def patch(old, new=b"", **more):
        crds = [
            {"spec": {"conversion": webhook_conversion(ServiceRef("a", "b"), bundle), **more}}
            for bundle in (old, new)
        ]
        kind = {"group": "apiextensions.k8s.io", "version": "v1", "kind": CRD_HEADER["kind"]}
        request = {"uid": "1", "kind": kind, "oldObject": crds[0], "object": crds[1]}
        review = {"apiVersion": "admission.k8s.io/v1", "request": request}
        response = json.loads(post(service, json.dumps(review), path="/mutate/crd")[1])["response"]
        assert response["allowed"]
        return json.loads(base64.b64decode(response.get("patch", "")) or "[]")

    ours, other = service.ca_pem, new_ca("other", 3600).cert_pem
    path = "/spec/conversion/webhook/clientConfig/caBundle"
    kept = [{"op": "add", "path": path, "value": base64.b64encode(other + ours).decode()}]
    assert patch(other + ours) == patch(other + ours, versions=["x" * 3 * 2**20]) == kept
    assert patch(other) == patch(b"\n") == patch(ours, other) == []
    assert patch(ours, conversion={"strategy": "None"}) == []


def test_a_replica_whose_api_server_is_down_starts_after_a_wait_and_says_so(tmp_path):
    name = f"widgets.{GROUP}"
    with silent_port() as (host, port):
        cluster = {"name": "c", "cluster": {"server": f"https://{host}:{port}"}}
        context = {"name": "c", "context": {"cluster": "c"}}
        config = {"clusters": [cluster], "contexts": [context], "current-context": "c"}
        (file := tmp_path / "kubeconfig").write_text(json.dumps(config))
        flags = "--service", "a/b", "--wire", name, "--kubeconfig", file
        with LocalService("--converters", MISBEHAVING, *flags, ready=False) as service:
            eventually(lambda: service.events("converters loaded"))
            assert_converts(service)
            eventually(lambda: service.get("/readyz")[0] == 200)
            assert service.metric("schema_state", crd=name, state="unread") == 1
