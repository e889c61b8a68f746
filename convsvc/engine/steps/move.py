"""`move`: a field that has another name or place."""

from msgspec import UNSET

from convsvc.engine.compare import fits
from convsvc.engine.operation import SELF, Operation, Scope, Site
from convsvc.engine.parents import kept_beneath
from convsvc.engine.projection import is_required, put, remove
from convsvc.engine.schema import UNKNOWN, Schema, known_at, schema_at
from convsvc.engine.stash.format import Entry
from convsvc.engine.steps.base import Step, mistake, read_path
from convsvc.engine.steps.nest import Nest
from convsvc.errors import ConversionError
from convsvc.kube.metadata import check_value
from convsvc.kube.paths import Path, format_path
from convsvc.kube.values import ABSENT, Json, JsonObject, copy, type_name, value_at


def move(path: str, to: str, *, back: bool = True) -> Step:
    """Rename or relocate a field: also into its own child, a label or an annotation.

    Missing parents are made, and those that the move empties are removed. If `to` is occupied,
    its value stays and the source's travels in the stash. With `back=False` the value stays at
    `to` on the way back, as when a deprecated field folds into its successor.
    """
    source, destination = read_path(path), read_path(to)
    if source == destination:
        raise mistake(f"move({path!r}): 'to' is the same path")
    shorter = min(len(source), len(destination))
    if source[:shorter] != destination[:shorter]:
        return Move(path, destination, back)
    if not back:
        raise mistake(f"move({path!r}): back=False needs two places, neither within the other")
    return Nest(path, destination)


class Move(Step):
    """A field that goes to a place outside itself."""

    def __init__(self, path: str, to: Path, back: bool) -> None:
        super().__init__("move", path, to=format_path(to), **({} if back else {"back": False}))
        self.to = to
        self.back = back
        self.common = next(n for n, key in enumerate(to) if key != self.segments[n])

    def ends(self, up: bool) -> tuple[Path, Path]:
        """Return where the value is, and where it goes."""
        return (self.segments, self.to) if up else (self.to, self.segments)

    def paths(self) -> list[Path]:
        """Return both places."""
        return [self.segments, self.to]

    def vacates(self, up: bool) -> Path:
        """Return where the value is."""
        return self.ends(up)[0] if up or self.back else ()

    def leaves_parent(self, up: bool, length: int) -> bool:
        """Only the ancestors that both places share are sure to be in both versions."""
        return length > self.common

    def reshape(self, schema: Schema, up: bool, hint: Schema) -> Schema:
        """Move the field's schema, unless the destination has its own."""
        source, destination = self.ends(up)
        field = schema_at(schema, source)
        if field is None:
            return schema
        if destination[0] != "metadata" and not _declares(schema, destination):
            if source[0] == "metadata":
                field = known_at(hint, destination)
            required = is_required(schema, source) and is_required(hint, destination)
            schema = put(schema, destination, field, required)
        stays = (not up and not self.back) or _declares(hint, source)
        return schema if stays else remove(schema, source, hint)

    def check(self, older: Schema, newer: Schema, names: tuple[str, str]) -> None:
        """Require the source before and the destination after; metadata holds only strings."""
        strings = [path[0] == "metadata" and len(path) == 3 for path in self.paths()]
        self.find(older, self.segments, names[0], *(["string"] if strings[1] else []))
        self.find(newer, self.to, names[1], *(["string"] if strings[0] else []))
        if not self.back:
            self.find(older, self.to, names[0])

    def compile(self, site: Site) -> Operation:
        """Return the operation that moves the value in one direction."""
        return _Move(self, site)


def _declares(schema: Schema, path: Path) -> bool:
    return path[-1] in (schema_at(schema, path[:-1]) or {}).get("properties", {})


