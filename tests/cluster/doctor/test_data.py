"""What `doctor` finds out about webhooks that are not convsvc, with and without stored objects."""

import json
from typing import NamedTuple

import pytest

from convsvc.kube.crd import Crd, crd_path
from convsvc.kube.schema import UNKNOWN_OBJECT
from convsvc.tls.issue import new_ca
from tests.support.broken_cluster import admission, hook
from tests.support.broken_webhooks import (
    GROUP,
    YEAR,
    address_of,
    client_config,
    crd,
    diagnose,
    kind_of,
    resource,
    run_doctor,
    run_printed,
    service,
    webhook,
)
from tests.support.installation import Api
from tests.support.polling import eventually
from tests.support.schemas import TEXT, fields, list_of, map_of

NUMBER, SECRET, KEY = {"type": "integer"}, "hunter2", "classified"
KEPT = "example.com/kept"
SAME = fields(size=NUMBER, note=TEXT)


def drop(name, going_to, part="spec"):
    def convert(obj, to):
        if to == going_to:
            obj.get(part, {}).pop(name, None)

    return convert


def change(name, going_to, how):
    def convert(obj, to):
        if to == going_to and name in obj.get("spec", {}):
            obj["spec"][name] = how(obj["spec"][name])

    return convert


def rename(old, new):
    def convert(obj, to):
        source, target = (old, new) if to == "v2" else (new, old)
        if source in obj.get("spec", {}):
            obj["spec"][target] = obj["spec"].pop(source)

    return convert


def annotate(*names, always=False):
    def convert(obj, to):
        notes, spec = obj["metadata"].setdefault("annotations", {}), obj.get("spec", {})
        if to == "v2":
            spec |= json.loads(notes.pop(KEPT, "{}"))
        elif (kept := {name: spec.pop(name) for name in names if name in spec}) or always:
            notes[KEPT] = json.dumps(kept)

    return convert


def host_and_port(obj, to):
    spec = obj.get("spec", {})
    if to == "v2" and "address" in spec:
        spec["host"], colon, port = spec.pop("address").rpartition(":")
        if not (colon and port.isdigit()):
            raise ValueError(f"{spec['host'] or port} is no 'host:port' (see {KEY.upper()})")
        spec["port"] = int(port)
    elif to == "v1":
        host, port = spec.pop("host", None), spec.pop("port", None)
        spec |= {"address": f"{host}:{port}"} if host and port else {}


def omit_zeros(obj, to):
    obj["spec"] = {name: value for name, value in obj.get("spec", {}).items() if value}


def drop_reasons(obj, to):
    for condition in obj.get("status", {}).get("conditions", []):
        condition.pop("reason", None)


def call_out(obj, to):
    if obj.get("spec", {}).get("note") == SECRET:
        raise ValueError(f'Post "https://registry.example.com/{SECRET}": connection refused')


def default_note(obj, to):
    obj.get("spec", {}).setdefault("note", "none")


def in_items(convert):
    def each(obj, to):
        for item in obj.get("spec", {}).get("ports", []):
            convert({"spec": item}, to)

    return each


class Case(NamedTuple):
    """v2 is the storage version, and `stored` is the spec of an object in it."""

    v1: dict
    v2: dict
    steps: list
    stored: dict
    # The fields of each finding, and those that only a stored object shows.
    found: dict = {}  # noqa: RUF012
    found_if_stored: dict = {}  # noqa: RUF012


def lost(*names):
    return {"fields-lost": list(names)}


