"""`migrate`, `unwire` and `doctor` on objects with stashes of either format, in three versions."""

import json
import runpy

import pytest

from convsvc.sandbox.cluster import with_webhook
from convsvc.sandbox.service import LocalService
from tests.support.broken_webhooks import run_doctor
from tests.support.polling import eventually
from tests.support.retiring import GROUP, Gadgets, client
from tests.support.schemas import TEXT, crd_of, fields, map_of

pytestmark = pytest.mark.long

KINDS = [f"Stashed{number}" for number in range(14)]  # one for each test
SPECS = (
    fields(image=TEXT, note=TEXT, legacy=TEXT, many=map_of(TEXT)),
    fields(imageRef=TEXT, note=TEXT, extra=TEXT),
    fields(imageRef=TEXT),
)
CONVERTER = f"""
from convsvc import *

converters = [
    Converter(
        f"{GROUP}/{{kind}}",
        Version("v1"),
        Version("v2", removed("spec.legacy"), removed("spec.many"), added("spec.extra"),
                move("spec.image", to="spec.imageRef")),
        Version("v3", removed("spec.extra"), removed("spec.note")),
    )
    for kind in {KINDS}
]
"""
# What release 0.1.0 wrote in v3: for `legacy: old` with `extra: mid`, and for `note: n`.
FORMAT_1 = {
    "a": '{"format":1,"kept":{"v1":{"v2":[{"step":"removed","path":"spec.legacy","value":"old"}]},'
    '"v2":{"v3":[{"step":"removed","path":"spec.extra","value":"mid"}]}}}',
    "b": '{"format":1,"kept":{"v2":{"v3":[{"step":"removed","path":"spec.note","value":"n"}]}}}',
}
both_formats = pytest.mark.parametrize("stash_format", [1, 2], ids=["format 1", "format 2"])


@pytest.fixture(scope="module")
def unused(sandbox, tmp_path_factory):
    path = tmp_path_factory.mktemp("stashes") / "stashed.py"
    path.write_text(CONVERTER)
    converters = runpy.run_path(str(path))["converters"]
    with LocalService(f"--converters={path}", "--timeout=25") as service, client(sandbox) as api:
        crds = [crd_of(*SPECS, kind=kind, group=GROUP) for kind in KINDS]
        for version in (version for crd in crds for version in crd["spec"]["versions"]):
            version["storage"] = version["name"] == "v3"
        sandbox.apply(*(with_webhook(crd, service.url, service.ca_pem) for crd in crds))
        made = [Gadgets(sandbox, api, kind) for kind in KINDS]
        yield list(zip(made, converters, strict=True))
        for one in made:
            one.delete()


@pytest.fixture
def gadgets(unused, stash_format):
    """The objects `a` and `b`, as the manager `git` applied them from manifests in v3."""
    gadgets, converter = unused.pop()
    a = converter.convert(gadgets.body("v1", "a", spec={"image": "i", "legacy": "old"}), "v2")
    a["spec"]["extra"] = "mid"
    for name, obj in (("a", a), ("b", gadgets.body("v1", "b", spec={"note": "n"}))):
        manifest = converter.convert(obj, "v3")
        if stash_format == 1:
            manifest["metadata"]["annotations"] = {"convsvc/stash": FORMAT_1[name]}
        manifest["metadata"]["annotations"]["example.com/mine"] = "stays"
        content = {key: manifest[key] for key in ("metadata", "spec")}
        gadgets.apply("v3", name, "git", **content).raise_for_status()
    return gadgets


def notes(gadgets, version, name):
    return gadgets.get(version, name)["metadata"]["annotations"]


@both_formats
def test_only_the_retired_versions_data_is_listed_and_dropped(gadgets):
    assert (
        run_doctor(gadgets.sandbox.kubeconfig, gadgets.name, "--strict", "--timeout=30").returncode
        == 0
    )
    assert gadgets.run("migrate", "--retire=v1")["stashed"] == {"default/a": ["v1 spec.legacy"]}
    report = gadgets.run("migrate", "--retire=v1", "--drop-stash")
    assert (report["stashStripped"], report["stashed"]) == (1, {})
    assert gadgets.get("v2", "a")["spec"] == {"imageRef": "i", "extra": "mid"}
    assert notes(gadgets, "v2", "a") == {"example.com/mine": "stays"}


@pytest.mark.parametrize("stash_format", [2])
def test_one_version_is_dropped_from_a_stash_that_is_compressed_as_a_whole(gadgets):
    many = {f"key{number}": "value" * 20 for number in range(400)}
    gadgets.patch("v1", "a", "person", spec={"many": many}).raise_for_status()
    assert "" in notes(gadgets, "v3", "a").values()
    assert gadgets.run("migrate", "--retire=v1", "--drop-stash")["stashStripped"] == 1
    assert gadgets.get("v2", "a")["spec"] == {"imageRef": "i", "extra": "mid"}
    assert notes(gadgets, "v2", "a") == {"example.com/mine": "stays"}


