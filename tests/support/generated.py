"""Random converters with their CRDs, and random objects for them.

The schemas are derived here by rules of their own, so that they check the engine's. Every plain
string is a token that appears once, and names the list item that it is in, so that a test can see
what was lost and where it landed. A list item's `id` is the one field that no step touches.
"""

import copy
import itertools
import random

import convsvc as cs
from convsvc.kube.crd import Crd

TEXTS = {
    "digits": ["80", "080", "+7", "-0", "9223372036854775807"],
    "go": ["90s", "1m30s", "1.5h", "100ms", "0", "-2s", "1us"],
    "quantity": ["2Gi", "500m", "1e3", "1536Mi", "1.5", "7k"],
    "csv": ["", "a", "a,b", " a, b", ",", "a,,b"],
    "address": ["a:80", "a:080", ":1", "a:b:9", "a:"],
    "yaml": ["a: 1 # one\nb:\n", "{}", "", "null", "b: {c: [1, 2]}\na: 2\n", "a: 1\n", "z: =\n"],
}
PARSED = {
    "type": "object",
    "x-kubernetes-preserve-unknown-fields": True,
    "properties": {
        "a": {"type": "integer", "default": 5},
        "b": {"type": "object", "x-kubernetes-preserve-unknown-fields": True},
    },
}


def text(form=None):
    return {"type": "string", "format": form} if form else {"type": "string"}


def obj(**fields):
    return {"type": "object", "properties": fields}


def array(items):
    return {"type": "array", "items": items}


