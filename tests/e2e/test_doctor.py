import json
import socket

import pytest

from convsvc.plugins.files import read_documents
from convsvc.sandbox.cluster import Sandbox, with_webhook
from convsvc.sandbox.service import LocalService
from convsvc.tls.issue import new_ca
from tests.support.broken_webhooks import (
    GROUP,
    YEAR,
    address_of,
    client_config,
    crd,
    run_doctor,
    service,
    silent_port,
)


def test_the_published_subnetwork_behind_a_closed_firewall(corpus):
    (subnetwork,) = read_documents(corpus / "subnetwork" / "crd.yaml")
    (global_address,) = read_documents(corpus / "globaladdress" / "crd.yaml")
    config = client_config("crossplane-system", new_ca("crossplane", YEAR).cert_pem)
    webhook = {"conversionReviewVersions": ["v1"], "clientConfig": config}
    subnetwork["spec"]["conversion"] = {"strategy": "Webhook", "webhook": webhook}
    with Sandbox() as box:
        box.apply(*service("crossplane-system"), subnetwork, global_address)
        with silent_port(address_of(box, "crossplane-system")):
            # With no object to read, doctor must make up one that passes the CRD's CEL rules.
            result = run_doctor(box.kubeconfig, "subnetwork", "globaladdress")

    broken, _, uninvolved = result.stdout.partition("globaladdresses.compute.gcp.upbound.io: ")
    assert "The webhook is silent" in broken
    assert "only ports 443 and 10250" in broken
    assert "gcloud compute firewall-rules create allow-webhook-9443" in broken
    assert uninvolved.startswith("NO WEBHOOK")
    assert result.returncode == 1


def test_a_convsvc_without_the_converter_is_broken_even_with_no_object(sandbox):
    with LocalService("--bundled") as other:
        sandbox.apply(with_webhook(crd("unconverted"), other.url, other.ca_pem))
        result = run_doctor(sandbox.kubeconfig, "unconverted", "--timeout=30", "-o", "json")
        sandbox.kubectl("delete", "crd", f"unconverted.{GROUP}")
    [diagnosis] = json.loads(result.stdout)["crds"]
    assert [finding["id"] for finding in diagnosis["findings"]] == ["failing"]


@pytest.fixture
def closed_port():
    with socket.socket() as holder:
        holder.bind(("127.0.0.1", 0))
        yield holder.getsockname()[1]


@pytest.mark.parametrize(
    ("fault", "arguments", "status", "words"),
    [
        ("no kubeconfig", [], 1, "absent.kubeconfig"),
        ("unreachable", [], 1, "cannot reach the API server at https://127.0.0.1:"),
        ("expired login", [], 1, "log in to the cluster again"),
        ("denied", [], 1, "not allowed to list customresourcedefinitions"),
        ("unknown CRD", ["nonesuch"], 1, "has no CRD 'nonesuch'"),
        ("bad timeout", ["--timeout", "soon"], 2, "--timeout: it is not a time"),
    ],
)
def test_bad_input_is_one_line(sandbox, tmp_path, closed_port, fault, arguments, status, words):
    source = (
        sandbox.kubeconfig_for("default", "nobody") if fault == "denied" else sandbox.kubeconfig
    )
    config = json.loads(source.read_text())
    if fault == "unreachable":
        config["clusters"][0]["cluster"]["server"] = f"https://127.0.0.1:{closed_port}"
    if fault == "expired login":
        config["users"][0]["user"]["token"] = "stale"
    (tmp_path / "kubeconfig").write_text(json.dumps(config))

    name = "absent.kubeconfig" if fault == "no kubeconfig" else "kubeconfig"
    result = run_doctor(tmp_path / name, *arguments)

    (line,) = result.stderr.splitlines()
    assert words in line
    assert (result.returncode, result.stdout) == (status, "")
