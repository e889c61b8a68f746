import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from prometheus_client import CollectorRegistry

from convsvc.cluster import annotations as marks
from convsvc.cluster import canary
from convsvc.cluster.causes import Cause
from convsvc.cluster.controller.state import State
from convsvc.cluster.crds import ServiceRef
from convsvc.cluster.wiring.patch import conversion_patch
from convsvc.errors import ConvsvcError, UsageError
from convsvc.kube import review
from convsvc.sandbox.cluster import with_webhook
from convsvc.sandbox.tools import tool
from convsvc.server import background
from convsvc.server.background import Attachment, AttachSettings
from convsvc.tls.issue import new_ca, new_leaf
from tests.support.polling import eventually_async
from tests.support.rbac import least_rules

WIRING_PAGE = Path(__file__).parents[2] / "docs" / "wiring.md"
CANARY_V1 = "a.b.convsvc.internal/v1"


@pytest.fixture(autouse=True)
def default_folder(tmp_path, monkeypatch):
    monkeypatch.setattr(background, "DEFAULT_FOLDERS", [tmp_path])


def attachment(*, in_cluster=False, **settings):
    return Attachment(
        AttachSettings(**settings),
        CollectorRegistry(),
        in_cluster=in_cluster,
        host=None,
        ready_kinds=lambda: {"example.com/Widget": ("v1", "v2")},
    )


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"service": "convsvc"}, "NS/NAME"),
        ({"service": "a/b:70000"}, "NS/NAME"),
        ({"wire": ("widgets.example.com",)}, "--wire needs --service"),
        ({"cert_secret": "a"}, "--cert-secret needs --service"),
        ({"service": "a/b", "cert_secret": "a/c"}, "name alone"),
        ({"service": "a/b", "cert_secret": "c", "cert_dir": Path("d")}, "give one"),
        ({"service": "a/b", "wire": ("widgets",)}, "full name"),
        ({"canary_period": float("nan")}, "--canary-period"),
        ({"ca_lifetime": 3600}, "--ca-lifetime"),
    ],
)
def test_wrong_settings(settings, words):
    with pytest.raises(UsageError, match=words):
        AttachSettings(**settings)


async def test_outside_a_cluster_it_makes_a_certificate_and_tidies_up():
    async with attachment() as attached:
        assert attached.unready() is None
        assert attached.temporary_ca.read_text().startswith("-----BEGIN CERTIFICATE")
    assert not attached.temporary_ca.parent.exists()


async def test_outside_a_cluster_an_empty_cert_dir_is_an_error(tmp_path):
    with pytest.raises(ConvsvcError, match="no certificate"):
        await attachment(cert_dir=tmp_path).__aenter__()


async def test_in_a_cluster_it_waits_for_files_and_needs_no_credentials(tmp_path):
    settings = {"service": "a/b", "kubeconfig": tmp_path / "none"}
    async with attachment(in_cluster=True, **settings) as attached:
        assert str(tmp_path) in attached.unready()
        new_leaf(new_ca("test", 3600), ["b.a.svc"], 3600).write(tmp_path)
        await eventually_async(lambda: attached.unready() is None)
        await eventually_async(lambda: attached.status()["apiServerReachable"] is False)
        assert attached.temporary_ca is None


def test_a_canary_is_answered_with_the_proof_and_the_ready_kinds():
    body = review.request("7", [{"kind": canary.KIND, "nonce": "n"}], CANARY_V1)
    response = json.loads(attachment().answer_canary(CANARY_V1, body))["response"]
    [converted] = response["convertedObjects"]
    assert (response["uid"], converted["proof"]) == ("7", canary.proof("n"))
    assert converted["there"]["kinds"] == {"example.com/Widget": ["v1", "v2"]}


@pytest.mark.parametrize("objects", [[], [1], [{"kind": "Other"}], [{"kind": canary.KIND}] * 2])
def test_anything_else_is_left_to_the_front(objects):
    assert attachment().answer_canary(CANARY_V1, review.request("7", objects, CANARY_V1)) is None


def test_the_cluster_client_is_not_imported_until_it_is_needed():
    code = "import sys, convsvc.server.background; sys.exit('httpx2' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_the_documented_role_is_the_one_that_the_tests_grant():
    blocks = re.findall(r"```yaml\n(.*?)```", WIRING_PAGE.read_text(), re.DOTALL)
    documents = [each for block in blocks for each in yaml.safe_load_all(block)]
    rules = tuple(each["rules"] for each in documents if "rules" in each)
    service = ServiceRef("convsvc", "convsvc")
    assert rules == least_rules(service, ["widgets.example.com"], "convsvc-certs", create=True)


def test_the_gitops_examples_name_the_field_that_wiring_writes():
    page = WIRING_PAGE.read_text().partition("## GitOps")[2]
    argo, kustomization, release = (
        yaml.safe_load(block)["spec"] for block in re.findall(r"```yaml\n(.*?)```", page, re.S)
    )
    crd = {"metadata": {"resourceVersion": "1"}, "spec": {}}
    written = [f"/spec/{key}" for key in conversion_patch(crd, "https://a", b"")["spec"]]
    assert argo["ignoreDifferences"][0]["jsonPointers"] == written
    assert [each["path"] for each in json.loads(kustomization["patches"][0]["patch"])] == written
    assert release["driftDetection"]["ignore"][0]["paths"] == written


def test_the_flux_patch_takes_the_webhook_out(tmp_path):
    """Flux hands its patches to kustomize."""
    block = re.search(r"```yaml\n(spec:\n  patches:.*?)```", WIRING_PAGE.read_text(), re.S)[1]
    crd = canary.canary_crd("example.com") | {"metadata": {"name": "widgets.example.com"}}
    wired = with_webhook(crd, "https://localhost", "")
    (tmp_path / "crd.yaml").write_text(json.dumps(wired))
    kustomization = {"resources": ["crd.yaml"], **yaml.safe_load(block)["spec"]}
    (tmp_path / "kustomization.yaml").write_text(json.dumps(kustomization))
    assert yaml.safe_load(subprocess.check_output([tool("kubectl"), "kustomize", tmp_path])) == crd


def test_every_cause_and_state_is_documented():
    page = WIRING_PAGE.read_text()
    assert [name for name in (*Cause, *State) if f"`{name}`" not in page] == []


def test_format_1_of_the_records_is_still_read():
    notes = {
        "convsvc/replaced-conversion": '{"v":1,"conversion":{"webhook":{}},"annotations":{}}',
        "convsvc/unwired": '{"v":1,"served":["v1","v2"],"storage":"v1"}',
    }
    crd = {"metadata": {"annotations": notes}}
    records = marks.read_replaced(crd), marks.read_unwired(crd)
    assert list(map(marks.encode, records)) == list(notes.values())
