"""Writes through two versions, against the same writes to a CRD with one version and every field.

There is no guard here. CONVSVC_SEQUENCES=200 runs more sequences.
"""

import copy
import json
import os
from random import Random

import pytest

from convsvc.sandbox.service import LocalService
from tests.support.clients import installed
from tests.support.dry_runs import admin_client
from tests.support.folders import write
from tests.support.twins import (
    CONVERTER,
    CRDS,
    EMPTIED,
    NUMBER,
    ONE_VERSION,
    OTHER,
    SCHEMAS,
    WRITES,
    Kiln,
    Twins,
    kiln_crd,
    random_write,
)

SEQUENCES = int(os.environ.get("CONVSVC_SEQUENCES", "3"))
# Both versions have `vents`, and only v2 has a default for it.
_SHARED = copy.deepcopy(SCHEMAS)
_SHARED["v1"]["properties"]["spec"]["properties"]["vents"] = NUMBER
_SHARED["v2"]["properties"]["spec"]["properties"]["vents"] = {**NUMBER, "default": 1}
SHARED_DEFAULT = kiln_crd("shared", _SHARED)


@pytest.fixture(scope="module")
def client(sandbox, tmp_path_factory):
    folder = tmp_path_factory.mktemp("converters")
    crds = {**CRDS, "shared": SHARED_DEFAULT}
    write(
        folder,
        {
            f"{v}.py": CONVERTER.format(group=c["spec"]["group"], crd="crd.json")
            for v, c in crds.items()
        },
    )
    write(folder, {"crd.json": "\n".join(map(json.dumps, crds.values()))})
    sandbox.apply(ONE_VERSION)
    with (
        LocalService("--converters", folder, "--timeout=20") as service,
        installed(sandbox, service, *crds.values()),
        admin_client(sandbox) as client,
    ):
        yield client
    sandbox.kubectl("delete", "crd", ONE_VERSION["metadata"]["name"], "--wait=false")


@pytest.fixture(params=CRDS, ids=lambda version: f"stored as {version}")
def twins(request, client):
    return lambda name: Twins(client, CRDS[request.param], request.param, name)


@pytest.mark.parametrize("seed", range(SEQUENCES))
def test_a_sequence_of_writes_ends_as_on_one_version(twins, seed):
    random, kiln = Random(seed), twins(f"sequence-{seed}")
    for number in range(WRITES):
        deleted_in = random_write(random, kiln, number, ["apply", "apply", "update", "patch"])
        if deleted_in == kiln.storage:  # See the last limit.
            kiln.do("rewrite", OTHER[deleted_in])


@pytest.mark.parametrize(
    ("name", "version", "first", "second"),
    [
        ("plain", "v1", {"fuel": 1, "flue": {"height": 1}}, {"flue": {"height": 1}}),
        (
            "nested",
            "v1",
            {"flue": {"lining": {"bricks": 1, "wool": 2}}},
            {"flue": {"lining": {"wool": 2}}},
        ),
        (
            "item",
            "v2",
            {"shelves": [{"name": "a", "glaze": 1}, {"name": "b", "glaze": 2}]},
            {"shelves": [{"name": "a"}, {"name": "b", "glaze": 2}]},
        ),
        (
            "hidden-item",
            "v2",
            {"probes": [{"name": "a"}, {"name": "b"}]},
            {"probes": [{"name": "b"}]},
        ),
        ("default", "v2", {"cooling": 2, "vents": 1}, {"vents": 1}),
    ],
)
def test_an_apply_removes_a_stashed_field_after_a_write_through_the_other_version(
    twins, name, version, first, second
):
    kiln = twins(name)
    kiln.do("apply", version, {"spec": first})
    kiln.do("edit", OTHER[version], "update", ("spec", "note"), 1)
    kiln.do("apply", version, {"spec": second})
    expected = {**second, "note": 1} | ({"cooling": 1} if version == "v2" else {})
    assert kiln.ours.read(version)["spec"] == expected


def cones(start, stop):
    return {"spec": {"cones": {f"c{number:04}": number for number in range(start, stop)}}}


def has_overflowed(kiln):
    annotations = kiln.ours.send("v2", "GET")["metadata"]["annotations"]
    return len(annotations) < len(kiln.ours.read("v1")["spec"]["cones"])


def test_applies_grow_and_shrink_a_stashed_map_across_the_overflow(twins):
    kiln, overflowed = twins("overflow"), []
    for number, span in enumerate([(0, 1900), (0, 2100), (300, 2100), (0, 2200), (1900, 2200)]):
        kiln.do("apply", "v1", cones(*span))
        kiln.do("edit", "v2", "update", ("spec", "note"), number)
        overflowed.append(has_overflowed(kiln))
    assert overflowed == [False, True, False, True, False]


def test_limit_an_apply_cannot_remove_a_field_in_the_overflow_and_a_patch_can(twins):
    kiln = twins("limit").ours
    kiln.apply("v1", cones(0, 2100))
    kiln.edit("v2", "update", ("spec", "note"), 1)
    kiln.apply("v1", cones(0, 2099))
    assert "c2099" in kiln.read("v1")["spec"]["cones"]
    kiln.edit("v1", "patch", ("spec", "cones", "c2099"), None)
    assert kiln.read("v1")["spec"]["cones"] == cones(0, 2099)["spec"]["cones"]


def test_limit_an_apply_must_keep_an_object_in_which_only_the_other_version_has_a_field(twins):
    kiln = twins("emptied")
    kiln.do("apply", "v1", {"spec": {"door": {"seal": 1}}})
    kiln.do("apply", "v2", {"spec": {"door": {"latch": 1}, "note": 1}})
    assert kiln.ours.apply("v2", {"spec": {"note": 1}}) == EMPTIED
    kiln.do("edit", "v2", "patch", ("spec", "door", "latch"), None)
    kiln.do("apply", "v2", {"spec": {"note": 1}})


@pytest.mark.parametrize("converted_between", [False, True])
def test_limit_an_item_that_is_deleted_and_added_in_the_storage_version_keeps_its_stash(
    client, converted_between
):
    kiln = Kiln(client, CRDS["v1"], f"again-{converted_between}".lower())
    kiln.apply("v2", {"spec": {"shelves": [{"name": "a", "glaze": 1}]}})
    kiln.edit("v1", "patch", ("spec", "shelves"), None)
    if converted_between:
        kiln.rewrite("v2")
    kiln.edit("v1", "patch", ("spec", "shelves"), [{"name": "a"}])
    assert ("glaze" in kiln.read("v2")["spec"]["shelves"][0]) != converted_between


@pytest.mark.parametrize("version", ["v1", "v2"])
def test_a_default_of_one_version_is_no_change_and_does_not_stop_an_apply(client, version):
    kiln = Kiln(client, SHARED_DEFAULT, f"shared-{version}")
    spec = {"note": 1, "shelves": [{"name": "a"}]}
    kiln.apply(version, {"spec": {**spec, "vents": 2}})
    kiln.edit(OTHER[version], "update", ("spec", "heat"), 1)
    kiln.apply(version, {"spec": spec})
    assert kiln.send("v2", "GET")["spec"]["vents"] == 1
    before = kiln.send("v1", "GET")
    kiln.rewrite("v2")
    assert kiln.send("v1", "GET") == before
