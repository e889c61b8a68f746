"""`convert` on kustomize trees. `kubectl kustomize` says what each renders, before and after."""

import shutil
from pathlib import Path

import pytest

from convsvc import yaml
from convsvc.engine.stash.sent import with_stash
from convsvc.testing import load_converter
from tests.support.chart import kustomize
from tests.support.folders import write

CONVERTER = """apiVersion: convsvc/v1
kind: Converter
for: pottery.example.com/Kiln
versions:
  - name: v1
  - name: v2
    steps:
      - move: {path: spec.heat, to: spec.firing.celsius}
      - move: {path: spec.containers, to: spec.chambers}
      - move: {path: 'metadata.labels.room', to: spec.room}
      - added: {path: spec.door.vents, default: 1}
      - removed: spec.fuel
      - removed: spec.flue
      - split: {path: spec.probe, pattern: "{host}:{port:int}"}
"""
KILN = {"group": "pottery.example.com", "kind": "Kiln"}
V1, V2 = KILN | {"version": "v1"}, KILN | {"version": "v2"}
NOTE = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "note"}, "data": {"a": "b"}}


def kiln(version="v1", name="a", **spec):
    head = {"apiVersion": f"pottery.example.com/{version}", "kind": "Kiln"}
    return head | {"metadata": {"name": name}, "spec": spec}


def adding(path, value=7, target=KILN):
    return {"target": target, "patch": yaml.dump([{"op": "add", "path": path, "value": value}])}


def in_file(patch, **more):
    return {"patches": [{"path": "patch.yaml", **more}], "patch.yaml": patch}


def copying(path, source=KILN):
    target = {"select": {"kind": "ConfigMap"}, "fieldPaths": ["data.a"]}
    return {"source": source | {"fieldPath": path}, "targets": [target]}


def pasting(path, **more):
    target = {"select": KILN, "fieldPaths": [path], **more}
    return {"source": {"kind": "ConfigMap", "fieldPath": "data.a"}, "targets": [target]}


def var(path, **objref):
    named = {"name": "X", "objref": {"kind": "Kiln", "name": "a", **objref}}
    return {"vars": [named | {"fieldref": {"fieldpath": path}}]}


def builtin(kind, **fields):
    return {"apiVersion": "builtin", "kind": kind, "metadata": {"name": "t"}, **fields}


BASE = kiln(
    heat=900, shelves=2, fuel="wood", flue="tall", probe="p:80", containers=[{"image": "i"}]
)


def build(overlay, base=BASE):
    """Write `tree/base` and `tree/overlay`. A key of `overlay` with a dot is a file of it."""
    settings = {"resources": ["../base"]} | {k: v for k, v in overlay.items() if "." not in k}
    files = {f"overlay/{name}": value for name, value in overlay.items() if "." in name}
    files |= {
        "overlay/kustomization.yaml": settings,
        "base/kiln.yaml": base,
        "base/note.yaml": NOTE,
    }
    files |= {"base/kustomization.yaml": {"resources": ["kiln.yaml", "note.yaml"]}}
    write(Path("tree"), {name: yaml.dump(value) for name, value in files.items()})
    Path("converter.yaml").write_text(CONVERTER)


def rendered(folder="tree"):
    """Return the overlay's objects, with each Kiln as both versions show it."""
    converter, objects = load_converter("converter.yaml"), kustomize(f"{folder}/overlay")
    return [
        [with_stash(converter.convert(one, to), {}) for to in ("v1", "v2")]
        if one["kind"] == "Kiln"
        else one
        for one in objects
    ]


def texts():
    return {file: file.read_text() for file in Path("tree").rglob("*.yaml")}


