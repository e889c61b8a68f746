"""The chart's pods take up the cluster's schemas, with and without `crd=`."""

import json
import random
import re

import pytest

from convsvc.kube.crd import CRDS
from tests.support.generated import crd_document, obj
from tests.support.guarded import Handle, Refused, chart_installed
from tests.support.pod import can_run_pods
from tests.support.polling import eventually

pytestmark = pytest.mark.skipif(not can_run_pods(), reason="pods need a mount namespace")

NUMBER = {"type": "integer"}
CONVERTERS = """
from convsvc import Converter, Version, move, removed

STEPS = move("spec.heat", to="spec.celsius"), removed("spec.log")
converters = [
    # The cluster has no v3 yet.
    Converter(f"{group}/Kiln", Version("v1"), Version("v2", *STEPS), Version("v3"), crd=crd)
    for group, crd in %r
]
"""


def kiln_crd(group, storage, v1=(), v2=(), versions=("v1", "v2")):
    older = obj(spec=obj(heat=NUMBER, log={"type": "string"}, **dict.fromkeys(v1, NUMBER)))
    newer = obj(spec=obj(celsius=NUMBER, **dict.fromkeys(v2, NUMBER)))
    schemas = {version: older if version == "v1" else newer for version in versions}
    crd = crd_document(schemas, f"{group}.example.com", "Kiln")
    for version in crd["spec"]["versions"]:
        version["storage"] = version["name"] == storage
    return crd


CASES = [(f"{how}-{storage}", storage) for how in ("with-crd", "bare") for storage in ("v1", "v2")]
UNFIT, LARGE = kiln_crd("unfit", "v2", v1=["note"], v2=["vent", "note"]), kiln_crd("large", "v1")


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    copies = [kiln_crd(*case, versions=("v1", "v2", "v3")) for case in CASES]
    crds = [*(kiln_crd(*case, v1=["fuel"], v2=["vent"]) for case in CASES), UNFIT, LARGE]
    crds.append(kiln_crd("late", "v1", v2=["vent"]))
    groups = [crd["spec"]["group"] for crd in crds]
    given = [(group, "crds.json" if "with-crd" in group else None) for group in groups]
    files = {"kilns.py": CONVERTERS % given, "crds.json": "\n".join(map(json.dumps, copies))}
    quarantine = "--set=quarantine={large.example.com/v2/Kiln}"
    with chart_installed(tmp_path_factory.mktemp("chart"), files, crds, quarantine) as site:
        yield site


def handles(site, crd, name):
    return (Handle(site.client, crd, version, name) for version in ("v1", "v2"))


@pytest.mark.parametrize(("group", "storage"), CASES)
def test_a_field_that_only_the_clusters_crd_has_survives_from_the_start(site, group, storage):
    v1, v2 = handles(site, kiln_crd(group, storage), "first")
    v2.create({"celsius": 900, "vent": 3})
    v1.patch({"spec": {"heat": 901, "fuel": 2}})
    v2.replace({"celsius": 902, "vent": 3})
    assert v1.get()["spec"] == {"heat": 902, "fuel": 2}
    v1.replace({"heat": 903, "fuel": 2})
    assert v2.get()["spec"] == {"celsius": 903, "vent": 3}


@pytest.mark.parametrize(("group", "storage"), CASES)
def test_a_field_that_an_upgrade_adds_survives(site, group, storage):
    crd = kiln_crd(group, storage, v1=["fuel", "flue"], v2=["vent", "probe"])
    site.change_versions(crd)
    reloads = site.metric("convsvc_reloads_total")
    v1, v2 = handles(site, crd, "second")

    def at_once(write, body):
        """Write as soon as the API server has the field. A replica that is behind refuses."""
        try:
            return write(body, fieldValidation="Strict")
        except Refused as refusal:
            early = re.search('unknown field "spec.probe"|has not read the schema', str(refusal))
        assert early
        return None

    eventually(lambda: at_once(v2.create, {"celsius": 900, "probe": 3}), interval=0.01)
    eventually(lambda: at_once(v1.patch, {"spec": {"heat": 901, "flue": 2}}), interval=0.01)
    eventually(lambda: at_once(v2.patch, {"spec": {"celsius": 902}}), interval=0.01)
    assert (v1.get()["spec"], v2.get()["spec"]) == (
        {"heat": 902, "flue": 2},
        {"celsius": 902, "probe": 3},
    )
    assert site.metric("convsvc_reloads_total") == reloads


