"""`omit_empty`: an empty list or object, which one version forbids."""

from convsvc.engine.projection import put
from convsvc.engine.steps.base import CompileContext, CompiledStep, Step, StepContext, on_field
from convsvc.kube.schema import UNKNOWN, Schema
from convsvc.kube.values import ABSENT, Json


def omit_empty(path: str) -> Step:
    """`[]` or `{}` becomes absence, for a version with `minItems: 1` or `minProperties: 1`.

    That holds in both directions, and the empty value comes back from the stash.
    """
    return OmitEmpty("omit_empty", path)


class OmitEmpty(Step):
    def reshape(self, schema: Schema, up: bool, hint: Schema) -> Schema:
        """Take the target's lower bound, if that only rules out the empty value."""
        found, target = schema.known_at(self.segments), hint.known_at(self.segments)
        if UNKNOWN in (found, target) or {found.min_size, target.min_size} != {0, 1}:
            return schema
        return put(schema, self.segments, found.with_min_size(target.min_size))

    def check(self, older: Schema, newer: Schema, names: tuple[str, str]) -> None:
        for schema, name in zip((older, newer), names, strict=True):
            self.find(schema, self.segments, name, "array", "object")

    def compile(self, context: CompileContext) -> CompiledStep:
        def convert(value: Json, running: StepContext) -> Json:
            if value or type(value) not in (list, dict):
                return value
            running.exact = False
            return ABSENT

        return on_field(self.segments, convert)
