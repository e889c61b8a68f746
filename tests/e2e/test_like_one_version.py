"""Writes through two versions, against the same writes to a CRD with one version and every field.

CONVSVC_SEQUENCES=200 runs more sequences.
"""

import copy
import json
import os
from random import Random

import pytest

from convsvc.kube.values import differing_paths
from convsvc.sandbox.service import LocalService
from tests.support.clients import installed
from tests.support.dry_runs import admin_client, objects_url
from tests.support.folders import write
from tests.support.generated import crd_document, keyed, obj

SEQUENCES = int(os.environ.get("CONVSVC_SEQUENCES", "6"))
WRITES = 14
EMPTIED = 422
OTHER = {"v1": "v2", "v2": "v1"}
CONVERTER = """
from convsvc import Converter, Version, added, each, move, removed

converter = Converter(
    "{group}/Kiln",
    Version("v1"),
    Version(
        "v2",
        move("spec.heat", to="spec.celsius"),
        *map(removed, ["spec.fuel", "spec.flue", "spec.cones", "spec.door.seal", "status.firings"]),
        *map(added, ["spec.tags", "spec.probes", "spec.cooling", "spec.door.latch"]),
        each("spec.shelves", removed("clay"), added("glaze"), move("load", to="weight")),
    ),
    crd="crd.json",
)
"""
NUMBER, TEXT = {"type": "integer"}, {"type": "string"}
# No step names `vents` or `attempts`.
ONLY_IN = {
    "v1": {"fuel", "flue", "cones", "seal", "clay", "firings"},
    "v2": {"tags", "probes", "cooling", "latch", "glaze", "vents", "attempts"},
}
NAMES_IN_V2 = {"heat": "celsius", "load": "weight"}


def by_name(**fields):
    return keyed({**obj(name=TEXT, **fields), "required": ["name"]}, "name")


EVERY_FIELD = obj(
    spec=obj(
        **dict.fromkeys(["heat", "note", "fuel", "vents"], NUMBER),
        flue=obj(height=NUMBER, lining=obj(bricks=NUMBER, wool=NUMBER)),
        door=obj(width=NUMBER, seal=NUMBER, latch=NUMBER),
        cones={"type": "object", "additionalProperties": NUMBER},
        tags={"type": "array", "items": TEXT, "x-kubernetes-list-type": "set"},
        cooling={**NUMBER, "default": 1},
        probes=by_name(depth=NUMBER, volts=NUMBER),
        shelves=by_name(load=NUMBER, clay=NUMBER, glaze=NUMBER),
    ),
    status=obj(phase=NUMBER, firings=NUMBER, attempts=NUMBER),
)


def visible(value, version):
    """Return a value or schema without the fields that only the other version has."""
    hidden = ONLY_IN[OTHER[version]]
    if type(value) is dict:
        return {key: visible(child, version) for key, child in value.items() if key not in hidden}
    return [visible(item, version) for item in value] if type(value) is list else value


def renamed(value, names):
    text = json.dumps(value)
    for old, new in names.items():
        text = text.replace(f'"{old}"', f'"{new}"').replace(f'/{old}"', f'/{new}"')
    return json.loads(text)


def kiln_crd(group, schemas):
    crd = crd_document(schemas, f"{group}.like-one.example.com", "Kiln")
    for version in crd["spec"]["versions"]:
        version["subresources"] = {"status": {}}
    return crd


SCHEMAS = {"v1": visible(EVERY_FIELD, "v1"), "v2": renamed(visible(EVERY_FIELD, "v2"), NAMES_IN_V2)}
CRDS = {
    "v1": kiln_crd("stored-v1", SCHEMAS),
    "v2": kiln_crd("stored-v2", dict(reversed(SCHEMAS.items()))),
}
# Both versions have `vents`, and only v2 has a default for it.
_SHARED = copy.deepcopy(SCHEMAS)
_SHARED["v1"]["properties"]["spec"]["properties"]["vents"] = NUMBER
_SHARED["v2"]["properties"]["spec"]["properties"]["vents"] = {**NUMBER, "default": 1}
SHARED_DEFAULT = kiln_crd("shared", _SHARED)
ONE_VERSION = kiln_crd("one", {"v1": EVERY_FIELD})


class Kiln:
    """One object of a CRD, written and read under the names of `EVERY_FIELD`."""

    def __init__(self, client, crd, name):
        self.client, self.crd, self.name = client, crd, name

    def send(self, version, method, body=None, *, status=False, media="json", **options):
        version = "v1" if self.crd is ONE_VERSION else version
        names = NAMES_IN_V2 if version == "v2" else {}
        url = objects_url(self.crd, version) + f"/{self.name}" * (method != "POST")
        if type(body) is dict:
            api_version = f"{self.crd['spec']['group']}/{version}"
            head = {"apiVersion": api_version, "kind": "Kiln", "metadata": {"name": self.name}}
            body = head | body
        response = self.client.request(
            method,
            url + "/status" * status,
            params=options,
            content=json.dumps(renamed(body, names)) if body else None,
            headers={"Content-Type": f"application/{media}"},
        )
        assert response.is_success or media.startswith("apply"), response.text
        return renamed(response.json(), {new: old for old, new in names.items()})

    def apply(self, version, body, **options):
        """Apply as that version's manager, and return the code of a refusal."""
        options = {"fieldManager": f"applies-{version}", "force": True, **options}
        return self.send(version, "PATCH", body, media="apply-patch+yaml", **options).get("code")

    def edit(self, version, how, path, value):
        """Set a field, or with None delete it. A name in `path` stands for a list's item."""
        options = {"fieldManager": f"edits-{version}", "status": path[0] == "status"}
        whole = self.send(version, "GET")
        edited, pointer = copy.deepcopy(whole), []
        node = edited
        for key in path:
            parent = node
            if type(node) is list:
                key = [item["name"] for item in node].index(key)
            pointer.append(key)
            node = node[key] if type(node) is list else node.get(key)
        if value is None:
            del parent[key]
        else:
            parent[key] = value
        if how == "update":
            self.send(version, "PUT", edited, **options)
        else:
            operation = {"op": "remove"} if value is None else {"op": "add", "value": value}
            patch = [{**operation, "path": "".join(f"/{key}" for key in pointer)}]
            self.send(version, "PATCH", patch, media="json-patch+json", **options)

    def rewrite(self, version):
        self.send(version, "PUT", self.send(version, "GET"))

    def read(self, version):
        found = self.send(version, "GET")
        return visible({key: found[key] for key in ("spec", "status") if key in found}, version)


