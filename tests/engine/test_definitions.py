import pytest

import convsvc as cs
from convsvc.engine.projection import project
from convsvc.errors import DefinitionError
from convsvc.kube.crd import Crd
from convsvc.kube.paths import format_path, parse_path
from convsvc.kube.schema import Schema
from convsvc.plugins.loading import registry_of
from tests.support.generated import Family, array, crd_document, obj, text
from tests.support.widgets import converter

NAME = "example.com/Widget"
V1 = obj(image=text(), ports=array(obj(name=text())), tls=obj(key=text()))
V2 = obj(imageRef=text(), ports=array(obj(name=text())), tls=obj(key=text()))
CRD = Crd.parse(crd_document({"v1": obj(spec=V1), "v2": obj(spec=V2)}))


def checked(*steps):
    return converter(*steps, v1=V1, v2=V2)


@pytest.mark.parametrize(
    ("define", "message"),
    [
        (lambda: cs.unwrap("spec..a"), "cannot read the path 'spec..a' at character 5"),
        (lambda: cs.unwrap("spec.a[0].b"), "use each('spec.a', ...)"),
        (lambda: cs.move("spec.a", to="spec.a"), "'to' is the same path"),
        (lambda: cs.added("spec.a", default={1}), "the default must be plain JSON"),
        (lambda: cs.retype("spec.a", str, list), "two different ones of str, int"),
        (lambda: cs.duration("spec.a", "go", "second"), "did you mean 'seconds'?"),
        (lambda: cs.quantity("spec.a", "MB"), "'MB' is no unit"),
        (lambda: cs.scale("spec.a", 0), "other than 0"),
        (lambda: cs.split("spec.a", "{a}:{b:number}"), "'number' is no type"),
        (lambda: cs.each("spec.a", [cs.unwrap("b")]), "put * before a list"),
        (lambda: cs.transform("spec.a", up=lambda a, b: a), "must take (value) or (value, obj)"),
        (lambda: converter(cs.unwrap), "was given a function, not a step"),
        (lambda: converter(cs.removed("metadata.name")), "a webhook cannot change metadata.name"),
        (lambda: converter(cs.move("spec.a", to='metadata.labels["a b"]')), "key is not valid"),
        (lambda: cs.Converter("Widget", cs.Version("v1")), "is not a group and kind"),
        (lambda: cs.Converter(NAME, cs.Version("v1", cs.unwrap("a"))), "is the first version"),
        (lambda: cs.Converter(NAME, cs.Version("v1"), cs.Version("v1")), "listed twice"),
        (lambda: cs.Converter(NAME, cs.Version("v1"), cs.Version("v2", after="v11")), "mean 'v1'?"),
        (lambda: cs.Converter(NAME, cs.Version("v22"), crd=CRD), "no version v22; did you mean"),
        (lambda: cs.Converter("a.io/B", cs.Version("v1"), crd=CRD), f"the CRD is for {NAME}"),
        (lambda: cs.Converter(NAME, cs.Version("v1"), crd="none.yaml"), "there is no CRD file"),
        (lambda: checked(cs.move("spec.imag", to="spec.imageRef")), "did you mean 'image'?"),
        (lambda: checked(cs.move("spec.image", to="spec.imageref")), "did you mean 'imageRef'?"),
        (lambda: checked(cs.removed("spec.image"), cs.wrap("spec.image")), "at this step"),
        (lambda: checked(cs.removed("spec.ports.name")), "inside each('spec.ports', ...)"),
        (lambda: checked(cs.each("spec.ports", cs.removed("nam"))), "did you mean 'name'?"),
        (lambda: checked(cs.each("spec.ports", cs.undecided("?"), key="id")), "has no id"),
        (lambda: checked(cs.each("spec.tls", cs.removed("key"))), "not a list or map"),
        (lambda: checked(cs.unwrap("spec.tls")), "has the type object in v1"),
        (lambda: checked(cs.added("spec.tls")), "v1 has this field too"),
        (lambda: checked(cs.added("spec.imageRef", default=1)), "does not have the type"),
    ],
)
def test_a_mistake_is_reported_with_file_line_and_advice(define, message):
    with pytest.raises(DefinitionError) as caught:
        define()
    assert message in str(caught.value)
    if caught.value.file == __file__:
        assert caught.value.line == define.__code__.co_firstlineno
    else:  # The Version was made by the tests' helper.
        assert caught.value.file.endswith(("widgets.py", "generated.py"))


def test_two_converters_for_one_kind_name_both_places():
    first = cs.Converter(NAME, cs.Version("v1"))
    with pytest.raises(DefinitionError, match=r"test_definitions.py:\d+ and .*generated.py:\d+"):
        registry_of([first, converter()])


@pytest.mark.parametrize(
    ("text", "keys"),
    [
        ("", ()),
        ("spec.a-b", ("spec", "a-b")),
        ('metadata.labels["example.com/tier"]', ("metadata", "labels", "example.com/tier")),
        ('["a.b"].c[""]["\\"\\n"]', ("a.b", "c", "", '"\n')),
    ],
)
def test_paths_read_and_write_alike(text, keys):
    assert parse_path(text) == keys
    assert format_path(keys) == text


def outline(schema):
    inner = schema.get("items") or schema.get("additionalProperties")
    fields = {name: outline(child) for name, child in schema.get("properties", {}).items()}
    return schema["type"].replace("integer", "number"), fields, inner and outline(inner)


def test_the_projected_schema_is_the_newer_one_when_the_steps_cover_every_difference():
    for seed in range(1, 600, 2):
        family = Family(seed, covered=True)
        for edge in family.converter.edges:
            older, newer = family.schemas[edge.older], family.schemas[edge.newer]
            projected = project(edge.steps, Schema(older), Schema(newer))
            assert outline(projected.raw) == outline(newer), seed
