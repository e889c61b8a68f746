"""Writes the baseline's Go types and field copies for a CRD too large to write out by hand."""

from convsvc.kube.crd import Crd
from convsvc.kube.schema import Schema

_SCALARS = {"string": "*string", "integer": "*int64", "number": "*float64", "boolean": "*bool"}


def go_source(crd: Crd, older: str, newer: str) -> str:
    """Return a file of the baseline that converts `crd` from `older` to `newer`.

    It unwraps lists that became objects and parses text that became data. It drops a field that
    changed in another way.
    """
    writer = _Writer(crd.kind.lower())
    old, new = (_parts(crd.schemas[version]) for version in (older, newer))
    old_type, new_type = (
        f"Object[{writer.type_of(parts['spec'])}, {writer.type_of(parts['status'])}]"
        for parts in (old, new)
    )
    spec, status = (writer.copy(f"old.{part.title()}", old[part], new[part]) for part in old)
    to = f'"{crd.group}/{newer}"'
    return f"""package main

{writer.declarations()}

func init() {{
    register("{crd.kind}", "{crd.group}/{older}", {to},
        func(old *{old_type}) (*{new_type}, error) {{
            return &{new_type}{{TypeMeta{{{to}, old.Kind}}, old.Metadata, {spec}, {status}}}, nil
        }})
}}
"""


def _parts(schema: Schema) -> dict[str, Schema]:
    return {part: schema.fields[part] for part in ("spec", "status")}


def _is_struct(schema: Schema) -> bool:
    return bool(schema.fields) and not schema.open


class _Writer:
    """Gives equal schemas one type, so that what did not change is copied as one pointer."""

    def __init__(self, prefix: str) -> None:
        self._prefix = prefix
        self._structs: dict[str, str] = {}
        self._functions: dict[str, str] = {}

    def declarations(self) -> str:
        types = [f"type {name} {body}" for body, name in self._structs.items()]
        return "\n".join(types + [f"func {name}{body}" for body, name in self._functions.items()])

    def type_of(self, schema: Schema) -> str:
        if _is_struct(schema):
            fields = "".join(
                f'F{name} {self.type_of(child)} `json:"{name},omitzero"`\n'
                for name, child in schema.fields.items()
            )
            name = f"{self._prefix}Type{len(self._structs)}"
            return "*" + self._structs.setdefault(f"struct {{\n{fields}}}", name)
        if schema.type == "array":
            return f"[]{self.type_of(schema.items)}"
        if schema.type == "object":
            return f"map[string]{self.type_of(schema.items)}"
        return _SCALARS.get(schema.type or "", "any")

    def copy(self, value: str, old: Schema, new: Schema) -> str:
        """Return the Go expression that turns `value` into the new schema's type."""
        old_type, new_type = self.type_of(old), self.type_of(new)
        if old_type == new_type:
            return value
        if old.type == new.type == "array":
            return f"each({value}, {self._function(old.items, new.items)})"
        if old.type == "array":
            return self.copy(f"first({value})", old.items, new)
        if (old_type, new_type) == ("*string", "map[string]any"):
            return f"parse({value})"
        if _is_struct(old) and _is_struct(new):
            return f"{self._function(old, new)}({value})"
        return "nil"

    def _function(self, old: Schema, new: Schema) -> str:
        fields = "".join(
            f"F{name}: {self.copy(f'old.F{name}', old.fields[name], child)},\n"
            for name, child in new.fields.items()
            if name in old.fields
        )
        new_type = self.type_of(new)
        body = (
            f"(old {self.type_of(old)}) {new_type} {{\n"
            f"if old == nil {{ return nil }}\nreturn &{new_type[1:]}{{\n{fields}}}\n}}"
        )
        return self._functions.setdefault(body, f"{self._prefix}Copy{len(self._functions)}")
