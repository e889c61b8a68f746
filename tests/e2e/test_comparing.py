"""The comparison of a cluster's webhook with a converter, on a real API server."""

import contextlib
import json
import threading

import pytest

from convsvc import Converter, Version, added, move, retype, transform
from convsvc.cluster.client import run_connected
from convsvc.cluster.compare.run import compare
from convsvc.cluster.crds import find_crd
from convsvc.engine.versions import read_field_path
from convsvc.errors import ConversionError
from convsvc.kube.crd import Crd
from convsvc.kube.paths import format_path
from tests.support.installation import Api
from tests.support.polling import eventually
from tests.support.schemas import INTEGER, fields
from tests.support.vendor import Vendor, kiln

CLUSTER_API = "cluster.x-k8s.io/conversion-data"
UPJET = "internal.upjet.crossplane.io/field-conversions"
HEAT = move("spec.heat", to="spec.celsius")
SECRET = 424242


def note(key):
    return f'metadata.annotations["{key}"]'


class Kilns:
    """The vendor's CRD with one storage version. Both versions also have `door` and `racks`."""

    def __init__(self, sandbox, vendor, storage, label="plain", racks=False):
        self.sandbox, self.vendor, self.api = sandbox, vendor, Api(sandbox)
        self.storage, self.group = storage, f"{label}-{storage}.comparing.example.com"
        self.document = vendor.crd(self.group, storage=storage)
        for version in self.document["spec"]["versions"]:
            spec = version["schema"]["openAPIV3Schema"]["properties"]["spec"]
            spec["properties"]["door"] = fields(width=INTEGER)
            own = {"height" if version["name"] == "v1" else "depth": INTEGER} if racks else {}
            rack = fields(slot=INTEGER, door=fields(width=INTEGER), **own)
            spec["properties"]["racks"] = {"type": "array", "items": rack}
        self.crd, self.vent = Crd(self.document), note(f"{self.group}/vent")
        self.faithful = HEAT, move(self.vent, to="spec.vent"), retype("spec.vent", str, int)

    def path(self, version, name=""):
        return self.crd.objects_path(version, "default", name)

    def create(self, version="v2", name="first", **spec):
        self.api.write("POST", self.path(version), kiln(self.group, version, name, **spec))

    def compare(self, *steps, accept=(), kubeconfig=None):
        versions = Version("v1"), Version("v2", *steps)
        converter = Converter(f"{self.group}/Kiln", *versions).with_crd(self.crd)

        async def ours(obj, to):
            with contextlib.suppress(ConversionError):
                return converter.convert(obj, to)

        async def work(cluster):
            paths = [read_field_path(text, "accept") for text in accept]
            return await compare(cluster, await find_crd(cluster, self.crd.name), ours, paths)

        report = run_connected(kubeconfig or self.sandbox.kubeconfig, None, work)
        assert str(SECRET) not in objections(report) + str(report.summary())
        return report


def objections(report):
    return " ".join(map(str, report.objections("the flag")))


def paths(report):
    return {format_path(each.path) for each in report.differences}


@pytest.fixture(scope="module")
def both(sandbox):
    with Vendor() as vendor:
        both = {storage: Kilns(sandbox, vendor, storage) for storage in ("v1", "v2")}
        sandbox.apply(*(kilns.document for kilns in both.values()))
        yield both
        sandbox.kubectl("delete", "crd", *(kilns.crd.name for kilns in both.values()))


@pytest.fixture(params=["v1", "v2"])
def kilns(both, request):
    kilns = both[request.param]
    settings = dict(kilns.vendor.settings)
    yield kilns
    kilns.vendor.set(**settings)
    kilns.api.write("DELETE", kilns.path(kilns.storage))


@pytest.fixture
def racks(kilns):
    """Kilns whose racks have `height` only in v1, and `depth` only in v2."""
    other = Kilns(kilns.sandbox, kilns.vendor, kilns.storage, "racks", racks=True)
    kilns.sandbox.apply(other.document)
    yield other
    kilns.sandbox.kubectl("delete", "crd", other.crd.name)


def stored_in(version):
    return pytest.mark.parametrize("kilns", [version], indirect=True)


@pytest.mark.parametrize("count", [0, 2])
def test_a_faithful_converter_has_no_difference_and_nothing_is_stored(kilns, count):
    for number in range(count):
        kilns.create(name=f"k{number}", celsius=SECRET, **{"vent": 3} if number else {})
    before = kilns.api.get(kilns.path(kilns.storage))["items"]
    report = kilns.compare(*kilns.faithful)
    assert (objections(report), report.compared, report.made_up > 1) == ("", count, True)
    assert "v2 spec.door.width" in str(report.summary())
    assert kilns.api.get(kilns.path(kilns.storage))["items"] == before