class Family:
    """A random CRD, and the converter for it."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.counter = itertools.count()
        self.with_crd = seed % 4 != 0
        # One parse or embed at most: two texts for one structure are each owed their own spelling.
        self.embedded = False
        specs = {"v1": obj(**{self.name(): self.field(2) for _ in range(5)})}
        versions = [cs.Version("v1")]
        for number in range(2, self.random.randint(3, 4) + 1):
            after = self.random.choice(list(specs)[-2:] + list(specs)[-1:])
            spec = specs[f"v{number}"] = copy.deepcopy(specs[after])
            steps = [self.step(spec, "spec.") for _ in range(self.random.randint(1, 7))]
            versions.append(cs.Version(f"v{number}", *filter(None, steps), after=after))
        self.schemas = {name: obj(spec=spec) for name, spec in specs.items()}
        self.steps = {version.name: (version.after, version.steps) for version in versions}
        crd = make_crd(self.schemas) if self.with_crd else None
        self.converter = cs.Converter("example.com/Widget", *versions, crd=crd)

    def name(self):
        return f"f{next(self.counter)}"

    def field(self, depth):
        pick = self.random.random()
        if depth and pick < 0.5:
            fields = {self.name(): self.field(depth - 1) for _ in range(self.random.randint(1, 4))}
            if pick < 0.17:
                return obj(**fields)
            if pick < 0.25:
                return {"type": "object", "additionalProperties": obj(**fields)}
            return array(obj(id=text("id"), **fields))
        options = [text(), text(), text(), array(text()), text(self.random.choice(list(TEXTS)))]
        options += [{"type": kind} for kind in ("integer", "number", "boolean")]
        options += [{"type": "string", "enum": ["a", "b", "c"]}, copy.deepcopy(PARSED)]
        field = self.random.choice(options)
        # Without the CRD, nobody can tell a default from an edit.
        if not self.with_crd:
            return text() if field == PARSED else field
        if field["type"] == "integer" and self.random.random() < 0.5:
            field["default"] = 3
        return field

    def step(self, parent, prefix):
        """Change the schema `parent` in a random way, and return the step that says so."""
        choice = self.random.choice
        fields = parent["properties"]
        names = [name for name in fields if name != "id"]
        if not names or self.random.random() < 0.12:
            name = self.name()
            field = fields[name] = self.field(1)
            if field["type"] == "integer" and self.random.random() < 0.5:
                return cs.added(prefix + name, default=choice([3, 4]))
            return cs.added(prefix + name)
        name = choice(names)
        field, path = fields[name], prefix + name
        items = field.get("items") or field.get("additionalProperties") or {}
        if self.random.random() < 0.55:
            if "properties" in field and field != PARSED:
                return self.step(field, f"{path}.")
            if "properties" in items and items != PARSED:
                key = "id" if "id" in items["properties"] and self.random.random() < 0.4 else None
                steps = [self.step(items, "") for _ in range(self.random.randint(1, 3))]
                return cs.each(path, *filter(None, steps), key=key) if any(steps) else None
        if self.random.random() < 0.65 and (changes := self.value_steps(field, path)):
            fields[name], step = choice(changes)
            self.embedded |= step.name in ("parse", "embed")
            return step
        return self.place_step(fields, name, prefix)

    def place_step(self, fields, name, prefix):
        field, path, new = fields[name], prefix + name, self.name()
        objects = [n for n, f in fields.items() if "properties" in f and f != PARSED]
        twins = [n for n, f in fields.items() if f == field == text() and n != name]
        pick = self.random.randrange(8)
        if field == text("address"):
            del fields[name]
            fields.update({new: text("word"), f"{new}p": {"type": "integer"}})
            return cs.split(path, f"{{{new}}}:{{{new}p:int}}")
        # A default that changes parents is no longer the same default.
        if "default" in repr(field):
            pick = max(pick, 5)
        if pick == 0 and name in objects and (inner := [*field["properties"].keys() - {"id"}]):
            fields[new] = field["properties"].pop(child := min(inner))
            if not field["properties"] and self.with_crd:
                del fields[name]
            return cs.move(f"{path}.{child}", to=prefix + new)
        del fields[name]
        if pick == 1 and (
            others := [n for n in objects if n != name and "default" not in repr(fields[n])]
        ):
            fields[others[0]]["properties"][new] = field
            return cs.move(path, to=f"{prefix}{others[0]}.{new}")
        if pick in (2, 3) and twins:
            return cs.move(path, to=prefix + twins[0], back=pick == 2)
        # Without the CRD, nobody can tell whether the other version has room for an empty parent.
        if pick == 4 and self.with_crd:
            fields[new] = obj(inner=field)
            return cs.move(path, to=f"{prefix}{new}.inner")
        if pick == 5:
            fields[new] = field
            return cs.move(path, to=prefix + new)
        return cs.removed(path)

    def value_steps(self, field, path):
        """List what a value could become, each with its step."""
        kind, form, items = field["type"], field.get("format"), field.get("items", {})
        integer = {"type": "integer"}
        if "default" in field:
            return []
        changes = [(obj(value=field), cs.move(path, to=f"{path}.value"))][: kind != "object"]
        if kind != "array":
            changes.append((array(field), cs.wrap(path)))
        elif "default" not in items:
            changes += [(items, cs.unwrap(path))] * 2
        parses = self.with_crd and not self.embedded
        specific = {
            "digits": [(integer, cs.retype(path, str, int))],
            "go": [(integer, cs.duration(path, "go", "seconds"))],
            "quantity": [(integer, cs.quantity(path, "Mi"))],
            "csv": [(array(text("word")), cs.explode(path, ","))],
            "yaml": [(copy.deepcopy(PARSED), cs.parse(path, "yaml"))] * parses,
            "address": [],
        }
        if form in specific:
            return specific[form]
        if "enum" in field:
            mapping = dict(zip(field["enum"], ["X", "X", "Y"], strict=False))
            enum = sorted({mapping.get(value, value) for value in field["enum"]})
            return [({"type": "string", "enum": enum}, cs.remap(path, mapping))]
        if kind == "integer":
            changes.append((integer, cs.scale(path, 0.5 if self.with_crd else -1)))
            changes.append((text("digits"), cs.retype(path, int, str)))
        if kind == "number":
            changes.append((integer, cs.retype(path, float, int)))
        if field == PARSED and not self.embedded:
            changes.append((text("yaml"), cs.embed(path, "yaml")))
        if items == text("word"):
            changes.append((text("csv"), cs.implode(path, ",")))
        if "id" in items.get("properties", ()):
            rest = {name: child for name, child in items["properties"].items() if name != "id"}
            as_map = {"type": "object", "format": "ids", "additionalProperties": obj(**rest)}
            changes.append((as_map, cs.to_map(path, key="id")))
            # A transform hides the defaults beneath it from the other steps.
            if rest and "default" not in repr(rest):
                changes += [self.dropping(path, items, min(rest))] * 2
        if "properties" in (values := field.get("additionalProperties", {})):
            listed = array(obj(**{**values["properties"], "id": text("id")}))
            changes += [(listed, cs.to_list(path, key="id"))] * ("id" not in values["properties"])
        return changes

    @staticmethod
    def dropping(path, items, name):
        """A transform that loses a field of every item, as a careless author's would."""

        def up(values):
            return [{key: child for key, child in item.items() if key != name} for item in values]

        rest = {key: child for key, child in items["properties"].items() if key != name}
        return array(obj(**rest)), cs.transform(path, up=up)

    def object(self, version):
        metadata = {"name": "w"}
        if self.random.random() < 0.5:
            metadata["creationTimestamp"] = "2026-01-01T00:00:00Z"
        return {
            "apiVersion": f"example.com/{version}",
            "kind": "Widget",
            "metadata": metadata,
            "spec": self.value(self.schemas[version]["properties"]["spec"]),
        }

    def value(self, schema, owner=""):
        choice, kind = self.random.choice, schema["type"]
        if "enum" in schema:
            return choice(schema["enum"])
        if schema == PARSED:
            return copy.deepcopy(choice([{}, {"a": 1}, {"b": {"c": None}, "z": [False, 0, ""]}]))
        if kind == "string":
            form = schema.get("format")
            if form == "word":
                return choice(["", "x", "y"])
            return choice(TEXTS[form]) if form in TEXTS else f"<{next(self.counter)}{owner}>"
        if kind == "array":
            return [self.value(schema["items"], owner) for _ in range(choice([0, 1, 1, 2, 3, 4]))]
        if "additionalProperties" in schema:
            names = [f"[{next(self.counter)}]" for _ in range(choice([0, 1, 2, 3]))]
            return {
                name: self.value(schema["additionalProperties"], owner + name) for name in names
            }
        if kind == "object":
            fields = {"id": f"[{next(self.counter)}]"} if "id" in schema["properties"] else {}
            owner += fields.get("id", "")
            for name, child in schema["properties"].items():
                if name != "id" and self.random.random() < 0.8:
                    fields[name] = self.value(child, owner)
            return fields
        values = {"integer": [0, 3, 7, -1, 2**63 - 1], "number": [0, 1.5, -2.25, 1e3]}
        return choice(values.get(kind, [True, False]))


def make_crd(schemas, group="example.com", kind="Widget"):
    """Make a CRD from each version's schema. The first is the storage version."""
    versions = [
        {"name": name, "served": True, "storage": not index, "schema": {"openAPIV3Schema": schema}}
        for index, (name, schema) in enumerate(schemas.items())
    ]
    return Crd.parse(
        {
            "kind": "CustomResourceDefinition",
            "metadata": {"name": f"{kind.lower()}s.{group}"},
            "spec": {"group": group, "names": {"kind": kind}, "versions": versions},
        }
    )