def test_a_schema_that_the_steps_do_not_fit_is_reported_and_loses_nothing(site):
    v1, v2 = handles(site, UNFIT, "a")
    v2.create({"celsius": 900, "vent": 3, "note": 1})
    upgraded = kiln_crd("unfit", "v2", v2=["vent", "note"])
    older, newer = (
        v["schema"]["openAPIV3Schema"]["properties"]["spec"] for v in upgraded["spec"]["versions"]
    )
    del older["properties"]["log"]
    newer["properties"]["paused"] = {"type": "boolean", "default": False}
    site.change_versions(upgraded)
    eventually(lambda: site.metric("convsvc_schema_state", '"unfit"', "kilns.unfit") == 2)
    assert all("v1 has no spec.log" in state["detail"] for state in site.schema_states(UNFIT))
    assert len(site.node.ready()) == 2
    v2.patch({"spec": {"paused": True}})
    v1.patch({"spec": {"heat": 901}})
    assert v2.get()["spec"] == {"celsius": 901, "vent": 3, "note": 1, "paused": True}
    for handle in handles(site, UNFIT, "b"):
        handle.create({}, dryRun="All")
    site.change_versions(kiln_crd("unfit", "v2", v2=["vent", "note"]))
    eventually(lambda: site.metric("convsvc_schema_state", '"current"', "kilns.unfit") == 2)


def test_an_object_that_is_created_together_with_its_crd_is_whole_or_refused(site):
    crd = kiln_crd("late", "v1", v2=["vent"])
    _, v2 = handles(site, crd, "a")
    path = f"{CRDS}/{crd['metadata']['name']}"
    site.node.api(path, "DELETE")
    eventually(lambda: site.schema_states(crd) == [{}, {}])
    site.node.api(CRDS, "POST", crd)
    answers = []

    def create():
        try:
            return v2.create({"celsius": 9, "vent": 2})
        except Refused as refusal:
            answers.append(str(refusal))
        return None

    assert eventually(create, interval=0.01)["spec"] == {"celsius": 9, "vent": 2}
    # The last two are from before the API server serves the new CRD.
    assert all(re.search("not wired yet|not f(ou|i)nd|shutting down", one) for one in answers)


def test_with_quarantine_one_oversized_stash_fails_no_list_and_loses_nothing(site):
    (small, _), (v1, v2) = handles(site, LARGE, "small"), handles(site, LARGE, "large")
    log = random.Random(0).randbytes(300_000).hex()
    small.create({"heat": 1, "log": "short"})
    with pytest.raises(Refused, match="annotations are free"):
        v1.create({"heat": 2, "log": log})
    v1.create({"heat": 2, "log": log}, fieldManager="convsvc-migrate")  # Past the guard.
    listed = json.loads(site.box.kubectl("get", "kilns.v2.large.example.com", "-ojson").stdout)
    marked = {o["spec"]["celsius"]: "convsvc/quarantined" in str(o) for o in listed["items"]}
    assert marked == {1: False, 2: True}
    assert "spec.log" in v2.get()["metadata"]["annotations"]["convsvc/quarantine-reason"]
    for manager in ("guarded", "convsvc-migrate"):
        with pytest.raises(Refused, match="too large to stash"):
            v2.patch({"spec": {"celsius": 3}}, fieldManager=manager)
    with pytest.raises(Refused, match="too large to stash"):
        v2.replace({"celsius": 3})
    assert v1.patch({"spec": {"heat": 4}})["spec"] == {"heat": 4, "log": log}
    with pytest.raises(Refused, match="delete the object through the storage version"):
        v2.call("DELETE")
    v1.call("DELETE")
    with pytest.raises(Refused, match="not found"):
        v1.get()