@pytest.mark.parametrize("scheme", ["field", "cluster-api", "upjet"])
def test_stranded_data_is_named_although_the_annotation_is_accepted(kilns, scheme):
    kilns.vendor.set(keeps=scheme)
    kilns.create(celsius=900, vent=SECRET)
    accept = [kilns.vent, note(CLUSTER_API), note(UPJET)]
    report = kilns.compare(HEAT, added("spec.vent"), accept=accept)
    assert paths(report) == {"spec.vent"}
    assert "(default/first" in objections(report)


@pytest.mark.parametrize("scheme", ["cluster-api", "upjet"])
def test_a_converter_that_keeps_the_annotation_passes_in_any_spelling(kilns, scheme):
    def up(obj):
        notes = obj["metadata"].get("annotations", {})
        vent = json.loads(notes.pop(CLUSTER_API, "{}")).get("spec", {}).get("vent")
        vent = json.loads(notes.get(UPJET, "{}")).get("spec.vent", vent)
        return obj | {"spec": obj.get("spec", {}) | ({"vent": vent} if vent else {})}

    def down(obj):
        spec, notes = obj.get("spec", {}), obj["metadata"].setdefault("annotations", {})
        if scheme == "cluster-api":
            hub = {"spec": spec, "kind": "Kiln", "apiVersion": f"{kilns.group}/v2"}
            notes[CLUSTER_API] = json.dumps(hub, indent=1)
        elif "vent" in spec:
            notes[UPJET] = json.dumps({"spec.vent": spec["vent"]}, indent=1)
        spec.pop("vent", None)
        return obj

    kilns.vendor.set(keeps=scheme)
    kilns.create(celsius=900, vent=SECRET)
    assert objections(kilns.compare(HEAT, transform(up=up, down=down))) == ""

    # One that only reads it differs in nothing but the annotation.
    def forget(obj):
        return obj | {"spec": {k: v for k, v in obj.get("spec", {}).items() if k != "vent"}}

    key = note(CLUSTER_API if scheme == "cluster-api" else UPJET)
    steps = HEAT, transform(up=up, down=forget)
    assert key in paths(kilns.compare(*steps))
    assert objections(kilns.compare(*steps, accept=[key])) == ""


@pytest.mark.parametrize("keeps", ["field", None])
@stored_in("v2")
def test_a_default_that_only_a_write_adds_is_found(kilns, keeps):
    kilns.create(celsius=900)
    kilns.vendor.set(defaults={"vent": 1}, keeps=keeps)
    report = kilns.compare(HEAT, added("spec.vent"), accept=[kilns.vent])
    assert "v2 spec.vent is stored differently by a write (default/first" in objections(report)


@stored_in("v2")
def test_another_value_in_a_field_that_only_the_storage_version_has_is_refused(kilns):
    def default(vent):
        return transform("spec", up=lambda spec: {"vent": vent} | spec)

    kilns.vendor.set(defaults={"vent": 1}, keeps=None)
    kilns.create("v1", heat=900)
    assert "default/first" not in objections(kilns.compare(HEAT, default(1)))
    assert "v2 spec.vent is changed by a write" in objections(kilns.compare(HEAT, default(2)))


@stored_in("v2")
def test_a_default_in_a_list_item_that_the_converter_lacks_is_refused(racks):
    racks.vendor.set(in_racks={"v2": {"depth": 1}})
    racks.create("v1", racks=[{"slot": 1}])
    assert "spec.racks[].depth" in paths(racks.compare(*racks.faithful))


def keeping_heights(spell=lambda heights: heights):
    def up(obj):
        heights = [rack.pop("height", None) for rack in obj.get("spec", {}).get("racks", [])]
        if any(heights):
            obj["metadata"].setdefault("annotations", {})["heights"] = json.dumps(spell(heights))
        return obj

    def down(obj):
        heights = json.loads(obj["metadata"].get("annotations", {}).pop("heights", "[]"))
        for rack, height in zip(obj.get("spec", {}).get("racks", []), heights, strict=False):
            rack |= {"height": int(height)} if height else {}
        return obj

    return transform(up=up, down=down)


@stored_in("v2")
def test_another_content_of_an_annotation_that_is_stored_is_refused(racks):
    racks.vendor.set(keeps="racks")
    racks.create("v1", racks=[{"height": SECRET}])
    assert objections(racks.compare(HEAT, keeping_heights())) == ""
    as_text = keeping_heights(lambda heights: [height and str(height) for height in heights])
    assert paths(racks.compare(HEAT, as_text)) == {"metadata.annotations.heights"}


