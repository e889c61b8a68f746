"""One direction between two neighbouring versions, as a pure function with no stash."""

from collections.abc import Sequence
from functools import cached_property

from convsvc.engine.compile import CompiledSteps
from convsvc.engine.hints import Hints, HintWriter
from convsvc.engine.revisions import Revisions
from convsvc.engine.schema_gap import find_gap, hidden_defaults
from convsvc.engine.steps.base import (
    CompileContext,
    Step,
    StepContext,
    all_steps,
    collect_hints,
    source_path,
    sources_of,
)
from convsvc.engine.versions import Version
from convsvc.kube.metadata import with_sections
from convsvc.kube.paths import FieldPath
from convsvc.kube.pruning import with_defaults
from convsvc.kube.schema import UNKNOWN
from convsvc.kube.values import ABSENT, JsonObject


class VersionMapping:
    """Runs the steps, and then gives the result the fields and defaults of the target's schema."""

    # Set once both directions exist.
    opposite: "VersionMapping"

    def __init__(
        self, version: Version, api_version: str, revisions: Revisions, context: CompileContext
    ) -> None:
        """The mapping leads from `version`, and its results get `api_version`."""
        self.version, self.recover = version.name, version.recover
        self.steps = steps = revisions.steps
        self.revisions = revisions
        self.discards = not all(step.lossless for step in all_steps(steps))
        self.sees_object = any(step.sees_object for step in all_steps(steps))
        self.up, self.source, self.target = context.up, context.source, context.target
        self.api_version = api_version
        self.compiled = CompiledSteps(steps, context)
        # schema_gap.py explains the shape, the gap and hidden defaults.
        shape = self.compiled.result_schema
        self._gap = find_gap(shape, self.target)
        self.hidden_defaults = hidden_defaults(shape, self.target, self._is_new)
        roots = {path[0] if path else None for step in steps for path in step.paths()}
        # With a schema on one side only, all of the object is pruned, and so its metadata too.
        one_schema = (self.source is UNKNOWN) != (self.target is UNKNOWN)
        self.edits_metadata = one_schema or not roots.isdisjoint({"metadata", None})
        gap_roots = self._gap.roots() if self._gap else []
        filled = self.hidden_defaults.defaulted if self.hidden_defaults else ()
        # The top-level fields that are read, or None for all of the object.
        self.roots: set[str] | None = None
        if not (None in roots or gap_roots is None or self.sees_object):
            self.roots = {root for root in (*roots, *gap_roots, *filled) if root}

    def _is_new(self, path: FieldPath) -> bool:
        return all(self.source.at(one) is None for one in sources_of(path, self.steps, self.up))

    def paths_of(self, step: Step) -> tuple[FieldPath, ...]:
        """Return the path of a step's value in the source version, and in the target."""
        return tuple(source_path(step, self.steps, up) or () for up in (self.up, not self.up))

    def __call__(self, obj: JsonObject, context: StepContext) -> JsonObject:
        """Return the converted object. It shares with `obj` all that stays the same."""
        # The reverse conversion would add any default of `obj` that the target version cannot show.
        if context.exact and self.opposite.hidden_defaults:
            context.exact = self.opposite.with_hidden_defaults(obj) is obj
        return self.finish(self.compiled(obj, context), obj, context)

    def finish(self, result: JsonObject, obj: JsonObject, context: StepContext) -> JsonObject:
        """Fit what the steps have made of `obj` to the target version."""
        if self._gap:
            result = self._gap.close(result, context, (obj, self.source))
        if self.hidden_defaults and context.fills:
            filled = self.with_hidden_defaults(result)
            if filled is not result:
                result, context.exact, context.filled = filled, False, True
        if self.edits_metadata:
            result = with_sections(result)
        return {**result, "apiVersion": self.api_version}

    def with_hidden_defaults(self, result: JsonObject) -> JsonObject:
        """Return a result with the defaults of the fields that the source version cannot show."""
        return with_defaults(result, self.hidden_defaults or UNKNOWN)  # type: ignore[no-any-return]

    @cached_property
    def hints(self) -> Hints:
        """The hints of the steps and of both schemas, in the source version's paths."""
        hints = Hints()
        at_end = collect_hints(self.steps, HintWriter(hints), self.up)
        for path, schema in self.target.walk():
            if schema.list_keys:
                at_end.add_item_key(path, [(name,) for name in schema.list_keys])
        filled = self.opposite.hidden_defaults
        for path, schema in filled.walk() if filled else ():
            if schema.default is not ABSENT:
                hints.at(path).has_default = True
        for path in self.recover:
            for length in range(len(path)):
                hints.at(path[:length]).recovers_below = True
        return hints


# The mappings that lead from one version to another, in order.
Way = Sequence[VersionMapping]
