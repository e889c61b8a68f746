"""The same writes to a CRD with two versions, and to one with a single version and every field."""

import copy
import json

from convsvc.kube.values import differing_paths
from tests.support.dry_runs import objects_url
from tests.support.generated import crd_document, keyed, obj

WRITES = 14
EMPTIED = 422
OTHER = {"v1": "v2", "v2": "v1"}
CONVERTER = """
from convsvc import Converter, Version, added, duration, each, move, removed

converter = Converter(
    "{group}/Kiln",
    Version("v1"),
    Version(
        "v2",
        move("spec.heat", to="spec.celsius"),
        duration("spec.hold", "go", "seconds"),
        *map(removed, ["spec.fuel", "spec.flue", "spec.cones", "spec.door.seal", "status.firings"]),
        *map(added, ["spec.tags", "spec.probes", "spec.cooling", "spec.door.latch"]),
        each("spec.shelves", removed("clay"), added("glaze"), move("load", to="weight")),
    ),
    crd={crd!r},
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
# No sequence sets this. It is there for writes that do not convert.
SCHEMAS["v1"]["properties"]["spec"]["properties"]["hold"] = TEXT
SCHEMAS["v2"]["properties"]["spec"]["properties"]["hold"] = NUMBER
CRDS = {
    "v1": kiln_crd("stored-v1", SCHEMAS),
    "v2": kiln_crd("stored-v2", dict(reversed(SCHEMAS.items()))),
}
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
        if how == "replace" and self.crd is not ONE_VERSION:  # A manifest has no stash.
            edited["metadata"] = {
                key: whole["metadata"][key] for key in ("name", "resourceVersion")
            }
        if how in ("update", "replace"):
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


class Twins:
    """Does each write to both CRDs, and compares what each version then shows."""

    def __init__(self, client, crd, storage, name):
        self.ours = Kiln(client, crd, f"{name}-{storage}")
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


def random_write(random, kiln, number, ways):
    """Write to both twins, and return the version if a field was deleted through it."""
    version = random.choice(["v1", "v2"])
    schema = visible(EVERY_FIELD, version)
    how = random.choice(ways if number else ["apply", "create"])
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
        return version if value is None else None
    return None
