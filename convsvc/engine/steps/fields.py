"""`added` and `removed`: a field that only one of two versions has."""

from convsvc.engine.hints import HintWriter
from convsvc.engine.projection import is_required, put, remove
from convsvc.engine.steps.base import SELF, CompileContext, CompiledStep, Step, StepContext
from convsvc.errors import ConversionError
from convsvc.kube.paths import FieldPath, starts_with
from convsvc.kube.pruning import default_of
from convsvc.kube.schema import UNKNOWN, Schema
from convsvc.kube.values import ABSENT, Json, JsonObject, copy, plain, same


def added(path: str, default: Json = ABSENT, *, keep: bool = True) -> Step:
    """Only the newer version has the field. In the older one its value travels in the stash.

    `default` is written where the parent exists and nothing was kept. `keep=False` discards the
    value instead.
    """
    return FieldStep("added", path, default, keep)


def removed(path: str, default: Json = ABSENT, *, keep: bool = True) -> Step:
    """Only the older version has the field. In the newer one its value travels in the stash.

    `default` is written where the parent exists and nothing was kept. `keep=False` discards the
    value instead.
    """
    return FieldStep("removed", path, default, keep)


class FieldStep(Step):
    def __init__(self, name: str, path: str, default: Json, keep: bool) -> None:
        options = {} if default is ABSENT else {"default": default}
        super().__init__(name, path, **options, **({} if keep else {"keep": False}))
        if not self.segments:
            raise self.mistake("it needs the path of a field")
        try:
            self.default = ABSENT if default is ABSENT else plain(default)
        except ConversionError:
            raise self.mistake("the default must be plain JSON") from None
        self.lossless = keep
        self.in_newer = name == "added"

    def reshape(self, schema: Schema, up: bool, hint: Schema) -> Schema:
        if up != self.in_newer:
            return remove(schema, self.segments, hint)
        required = self.default is not ABSENT and is_required(hint, self.segments)
        return put(schema, self.segments, hint.known_at(self.segments), required)

    def check(self, older: Schema, newer: Schema, names: tuple[str, str]) -> None:
        (has, lacks), (owner, other) = (older, newer), names
        if self.in_newer:
            has, lacks, owner, other = lacks, has, other, owner
        field = self.find(has, self.segments, owner)
        if lacks.declares(self.segments) and lacks.at(self.segments) is not UNKNOWN:
            raise self.mistake(f"{other} has this field too; remove the step")
        if not field.fits(self.default):
            raise self.mistake(f"the default does not have the type that {owner} gives the field")

    def sources(self, path: FieldPath, up: bool) -> list[FieldPath]:
        return [] if starts_with(path, self.segments) else [path]

    def write_hints(self, writer: HintWriter, up: bool) -> None:
        for hints in writer.at(self.segments) if up != self.in_newer else ():
            hints.discarded |= not self.lossless
            hints.has_default |= self.default is not ABSENT

    def compile(self, context: CompileContext) -> CompiledStep | None:
        fills, key = context.up == self.in_newer, self.segments[-1]
        schema = (context.target if fills else context.source).known_at(self.segments)
        # What a stored object has in the field if nothing was kept.
        default = default_of(schema) if self.default is ABSENT else self.default

        def fill(node: JsonObject, running: StepContext) -> None:
            if key not in node and (running.fills or self.default is not ABSENT):
                node[key] = copy(default)
                running.filled |= self.default is ABSENT

        def drop(node: JsonObject, running: StepContext) -> None:
            if not self.lossless:
                if running.discards:
                    node.pop(key, None)
            elif not same(node.pop(key, ABSENT), default):
                running.exact = False

        parent = (SELF, *self.segments[:-1])
        if default is ABSENT:
            return None if fills else CompiledStep(parent, drop, self.segments, needs=key)
        return CompiledStep(parent, fill if fills else drop, self.segments)
