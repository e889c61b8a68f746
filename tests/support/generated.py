"""Random converters with their CRDs, and random objects for them.

The schemas are derived here by rules of their own, so that they check the engine's. Every plain
string is a token that appears once, and names the list items that it is in, so that a test can see
what was lost and where it landed. A list item's `id` is the one field that no step touches.

Only the public API is used, so that the first release can run these converters too.
"""

import copy
import itertools
import json
import random
import tempfile
from pathlib import Path

import convsvc as cs

KIND = "example.com/Widget"
OPEN = "x-kubernetes-preserve-unknown-fields"
TEXTS = {
    "digits": ["80", "080", "+7", "-0", "9223372036854775807"],
    "go": ["90s", "1m30s", "1.5h", "100ms", "0", "-2s", "1us"],
    "quantity": ["2Gi", "500m", "1e3", "1536Mi", "1.5", "7k"],
    "csv": ["", "a", "a,b", " a, b", ",", "a,,b"],
    "address": ["a:80", "a:080", ":1", "a:b:9", "a:"],
    "yaml": [
        *("a: 1 # one\nb:\n", "{}", "", "null", "b: {c: [1, 2]}\na: 2\n", "a: 1\n", "z: =\n"),
        "a: 1\n---\nsecond: 2\n",
    ],
}
LIVE = {"creationTimestamp": "2026-01-01T00:00:00Z"}
WORDS = ["", "x", "y"]
PARSED = {
    "type": "object",
    "format": "parsed",
    OPEN: True,
    "properties": {"a": {"type": "integer", "default": 5}, "b": {"type": "object", OPEN: True}},
}


def text(form=None):
    return {"type": "string", "format": form} if form else {"type": "string"}


def obj(**fields):
    return {"type": "object", "properties": fields}


def array(items):
    return {"type": "array", "items": items}


def keyed(items, *key):
    return {**array(items), "x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": [*key]}


def is_struct(schema):
    return "properties" in schema and schema.get("format") != "parsed"


def crd_document(schemas, group="example.com", kind="Widget"):
    """Return a CRD with each version's schema. The first is the storage version."""
    versions = [
        {"name": name, "served": True, "storage": not index, "schema": {"openAPIV3Schema": schema}}
        for index, (name, schema) in enumerate(schemas.items())
    ]
    names = {"kind": kind, "plural": f"{kind.lower()}s"}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{names['plural']}.{group}"},
        "spec": {"group": group, "names": names, "scope": "Namespaced", "versions": versions},
    }


def make_converter(versions, schemas=None, name=KIND):
    """Return a converter, with a CRD that has `schemas` if there are any."""
    if not schemas:
        return cs.Converter(name, *versions)
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "crd.json")
        file.write_text(json.dumps(crd_document(schemas, *name.split("/"))))
        return cs.Converter(name, *versions, crd=file)


