"""`each`: steps inside every item of a list, or every value of a map."""

from collections.abc import Sequence
from dataclasses import replace

from convsvc.engine.hints import HintWriter
from convsvc.engine.projection import carry, put, stages, without_default
from convsvc.engine.steps.base import (
    CompileContext,
    CompiledStep,
    Step,
    StepContext,
    collect_hints,
    on_field,
    read_path,
    sources_of,
)
from convsvc.errors import ConversionError
from convsvc.kube.paths import EACH, FieldPath, locate, starts_with
from convsvc.kube.schema import ANY, UNKNOWN, Schema
from convsvc.kube.values import ABSENT, Json


def each(path: str, *steps: Step, key: str | Sequence[str] | None = None) -> Step:
    """Run steps inside each item of a list or value of a map. Their paths start at the item.

    The path `""` is the item itself. `key`, a field or several, tells a list's items apart, so
    that a kept value follows its item through any edit.
    """
    return Each(path, steps, key)


def check_steps(
    steps: tuple[Step, ...], older: Schema, newer: Schema, names: tuple[str, str]
) -> None:
    """Check each step against the two schemas, as the other steps leave them."""
    before = stages(steps, older, True)
    after = stages(steps, newer, up=False, hints=before)
    for index, step in enumerate(steps):
        step.check(before[index], after[index + 1], names)


class Each(Step):
    def __init__(self, path: str, steps: Sequence[Step], key: str | Sequence[str] | None) -> None:
        super().__init__("each", path, *steps, **({} if key is None else {"key": key}))
        if not steps or not all(isinstance(step, Step) for step in steps):
            raise self.mistake("after the path come one or more steps; put * before a list of them")
        if not isinstance(key, str | tuple | list | None):
            raise self.mistake("the key is a field of the item, or a tuple of them")
        self.steps = tuple(steps)
        self.key = [read_path(name) for name in ([key] if isinstance(key, str) else key or ())]

    def reshape(self, schema: Schema, up: bool, hint: Schema) -> Schema:
        found = schema.known_at(self.segments)
        if found is UNKNOWN or found is ANY:
            return schema
        target = hint.known_at(self.segments).items
        if target is UNKNOWN:
            items = stages(self.steps, found.items, up)[-1 if up else 0]
        else:
            items = carry(self.steps, found.items, target, up)
        result = without_default(found).with_items(items)
        if found.list_keys:
            renamed = [sources_of((name,), self.steps, not up)[:1] for name in found.list_keys]
            result = result.with_list_keys([str(paths[0][-1]) for paths in renamed if paths])
        return put(schema, self.segments, result)

    def check(self, older: Schema, newer: Schema, names: tuple[str, str]) -> None:
        items = []
        for schema, name in zip((older, newer), names, strict=True):
            found = self.find(schema, self.segments, name, "array", "object")
            if found.fields and found.items is UNKNOWN:
                raise self.mistake(
                    f"it is an object in {name}, not a list or map; use dotted paths"
                )
            items.append(found.items)
        inside = (f"an item of {self.path} in {names[0]}", f"an item of {self.path} in {names[1]}")
        for path in self.key:
            if items[1].at(path) is None:
                self.find(items[0], path, inside[0])
        check_steps(self.steps, items[0], items[1], inside)

    def sources(self, path: FieldPath, up: bool) -> list[FieldPath]:
        depth = len(self.segments) + 1
        if len(path) < depth or not starts_with(path, self.segments):
            return [path]
        return [path[:depth] + inner for inner in sources_of(path[depth:], self.steps, up)]

    def write_hints(self, writer: HintWriter, up: bool) -> None:
        """Give the key, whose fields may have either version's names, and the steps' hints."""
        after = writer.after(lambda path: self.sources(path, up))
        for side in (writer, after) if up else (after, writer):
            side.add_item_key(self.segments, self.key)
        collect_hints(self.steps, writer.after(lambda path: [(*self.segments, EACH, *path)]), up)

    def inside(self, context: CompileContext) -> CompileContext:
        return replace(
            context,
            source=context.source.known_at(self.segments).items,
            target=context.target.known_at(self.segments).items,
            prefix=(*context.prefix, *self.segments, EACH),
            outermost=context.outermost or self,
        )

    def compile(self, context: CompileContext) -> CompiledStep:
        """Run the steps on each item, and leave out the items that a step drops."""
        source = context.source.known_at(self.segments)
        convert_item = context.compile(self.steps, self.inside(context))

        def convert(values: Json, running: StepContext) -> Json:
            is_list = type(values) is list
            if not is_list and (type(values) is not dict or source.type == "array"):
                return values
            if not context.prefix:
                running.snapshot = None
            converted = {}
            for place in range(len(values)) if is_list else sorted(values):
                if running.in_time:
                    running.keep_to_shortcut()
                try:
                    if (item := convert_item(values[place], running)) is not ABSENT:
                        converted[place] = item
                except ConversionError as error:
                    raise locate(error, (place,)) from error.__cause__
            if is_list:
                return list(converted.values())
            return {key: converted[key] for key in values if key in converted}

        return on_field(self.segments, convert)
