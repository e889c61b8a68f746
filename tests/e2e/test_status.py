"""`convsvc status` on an installation whose faults need no Prometheus to be seen."""

import json
import re

import pytest

from convsvc.kube.crd import CRDS
from convsvc.tls.issue import new_ca
from tests.support import pottery
from tests.support.pod import can_run_pods
from tests.support.polling import eventually

pytestmark = pytest.mark.skipif(not can_run_pods(), reason="pods need a mount namespace")


@pytest.fixture(scope="module")
def new_site(tmp_path_factory):
    with pottery.cluster(tmp_path_factory.mktemp("status")) as new_site:
        yield new_site


@pytest.fixture(scope="module")
def site(new_site):
    site = new_site("studio")
    assert "found no installation" in site.convsvc("status", code=1)
    assert "no such Service" in site.status(code=1)
    site.install("ports.webhook=9443,service.port=8443")
    return site


def change_files(site, **files):
    data = {name.replace("_", "."): text for name, text in files.items()}
    path = f"/api/v1/namespaces/{site.name}/configmaps/convsvc-converters"
    site.api(path, "PATCH", {"data": data})


def reported(site):
    return [each["reason"] for each in site.report()["problems"]]


def test_an_installation_is_found_and_is_healthy(site):
    output = site.convsvc("status", code=0)
    assert output.startswith("studio/convsvc: healthy\n")
    assert re.search(rf"(?m)^{site.pods()[0].name} +yes +yes +passes ", output)


def test_a_sample_that_fails_is_named_only_to_those_who_may_read_the_log(site):
    metadata = {"namespace": "team-a", "name": "secret-project"}
    kiln = {"apiVersion": f"{site.group}/v1", "kind": "Kiln", "metadata": metadata}
    change_files(site, a_sample_json=json.dumps(kiln | {"spec": {"heat": "warm"}}))
    eventually(lambda: reported(site) == ["ConverterNotLoaded"])
    problems = site.problems()
    assert list(problems) == ["ConverterNotLoaded", "ConvertersOutOfDate"]
    assert "a.sample.json does not convert" in problems["ConverterNotLoaded"]["message"]
    assert "team-a/secret-project, v1 -> v2: spec.heat" in problems["ConverterNotLoaded"]["logged"]
    assert "secret-project" not in site.pods()[0].get("ops", "/converters").text
    assert "secret-project" not in eventually(lambda: site.events().get("ConverterNotLoaded"))
    change_files(site, a_sample_json=None)
    site.status("--wait", code=0)


def test_a_wired_crd_keeps_its_converter_until_it_points_elsewhere(site):
    change_files(site, wheel_py=None)
    eventually(lambda: "ConverterNotLoaded" in reported(site))
    error = site.status("--wait", "--timeout=1", code=1)
    assert f"would break {site.wheels}: it points here, and has no converter" in error
    assert site.read("Wheel").json()["spec"] == {"rpm": 120}

    def point_at(name):
        conversion = {"webhook": {"clientConfig": {"service": {"name": name}}}}
        site.api(f"{CRDS}/{site.wheels}", "PATCH", {"spec": {"conversion": conversion}})

    point_at("other")
    eventually(lambda: len(site.report()["converters"]) == 1)
    point_at("convsvc")
    eventually(lambda: site.report()["wiring"][site.wheels]["state"] == "no_converter")
    assert site.problems()["ConverterNotLoaded"]["subject"] == site.wheels
    change_files(site, wheel_py=pottery.WHEEL.replace("GROUP", site.group))
    site.status("--wait", code=0)


def test_a_rollout_that_cannot_finish(site):
    volume = {"name": "missing", "configMap": {"name": "missing"}}
    add = [{"op": "add", "path": "/spec/template/spec/volumes/-", "value": volume}]
    site.box.kubectl(
        "patch", "-n", site.name, "deploy/convsvc", "--type=json", "-p", json.dumps(add)
    )
    eventually(lambda: len(site.api(f"/api/v1/namespaces/{site.name}/pods")["items"]) == 2)
    problems = site.problems()
    assert "Pending" in problems["ReplicaNotReady"]["message"]
    assert "rollout status deployment/convsvc" in problems["ConvertersOutOfDate"]["fix"]
    site.box.kubectl("rollout", "undo", "-n", site.name, "deploy/convsvc")
    site.status("--wait", code=0)


def test_a_service_that_leads_to_no_pod(site):
    path = f"/api/v1/namespaces/{site.name}/services/convsvc"
    sound = site.api(path)["spec"]
    site.api(path, "PATCH", {"spec": {"selector": {"typo": "x"}}})
    assert "the Service's selector" in site.problems()["NoReadyReplica"]["fix"]
    ports = [port | {"targetPort": "typo"} for port in sound["ports"]]
    site.api(path, "PATCH", {"spec": {"selector": {"typo": None}, "ports": ports}})
    assert "no port named typo" in site.problems()["ReplicaUnreachable"]["message"]
    site.api(path, "PATCH", {"spec": {"ports": sound["ports"]}})