class Family:
    """A random CRD, and the converter for it.

    With `covered`, each difference has a step, and one that release 0.1.0 has.
    """

    def __init__(self, seed, covered=False):
        self.random = random.Random(seed)
        self.size = 1 + seed % 7
        self.covered = covered
        # A fold follows a step that converts values, so a stash may hold what is also shown.
        self.stashes_whole = False
        self.counter = itertools.count()
        self.with_crd = seed % 4 != 0
        # The titles of the item schemas that `wrap` or `unwrap` makes a single value of.
        self.single = set()
        # For some steps, other steps that convert alike.
        self.equivalents = {}
        specs = {"v1": self.struct(2, min(self.size, 5))}
        self.versions = [cs.Version("v1")]
        for number in range(2, self.random.randint(3, 4) + 1):
            after = self.random.choice(list(specs)[-2:] + list(specs)[-1:])
            spec = specs[f"v{number}"] = copy.deepcopy(specs[after])
            # No step may name a field that is dropped or added without one.
            while not covered and self.chance(0.2):
                self.change_without_a_step(spec, adds=False)
            # The kinds of step in this hop so far, and the fields that the older version lacks.
            self.in_hop, self.added = set(), set()
            steps = self.steps(spec, "spec.", self.size)
            while not covered and self.chance(0.3):
                self.change_without_a_step(spec, adds=True)
            self.versions.append(cs.Version(f"v{number}", *steps, after=after))
        self.schemas = {name: obj(spec=spec) for name, spec in specs.items()}
        self.converter = self.converter_of(self.versions)

    def __repr__(self):
        steps = [f"{v.name} after {v.after}: {list(v.steps)}" for v in self.versions[1:]]
        return "\n".join([*steps, f"with{'' if self.with_crd else 'out'} its CRD"])

    def converter_of(self, versions, names=None):
        schemas = {name: self.schemas[name] for name in names or self.schemas}
        return make_converter(versions, schemas if self.with_crd else None)

    def chance(self, probability):
        return self.random.random() < probability

    def name(self):
        return f"f{next(self.counter)}"

    def struct(self, depth, count=None, **more):
        count = count or self.random.randint(1, min(self.size + 1, 4))
        fields = {self.name(): self.field(depth) for _ in range(count)}
        return {**obj(**more, **fields), "title": self.name()}

    def field(self, depth):
        pick = self.random.random()
        if depth and pick < 0.17:
            field = self.struct(depth - 1)
        elif depth and pick < 0.25:
            field = {"type": "object", "additionalProperties": self.struct(depth - 1)}
        elif depth and pick < 0.5:
            items = self.struct(depth - 1, id=text("id"))
            field = keyed(items, "id") if self.chance(0.4) else array(items)
        else:
            options = [text(), text(), text(), array(text()), text(self.random.choice(list(TEXTS)))]
            options += [{"type": kind} for kind in ("integer", "number", "boolean")]
            options += [{"type": "string", "enum": ["a", "b", "c"]}, copy.deepcopy(PARSED)]
            field = self.random.choice(options)
        return self.decorated(field)

    def decorated(self, field):
        """Give a field another default, or none, and let it be null or not."""
        field = {key: rule for key, rule in field.items() if key not in ("default", "nullable")}
        if self.chance(0.1):
            field["nullable"] = True
        if is_struct(field) and "id" not in field["properties"] and self.chance(0.15):
            field["default"] = {}
        scalar = field["type"] not in ("object", "array")
        scalar &= field.get("format") != "id" and field != text()
        is_token = field["type"] == "string" and not {"format", "enum"} & field.keys()
        if scalar and self.chance(0.35) and not is_token:
            field["default"] = self.value(field, nulls=False)
        return field

    def steps(self, parent, prefix, most):
        return [self.step(parent, prefix) for _ in range(self.random.randint(1, most))]

    def change_without_a_step(self, parent, adds):
        """Add or drop a field, or change its default, as an author may forget to tell us."""
        fields = parent["properties"]
        name = self.random.choice([*sorted(fields.keys() - {"id"}), self.name()])
        field = fields.get(name, {})
        inner = field.get("items") or field.get("additionalProperties") or field
        if is_struct(inner) and self.chance(0.6):
            self.change_without_a_step(inner, adds)
        elif not adds:
            fields.pop(name, None)
        else:
            fields[name] = self.decorated(field) if field else self.field(1)

    def step(self, parent, prefix):
        """Change the schema `parent` in a random way, and return the step that says so."""
        choice = self.random.choice
        fields = parent["properties"]
        names = [name for name in fields if name != "id"]
        if not names or self.chance(0.12):
            name = self.name()
            field = fields[name] = self.field(1)
            self.added.add(name)
            if field["type"] == "integer" and self.chance(0.5):
                return cs.added(prefix + name, default=choice([3, 4]))
            return cs.added(prefix + name)
        name = choice(names)
        field, path = fields[name], prefix + name
        items = field.get("items") or field.get("additionalProperties") or {}
        if self.chance(0.55):
            if is_struct(field):
                return self.step(field, f"{path}.")
            if is_struct(items):
                return self.each(path, items)
        if self.chance(0.06) and "scale" not in self.in_hop:
            self.in_hop.add("transform")
            return self.renaming(fields, name, prefix)
        if self.chance(0.65) and (changes := self.value_steps(field, path)):
            changed, step = choice(changes)
            self.in_hop.add(step.name)
            if step.name in ("wrap", "unwrap"):
                self.single |= {field.get("title"), items.get("title")}
            fields[name] = self.decorated(changed) if self.chance(0.5) else changed
            return step
        return self.place_step(fields, name, prefix)

    def each(self, path, items):
        key = "id" if "id" in items["properties"] and self.chance(0.4) else None
        steps = self.steps(items, "", min(self.size, 3))
        step = cs.each(path, *steps, key=key)
        self.equivalents[step] = [cs.each(path, *self.equivalents.get(s, [s])) for s in steps]
        return step

    def move(self, path, to):
        step, between = cs.move(path, to=to), f"{path}Between"
        self.equivalents[step] = [cs.move(path, to=between), cs.move(between, to=to)]
        return step

    def place_step(self, fields, name, prefix):
        field, path, new = fields[name], prefix + name, self.name()
        others = [n for n, f in fields.items() if is_struct(f) and n != name]
        twins = [n for n, f in fields.items() if f == field and n != name]
        pick = self.random.randrange(9)
        if field.get("format") == "address":
            del fields[name]
            fields.update({new: text("word"), f"{new}p": {"type": "integer"}})
            return cs.split(path, f"{{{new}}}:{{{new}p:int}}")
        if pick == 0 and is_struct(field) and (inner := field["properties"].keys() - {"id"}):
            fields[new] = field["properties"].pop(child := min(inner))
            if not field["properties"]:
                del fields[name]
            return cs.move(f"{path}.{child}", to=prefix + new)
        del fields[name]
        if pick == 1 and others:
            fields[others[0]]["properties"][new] = field
            return self.move(path, f"{prefix}{others[0]}.{new}")
        if pick in (2, 3) and twins and self.added.isdisjoint([name, twins[0]]):
            self.stashes_whole |= bool(self.in_hop)
            return cs.move(path, to=prefix + twins[0], back=pick == 2)
        if pick == 4:
            fields[new] = {**obj(inner=field), "title": new}
            return self.move(path, f"{prefix}{new}.inner")
        if pick == 5:
            fields[new] = field
            return self.move(path, prefix + new)
        return cs.removed(path)

    def value_steps(self, field, path):
        """List what a value could become, each with its step."""
        nested = field if self.chance(0.5) else None
        field = {key: rule for key, rule in field.items() if key not in ("default", "nullable")}
        kind, form, items = field["type"], field.get("format"), field.get("items", {})
        integer = {"type": "integer"}
        specific = {
            "digits": [(integer, cs.retype(path, str, int))],
            "go": [(integer, cs.duration(path, "go", "seconds"))],
            "quantity": [(integer, cs.quantity(path, "Mi"))],
            "csv": [(array(text("word")), cs.explode(path, ","))],
            "yaml": [(copy.deepcopy(PARSED), cs.parse(path, "yaml"))],
            "parsed": [(text("yaml"), cs.embed(path, "yaml"))],
            "address": [],
        }
        if form in specific:
            return specific[form]
        if "enum" in field:
            mapping = dict(zip(field["enum"], ["X", "X", "Y"], strict=False))
            enum = sorted({mapping.get(value, value) for value in field["enum"]})
            first, *rest = field["enum"]
            changes = [({"type": "string", "enum": enum}, cs.remap(path, mapping))]
            if rest and not self.covered:
                folded = cs.remap(path, {first: rest[0]}, back=False)
                changes.append(({"type": "string", "enum": rest}, folded))
            return changes
        child = self.name()
        changes = [(obj(**{child: nested or field}), cs.move(path, to=f"{path}.{child}"))]
        if kind in ("array", "object") and path and not self.covered:
            changes.append((field, cs.omit_empty(path)))
        if kind == "array":
            changes += [(items, cs.unwrap(path))] * 2
        else:
            changes.append((array(field), cs.wrap(path)))
        # Only a CRD that no transform hides tells `scale` to truncate. See test_limits.py.
        if kind == "number" or (
            kind == "integer" and self.with_crd and "transform" not in self.in_hop
        ):
            changes.append((field, cs.scale(path, 0.5)))
        if kind == "integer":
            changes.append((text("digits"), cs.retype(path, int, str)))
        if kind == "number":
            changes.append((integer, cs.retype(path, float, int)))
        if items == text("word"):
            changes.append((text("csv"), cs.implode(path, ",")))
        if "id" in items.get("properties", ()):
            rest = {name: child for name, child in items["properties"].items() if name != "id"}
            values = {**items, "properties": rest}
            changes.append(
                ({"type": "object", "additionalProperties": values}, cs.to_map(path, "id"))
            )
            if rest and "scale" not in self.in_hop:
                changes += [self.dropping(path, field, min(rest))] * 2
        values = field.get("additionalProperties", {})
        if is_struct(values) and "id" not in values["properties"]:
            listed = array({**values, "properties": {**values["properties"], "id": text("id")}})
            changes.append((listed, cs.to_list(path, key="id")))
        return changes

    @staticmethod
    def dropping(path, field, name):
        """A transform that loses a field of every item, as a careless author's would."""

        def up(values):
            return values and [{k: v for k, v in item.items() if k != name} for item in values]

        rest = {key: child for key, child in field["items"]["properties"].items() if key != name}
        return {**field, "items": {**field["items"], "properties": rest}}, cs.transform(path, up=up)

    def renaming(self, fields, name, prefix):
        """A transform of a whole object or item, which renames one of its fields."""
        new = self.name()
        fields[new] = fields.pop(name)

        def renamed(old, new):
            return lambda value: value and {new if k == old else k: v for k, v in value.items()}

        return cs.transform(prefix[:-1], up=renamed(name, new), down=renamed(new, name))

    def equivalent(self):
        """Return a converter that converts alike, by other steps."""
        versions = [cs.Version("v1")]
        for version in self.versions[1:]:
            if self.chance(0.4):
                steps = [self.as_transform(version)]
            else:
                steps = [s for step in version.steps for s in self.equivalents.get(step, [step])]
                for _ in range(20 * (len(steps) > 1)):
                    at = self.random.randrange(len(steps) - 1)
                    if not _fields_named(steps[at]) & _fields_named(steps[at + 1]):
                        steps[at : at + 2] = steps[at + 1], steps[at]
            versions.append(cs.Version(version.name, *steps, after=version.after))
        return self.converter_of(versions)

    def as_transform(self, version):
        names = version.after, version.name
        inner = self.converter_of(
            [cs.Version(names[0]), cs.Version(names[1], *version.steps)], names
        )

        def function(source, target):
            envelope = {"apiVersion": f"example.com/{source}", "kind": "Widget", "metadata": LIVE}
            return lambda spec: inner.convert({**envelope, "spec": spec}, target)["spec"]

        return cs.transform("spec", up=function(*names), down=function(*names[::-1]))

    def object(self, version):
        metadata = {"name": "w", **(LIVE if self.chance(0.5) else {})}
        return {
            "apiVersion": f"example.com/{version}",
            "kind": "Widget",
            "metadata": metadata,
            "spec": self.value(self.schemas[version]["properties"]["spec"]),
        }

    def value(self, schema, owner="", nulls=True):
        choice, kind, form = self.random.choice, schema["type"], schema.get("format")
        if nulls and schema.get("nullable") and self.chance(0.3):
            return None
        if "enum" in schema:
            return choice(schema["enum"])
        if form == "parsed":
            return copy.deepcopy(choice([{}, {"a": 1}, {"b": {"c": None}, "z": [False, 0, ""]}]))
        if kind == "string":
            if form == "word":
                return choice(WORDS)
            return choice(TEXTS[form]) if form in TEXTS else f"<{next(self.counter)}{owner}>"
        if kind == "array":
            return [self.value(schema["items"], owner) for _ in range(choice([0, 1, 1, 2, 3, 4]))]
        if "additionalProperties" in schema:
            names = [f"[{next(self.counter)}]" for _ in range(choice([0, 1, 2, 3]))]
            return {n: self.value(schema["additionalProperties"], owner + n) for n in names}
        if kind == "object":
            fields = (
                {"id": f"[{next(self.counter)}]"} if "id" in schema.get("properties", ()) else {}
            )
            owner += fields.get("id", "")
            for name, child in schema.get("properties", {}).items():
                if name != "id" and self.chance(0.8):
                    fields[name] = self.value(child, owner)
            return fields
        values = {"integer": [0, 3, 7, -1, 2**63 - 1], "number": [0, 1.5, -2.25, 1e3]}
        return choice(values.get(kind, [True, False]))


def _fields_named(step):
    """Return the fields of `spec` that a step touches, or all for a step on `spec` itself."""
    paths = step.paths()
    return {path[1] for path in paths} if all(path[1:] for path in paths) else _Everything()


class _Everything:
    def __and__(self, other):
        return True

    __rand__ = __and__
