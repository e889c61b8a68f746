"""`move`: a field that has another name or place."""

from convsvc.engine.hints import HintWriter
from convsvc.engine.projection import OBJECT, altered, is_required, put, remove
from convsvc.engine.steps.base import (
    SELF,
    CompileContext,
    CompiledStep,
    Step,
    StepContext,
    mistake,
    read_path,
)
from convsvc.engine.steps.value import ANY_TYPE, DICT, Direction, ValueStep
from convsvc.errors import ConversionError
from convsvc.kube.metadata import check_value
from convsvc.kube.paths import FieldPath, Keys, format_path, overlap, rebased, starts_with
from convsvc.kube.schema import UNKNOWN, Schema
from convsvc.kube.values import ABSENT, Json, JsonObject, type_name, value_at

_CONTAINERS = ("object", "map", "array", "any")


def move(path: str, to: str, *, back: bool = True) -> Step:
    """Rename or relocate a field: also into its own child, a label or an annotation.

    Missing parents are made, and those that the move empties are removed. If `to` is occupied,
    its value stays and the source's travels in the stash. With `back=False` the value stays at
    `to` on the way back, as when a deprecated field folds into its successor.
    """
    source, destination = read_path(path), read_path(to)
    if source == destination:
        raise mistake(f"move({path!r}): 'to' is the same path")
    if not overlap(source, destination):
        return Move(path, destination, back)
    if not back:
        raise mistake(f"move({path!r}): back=False needs two places, neither within the other")
    return NestStep(path, destination)


class Move(Step):
    def __init__(self, path: str, to: Keys, back: bool) -> None:
        super().__init__("move", path, to=format_path(to), **({} if back else {"back": False}))
        self.to = to
        self.back = back
        # The depth of the nearest object that holds both places.
        self.common = next(n for n, key in enumerate(to) if key != self.segments[n])

    def ends(self, up: bool) -> tuple[Keys, Keys]:
        """Return where the value is, and where it goes."""
        return (self.segments, self.to) if up else (self.to, self.segments)

    def paths(self) -> list[Keys]:
        return [self.segments, self.to]

    def vacated_parents(self, up: bool) -> list[Keys]:
        """Return the source's parents that the destination does not share."""
        source = self.ends(up)[0]
        if source[0] == "metadata" or not (up or self.back):
            return []
        return [source[:length] for length in range(self.common + 1, len(source))]

    def sources(self, path: FieldPath, up: bool) -> list[FieldPath]:
        source, destination = self.ends(up)
        if not (up or self.back):
            return [path]
        if starts_with(path, destination):
            return [rebased(path, destination, source), path]
        return [] if starts_with(path, source) else [path]

    def write_hints(self, writer: HintWriter, up: bool) -> None:
        """Say that the other version has one field for both places, and which parents go."""
        returns_to, other = self.ends(up) if self.back else (self.to, self.segments)
        writer.add_shared_field(returns_to, other, other_wins=self.back)
        for parent in (*self.vacated_parents(up), *self.vacated_parents(not up)):
            for hints in writer.at(parent):
                hints.vacated = True

    def reshape(self, schema: Schema, up: bool, hint: Schema) -> Schema:
        """Move the field's schema, unless the destination has its own."""
        source, destination = self.ends(up)
        field = schema.at(source)
        if field is None:
            return schema
        if schema.declares(destination):
            # Either field's value may end up there, so neither schema is sure to describe it.
            if hint is UNKNOWN and (up or self.back) and not _alike(field, schema.at(destination)):
                schema = put(schema, destination, UNKNOWN)
        elif destination[0] != "metadata" or not schema.root:
            if source[0] == "metadata" and schema.root:
                field = hint.known_at(destination)
            elif hint is UNKNOWN and (source[:-1] != destination[:-1] or not self.back):
                field = altered(field)
            required = is_required(schema, source) and is_required(hint, destination)
            parents = (destination[:end] for end in range(1, len(destination)))
            made = [parent for parent in parents if schema.at(parent) is None]
            schema = put(schema, destination, field, required)
            for parent in made:  # It is made only to hold the value, so it is never empty.
                if hint.known_at(parent).min_size == 1:
                    schema = put(schema, parent, schema.known_at(parent).with_min_size(1))
        stays = (not up and not self.back) or hint.declares(source)
        return schema if stays else remove(schema, source, hint)

    def check(self, older: Schema, newer: Schema, names: tuple[str, str]) -> None:
        strings = [older.root and path[0] == "metadata" and len(path) == 3 for path in self.paths()]
        self.find(older, self.segments, names[0], *(["string"] if strings[1] else []))
        self.find(newer, self.to, names[1], *(["string"] if strings[0] else []))
        if not self.back:
            self.find(older, self.to, names[0])

    def compile(self, context: CompileContext) -> CompiledStep:
        """Move the value, within the nearest object that holds both places."""
        source, destination = self.ends(context.up)
        common = source[: self.common]
        here, there = source[self.common :], destination[self.common :]
        in_metadata = [not context.prefix and p[0] == "metadata" for p in (source, destination)]
        section = destination[1] if in_metadata[1] and len(destination) == 3 else None
        # A value already at the destination must come back only if the source allows it there.
        owed = self.back and context.source.at(destination) is not None
        # Making or removing a parent changes which defaults apply, so the result is not exact.
        parents = [(*common, path[0]) for path in (here, there) if len(path) > 1]
        exact = self.back and not any(context.target.known_at(p).has_defaults for p in parents)

        # An empty map of labels or annotations is no different from none.
        whole_section = (
            in_metadata[0] and len(source) == 2,
            in_metadata[1] and len(destination) == 2,
        )
        exact &= not any(whole_section)

        def vacate(node: JsonObject) -> None:
            _take(node, here, keep_parents=in_metadata[0])

        def run(node: JsonObject, running: StepContext) -> None:
            value, occupant = value_at(node, here), value_at(node, there)
            if not exact:
                value = ABSENT if whole_section[0] and value == {} else value
                occupant = ABSENT if whole_section[1] and occupant == {} else occupant
            if value is ABSENT:
                if owed and occupant is not ABSENT:
                    running.exact = False
                return
            if occupant is not ABSENT or (value is None and section):
                running.exact = False
            else:
                if section:
                    check_value(section, value)
                if not (_place(node, there, value, common) or section) or not exact:
                    running.exact = False
            vacate(node)

        def stay(node: JsonObject, running: StepContext) -> None:
            if value_at(node, there) is not ABSENT:  # Converting up again would move this field.
                running.exact = False

        function = run if context.up or self.back else stay
        return CompiledStep((SELF, *common), function, source, withhold=vacate)