@pytest.fixture(scope="module")
def client(sandbox, tmp_path_factory):
    folder = tmp_path_factory.mktemp("converters")
    crds = {**CRDS, "shared": SHARED_DEFAULT}
    write(folder, {f"{v}.py": CONVERTER.format(group=c["spec"]["group"]) for v, c in crds.items()})
    write(folder, {"crd.json": "\n".join(map(json.dumps, crds.values()))})
    sandbox.apply(ONE_VERSION)
    with (
        LocalService("--converters", folder, "--timeout=20") as service,
        installed(sandbox, service, *crds.values()),
        admin_client(sandbox) as client,
    ):
        yield client
    sandbox.kubectl("delete", "crd", ONE_VERSION["metadata"]["name"], "--wait=false")


class Twins:
    """Does each write to both CRDs, and compares what each version then shows."""

    def __init__(self, client, storage, name):
        self.ours = Kiln(client, CRDS[storage], f"{name}-{storage}")
        self.theirs = Kiln(client, ONE_VERSION, f"{name}-{storage}")
        self.both, self.storage, self.history = (self.ours, self.theirs), storage, []

    def do(self, verb, *arguments, **options):
        self.history.append(f"{verb}{arguments} {options}"[:2000])
        results = [getattr(kiln, verb)(*arguments, **options) for kiln in self.both]
        history = "\n".join(self.history)
        assert verb != "apply" or results[0] == results[1] in (None, 409), history
        for version in ("v1", "v2"):
            ours, theirs = self.ours.read(version), self.theirs.read(version)
            assert ours == theirs, (
                f"{history}\n{version} differs at {[*differing_paths(ours, theirs)]}"
            )


@pytest.fixture(params=CRDS, ids=lambda version: f"stored as {version}")
def twins(request, client):
    return lambda name: Twins(client, request.param, name)


def random_value(random, schema):
    if schema == TEXT:
        return random.choice("abc")
    if schema["type"] == "integer":
        return random.randint(1, 3)
    names = random.sample("abc", random.randint(1, 3))
    if "items" in schema:
        items = schema["items"]
        return [n if items == TEXT else {**random_value(random, items), "name": n} for n in names]
    fields = schema.get("properties") or dict.fromkeys(names, schema["additionalProperties"])
    chosen = [name for name in fields if random.random() < 0.55] or [random.choice([*fields])]
    return {name: random_value(random, fields[name]) for name in chosen}


def random_edit(random, value, schema, path):
    """Return a path in a value and what to put there, which is None to delete."""
    if type(value) is list:
        item = random.choice(value)
        if random.random() < 0.3:
            return (*path, item["name"]), None
        return random_edit(random, item, schema["items"], (*path, item["name"]))
    fields = schema.get("properties") or dict.fromkeys("abc", schema["additionalProperties"])
    name = random.choice([name for name in fields if name != "name"])
    if name not in value or fields[name]["type"] == "integer":
        deletes = name in value and random.random() < 0.5
        return (*path, name), None if deletes else random_value(random, fields[name])
    if name == "tags" or value[name] == [] or (path and random.random() < 0.2):
        return (*path, name), None
    return random_edit(random, value[name], fields[name], (*path, name))


@pytest.mark.parametrize("seed", range(SEQUENCES))
def test_a_sequence_of_writes_ends_as_on_one_version(twins, seed):
    random, kiln = Random(seed), twins(f"sequence-{seed}")
    for number in range(WRITES):
        version = random.choice(["v1", "v2"])
        schema = visible(EVERY_FIELD, version)
        how = random.choice(
            ["apply", "apply", "update", "patch"] if number else ["apply", "create"]
        )
        part = "status" if number and random.random() < 0.2 else "spec"
        body = {part: random_value(random, schema["properties"][part])}
        if how == "create":
            kiln.do("send", version, "POST", body, fieldManager=f"edits-{version}")
        elif how == "apply":
            options = {"force": random.random() < 0.7, "status": part == "status"}
            # On one version a default belongs to the creator, even one that could not see it here.
            options["force"] |= "cooling" in body[part]
            # The API server refuses an apply that empties an object, even on one version.
            tried = [k.apply(version, body, dryRun="All", **options) for k in kiln.both]
            if EMPTIED not in tried:
                kiln.do("apply", version, body, **options)
        else:
            path, value = random_edit(random, kiln.theirs.read(version), schema, ())
            kiln.do("edit", version, how, path, value)
            if value is None and version == kiln.storage:  # See the last test.
                kiln.do("rewrite", OTHER[version])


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
