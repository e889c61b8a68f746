"""The converters that wrote the stashes in tests/engine/frozen. Never edit them."""

import convsvc as cs
from tests.support.generated import array, keyed, make_converter, obj, text

NUMBER = {"type": "integer"}


def without_crd():
    steps = (
        cs.removed("spec.gone"),
        cs.removed("spec.unset", default=1),
        cs.move("spec.a", to="spec.b"),
        cs.move("spec.c", to="spec.d.c", back=False),
        cs.removed("spec.p.z"),
        cs.move("spec.p.x", to="spec.x"),
        cs.unwrap("spec.one"),
        cs.to_map("spec.env", key="name", value="value"),
        cs.split("spec.address", "{host}:{port:int}"),
        cs.each("spec.keyed", cs.removed("kept"), key="name"),
        cs.each("spec.plain", cs.removed("kept")),
        cs.each("spec.map", cs.removed("kept")),
        cs.duration("spec.wait", "go", "seconds"),
    )
    return make_converter([cs.Version("v1"), cs.Version("v2", *steps)])


def with_crd():
    steps = (
        cs.move("spec.a", to="spec.null.a"),
        cs.move("spec.empty.a", to="spec.b"),
        cs.retype("spec.twice", str, int),
        cs.scale("spec.twice", 0.5),
        cs.scale("spec.twice", 0.5),
        cs.removed("spec.p.z"),
        cs.move("spec.p.x", to="spec.x"),
        cs.move("spec.size.n", to="spec.size"),
        cs.parse("spec.text", "yaml"),
        cs.transform("spec.part", up=lambda part: part["name"], down=lambda name: {"name": name}),
        cs.transform("spec.sorted", up=lambda items: sorted({*items, 0})),
        cs.each("spec.odd", cs.transform(up=lambda n: n if n % 2 else cs.ABSENT)),
        cs.removed("spec.hidden"),
        cs.removed("spec.level"),
    )
    shared = {"sorted": array(NUMBER), "odd": array(NUMBER)}
    v1 = obj(
        **shared,
        a=NUMBER,
        p=obj(x=NUMBER, y=NUMBER, z=NUMBER),
        null={**obj(), "nullable": True},
        empty=obj(a=NUMBER),
        twice=text(),
        size=obj(n=NUMBER, unit=text()),
        text=text(),
        part={**obj(name=text(), other=text()), "required": ["name"]},
        hidden=keyed(obj(name=text(), n=NUMBER), "name"),
        level={**NUMBER, "default": 1},
    )
    v2 = obj(**shared, null=obj(a=NUMBER), b=NUMBER, twice=NUMBER, size=NUMBER, part=text())
    v2["properties"].update(text=obj(a=NUMBER), p=obj(y=NUMBER), x=NUMBER)
    versions = [cs.Version("v1"), cs.Version("v2", *steps), cs.Version("v3", cs.added("spec.z"))]
    v3 = obj(**v2["properties"], z=NUMBER)
    return make_converter(versions, {"v1": obj(spec=v1), "v2": obj(spec=v2), "v3": obj(spec=v3)})