@stored_in("v1")
def test_a_struct_that_both_add_to_a_list_item_is_not_stranded(racks):
    racks.vendor.set(keeps="racks", in_racks={"v1": {"door": {}}})
    racks.create("v1", racks=[{"height": SECRET}])
    pad = transform("spec.racks", down=lambda racks: [{"door": {}} | rack for rack in racks])
    assert objections(racks.compare(HEAT, keeping_heights(), pad)) == ""


def test_null_for_a_list_is_no_difference_and_a_list_that_is_added_is_one(kilns):
    kilns.create(celsius=900)
    kilns.vendor.set(nulls=["racks"])
    assert objections(kilns.compare(*kilns.faithful)) == ""
    kilns.vendor.set(nulls=[], defaults={"racks": [{"slot": 1}]})
    assert "spec.racks" in paths(kilns.compare(*kilns.faithful))


@pytest.mark.parametrize("direction", ["up", "down"])
def test_a_value_that_differs_in_one_direction_is_found_and_can_be_accepted(kilns, direction):
    kilns.create(celsius=SECRET)
    steps = *kilns.faithful, transform("spec.celsius", **{direction: lambda value: value + 1})
    path = {"up": "spec.celsius", "down": "spec.heat"}[direction]
    assert path in paths(kilns.compare(*steps))
    report = kilns.compare(*steps, accept=["spec.celsius", "spec.heat"])
    assert (objections(report), "Accepted differences" in str(report.summary())) == ("", True)


def test_with_no_object_a_field_that_does_not_arrive_is_found(kilns):
    assert "spec.celsius" in paths(kilns.compare(*kilns.faithful[1:]))
    assert paths(kilns.compare(HEAT, added("spec.vent"))) == {"metadata.annotations"}


@stored_in("v2")
def test_a_field_that_the_webhook_loses_too_is_no_difference(kilns):
    kilns.vendor.set(keeps=None)
    kilns.create(celsius=900, vent=3)
    assert objections(kilns.compare(HEAT, added("spec.vent"))) == ""


def test_an_empty_struct_differs_only_if_it_is_data(kilns):
    kilns.create(kilns.storage)
    kilns.vendor.set(structs=["door"])
    assert objections(kilns.compare(*kilns.faithful)) == ""
    kilns.vendor.set(structs=[])
    kilns.create(name="second", door={})
    drop = dict.fromkeys(("up", "down"), lambda spec: {k: v for k, v in spec.items() if v != {}})
    assert "spec.door" in paths(kilns.compare(*kilns.faithful, transform("spec", **drop)))


def test_status_and_defaults_of_one_version_are_compared(kilns):
    def with_status(version, default):
        schema = version["schema"]["openAPIV3Schema"]["properties"]
        schema["status"], version["subresources"] = fields(peak=INTEGER), {"status": {}}
        schema["spec"]["properties"]["shelves"] = INTEGER | default

    other = Kilns(kilns.sandbox, kilns.vendor, kilns.storage, "status")
    for version in other.document["spec"]["versions"]:
        with_status(version, {} if version["storage"] else {"default": 2})
    other.crd = Crd(other.document)
    kilns.sandbox.apply(other.document)
    try:
        other.create(kilns.storage)
        other.api.write(
            "PATCH", other.path("v2", "first") + "/status", {"status": {"peak": SECRET}}
        )
        assert objections(other.compare(*other.faithful)) == ""
        wrong = transform("status.peak", up=lambda peak: peak + 1)
        assert paths(other.compare(*other.faithful, wrong)) == {"status.peak"}
    finally:
        kilns.sandbox.kubectl("delete", "crd", other.crd.name)


@stored_in("v1")
def test_an_object_on_which_either_side_fails_is_named(kilns):
    def refuse(value):
        if value == SECRET:
            raise ConversionError("too hot")
        return value

    kilns.create("v1", "ours", heat=SECRET)
    kilns.create("v1", "sound", heat=1)
    kilns.api.write("POST", kilns.path("v1"), kiln(kilns.group, "v1", "theirs", fault="failure"))
    report = kilns.compare(*kilns.faithful, transform("spec.celsius", up=refuse))
    assert "fails on v1 -> v2 where the other webhook does not (default/ours)" in objections(report)
    assert "the answer was an error (default/theirs)" in objections(report)
    assert "9999" not in objections(report)


@stored_in("v1")
def test_objects_in_a_version_that_is_not_served_are_not_taken_for_compared(kilns):
    other = Kilns(kilns.sandbox, kilns.vendor, "v1", "hidden")
    other.document["spec"]["versions"][0]["served"] = False
    kilns.sandbox.apply(other.document)
    try:
        other.create(celsius=900, vent=3)
        said = objections(other.compare(HEAT, added("spec.vent"), accept=[other.vent]))
        assert "objects may be stored in v1, which is not served" in said
    finally:
        kilns.sandbox.kubectl("delete", "crd", other.crd.name)