@pytest.fixture(scope="module")
def by_hand(new_site):
    """An installation whose replicas do not watch the Wheels' CRD."""
    site = new_site("by-hand")
    site.install("replicas=2", wire=[site.kilns])
    site.convsvc("wire", site.wheels, f"--service={site.service}", code=0)
    return site


def test_a_write_that_the_guard_refuses_is_no_fault_but_a_read_that_fails_is(by_hand):
    site, patch = by_hand, """kubectl patch "$WHEELS" first -n "$TEAM" --type=merge -p"""
    names = {"WHEELS": f"wheels.v2.{site.group}", "TEAM": site.team}
    divides = pottery.WHEEL.replace("rpm // 60", "60 // rpm").replace("speed * 60", "60 // speed")
    change_files(site, wheel_py=divides.replace("GROUP", site.group))
    site.status("--wait", code=0)
    assert "denied the request" in site.run(patch + """ '{"spec":{"rpm":0}}'""", **names).stdout
    eventually(lambda: any("conversion failed" in pod.log() for pod in site.pods()))
    site.status(code=0)

    change_files(site, wheel_py=divides.replace("GROUP", site.group).replace("// speed", "// 0"))
    site.status("--wait", code=0)
    assert not site.read("Wheel", "second").is_success
    assert site.problems()["ConversionFailing"]["subject"] == f"{site.group}/Wheel"
    change_files(site, wheel_py=pottery.WHEEL.replace("GROUP", site.group))
    site.status("--wait", code=0)


@pytest.mark.parametrize(
    ("mistake", "reason"),
    [
        ({"port": 8080}, "NotWired"),
        ({"path": "/typo"}, "NotWired"),
        ({"name": "typo"}, "ConversionFailing"),
    ],
    ids=["port", "path", "name"],
)
def test_a_crd_that_misses_the_webhook(by_hand, mistake, reason):
    conversion = {"webhook": {"clientConfig": {"service": mistake}}}
    by_hand.api(f"{CRDS}/{by_hand.wheels}", "PATCH", {"spec": {"conversion": conversion}})
    problem = by_hand.problems()[reason]
    assert problem["subject"] == by_hand.wheels
    result = by_hand.run(problem["fix"].split("`")[1])
    assert result.returncode == 0, result.stdout
    eventually(lambda: by_hand.read("Wheel").is_success)


def test_an_unwatched_crd_that_its_converter_does_not_cover(by_hand):
    site, path = by_hand, f"{CRDS}/{by_hand.wheels}"
    old, new = site.api(path)["spec"]["versions"]
    site.api(path, "PATCH", {"spec": {"versions": [old, new, new | {"name": "v3"}]}})
    error = site.status("--wait", "--timeout=1", code=1)
    assert f"{site.wheels}: its converter has no version v3" in error
    change_files(site, wheel_py=None)
    words = f"{site.wheels}: it points here, and has no converter"
    eventually(lambda: words in site.status("--wait", "--timeout=1", code=1))


def test_crds_that_are_absent_or_left_on_none(new_site):
    site = new_site("late")
    kilns = site.api(f"{CRDS}/{site.kilns}")
    site.api(f"{CRDS}/{site.kilns}", "DELETE")
    site.helm("install", *site.values(f"pendingCrds={{{site.kilns}}}", wire=[site.kilns]))
    eventually(lambda: "is not installed" in site.status("--wait", "--timeout=1", code=1))
    site.box.apply(kilns | {"metadata": {"name": site.kilns}, "status": {}})
    site.status("--wait", code=0)
    # Wheels have a converter and are not in --wire.
    (problem,) = site.problems().values()
    assert (problem["reason"], problem["subject"]) == ("Unconverted", site.wheels)
    assert site.run(problem["fix"].split("`")[1]).returncode == 0
    site.status(code=0)


def test_a_replica_that_wants_a_client_certificate_is_read_on_the_other_port(new_site):
    site = new_site("mutual")
    (site.folder / "clients.crt").write_bytes(new_ca("clients", 3600).cert_pem)
    file = f"--set-file=converters.files.clients.crt={site.folder / 'clients.crt'}"
    flag = "extraArgs={--client-ca=/etc/convsvc/converters/clients.crt}"
    site.helm("install", "--wait", "--no-hooks", file, *site.values(flag))
    eventually(lambda: "CanaryFailed" in reported(site))
    (status,) = json.loads(site.status("--output=json", code=1))["installations"]
    (replica,) = status["replicas"]
    assert (replica["reached"], len(replica["report"]["converters"])) == (None, 2)
    assert "ReplicaUnreachable" not in [problem["reason"] for problem in status["problems"]]