@both_formats
def test_a_middle_versions_stash_stays_where_an_older_version_shows_it(gadgets):
    report = gadgets.run("migrate", "--retire=v2", "--drop-stash")
    assert (report["stashStripped"], report["stashed"]) == (1, {"default/b": ["v2 spec.note"]})
    assert "a served version shows their data" in report["warnings"][0]
    assert gadgets.get("v1", "b")["spec"] == {"note": "n"}
    assert gadgets.get("v1", "a")["spec"] == {"image": "i", "legacy": "old"}
    assert notes(gadgets, "v1", "a") == {"example.com/mine": "stays"}


@both_formats
def test_the_stash_of_a_version_that_the_crd_has_lost_can_be_dropped(gadgets):
    gadgets.edit_crd(lambda spec: spec["versions"].pop(0))
    assert "has no version v1" in gadgets.run("migrate", "--retire=v1", status=2)
    assert gadgets.run("migrate", "--retire=v1", "--drop-stash")["stashStripped"] == 1
    assert notes(gadgets, "v2", "a") == {"example.com/mine": "stays"}


@both_formats
def test_unwire_refuses_a_stash_or_deletes_all_of_it(gadgets):
    assert gadgets.run("unwire", "--keep=v3", status=1)["stashed"] == {
        "default/a": ["v1 spec.legacy", "v2 spec.extra"],
        "default/b": ["v2 spec.note"],
    }
    assert gadgets.run("unwire", "--keep=v3", "--drop-stash")["stashStripped"] == 2
    assert [notes(gadgets, "v3", name) for name in "ab"] == [{"example.com/mine": "stays"}] * 2


@both_formats
def test_an_object_that_migrate_converts_gets_format_2_and_keeps_its_owners(gadgets, stash_format):
    gadgets.store_as("v2")
    assert gadgets.run("migrate", "--retire=v3")["ownedWithoutCounterpart"] == {}
    after = gadgets.get("v2", "a")
    assert after["spec"] == {"imageRef": "i", "extra": "mid"}
    assert json.loads(after["metadata"]["annotations"].pop("convsvc/stash")) == {"format": 2}
    assert gadgets.get("v1", "a")["spec"] == {"image": "i", "legacy": "old"}

    # Format 1 has one annotation for all fields, which says nothing of who owns each.
    [entry] = after["metadata"]["managedFields"]
    annotations = after["metadata"]["annotations"] if stash_format == 2 else ["example.com/mine"]
    assert (entry["manager"], entry["apiVersion"]) == ("git", f"{GROUP}/v2")
    assert entry["fieldsV1"] == {
        "f:metadata": {"f:annotations": {f"f:{key}": {} for key in annotations}},
        "f:spec": {"f:imageRef": {}} | ({"f:extra": {}} if stash_format == 2 else {}),
    }


@pytest.mark.parametrize("stash_format", [2])
def test_a_stash_of_a_later_release_is_reported_and_left_alone(gadgets):
    later = {"convsvc/stash": '{"format":3}', "convsvc/stash.v1.legacy-0123456789": "?"}
    gadgets.apply("v3", "c", "git", metadata={"annotations": later}).raise_for_status()
    report = gadgets.run("migrate", "--retire=v1", "--drop-stash")
    assert "cannot read" in report["stashed"]["default/c"][0]
    assert notes(gadgets, "v3", "c") == later


@pytest.mark.parametrize("stash_format", [1])
def test_format_1_is_rewritten_on_an_object_that_is_in_the_storage_version(gadgets):
    before = [gadgets.get(version, "a")["spec"] for version in ("v1", "v2", "v3")]
    assert gadgets.run("migrate", "--dry-run")["stashesUpgraded"] == 2
    assert notes(gadgets, "v3", "a")["convsvc/stash"] == FORMAT_1["a"]
    report = gadgets.run("migrate")
    assert (report["stashesUpgraded"], report["stashFormat1"]) == (2, [])
    assert [notes(gadgets, "v3", name)["convsvc/stash"] for name in "ab"] == ['{"format":2}'] * 2
    assert [gadgets.get(version, "a")["spec"] for version in ("v1", "v2", "v3")] == before
    assert [e["manager"] for e in gadgets.get("v3", "a")["metadata"]["managedFields"]] == ["git"]


@pytest.mark.parametrize("stash_format", [1])
def test_format_1_stays_where_every_other_version_would_drop_a_field(gadgets):
    def add_a_field_that_no_step_names(spec):
        schema = spec["versions"][2]["schema"]["openAPIV3Schema"]
        schema["properties"]["spec"]["properties"]["fuel"] = TEXT

    gadgets.edit_crd(add_a_field_that_no_step_names)
    eventually(lambda: "fuel" in gadgets.patch("v3", "a", "p", spec={"fuel": "w"}).json()["spec"])
    report = gadgets.run("migrate")
    assert (report["stashesUpgraded"], report["stashFormat1"]) == (1, ["default/a"])
    assert gadgets.get("v3", "a")["spec"]["fuel"] == "w"
