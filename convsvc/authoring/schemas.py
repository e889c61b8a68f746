"""Finding one's way in a CRD's structural schema."""

from collections.abc import Iterator, Sequence

from convsvc.engine.schema import INT_OR_STRING, LIST_KEYS, OPEN, Schema
from convsvc.errors import DefinitionError
from convsvc.kube.crd import Crd
from convsvc.kube.paths import format_path

# A path in a schema. None stands for each item of a list, or each value of a map.
Place = tuple[str | None, ...]
# A path in an object.
Trail = tuple[str | int, ...]

# The API server looks after these at an object's root, whatever the schema says.
ROOT_FIELDS = ("apiVersion", "kind", "metadata")
_TYPES = ("object", "array", "string", "integer", "number", "boolean")
_RULE_TYPES: dict[str, tuple[type, ...]] = {
    **dict.fromkeys(("minimum", "maximum", "multipleOf"), (int, float)),
    **dict.fromkeys(("minLength", "minItems", "minProperties"), (int,)),
    **dict.fromkeys(("maxLength", "maxItems", "maxProperties"), (int,)),
    **dict.fromkeys(("pattern", "format"), (str,)),
    **dict.fromkeys(("allOf", "anyOf", "oneOf", LIST_KEYS), (list,)),
}


def kind_of(schema: Schema) -> str:
    """Return the schema's type, or "map", "int-or-string" or "any"."""
    if schema.get(INT_OR_STRING):
        return "int-or-string"
    if schema.get("type") == "object" and schema.get("additionalProperties"):
        return "map"
    return str(schema.get("type") or ("object" if "properties" in schema else "any"))


def fields_of(schema: Schema) -> dict[str, Schema]:
    """Return the fields that the schema declares."""
    return schema.get("properties") or {}


def item_of(schema: Schema) -> Schema:
    """Return the schema of a list's items or of a map's values."""
    item = schema.get("items", schema.get("additionalProperties"))
    return item if isinstance(item, dict) else {OPEN: True}


def child_of(schema: Schema, key: str | int | None) -> Schema:
    """Return the schema at `key`; one that allows anything where none is declared."""
    fields = fields_of(schema)
    return fields[key] if key in fields else item_of(schema)


def list_keys(schema: Schema) -> list[str]:
    """Return the fields that tell the items of a list apart."""
    return list(schema.get(LIST_KEYS) or ())


def walk(schema: Schema, place: Place = ()) -> Iterator[tuple[Place, Schema]]:
    """Yield every place below `place`, parents first."""
    children: list[tuple[str | None, Schema]] = list(fields_of(schema).items())
    if kind_of(schema) in ("array", "map"):
        children = [(None, item_of(schema))]
    for key, child in children:
        if place or key not in ROOT_FIELDS:
            yield (*place, key), child
            yield from walk(child, (*place, key))


def check_rules(crd: Crd) -> None:
    """Raise DefinitionError for a malformed rule, which the API server would refuse too."""
    for version, schema in crd.raw_schemas.items():
        for place, field in [((), schema), *walk(schema)]:
            where = f"in the CRD's version {version}, {spell(place) or 'the schema'}"
            if field.get("type", "object") not in _TYPES:
                raise DefinitionError(f"{where} has a type that is none of {', '.join(_TYPES)}")
            for keyword, types in _RULE_TYPES.items():
                if keyword in field and not isinstance(field[keyword], types):
                    raise DefinitionError(f"{where} has a malformed {keyword}")


def place_of(trail: Trail, schema: Schema) -> Place:
    """Return `trail` without its indexes and its map keys."""
    place: list[str | None] = []
    for key in trail:
        place.append(None if isinstance(key, int) or kind_of(schema) == "map" else key)
        schema = child_of(schema, key)
    return tuple(place)


def names_in(path: Sequence[object]) -> tuple[str, ...]:
    """Return the field names of a path: what a list and the object that replaces it share."""
    return tuple(key for key in path if isinstance(key, str))


def starts_with(path: Sequence[object], prefix: Sequence[object]) -> bool:
    """Whether `path` is `prefix` or lies below it."""
    return tuple(path[: len(prefix)]) == tuple(prefix)


def spell(place: Place) -> str:
    """Return `place` as people write it: `spec.ports[].name`."""
    text = ""
    for key in place:
        part = "[]" if key is None else format_path((key,))
        text += f".{part}" if text and not part.startswith("[") else part
    return text


def letters(text: object) -> str:
    """Return `text` without case and punctuation, so that two spellings of a name are equal."""
    return "".join(filter(str.isalnum, str(text))).casefold() or str(text)