HARMLESS = {
    "a JSON patch of a field that stays": {"patches": [adding("/spec/shelves")]},
    "a patch of another kind": {"patches": [adding("/data/heat", "x", {"kind": "ConfigMap"})]},
    "a patch of another name": {"patches": [adding("/spec/heat", 7, V1 | {"name": "b.*"})]},
    "a patch file whose fields stay or move": in_file(kiln(heat=1200, shelves=None)),
    "a patch file under a prefix": in_file(kiln(heat=1200)) | {"namePrefix": "x-"},
    "a patch file with a target": in_file(kiln(name="any", shelves=8), target=KILN),
    "a patch file that deletes": in_file(kiln() | {"$patch": "delete"}),
    "patchesStrategicMerge": {"patchesStrategicMerge": ["p.yaml"], "p.yaml": kiln(heat=1)},
    "a replacement of a field that stays": {"replacements": [copying("spec.shelves")]},
    "labels and annotations": {"labels": [{"pairs": {"a": "b"}}], "commonAnnotations": {"c": "d"}},
    "a component's patch file": {
        "components": ["c"],
        "c/kustomization.yaml": {"kind": "Component", "patches": [{"path": "p.yaml"}]},
        "c/p.yaml": kiln(heat=1200),
    },
}


@pytest.mark.parametrize("overlay", HARMLESS.values(), ids=HARMLESS)
def test_a_tree_that_is_converted_renders_the_same(convert, overlay):
    build(overlay)
    before = rendered()
    status, _, err = convert("tree", "--in-place")
    assert (status, rendered()) == (0, before), err
    assert "pottery.example.com/v1" not in "".join(texts().values())
    assert convert("tree", "--check") == (0, "", "")


OWN = "kustomization.yaml"
HARMFUL = {
    "a target's version": ({"patches": [adding("/spec/shelves", 8, V1)]}, OWN),
    "a target's version pattern": (
        {"patches": [adding("/spec/x", 8, KILN | {"version": "v[01]"})]},
        OWN,
    ),
    "a target that begins to match": ({"patches": [adding("/spec/shelves", 8, V2)]}, OWN),
    "a JSON patch of a moved field": ({"patches": [adding("/spec/heat")]}, OWN),
    "a JSON patch that makes a parent": ({"patches": [adding("/spec/door", {})]}, OWN),
    "a JSON patch over the stash": (
        {"patches": [adding("/metadata/annotations", {"a": "b"})]},
        OWN,
    ),
    "a JSON patch after a rename": (
        {"patches": [adding("/metadata/name", "z"), adding("/spec/heat", 7, {"name": "z"})]},
        OWN,
    ),
    "an inline patch": ({"patches": [{"patch": yaml.dump(kiln(shelves=8))}]}, OWN),
    "inline patchesStrategicMerge": ({"patchesStrategicMerge": [yaml.dump(kiln(heat=8))]}, OWN),
    "a patch of a stashed field": (in_file(kiln(fuel="gas")), "patch.yaml"),
    "a patch that deletes a split field": (in_file(kiln(probe=None)), "patch.yaml"),
    "a patch that replaces spec": (in_file(kiln(**{"$patch": "replace"}, x=1)), "patch.yaml"),
    "a patch that makes a parent": (in_file(kiln(door={"wide": True})), "patch.yaml"),
    "a patch with a target and a moved field": (in_file(kiln(heat=1), target=KILN), "patch.yaml"),
    "patchesJson6902": (
        {
            "patchesJson6902": [{"target": KILN | {"name": "a"}, "path": "ops.yaml"}],
            "ops.yaml": [{"op": "add", "path": "/spec/heat", "value": 1}],
        },
        "ops.yaml",
    ),
    "a replacement's source": ({"replacements": [copying("spec.heat")]}, OWN),
    "a replacement's version, in a file": (
        {"replacements": [{"path": "r.yaml"}], "r.yaml": [copying("spec.shelves", V1)]},
        "r.yaml",
    ),
    "a replacement's target": ({"replacements": [pasting("spec.containers.*.image")]}, OWN),
    "a replacement that makes a parent": (
        {"replacements": [pasting("spec.door.wide", options={"create": True})]},
        OWN,
    ),
    "a var": (
        var("spec.shelves", apiVersion="pottery.example.com/v1")
        | {"commonAnnotations": {"a": "$(X)"}},
        OWN,
    ),
    "images": ({"images": [{"name": "i", "newTag": "2"}]}, OWN),
    "a label that moves": ({"labels": [{"pairs": {"room": "attic"}}]}, OWN),
    "a configuration": (
        {
            "namespace": "shed",
            "configurations": ["c.yaml"],
            "c.yaml": {"namespace": [{"kind": "Kiln", "path": "spec/fuel"}]},
        },
        "c.yaml",
    ),
    "a transformer in a folder": (
        {
            "transformers": ["t"],
            "t/kustomization.yaml": {"resources": ["t.yaml"]},
            "t/t.yaml": builtin("PatchTransformer", **adding("/spec/heat")),
        },
        "t/t.yaml",
    ),
    "a component": (
        {
            "components": ["c"],
            "c/kustomization.yaml": {"kind": "Component", "patches": [adding("/spec/heat")]},
        },
        "c/kustomization.yaml",
    ),
    "a target whose name has a dot": (
        {"patches": [adding("/spec/heat", 7, {"kind": "Kiln", "name": "."})]},
        OWN,
    ),
    "imageTags": ({"imageTags": [{"name": "i", "newTag": "2"}]}, OWN),
    "a JSON patch of the kind": ({"patches": [adding("/kind", "Oven")]}, OWN),
    "a patch of the kind": (
        in_file(kiln() | {"kind": "Oven"}, target=KILN, options={"allowKindChange": True}),
        "patch.yaml",
    ),
    "the configuration of another base": (
        {
            "namespace": "shed",
            "resources": ["../base", "c"],
            "c/kustomization.yaml": {"configurations": ["c.yaml"]},
            "c/c.yaml": {"namespace": [{"kind": "Kiln", "path": "spec/fuel"}]},
        },
        "c/c.yaml",
    ),
    "a transformer that is patched": (
        {
            "transformers": ["t"],
            "t/kustomization.yaml": {
                "resources": ["t.yaml"],
                "patches": [adding("/target/kind", "Kiln", {"name": "t"})],
            },
            "t/t.yaml": builtin("PatchTransformer", **adding("/spec/heat", 7, {"kind": "Oven"})),
        },
        "t/kustomization.yaml",
    ),
    "a generator in a file": (
        {
            "generators": ["g.yaml"],
            "g.yaml": builtin("ConfigMapGenerator", files=["b.yaml"]),
            "b.yaml": kiln(heat=1),
        },
        OWN,
    ),
    "a generator": (
        {"configMapGenerator": [{"name": "m", "files": ["k=b.yaml"]}], "b.yaml": kiln(heat=1)},
        OWN,
    ),
}


