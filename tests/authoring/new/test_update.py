import difflib
import json
import resource

import pytest

from convsvc.authoring.crds import read_crds
from convsvc.authoring.new.folder import draft_all, write_all
from convsvc.errors import ConvsvcError
from convsvc.testing import assert_laws, load_converter
from tests.support.folders import write
from tests.support.schemas import INTEGER, TEXT, convsvc, crd_of, fields

SPECS = fields(heat=INTEGER), fields(top=INTEGER), fields(top=TEXT, fuel=TEXT)
TALL = """\
from convsvc import Converter, Version, move  # Mine, é.

converter = Converter(
    "example.com/Widget",
    Version("v1"),
    Version("v2", move("spec.heat", to="spec.top")),  # My answer.
    # The CRD.
    crd="crd.yaml",
)
"""
YAML = """\
apiVersion: convsvc/v1
kind: Converter
for: example.com/Widget
versions:
- name: v1
- name: v2
  steps:
  - move: {path: spec.heat, to: spec.top}  # My answer.
  # - removed: spec.heat

# The CRD.
crd: crd.yaml
"""
WRITTEN = {
    "Python": ("converter.py", TALL),
    "Python from Windows": ("converter.py", "\ufeff" + TALL.replace("\n", "\r\n")),
    "Python on one line": (
        "mine.py",
        "import convsvc as c\nconverter = c.Converter('example.com/Widget', c.Version('v1'), "
        "c.Version('v2', c.move('spec.heat', 'spec.top')), crd='crd.yaml')",
    ),
    "YAML": ("converter.yaml", YAML),
    "YAML from Windows": ("converter.yaml", "\ufeff" + YAML.replace("\n", "\r\n")),
    "YAML that ends with its versions": (
        "converter.yaml",
        "crd: crd.yaml\n" + YAML.partition("\n  # - removed")[0],
    ),
}


def prepare(tmp_path, name, text, crd=None):
    write(tmp_path, {"out/crd.yaml": json.dumps(crd_of(*SPECS[:2]))})
    write(tmp_path, {"old.json": json.dumps(crd_of(*SPECS[:2]) | {"status": {}})})
    (tmp_path / "out" / name).write_bytes(text.encode())
    (tmp_path / "new.json").write_text(json.dumps(crd or crd_of(*SPECS)))
    return tmp_path / "out" / name


def update(tmp_path):
    found = read_crds([tmp_path / "new.json"])
    write_all(draft_all(found, tmp_path / "out", as_yaml=False, updating=True), force=False)
    return load_converter(tmp_path / "out")


def to_top(converter, version):
    obj = {"apiVersion": "example.com/v1", "kind": "Widget", "spec": {"heat": 9}}
    return converter.convert(obj, version)["spec"]["top"]


@pytest.mark.parametrize(("name", "text"), WRITTEN.values(), ids=WRITTEN)
def test_the_new_version_is_inserted_and_the_authors_text_stays(tmp_path, name, text):
    file = prepare(tmp_path, name, text)
    assert to_top(update(tmp_path), "v3") == "9"
    updated = file.read_bytes().decode()
    edits = difflib.SequenceMatcher(None, text, updated, autojunk=False).get_opcodes()
    assert {edit[0] for edit in edits} == {"equal", "insert"}
    assert updated.count("\r\n") in (0, updated.count("\n"))
    update(tmp_path)
    assert file.read_bytes().decode() == updated


@pytest.mark.parametrize("form", ["Python", "YAML"])
def test_a_version_between_two_branches_off_the_older(tmp_path, form):
    crd = crd_of(*SPECS[:2], fields(heat=TEXT), names=("v1", "v2", "v2beta1"))
    prepare(tmp_path, *WRITTEN[form], crd)
    converter = update(tmp_path)
    assert [(edge.older, edge.newer) for edge in converter.edges][-1] == ("v1", "v2beta1")
    assert_laws(converter, examples=2)


REFUSED = {
    "a version is gone": (TALL, crd_of(*SPECS[1:], names=("v2", "v3")), "no longer has v1"),
    "another kind": (TALL, crd_of(*SPECS, kind="Gadget"), "no converter for example.com/Gadget"),
    "a name is taken": (TALL + "\nadded = 1\n", None, "need convsvc's added"),
    "the CRD is in another file": (
        TALL.replace("crd.yaml", "../old.json"),
        None,
        "bring that file",
    ),
    "a version in brackets": (
        TALL.replace('Version("v2"', '(Version("v2"').replace('top")),', 'top"))),'),
        None,
        "in brackets",
    ),
    "made in a loop": (
        TALL.replace("= Converter(", "= [Converter(").replace("\n)\n", "\n) for _ in [1]]\n"),
        None,
        "cannot tell where",
    ),
}


@pytest.mark.parametrize(("text", "crd", "message"), REFUSED.values(), ids=REFUSED)
def test_what_cannot_be_updated_stays_as_it_is(tmp_path, text, crd, message):
    file = prepare(tmp_path, "converter.py", text, crd)
    with pytest.raises(ConvsvcError, match=message):
        update(tmp_path)
    assert file.read_text() == text
    assert json.loads(file.with_name("crd.yaml").read_text()) == crd_of(*SPECS[:2])


def test_a_write_that_fails_halfway_loses_nothing(tmp_path):
    text = TALL + "# My notes.\n" * 1000
    file = prepare(tmp_path, "converter.py", text)
    drafts = draft_all(
        read_crds([tmp_path / "new.json"]), file.parent, as_yaml=False, updating=True
    )
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (len(text) // 2, limits[1]))
    try:
        with pytest.raises(ConvsvcError, match=r"converter.py: cannot write it: File too large"):
            write_all(drafts, force=False)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert file.read_text() == text
    assert to_top(update(tmp_path), "v3") == "9"


def test_each_of_several_crds_finds_its_converter_wherever_that_is(tmp_path):
    widget = TALL.replace('    crd="crd.yaml",\n', "")
    gadget = widget.replace("Widget", "Gadget").replace("converter =", "gadget =")
    file = prepare(tmp_path, "all.py", widget + gadget)

    def update_both(gadget_specs):
        crds = [crd_of(*SPECS), crd_of(*gadget_specs, kind="Gadget")]
        write(tmp_path, {"new.json": json.dumps({"kind": "List", "items": crds})})
        found = read_crds([tmp_path / "new.json"])
        write_all(draft_all(found, file.parent, as_yaml=False, updating=True), force=False)

    with pytest.raises(ConvsvcError, match="one CRD at a time"):
        update_both(SPECS)
    update_both(SPECS[:2])
    update_both(SPECS)
    assert file.read_text().count('"v3"') == 2
    assert [*file.parent.rglob("*.py")] == [file]


def test_the_command_says_what_it_added(tmp_path):
    prepare(tmp_path, "converter.py", TALL)
    run = convsvc("new", "new.json", "--out", "out", "--update", cwd=tmp_path)
    assert run.stdout.splitlines() == [
        "Updated out/converter.py: Widget gains v3, 2 steps",
        "Wrote out/crd.yaml",
        "Next: convsvc check out",
    ]
