import contextlib
import json
import subprocess
import sys
from pathlib import Path

import pytest

from convsvc.cluster import annotations, canary
from convsvc.cluster.causes import Cause
from convsvc.cluster.controller.state import GuardState, WiringState
from convsvc.cluster.wiring.guard import guard_name
from convsvc.errors import ConvsvcError
from convsvc.kube import review
from convsvc.kube.crd import Crd, ServiceRef
from convsvc.server import background
from convsvc.server.scheduler.call import ReviewCall
from convsvc.server.settings import Settings
from convsvc.tls.issue import new_ca, new_leaf
from tests.support.front import background_tasks
from tests.support.polling import eventually_async
from tests.support.rbac import documented_rules, least_rules

WIRING_PAGE = Path(__file__).parents[2] / "docs" / "wiring.md"
CANARY_V1 = "a.b.convsvc.internal/v1"


@pytest.fixture(autouse=True)
def default_folder(tmp_path, monkeypatch):
    monkeypatch.setattr(background, "DEFAULT_FOLDERS", [tmp_path])


@contextlib.asynccontextmanager
async def running(*, in_cluster=False, **flags):
    async with background_tasks(Settings.read(flags, {})) as tasks:
        tasks.start(in_cluster=in_cluster)
        yield tasks


async def test_outside_a_cluster_it_makes_a_certificate_and_tidies_up():
    async with running() as tasks:
        assert tasks.certificate.unready() is None
        assert tasks.temporary_ca.read_text().startswith("-----BEGIN CERTIFICATE")
    assert not tasks.temporary_ca.parent.exists()


async def test_outside_a_cluster_an_empty_cert_dir_is_an_error(tmp_path):
    with pytest.raises(ConvsvcError, match="no certificate"):
        await running(cert_dir=tmp_path).__aenter__()


async def test_in_a_cluster_it_waits_for_files_and_needs_no_credentials(tmp_path):
    async with running(in_cluster=True, service="a/b", kubeconfig=tmp_path / "none") as tasks:
        assert str(tmp_path) in tasks.certificate.unready()
        new_leaf(new_ca("test", 3600), ["b.a.svc"], 3600).write(tmp_path)
        await eventually_async(lambda: tasks.certificate.unready() is None)
        await eventually_async(lambda: tasks.controller.reachable is False)
        assert tasks.temporary_ca is None


def answer_canary(objects):
    tasks = background_tasks(Settings(), lambda: {"example.com/Widget": ["v1", "v2"]})
    body = review.request("7", objects, CANARY_V1)
    return tasks.answer_canary(ReviewCall(review.read_head(body), [body], len(body), 0, 2, 2))


def test_a_canary_is_answered_with_the_proof_and_the_ready_kinds():
    response = json.loads(answer_canary([{"kind": canary.KIND, "nonce": "n"}]))["response"]
    [converted] = response["convertedObjects"]
    assert (response["uid"], converted["proof"]) == ("7", canary.proof("n"))
    assert converted["there"]["kinds"] == {"example.com/Widget": ["v1", "v2"]}


@pytest.mark.parametrize("objects", [[], [1], [{"kind": "Other"}], [{"kind": canary.KIND}] * 2])
def test_anything_else_is_left_to_the_front(objects):
    assert answer_canary(objects) is None


def test_the_cluster_client_is_not_imported_until_it_is_needed():
    code = "import sys, convsvc.server.service; sys.exit('httpx2' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_the_documented_role_is_the_one_that_the_tests_grant():
    service, crd = ServiceRef("convsvc", "hook"), "widgets.example.com"
    names = {
        "CANARY": canary.canary_name(service),
        "CRD": crd,
        "GUARD": guard_name(service),
        "SECRET": "certs",
        "SERVICE": "hook",
    }
    in_cluster, in_namespace = least_rules(service, [crd], "certs", create=True)
    documented = documented_rules("serve", **names)
    granted = [
        r | {"resources": [one]} for r in in_cluster + in_namespace for one in r["resources"]
    ]
    assert sorted(documented, key=str) == sorted(granted, key=str)


def test_every_cause_and_state_is_documented():
    page = WIRING_PAGE.read_text()
    assert [name for name in (*Cause, *WiringState, *GuardState) if f"`{name}`" not in page] == []


def test_format_1_of_the_records_is_still_read():
    notes = {
        "convsvc/replaced-conversion": '{"v":1,"conversion":{"webhook":{}},"annotations":{}}',
        "convsvc/unwired": '{"v":1,"served":["v1","v2"],"storage":"v1"}',
    }
    crd = Crd.parse(canary.canary_crd("a.b") | {"metadata": {"name": "c", "annotations": notes}})
    records = annotations.Replaced.read(crd), annotations.Unwired.read(crd)
    assert records[0].as_annotation() | records[1].as_annotation() == notes