FULL = {"size": 3, "note": SECRET}
OLDER, NEWER = fields(size=NUMBER), fields(size=NUMBER, note=TEXT)
REQUIRED = [fields(size=NUMBER) | {"required": ["size"]}]
REQUIRED.append(fields(replicas=NUMBER, note=TEXT) | {"required": ["replicas"]})
MAPPED = fields(size=NUMBER, env=map_of(TEXT))
PLAIN = fields(size=NUMBER, on={"type": "boolean"}, note=TEXT)
DEFAULTED = fields(size=NUMBER | {"default": 1}, on={"type": "boolean", "default": True})
CASES = {
    "renames": Case(
        fields(image=TEXT), fields(ref=TEXT), [rename("image", "ref")], {"ref": SECRET}
    ),
    "renames-defaulted": Case(
        fields(size=NUMBER | {"default": 1}),
        fields(replicas=NUMBER | {"default": 1}),
        [rename("size", "replicas")],
        {"replicas": 3},
    ),
    "drops-defaulted": Case(OLDER, DEFAULTED, [drop("on", "v1")], {"size": 3}, lost("v2 spec.on")),
    "normalises": Case(SAME, SAME, [change("note", "v2", str.upper)], {"note": "LOUD"}),
    "defaults": Case(SAME, SAME, [default_note], FULL),
    "annotates": Case(OLDER, NEWER, [annotate("note")], FULL),
    "always-annotates": Case(OLDER, NEWER, [annotate("note", always=True)], FULL),
    "joins": Case(
        fields(address=TEXT, env=map_of(TEXT)),
        fields(host=TEXT, port=NUMBER, env=map_of(TEXT)),
        [host_and_port],
        {"host": SECRET, "port": 80},
    ),
    "omits-zeros": Case(PLAIN, PLAIN, [omit_zeros], {"size": 0, "on": False, "note": SECRET}),
    "resets-zeros": Case(
        DEFAULTED, DEFAULTED, [omit_zeros], {"size": 3}, lost("v1 spec.size", "v1 spec.on")
    ),
    "zeroes": Case(
        DEFAULTED,
        DEFAULTED,
        [change("size", "v2", lambda _: 0), change("on", "v2", lambda _: False)],
        {"size": 3},
        lost("v1 spec.size", "v1 spec.on"),
    ),
    "drops-up": Case(SAME, SAME, [drop("note", "v2")], FULL, lost("v1 spec.note")),
    "drops-down": Case(
        SAME, SAME, [drop("note", "v1")], FULL, lost("v1 spec.note"), lost("v2 spec.note")
    ),
    "drops-older": Case(NEWER, OLDER, [drop("note", "v2")], {"size": 3}, lost("v1 spec.note")),
    "drops-newer": Case(OLDER, NEWER, [drop("note", "v1")], FULL, lost("v2 spec.note")),
    "passes-on": Case(OLDER, NEWER, [], FULL, lost("v2 spec.note")),
    "passes-on-required": Case(
        OLDER, NEWER | {"required": ["note"]}, [], FULL, lost("v2 spec.note")
    ),
    "drops-beside-rename": Case(
        *REQUIRED,
        [rename("size", "replicas"), drop("note", "v1")],
        {"replicas": 3},
        lost("v2 spec.note"),
    ),
    "drops-in-items": Case(
        fields(ports=list_of(OLDER)),
        fields(ports=list_of(NEWER)),
        [in_items(drop("note", "v1"))],
        {"ports": [FULL]},
        lost("v2 spec.ports[].note"),
    ),
    "drops-beside-annotation": Case(
        OLDER,
        NEWER,
        [annotate(always=True), drop("note", "v1")],
        {"size": 3},
        found_if_stored=lost("v2 spec.note"),
    ),
    "drops-map": Case(
        MAPPED,
        MAPPED,
        [change("env", "v2", lambda _: {})],
        {"size": 1, "env": {KEY: SECRET}},
        lost("v1 spec.env[]"),
    ),
    "drops-status": Case(
        SAME, SAME, [drop("phase", "v2", "status")], FULL, lost("v1 status.phase")
    ),
    "resets": Case(SAME, SAME, [drop("note", "v2"), default_note], FULL, lost("v1 spec.note")),
    "mistypes": Case(
        SAME, SAME, [change("size", "v1", str)], FULL, {"fields-mistyped": ["v1 spec.size"]}
    ),
    "empties": Case(
        fields(image=TEXT),
        fields(ref=TEXT),
        [],
        {"ref": SECRET},
        lost("v1 spec.image"),
        lost("v2 spec.ref") | {"objects-empty": []},
    ),
}


def in_turn(steps):
    return lambda obj, to: [step(obj, to) for step in steps]


def fail_in_v1(obj, to):
    if to == "v1":
        raise ValueError("no such version")


