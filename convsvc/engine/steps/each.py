"""`each`: steps inside every item of a list, or every value of a map."""

from collections.abc import Sequence
from dataclasses import replace

from convsvc.engine.operation import SELF, Hop, Operation, Owned, Scope, Site
from convsvc.engine.program import Program, partition, walk
from convsvc.engine.projection import carry, put, stages
from convsvc.engine.run import Run
from convsvc.engine.schema import FREE, LIST_KEYS, UNKNOWN, Schema, item_schema, known_at, schema_at
from convsvc.engine.stash import identity
from convsvc.engine.stash.changes import list_keys
from convsvc.engine.stash.format import Entry, Item, Items
from convsvc.engine.steps.base import Step, read_path
from convsvc.engine.steps.lists import Keyed, Singleton
from convsvc.engine.steps.move import Move
from convsvc.engine.steps.transform import frozen
from convsvc.errors import ConversionError
from convsvc.kube.paths import Path, format_path, join_paths
from convsvc.kube.values import ABSENT, Json, JsonObject, copy


def each(path: str, *steps: Step, key: str | Sequence[str] | None = None) -> Step:
    """Run steps inside each item of a list or value of a map. Their paths start at the item.

    The path `""` is the item itself. `key`, a field or several, tells a list's items apart, so
    that a kept value follows its item through any edit.
    """
    return Each(path, steps, key)


def check_steps(
    steps: Sequence[Step], older: Schema, newer: Schema, names: tuple[str, str]
) -> None:
    """Check each step against the two schemas, as the other steps leave them."""
    before = stages(steps, older, up=True)
    after = stages(steps, newer, up=False, hints=before)
    for index, step in enumerate(steps):
        step.check(before[index], after[index + 1], names)


class Each(Step):
    """Steps for the items of a list or map."""

    def __init__(self, path: str, steps: Sequence[Step], key: str | Sequence[str] | None) -> None:
        super().__init__("each", path, *steps, **({} if key is None else {"key": key}))
        if not steps or not all(isinstance(step, Step) for step in steps):
            raise self.mistake("after the path come one or more steps; put * before a list of them")
        if not isinstance(key, str | tuple | list | None):
            raise self.mistake("the key is a field of the item, or a tuple of them")
        self.steps = tuple(steps)
        self.key = [read_path(name) for name in ([key] if isinstance(key, str) else key or ())]

    def reshape(self, schema: Schema, up: bool, hint: Schema) -> Schema:
        """Carry the items' schema through the steps."""
        found = known_at(schema, self.segments)
        if found is UNKNOWN or found is FREE:
            return schema
        source, target = item_schema(found), item_schema(known_at(hint, self.segments))
        if target is UNKNOWN:
            items = stages(self.steps, source, up)[-1 if up else 0]
        else:
            items = carry(self.steps, source, target, up)
        result = {**found, "items" if "items" in found else "additionalProperties": items}
        for key in list_keys(found):
            result[LIST_KEYS] = [path[-1] for path in self.renamed(key, up)]
        return put(schema, self.segments, result)

    def renamed(self, key: list[Path], up: bool) -> list[Path]:
        """Return a key's fields as the steps leave them."""
        for step in self.steps if up else reversed(self.steps):
            if isinstance(step, Move) and step.vacates(up):
                source, destination = step.ends(up)
                key = [
                    destination + path[len(source) :] if path[: len(source)] == source else path
                    for path in key
                ]
        return key

    def check(self, older: Schema, newer: Schema, names: tuple[str, str]) -> None:
        """Require a list or map on both sides, and check the key and steps against its items."""
        items = []
        for schema, name in zip((older, newer), names, strict=True):
            found = self.find(schema, self.segments, name, "array", "object")
            if "properties" in found and item_schema(found) is UNKNOWN:
                raise self.mistake(
                    f"it is an object in {name}, not a list or map; use dotted paths"
                )
            items.append(item_schema(found))
        inside = (f"an item of {self.path} in {names[0]}", f"an item of {self.path} in {names[1]}")
        for path in self.key:
            if schema_at(items[1], path) is None:
                self.find(items[0], path, inside[0])
        check_steps(self.steps, items[0], items[1], inside)

    def compile(self, site: Site) -> Operation:
        """Return the operation that runs the steps on each item."""
        return _Each(self, site)


def _next_on(path: Path, site: Site) -> Step | None:
    """Return the next step that changes the list itself, wherever it has moved by then."""
    for step in site.later:
        if isinstance(step, Move):
            source, destination = step.ends(site.up)
            if step.vacates(site.up) and path[: len(source)] == source:
                path = destination + path[len(source) :]
        elif step.segments == path and not isinstance(step, Each):
            return step
    return None