@stored_in("v1")
def test_a_webhook_that_is_down_ends_the_comparison(kilns):
    for number in range(30):
        kilns.create("v1", f"k{number}", heat=1)
    kilns.vendor.set(fault="close")
    report = kilns.compare(*kilns.faithful)
    assert "no further object was compared" in objections(report)
    assert (report.compared, max(seen.count for seen in report.gaps.values()) < 20) == (0, True)


def test_an_object_that_is_being_written_is_compared(kilns):
    kilns.create(celsius=1, vent=1)
    done = threading.Event()

    def write():
        for number in range(2, 10**6):
            change = {"spec": {"celsius": number, "vent": number}}
            kilns.api.write("PATCH", kilns.path("v2", "first"), change)
            if done.wait(0.02):
                return

    (writer := threading.Thread(target=write)).start()
    try:
        reports = [kilns.compare(*kilns.faithful) for _ in range(3)]
    finally:
        done.set()
        writer.join()
    assert [(objections(report), report.compared) for report in reports] == [("", 1)] * 3


@stored_in("v2")
def test_each_missing_right_is_named(kilns):
    kilns.create(celsius=900)
    kubectl, verbs = kilns.sandbox.kubectl, []
    kubeconfig = kilns.sandbox.kubeconfig_for("default", "comparing")
    rbac = {"apiVersion": "rbac.authorization.k8s.io/v1", "metadata": {"name": "comparing"}}
    crds = {"apiGroups": ["apiextensions.k8s.io"], "resources": ["*"], "verbs": ["get"]}
    binding = "--clusterrole=comparing", "--serviceaccount=default:comparing"
    kubectl("create", "clusterrolebinding", "comparing", *binding)
    try:
        for had, lacking in (("get", "list"), ("list", "patch"), ("patch", "create")):
            verbs.append(had)
            rules = [crds, {"apiGroups": [kilns.group], "resources": ["kilns"], "verbs": verbs}]
            kilns.sandbox.apply(rbac | {"kind": "ClusterRole", "rules": rules})
            ask = (
                "auth",
                "can-i",
                had,
                kilns.crd.name,
                "--as=system:serviceaccount:default:comparing",
            )
            eventually(lambda ask=ask: kubectl(*ask, check=False).returncode == 0)
            said = objections(kilns.compare(*kilns.faithful, kubeconfig=kubeconfig))
            assert f"not compared: not allowed to {lacking} {kilns.crd.name}" in said
    finally:
        kubectl("delete", "clusterrole,clusterrolebinding", "comparing")


@contextlib.contextmanager
def admission(kilns, kind, **settings):
    """Send the Kilns' writes to the vendor's admission webhook."""
    rule = {"apiGroups": [kilns.group], "apiVersions": ["v2"], "resources": ["kilns"]}
    config = kilns.crd.conversion["webhook"]["clientConfig"]
    hook = {"name": kilns.group, "sideEffects": "None", "admissionReviewVersions": ["v1"]}
    hook |= {"clientConfig": config, "rules": [rule | {"operations": ["CREATE", "UPDATE"]}]}
    head = {"apiVersion": "admissionregistration.k8s.io/v1", "metadata": {"name": kilns.group}}
    path, plain = kilns.path("v2") + "?dryRun=All", kiln(kilns.group, "v2", "plain")

    def is_untouched():
        status, answer = kilns.api.call("POST", path, plain)
        return status == 201 and answer["spec"] == {}

    kilns.vendor.set(**settings)
    kilns.sandbox.apply(head | {"kind": f"{kind}WebhookConfiguration", "webhooks": [hook]})
    try:
        eventually(lambda: not is_untouched())
        yield
    finally:
        kilns.sandbox.kubectl("delete", f"{kind}WebhookConfiguration", kilns.group)
        eventually(is_untouched)


def test_admission_that_mutates_is_no_difference_and_hides_none(kilns):
    kilns.create(celsius=900, vent=3)
    with admission(kilns, "Mutating", admits={"door": {"width": 5}}):
        report = kilns.compare(*kilns.faithful)
        assert (objections(report), "admission changes" in str(report.summary())) == ("", True)
        assert "spec.vent" in paths(kilns.compare(HEAT, added("spec.vent")))


@stored_in("v2")
def test_admission_that_refuses_is_not_taken_for_agreement(kilns):
    kilns.create(celsius=900, vent=3)
    with admission(kilns, "Validating", admits=None):
        said = objections(kilns.compare(*kilns.faithful))
        assert "so writes were not compared (default/first)" in said
        assert paths(kilns.compare(HEAT, added("spec.vent"), accept=[kilns.vent])) == {"spec.vent"}
