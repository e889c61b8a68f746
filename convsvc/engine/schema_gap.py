"""What the two schemas do to an object beyond its steps: pruning and defaulting.

The shape is the source's schema as the steps leave it. A gap is a place where the target's schema
differs from the shape, so that the API server may drop or add something. A hidden default is that
of a field which the source version cannot show. Both are found once, when the converter loads, so
that an object is searched only there.
"""

from collections.abc import Callable
from functools import partial

from convsvc.engine.steps.base import ANY_NAME, StepContext
from convsvc.kube.paths import EACH, FieldPath
from convsvc.kube.pruning import prune, sharing, with_defaults
from convsvc.kube.schema import ANY, UNKNOWN, Schema
from convsvc.kube.values import ABSENT, Json, JsonObject, differing_paths, value_at, with_value


class SchemaGap:
    """How the target's schema differs from the shape, at one place and below it."""

    def __init__(self, shape: Schema, target: Schema) -> None:
        self.target = target
        # No schema says what a function or a parsed text puts here.
        self.unknown = shape is UNKNOWN
        # The value may hold anything that the target lacks, so all of it is pruned.
        self.prunes_all = (
            shape.kind == "any"
            or target.kind == "any"
            or shape.embedded != target.embedded
            or (shape.other_fields is not None and target.other_fields is None)
        )
        # Fields that the target lacks, in which it forbids null, and whose defaults differ.
        self.lacked: list[str] = []
        self.not_nullable: list[str] = []
        self.defaulted: list[str] = []
        self.fields: dict[str, SchemaGap] = {}
        # For a list's items, or for the fields that neither schema lists.
        self.items: SchemaGap | None = None
        self.listed = shape.fields.keys() | target.fields.keys()
        if self.prunes_all:
            return
        for name in sorted(self.listed):
            ours, theirs = shape.field(name), target.field(name)
            if theirs is None:
                self.lacked.append(name)
                continue
            if theirs.default is not ABSENT and not (ours and ours.same_as(theirs)):
                self.defaulted.append(name)
            if ours and ours.nullable and not theirs.nullable:
                self.not_nullable.append(name)
            if ours and (gap := find_gap(ours, theirs)):
                self.fields[name] = gap
        if shape.type == "array" or shape.other_fields:
            self.items = find_gap(shape.items, target.items)
            if shape.items.nullable and not target.items.nullable:
                self.prunes_all = True

    def roots(self) -> list[str] | None:
        """Return the fields of an object that `close` reads, or None if it reads them all."""
        if self.prunes_all or self.items:
            return None
        return [*self.lacked, *self.not_nullable, *self.fields]

    def close(self, value: Json, context: StepContext, source: tuple[Json, Schema]) -> Json:
        """Take out what the API server would prune, and report if it would add a default.

        Server-side apply does not prune a webhook's result, and fails on a field not in the schema.
        `source` is the object that the steps were given, with its schema.
        """
        if context.in_time:
            context.keep_to_shortcut(short=not self.prunes_all)
        if self.prunes_all:
            result = prune(value, self.target)
            if result is not value and self.unknown:
                result = _with_fields_named(_unlisted_names(*source), value, result)
            if result is not value:
                context.pruned |= {ANY_NAME}
            stored = with_defaults(result, self.target)
            context.exact &= stored is value
            if stored is result:
                return result
            for path in list(differing_paths(result, stored)):  # Drop a null that gets a default.
                if path and value_at(result, path) is None and type(path[-1]) is str:
                    result = with_value(result, path, ABSENT)
            return result
        if type(value) is list and (items := self.items):
            return sharing(value, [items.close(item, context, source) for item in value])
        if type(value) is not dict:
            return value
        changes = {}
        for name, gap in self._gaps_in(value) if self.items else self.fields.items():
            child = value.get(name, ABSENT)
            if child is not ABSENT and (closed := gap.close(child, context, source)) is not child:
                changes[name] = closed
        gone = []
        for name in self.lacked:
            if name in value:
                gone.append(name)
                if value[name] != {}:
                    context.pruned |= {name}
        for name in self.not_nullable:
            if changes.get(name, value.get(name, ABSENT)) is None:
                gone.append(name)
        result = value | changes if changes or gone else value
        for name in gone:
            del result[name]
        if gone or (self.defaulted and any(result.get(name) is None for name in self.defaulted)):
            context.exact = False
        return result

    def _gaps_in(self, value: JsonObject) -> "list[tuple[str, SchemaGap]]":
        unlisted = value.keys() - self.listed
        return [*self.fields.items(), *((name, self.items) for name in unlisted if self.items)]


def find_gap(shape: Schema, target: Schema) -> SchemaGap | None:
    """Return how the target's schema differs from the shape, if in anything that changes data."""
    if target is UNKNOWN or target is ANY or (shape is not UNKNOWN and shape.same_as(target)):
        return None
    if target.kind not in ("object", "map", "array", "any"):
        return None
    gap = SchemaGap(shape, target)
    return gap if gap.roots() != [] or gap.defaulted else None


def _unlisted_names(value: Json, schema: Schema) -> set[str]:
    """Return the names of the fields that `crd=` lacks, as when the cluster's CRD is newer."""
    if type(value) is list:
        return set().union(*(_unlisted_names(item, schema.items) for item in value))
    fields = value.items() if type(value) is dict and schema is not ANY else ()
    below = (_unlisted_names(child, schema.known_at((name,))) for name, child in fields)
    return {name for name, _ in fields if schema.field(name) is None}.union(*below)


def _with_fields_named(names: set[str], value: Json, pruned: Json) -> Json:
    """Put back the pruned fields that have one of `names`: a function only passed those on."""
    if value is pruned or not names:
        return pruned
    if type(value) is list:
        return sharing(value, list(map(partial(_with_fields_named, names), value, pruned)))
    if type(value) is not dict:
        return pruned
    kept = {key: _with_fields_named(names, value.get(key), child) for key, child in pruned.items()}
    return sharing(value, {key: child for key, child in value.items() if key in names} | kept)


def hidden_defaults(
    shape: Schema, target: Schema, is_new: Callable[[FieldPath], bool], path: FieldPath = ()
) -> Schema | None:
    """Return `target` with only the defaults of the fields that the source version cannot show.

    The API server does not default a webhook's result, so the engine writes these itself. A field
    that the source does show stays absent: with a default there, an apply could not remove it.
    `is_new` tells whether a path of the target comes from no field of the source.
    """
    if not target.has_defaults or shape.kind == "any":
        return None
    fields: dict[str, Schema | None] = dict.fromkeys(target.fields)
    for name, field in target.defaulted.items():
        ours, below = shape.field(name), (*path, name)
        hidden = ours is None or (ours is UNKNOWN and is_new(below))
        fields[name] = field if hidden else hidden_defaults(ours or ANY, field, is_new, below)
    result = target.with_keywords(default=ABSENT).with_fields(fields)
    if target.kind in ("array", "map"):
        items = hidden_defaults(shape.items, target.items, is_new, (*path, EACH))
        result = result.with_items(items or ANY)
    return result if result.has_defaults else None