@pytest.mark.parametrize(("overlay", "file"), HARMFUL.values(), ids=HARMFUL)
def test_what_would_change_its_meaning_needs_a_person(convert, overlay, file):
    build(overlay)
    before, original = rendered(), texts()
    status, _, err = convert("tree", "--in-place")
    assert (status, texts()) == (1, original)
    assert err.startswith(f"tree/overlay/{file}: needs a person: "), err

    # The refusal is no false alarm: without it, kustomize renders something else or fails.
    assert convert("tree", "--in-place", "--reviewed", f"tree/overlay/{file}")[0] == 0
    with pytest.raises(AssertionError):
        assert rendered() == before


READER = """from convsvc import Converter, Version, transform
def owned(spec, obj):
    return spec | {{"owner": obj["metadata"].get("{key}", "")}}
steps = [transform("spec", up=owned)]
converter = Converter("pottery.example.com/Kiln", Version("v1"), Version("v2", *steps))
"""


@pytest.mark.parametrize("read", ["name", "namespace"])
@pytest.mark.parametrize(("key", "changed"), [("namePrefix", "name"), ("namespace", "namespace")])
def test_a_new_name_or_namespace_needs_a_person_if_a_step_reads_it(convert, key, changed, read):
    build({key: "shed"})
    Path("reader.py").write_text(READER.format(key=read))
    status, _, err = convert("tree", converters="reader.py")
    assert (status, f"a step reads metadata.{read}\n" in err) == (
        int(read == changed),
        read == changed,
    )


@pytest.mark.parametrize("named", ["tree/base", "tree/base/kiln.yaml", "link"])
def test_a_kustomization_beside_or_above_what_is_named_is_found(convert, named):
    build(in_file(kiln(shelves=8)))
    Path("link").symlink_to("tree/base")
    status, _, err = convert(named, "--in-place")
    assert status == 1
    assert err.startswith("tree/overlay/patch.yaml: needs a person: a patch would no longer select")