@pytest.fixture(scope="module")
def site(own_sandbox, tmp_path_factory):
    box, ca = own_sandbox, new_ca("data", YEAR)
    box.apply(*service("data"))
    config = client_config("data", ca.cert_pem)
    conversions = {kind_of(name): in_turn(case.steps) for name, case in CASES.items()}
    conversions |= {kind_of("forgets"): fail_in_v1, kind_of("moved"): host_and_port}
    crds = [crd(name, config, specs=case[:2], storage="v2") for name, case in CASES.items()]
    conversions |= {kind_of("reasons"): drop_reasons, kind_of("calls-out"): call_out}
    conversions |= {kind_of("bare"): default_note}
    crds += [crd(name, config, specs=[SAME] * 2) for name in ("calls-out", "bare", "reasons")]
    for each in crds:
        items = {"conditions": list_of(fields(reason=TEXT))} if each is crds[-1] else {}
        for version in each["spec"]["versions"]:
            version["subresources"] = {"status": {}}
            status = fields(phase=TEXT, **items)
            version["schema"]["openAPIV3Schema"]["properties"]["status"] = status
    crds.append(crd("forgets", config, specs=[SAME] * 3, storage="v3", served=["v2", "v3"]))
    crds.append(crd("schemaless", config))
    for version in crds[-1]["spec"]["versions"]:
        version["schema"]["openAPIV3Schema"] = UNKNOWN_OBJECT.raw
    folder = tmp_path_factory.mktemp("webhook")
    with webhook(address_of(box, "data"), ca, ["hook.data.svc"], folder, conversions):
        box.apply(*crds, crd("moved", config, specs=CASES["joins"][:2]))
        yield box


def store(box, name, version, spec):
    obj = resource(f"{GROUP}/{version}", kind_of(name), "default", "a", spec=spec)
    Api(box).write("POST", f"/apis/{GROUP}/{version}/namespaces/default/{name}", obj)


@pytest.fixture(scope="module")
def reports(site):
    """The diagnoses with no object, and then with one of each kind."""
    empty = diagnose(site.kubeconfig)
    assert site.kubectl("get", ",".join(CASES), "-A", "-o", "name").stdout == ""
    for name, case in CASES.items():
        store(site, name, "v2", case.stored)
    before = site.kubectl("get", ",".join(CASES), "-o", "json").stdout
    stored = diagnose(site.kubeconfig)
    assert site.kubectl("get", ",".join(CASES), "-o", "json").stdout == before
    return [{c["name"].partition(".")[0]: c for c in each["crds"]} for each in (empty, stored)]


@pytest.mark.parametrize("stored", [False, True], ids=["no object", "an object"])
@pytest.mark.parametrize("name", CASES)
def test_each_lost_field_is_named_and_a_sound_webhook_is_healthy(reports, name, stored):
    case, diagnosis = CASES[name], reports[stored][name]
    expected = {id: set(names) for id, names in case.found.items()}
    for id, names in case.found_if_stored.items() if stored else ():
        expected.setdefault(id, set()).update(names)
    assert {f["id"]: set(f["fields"]) for f in diagnosis["findings"]} == expected, diagnosis
    assert diagnosis["verdict"] == ("broken" if expected else "healthy")


def test_a_field_that_no_dry_run_can_follow_is_listed(reports):
    [untested] = reports[0]["drops-beside-annotation"]["untested"]
    assert untested["what"] == "the fields v2 spec.note"
    assert reports[1]["always-annotates"]["untested"] == []


def test_a_crd_that_lists_no_field_is_healthy(reports):
    assert reports[0]["schemaless"]["verdict"] == "healthy"


def test_no_value_and_no_key_is_printed(reports):
    assert [word for word in (SECRET, KEY) if word in json.dumps(reports)] == []


def test_a_field_of_a_list_in_the_status_is_untested_until_an_object_has_it(site, reports):
    [untested] = reports[0]["reasons"]["untested"]
    assert untested["what"] == "the fields v2 status.conditions[].reason"
    store(site, "reasons", "v1", FULL)
    path = f"/apis/{GROUP}/v1/namespaces/default/reasons/a/status"
    Api(site).write("PATCH", path, {"status": {"conditions": [{"reason": SECRET}]}})
    [finding] = diagnose(site.kubeconfig, "reasons")["crds"][0]["findings"]
    assert finding["fields"] == ["v1 status.conditions[].reason"]


def test_a_webhook_s_own_failed_call_is_neither_quoted_nor_taken_for_the_api_server_s(site):
    store(site, "calls-out", "v1", FULL)
    report = diagnose(site.kubeconfig, "calls-out")
    assert [finding["id"] for finding in report["crds"][0]["findings"]] == ["failing"]
    assert SECRET not in json.dumps(report)


