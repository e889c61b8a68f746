"""What clients do to an object: edits, and the fragments that server-side apply cuts out."""

from collections.abc import Iterator, Sequence
from random import Random
from typing import Literal, NamedTuple

from convsvc.kube.generator import ObjectGenerator
from convsvc.kube.paths import FieldPath, format_path
from convsvc.kube.pruning import prune_and_default
from convsvc.kube.schema import ENVELOPE, Schema
from convsvc.kube.validation import violations
from convsvc.kube.values import ABSENT, Json, JsonObject, descendants, value_at, with_value


class Edit(NamedTuple):
    action: Literal["sets", "deletes", "reverses", "inserts an item into"]
    path: FieldPath
    value: Json = None

    def __str__(self) -> str:
        return f"a client {self.action} {format_path(self.path)}"

    def apply(self, obj: JsonObject, schema: Schema) -> JsonObject | None:
        """Return the edited object, or None if the edit does not fit it or makes it invalid."""
        old = value_at(obj, self.path)
        has_place = old is not ABSENT or isinstance(value_at(obj, self.path[:-1]), dict)
        if self.action == "sets" and has_place:
            new = self.value
        elif self.action == "deletes" and old is not ABSENT:
            new = ABSENT
        elif self.action != "sets" and isinstance(old, list):
            new = old[::-1] if self.action == "reverses" else [self.value, *old]
        else:
            return None
        # The API server defaults first, which can give two items of a list the same key.
        edited: JsonObject = prune_and_default(with_value(obj, self.path, new), schema)
        return edited if broken_rules(edited, schema) <= broken_rules(obj, schema) else None


def broken_rules(obj: JsonObject, schema: Schema) -> set[tuple[object, str]]:
    return {(schema.generalised(one.path), one.keyword) for one in violations(obj, schema)}


def pick_edit(obj: JsonObject, generator: ObjectGenerator, rng: Random) -> Edit | None:
    parts = [(path, value) for path, value in descendants(obj) if path[0] not in ENVELOPE]
    if not parts:
        return None
    path, value = rng.choice(parts)
    schema = generator.schema.known_at(path)

    def made(path: FieldPath, like: Json) -> Json:
        return generator.value(generator.schema.generalised(path), spare=4, awkward=0.2, like=like)

    if rng.random() < 0.25:
        return Edit("deletes", path)
    if isinstance(value, list):
        if len(value) > 1 and rng.random() < 0.5:
            return Edit("reverses", path)
        return Edit("inserts an item into", path, made((*path, 0), value[0] if value else None))
    if isinstance(value, dict) and schema.fields:
        name = rng.choice(list(schema.fields))
        path, value = (*path, name), value.get(name)
    return Edit("sets", path, made(path, value))


def bare_fragments(obj: JsonObject) -> Iterator[JsonObject]:
    head = {name: obj[name] for name in ENVELOPE if name in obj}
    yield head
    yield {**head, "metadata": {}}
    yield {name: {} for name, part in obj.items() if isinstance(part, dict)} | head


def pick_fragment(value: Json, schema: Schema, rng: Random, kept: Sequence[str] = ()) -> Json:
    """Return `kept` and some other fields of `value`, as one field manager might own them."""
    # Server-side apply keeps an atomic list or map whole, and keeps the keys of each item.
    if isinstance(value, list) and schema.list_keys:
        return [pick_fragment(item, schema.items, rng, schema.list_keys) for item in value]
    if isinstance(value, dict) and not schema.atomic:
        return {
            name: child if name in kept else pick_fragment(child, schema.known_at((name,)), rng)
            for name, child in value.items()
            if name in kept or rng.random() < 0.7
        }
    return value