class _Move(Operation):
    """Runs on the nearest object that holds both places."""

    always = True

    def __init__(self, step: Move, site: Site) -> None:
        super().__init__(step, site)
        source, destination = step.ends(site.up)
        self.path = source
        self.parent = (SELF, *source[: step.common])
        self.here, self.there = source[step.common :], destination[step.common :]
        self.destination = destination
        self.whole_source = site.source
        self.source = known_at(site.source, source)
        self.target = known_at(site.target, destination)
        self.moves, self.returns = (True, step.back) if site.up else (step.back, True)
        # If the source version cannot have a value at the destination, one there is not owed back.
        self.owed = self.returns and schema_at(site.source, destination) is not None
        self.from_metadata = not site.prefix and source[0] == "metadata" and len(source) == 3
        to_metadata = not site.prefix and destination[0] == "metadata" and len(destination) == 3
        self.section = destination[1] if to_metadata else None

    def run(self, node: JsonObject, scope: Scope) -> None:
        entry = scope.entry(self.address) if scope.kept else None
        value, occupant = value_at(node, self.here), value_at(node, self.there)
        moving = self.moves if entry is None else entry.moved or (self.moves and not entry.stay)
        notes: JsonObject = {}
        if value is not ABSENT and moving:
            if occupant is ABSENT and not (value is None and self.section):
                notes = self._place(node, value)
                if not self.returns:
                    notes["moved"] = True
            else:
                notes = {"stay": True, "value": copy(value)}
            notes.update(self._vacate(node, entry, scope))
        elif occupant is not ABSENT:
            if self.owed:
                notes = {"stay": True}
        elif entry is not None and entry.absent and value is ABSENT:
            notes = self._vacate(node, None, scope, outermost=entry.parent)
        elif entry is not None:
            notes = self._bring_back(node, entry, value is not ABSENT, scope)
        if notes:
            scope.write(self.address, **notes)
        if entry is not None and value is not ABSENT:
            scope.hop.run.stash_restored += 1

    def _bring_back(
        self, node: JsonObject, entry: Entry, survived: bool, scope: Scope
    ) -> JsonObject:
        """Restore a value that lost its place to another, or else the parent that others need."""
        if entry.value is not UNSET and (survived or entry.value is None):
            if fits(entry.value, self.target):
                try:
                    self._place(node, copy(entry.value))
                    return {}
                except ConversionError:
                    pass
            scope.hop.run.stash_dropped += 1
        elif 0 < entry.parent < len(self.there):
            missing = value_at(node, self.there[: entry.parent]) is ABSENT
            holder = value_at(node, self.there[: entry.parent - 1])
            for key in self.there[entry.parent - 1 : -1]:
                holder = holder.setdefault(key, {}) if type(holder) is dict else None
            # If the source version has such a parent too, the client must not find it there later.
            if missing and known_at(self.whole_source, self._outer(entry.parent)) is not UNKNOWN:
                return {"absent": True, "parent": entry.parent}
        return {}

    def _outer(self, depth: int) -> Path:
        return self.destination[: len(self.parent) - 1 + depth]

    def _place(self, node: JsonObject, value: Json) -> JsonObject:
        """Put a value at the destination, and note a parent that the way back must not remove."""
        if self.section is not None:
            check_value(self.section, value)
        notes: JsonObject = {}
        for depth, key in enumerate(self.there[:-1], 1):
            child = node.get(key, ABSENT)
            if child is None or child == {}:
                notes = {"empty": depth, "null": child is None}
            if child is None or child is ABSENT:
                child = node[key] = {}
            elif type(child) is not dict:
                blocked = self._outer(depth)
                raise ConversionError(
                    f"it moves into {format_path(blocked)}, which is {type_name(child)}",
                    fix="make that an object, or remove it",
                )
            node = child
        node[self.there[-1]] = value
        return {} if self.section else notes

    def _vacate(
        self, node: JsonObject, entry: Entry | None, scope: Scope, outermost: int = 1
    ) -> JsonObject:
        """Remove the source and the parents that this empties, noting those that others need."""
        chain = [node]
        for key in self.here[:-1]:
            if type(child := chain[-1].get(key)) is not dict:
                return {}
            chain.append(child)
        chain[-1].pop(self.here[-1], None)
        if self.from_metadata:  # The passage tidies the labels and annotations.
            return {}
        depth = len(chain) - 1
        while (
            depth >= max(outermost, 1)
            and not chain[depth]
            and (entry is None or depth != entry.empty)
        ):
            del chain[depth - 1][self.here[depth - 1]]
            depth -= 1
        if entry is not None and entry.null and depth and depth == entry.empty and not chain[depth]:
            chain[depth - 1][self.here[depth - 1]] = None
        first_removed = self.path[: len(self.parent) + depth]
        if depth < len(chain) - 1 and kept_beneath(scope, first_removed, but=self.path):
            return {"parent": depth + 1}
        return {}

    def read(self, node: JsonObject) -> Json:
        return value_at(node, self.here)

    def withhold(self, node: JsonObject, scope: Scope, **why: Json) -> None:
        scope.write(self.address, value=copy(self.read(node)), **why)
        self._vacate(node, None, scope)

    def release(self, node: JsonObject, scope: Scope, entry: Entry) -> None:
        del scope.kept[self.address]
        self.run(node, scope)
        if value_at(node, self.there) is ABSENT:
            self._bring_back(node, entry, True, scope)
            scope.hop.run.stash_restored += 1