def _alike(one: Schema, other: Schema | None) -> bool:
    """Tell whether two fields are scalars of one type, which no schema prunes or defaults."""
    plain = [(s.type, s.nullable, s.has_defaults) for s in (one, other or UNKNOWN)]
    return plain[0] == plain[1] == (one.type, False, False) and one.kind not in _CONTAINERS


def _place(node: JsonObject, path: Keys, value: Json, at: Keys) -> bool:
    """Put a value below `node`, which is at `at`. Tell whether taking it out again undoes that."""
    key, *rest = path
    if not rest:
        node[key] = value
        return True
    child = node.get(key, ABSENT)
    if child is not ABSENT and child is not None and type(child) is not dict:
        raise ConversionError(
            f"it moves into {format_path((*at, key))}, which is {type_name(child)}",
            fix="make that an object, or remove it",
        )
    parent = dict(child) if type(child) is dict else {}
    undone = _place(parent, tuple(rest), value, (*at, key))
    node[key] = parent
    return undone and child is not None and child != {}


def _take(node: JsonObject, path: Keys, keep_parents: bool) -> None:
    """Remove the value below `node`, and the parents that this empties."""
    key = path[0]
    if len(path) > 1:
        node[key] = dict(node[key])
        _take(node[key], path[1:], keep_parents)
    if len(path) == 1 or not (node[key] or keep_parents):
        del node[key]


class NestStep(ValueStep):
    """A move into the field's own child, or out of it: `3` is `{"value": 3}` on the other side."""

    def __init__(self, path: str, to: Keys) -> None:
        super().__init__("move", path, to=format_path(to))
        self.to = to
        self.inwards = len(to) > len(self.segments)
        outer, inner = sorted((self.segments, to), key=len)
        self.segments, self.inner = outer, inner[len(outer) :]

    def directions(self, older: Schema, newer: Schema) -> tuple[Direction, Direction]:
        bare, nested = (older, newer) if self.inwards else (newer, older)
        bare = nested.known_at(self.inner) if bare is UNKNOWN else bare
        holds_object = bare.type == "object"

        def take(value: Json) -> Json:
            return value_at(value, self.inner)

        def nest(value: Json) -> Json:
            if not holds_object and take(value) is not ABSENT:
                return value
            for key in reversed(self.inner):
                value = {key: value}
            return value

        takes = ANY_TYPE if holds_object or bare.type is None else ANY_TYPE - DICT
        inwards, outwards = Direction(nest, takes, DICT), Direction(take, DICT, ANY_TYPE)
        return (inwards, outwards) if self.inwards else (outwards, inwards)

    def shape(self, schema: Schema, up: bool, hint: Schema) -> Schema:
        if up != self.inwards:
            return altered(schema.known_at(self.inner))
        if hint is UNKNOWN:
            return put(OBJECT, self.inner, altered(schema))
        return put(hint, self.inner, schema)  # The object's other fields travel in the stash.

    def sources(self, path: FieldPath, up: bool) -> list[FieldPath]:
        ends = self.segments, self.segments + self.inner
        source, destination = ends if up == self.inwards else ends[::-1]
        if starts_with(path, destination):
            return [rebased(path, destination, source)]
        return [] if path != self.segments and starts_with(path, self.segments) else [path]

    def check(self, older: Schema, newer: Schema, names: tuple[str, str]) -> None:
        self.find(older, self.segments if self.inwards else self.segments + self.inner, names[0])
        self.find(newer, self.to, names[1])