class _Each(Operation):
    def __init__(self, step: Each, site: Site) -> None:
        super().__init__(step, site)
        # The steps within have addresses of their own, whichever `each` on this path holds them.
        self.address = (step.name, step.path, 0)
        self.items = item_schema(self.target)
        prefix = f"{join_paths(site.prefix, step.path)}[]"
        source = item_schema(self.source)
        self.program = Program(
            step.steps, replace(site, source=source, target=self.items, prefix=prefix)
        )
        self.source_items = source
        self.sees_object = self.program.sees_object
        self.in_maps = self.source.get("type") != "array"
        self.keys = [
            step.renamed(key, site.up) for key in [step.key, *list_keys(self.source)] if key
        ]
        self.keys += list_keys(self.target)
        twins = (s for s in (*site.earlier, *site.later) if s.path == step.path)
        self.keys += [s.key for s in twins if isinstance(s, Each) and s.key]
        # A later step may say better which item is which than any key or content.
        self.by_place = False
        later = _next_on(step.segments, site)
        if isinstance(later, Singleton):
            self.by_place = later.list_is_older == site.up
        elif isinstance(later, Keyed) and later.list_is_older == site.up:
            self.keys.insert(0, [(later.key,)])

    def owned(self) -> Owned:
        return {self.address: self.program.owned}

    def untyped(self) -> bool:
        return self.program.untyped()

    def release(self, node: JsonObject, scope: Scope, entry: Entry) -> None:
        self.run(node, scope)  # Only the steps within fail, so this entry is forged.

    def run(self, node: JsonObject, scope: Scope) -> None:
        values = node.get(self.key)
        places: Sequence[int | str]
        if type(values) is list:
            places = range(len(values))
        elif type(values) is dict and self.in_maps:
            places = sorted(values)
        else:
            return
        kept, gone = self._claim(values, scope) if scope.kept else ({}, [])
        hop = scope.hop
        if not self.sees_object or hop.snapshots is not None:
            self._convert(values, places, kept, gone, scope)
            return
        # The way back will see the list converted, so trying it needs a rehearsal first.
        before = frozen(hop.root[SELF])
        run = Run(quarantine=hop.run.quarantine, failed=hop.run.failed, on_step=hop.run.on_step)
        rehearsal = Hop(run, hop.origin, hop.metadata)
        rehearsal.rehearsal, rehearsal.snapshots = True, (before, before)
        try:
            node[self.key] = copy(values)
            self._convert(node[self.key], places, kept, gone, Scope(rehearsal, None))
            hop.snapshots = before, frozen(hop.root[SELF])
            node[self.key] = values
            self._convert(values, places, kept, gone, scope)
        finally:
            node[self.key], hop.snapshots = values, None

    def _claim(self, values: Json, scope: Scope) -> tuple[dict[int | str, list[Entry]], list[Item]]:
        """Find the item that each record is for, and the records of items that were taken out."""
        kept: dict[int | str, list[Entry]] = {}
        gone: list[Item] = []
        for entry in partition(scope.kept.get(self.address, []), self.owned())[0]:
            records = entry.within or Items()
            gone += [record for record in records.items if record.gone]
            found: dict[Json, Item] = {
                record.at: record
                for record in records.items
                if not (record.gone or record.key or record.content)
            }
            if type(values) is list:
                matched, doubtful = identity.find(values, records, self.source_items)
                found.update(matched)
                scope.hop.run.stash_dropped += sum(len(record.entries) for record in doubtful)
            for place, record in found.items():
                kept.setdefault(place, []).extend(record.entries)
        return kept, gone

    def _convert(
        self,
        values: Json,
        places: Sequence[int | str],
        kept: dict[int | str, list[Entry]],
        gone: list[Item],
        scope: Scope,
    ) -> None:
        written: dict[int | str, list[Entry]] = {}
        removed = []
        for place in places:
            values[place], entries = self._item(values[place], place, kept.get(place), scope)
            if values[place] is ABSENT:
                removed.append(Item(place, gone=True, entries=entries))
            elif entries:
                written[place] = entries
        if removed or gone:
            written = self._resize(values, written, gone, scope)
        if not written and not removed:
            return
        records: dict[Json, Item] = {at: Item(at, entries=kept) for at, kept in written.items()}
        if type(values) is list and not self.by_place:
            result = identity.describe(values, records, self.keys, self.items)
        else:
            result = Items(items=list(records.values()))
        result.items += [record for record in removed if record.entries]
        if result.items:
            scope.write(self.address, within=result)

    def _item(
        self, value: Json, place: int | str, kept: list[Entry] | None, scope: Scope
    ) -> tuple[Json, list[Entry]]:
        box = {} if value is ABSENT else {SELF: value}
        inner = Scope(scope.hop, kept)
        try:
            walk(self.program.plan, box, inner)
        except ConversionError as error:
            error.path = join_paths(format_path([place]), error.path)
            error.keys = (place, *error.keys)
            raise
        return box.get(SELF, ABSENT), inner.written

    def _resize(
        self, values: Json, written: dict[int | str, list[Entry]], gone: list[Item], scope: Scope
    ) -> dict[int | str, list[Entry]]:
        """Drop the items that a step took out, and put back those that it took on the way here."""
        in_list = type(values) is list
        places = range(len(values)) if in_list else list(values)
        rows = [(at, values[at], written.get(at)) for at in places if values[at] is not ABSENT]
        for record in gone:
            if type(record.at) is (int if in_list else str) and (
                in_list or record.at not in values
            ):
                value, entries = self._item(ABSENT, record.at, record.entries, scope)
                if value is not ABSENT:
                    rows.insert(int(record.at) if in_list else 0, (record.at, value, entries))
        if in_list:
            rows = [(index, value, entries) for index, (_, value, entries) in enumerate(rows)]
            values[:] = [value for _, value, _ in rows]
        else:
            values.clear()
            values.update((at, value) for at, value, _ in rows)
        return {at: entries for at, _, entries in rows if entries}