def test_an_object_that_was_created_with_no_field_has_no_owners_to_lose(site):
    api, path = Api(site), f"/apis/{GROUP}/v1/namespaces/default/bare"
    api.write("POST", path, resource(f"{GROUP}/v1", kind_of("bare"), "default", "a"))
    written = api.write("PATCH", f"{path}/a/status", {"status": {"phase": "Up"}})
    assert "managedFields" not in written["metadata"]
    assert diagnose(site.kubeconfig, "bare")["crds"][0]["findings"] == []


@pytest.mark.parametrize("code", [401, 503])
def test_an_admission_webhook_that_quotes_an_object_is_not_quoted(site, reports, code):
    name = "always-annotates"
    bundle = Crd(Api(site).get(crd_path(f"{name}.{GROUP}"))).ca_bundle
    quoting = hook("a", "data", bundle, path=f"/quote/{code}")
    quoting["rules"][0] |= {"apiGroups": [GROUP], "resources": [name], "operations": ["UPDATE"]}
    site.apply(admission("Validating", "quoting", quoting))
    label = "label", name, "a", "a=b", "--dry-run=server"
    eventually(lambda: f"{code}: " in site.kubectl(*label, check=False).stderr)
    report = json.dumps(diagnose(site.kubeconfig, name))
    site.kubectl("delete", "validatingwebhookconfiguration", "quoting")
    assert (SECRET in report, f"refused with status {code}" in report) == (False, True)


def test_the_command_exits_1_with_the_path_unless_the_loss_is_accepted(site):
    result = run_doctor(site.kubeconfig, "drops-older", "--timeout=30")
    assert (result.returncode, "v1 spec.note" in result.stdout) == (1, True)
    accepting = "--accept-loss=spec.note", "--strict", "--timeout=30"
    assert run_doctor(site.kubeconfig, "drops-older", "annotates", *accepting).returncode == 0


def test_what_admission_overwrites_is_not_blamed_on_the_conversion(site):
    bundle = Crd(Api(site).get(crd_path(f"defaults.{GROUP}"))).ca_bundle
    overwriting = hook("a", "data", bundle, path="/overwrite")
    overwriting["rules"][0] |= {"apiGroups": [GROUP], "resources": ["defaults"]}
    site.apply(admission("Mutating", "policy", overwriting))
    obj = resource(f"{GROUP}/v1", kind_of("defaults"), "default", "b", spec={})
    path = f"/apis/{GROUP}/v1/namespaces/default/defaults?dryRun=All"
    eventually(lambda: Api(site).write("POST", path, obj)["spec"]["note"] == "policy")
    report = diagnose(site.kubeconfig, "defaults")
    assert (report["crds"][0]["verdict"], report["notChecked"]) == ("healthy", [])


def test_a_version_that_is_not_served_is_tested_too(reports):
    [finding] = reports[0]["forgets"]["findings"]
    assert (finding["id"], "to v1" in finding["summary"]) == ("unserved-version-failing", True)


def test_a_bad_object_of_a_former_storage_version_is_not_quoted_and_can_be_edited(site, tmp_path):
    api, name = Api(site), f"moved.{GROUP}"
    store(site, "moved", "v1", {"address": SECRET, "env": {KEY: "x"}})
    good = resource(f"{GROUP}/v1", kind_of("moved"), "default", "b", spec={"address": "b:1"})
    site.apply(good)
    versions = api.get(crd_path(name))["spec"]["versions"]
    versions = [version | {"storage": version["name"] == "v2"} for version in versions]
    api.write("PATCH", crd_path(name), {"spec": {"versions": versions}})

    [diagnosis] = diagnose(site.kubeconfig, name)["crds"]
    finding = diagnosis["findings"][0]
    assert (finding["id"], finding["objects"]) == ("failing-objects", ["default/a"])
    assert "failed: ... is no '...' (see ...)" in finding["evidence"]
    run_printed(site, finding["commands"], tmp_path, KUBE_EDITOR=f"sed -i.old s/{SECRET}/a:1/")
    path = f"/apis/{GROUP}/v2/namespaces/default/moved/a"
    assert eventually(lambda: api.get(path))["spec"]["port"] == 1
    assert api.get(crd_path(name))["spec"]["versions"] == versions
