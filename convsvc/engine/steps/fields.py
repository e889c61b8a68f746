"""`added` and `removed`: a field that only one of two versions has."""

from msgspec import UNSET

from convsvc.engine.compare import agreed_default, fits
from convsvc.engine.operation import Operation, Scope, Site
from convsvc.engine.projection import is_required, put, remove
from convsvc.engine.schema import UNKNOWN, Schema, known_at, schema_at
from convsvc.engine.stash.changes import whole
from convsvc.engine.steps.base import Step
from convsvc.errors import ConversionError
from convsvc.kube.paths import Path
from convsvc.kube.values import ABSENT, Json, JsonObject, copy, plain, same


def added(path: str, default: Json = ABSENT, *, keep: bool = True) -> Step:
    """Only the newer version has the field. In the older one its value travels in the stash.

    `default` is written where the parent exists and nothing was kept. `keep=False` discards the
    value instead.
    """
    return OneSided("added", path, default, keep)


def removed(path: str, default: Json = ABSENT, *, keep: bool = True) -> Step:
    """Only the older version has the field. In the newer one its value travels in the stash.

    `default` is written where the parent exists and nothing was kept. `keep=False` discards the
    value instead.
    """
    return OneSided("removed", path, default, keep)


class OneSided(Step):
    """A field that one version has and the other lacks."""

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

    def vacates(self, up: bool) -> Path:
        """The field goes on the way to the version that lacks it."""
        return () if up == self.in_newer else self.segments

    def reshape(self, schema: Schema, up: bool, hint: Schema) -> Schema:
        """Add or remove the field."""
        if up != self.in_newer:
            return remove(schema, self.segments, hint)
        field = known_at(hint, self.segments)
        required = self.default is not ABSENT and is_required(hint, self.segments)
        return put(schema, self.segments, field, required)

    def check(self, older: Schema, newer: Schema, names: tuple[str, str]) -> None:
        """Require the field on its own side alone."""
        (has, lacks), (owner, other) = (older, newer), names
        if self.in_newer:
            has, lacks, owner, other = lacks, has, other, owner
        field = self.find(has, self.segments, owner)
        parent = schema_at(lacks, self.segments[:-1]) or {}
        if parent.get("properties", {}).get(self.segments[-1], UNKNOWN) is not UNKNOWN:
            raise self.mistake(f"{other} has this field too; remove the step")
        if not fits(self.default, field):
            raise self.mistake(f"the default does not have the type that {owner} gives the field")

    def compile(self, site: Site) -> Operation:
        """Fill the field in, or take it out."""
        return _Fill(self, site) if site.up == self.in_newer else _Drop(self, site)


class _Drop(Operation):
    def __init__(self, step: OneSided, site: Site) -> None:
        super().__init__(step, site)
        self.keep = step.lossless
        implied = agreed_default(self.source)
        # What comes back if nothing is kept. The schema's default and absence count as one.
        self.given = implied if step.default is ABSENT else step.default
        self.always = self.keep and not same(self.given, implied)

    def untyped(self) -> bool:
        return False

    def run(self, node: JsonObject, scope: Scope) -> None:
        value = node.pop(self.key, ABSENT)
        if self.always if value is ABSENT else self.keep and not same(value, self.given):
            scope.write(self.address, whole(value))


class _Fill(Operation):
    def __init__(self, step: OneSided, site: Site) -> None:
        super().__init__(step, site)
        self.default = step.default
        self.live_default = agreed_default(self.target) if step.default is ABSENT else step.default
        self.always = self.live_default is not ABSENT

    def run(self, node: JsonObject, scope: Scope) -> None:
        if self.key in node:
            return
        value = self.live_default if self.always and scope.hop.live else self.default
        if (entry := scope.entry(self.address)) is not None:
            kept = ABSENT if entry.absent else entry.value
            if kept is not UNSET and fits(kept, self.target):
                value = kept
                scope.hop.run.stash_restored += 1
            else:
                scope.hop.run.stash_dropped += 1
        if value is not ABSENT:
            node[self.key] = copy(value)