def test_in_a_git_repository_a_kustomization_is_found_at_any_distance(convert, monkeypatch):
    build({"resources": ["../a/b/c/d/base"], "patches": [adding("/spec/heat")]})
    write(Path("tree"), {".git/HEAD": "", "a/b/c/d/README.md": ""})
    shutil.move("tree/base", "tree/a/b/c/d")
    converter = str(Path("converter.yaml").resolve())
    monkeypatch.chdir("tree/a/b/c/d/base")
    assert "overlay/kustomization.yaml: needs a" in convert(".", converters=converter)[2]


def test_a_patch_stays_as_long_as_its_object_does(convert):
    build(in_file(kiln(heat=1200)))
    original = texts()
    status, _, err = convert("tree/overlay", "--in-place")
    assert (status, texts()) == (0, original)
    assert "patch.yaml:1: a patch of Kiln a is in pottery.example.com/v1, and was not" in err
    assert convert("tree/overlay", "--check")[0] == 1


def test_a_patch_follows_an_object_that_is_converted_already_and_gets_no_default(convert):
    build(in_file(kiln(heat=1200)), kiln("v2", firing={"celsius": 900}, door={"vents": 4}))
    assert convert("tree", "--in-place")[0] == 0
    assert kustomize("tree/overlay")[1]["spec"] == {
        "firing": {"celsius": 1200},
        "door": {"vents": 4},
    }


def test_once_a_person_has_rewritten_the_patches_the_tree_converts(convert):
    build({"patches": [adding("/spec/heat", 1200, V1), {"patch": yaml.dump(kiln(probe="q:1"))}]})
    before = rendered()
    merge = {"patch": yaml.dump(kiln("v2", host="q", port=1))}
    build({"patches": [adding("/spec/firing/celsius", 1200, V2), merge]})
    assert convert("tree", "--in-place", "--reviewed", "tree/overlay/kustomization.yaml")[0] == 0
    assert (rendered(), convert("tree", "--check")) == (before, (0, "", ""))


def test_check_names_a_target_that_was_left_behind(convert):
    build({"patches": [adding("/spec/shelves", 8, V1)]}, kiln("v2"))
    status, _, err = convert("tree", "--check")
    assert status == 1
    assert "tree/overlay/kustomization.yaml: a JSON patch is for v1, and selects nothing" in err


FLUX = {"apiVersion": "kustomize.toolkit.fluxcd.io/v1", "kind": "Kustomization"}
ARGO = {"apiVersion": "argoproj.io/v1alpha1", "kind": "Application"}
HOT = {"patches": [adding("/spec/heat", 7, KILN | {"name": "x-a"})]}
DEPLOYED = {
    "a Flux patch": FLUX | {"spec": HOT},
    "Flux images": FLUX | {"spec": {"images": [{"name": "i", "newTag": "2"}]}},
    "a Flux label": FLUX | {"spec": {"commonMetadata": {"labels": {"room": "attic"}}}},
    "a List": {"apiVersion": "v1", "kind": "List", "items": [FLUX | {"spec": HOT}]},
    "an Argo CD patch": ARGO | {"spec": {"sources": [{"kustomize": HOT}]}},
}


@pytest.mark.parametrize("named", ["tree", "tree/base"])
@pytest.mark.parametrize("document", DEPLOYED.values(), ids=DEPLOYED)
def test_what_flux_or_argo_cd_lays_over_a_tree_needs_a_person_too(convert, document, named):
    build({"namePrefix": "x-", "app.yaml": document})
    Path("tree/.git").mkdir()
    assert convert(named)[2].startswith("tree/overlay/app.yaml: needs a person: ")


@pytest.mark.parametrize("key", ["components", "transformers"])
def test_a_remote_part_that_may_patch_needs_a_person(convert, key):
    build({key: ["https://git.example.com/parts//hot?ref=v1"]})
    assert convert("tree")[2].startswith("tree/overlay/kustomization.yaml: needs a person: ")


@pytest.mark.parametrize(
    "junk", [None, 3, "\0", [None, 3, "..", ".", {"path": 3, "target": []}, [[]]]]
)
def test_a_malformed_kustomization_is_no_crash(convert, junk):
    keys = "resources components patches patchesStrategicMerge replacements vars generators"
    build(dict.fromkeys([*keys.split(), "labels", "configurations", "crds", "openapi"], junk))
    assert convert("tree", "--in-place")[0] == 0
