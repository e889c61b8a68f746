"""All versions of one kind, and the conversion of an object between any two of them."""

import contextlib
import weakref
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from math import inf

import msgspec

from convsvc.engine import quarantine
from convsvc.engine.compile import CompiledSteps
from convsvc.engine.defaults import notes_of_defaults, undo_defaults
from convsvc.engine.hop import hop
from convsvc.engine.mapping import VersionMapping, Way
from convsvc.engine.options import ConvertOptions, ConvertStats, OffShortcut
from convsvc.engine.raw import decode_fields, open_fields
from convsvc.engine.revisions import DescribeFunction, Revisions
from convsvc.engine.stash import annotation
from convsvc.engine.stash.entries import Stash, joined, read_path
from convsvc.engine.state import ConvertState, Withheld
from convsvc.engine.steps.base import CompileContext, Step, mistake
from convsvc.engine.steps.each import check_steps
from convsvc.engine.upgrade import upgrade
from convsvc.engine.versions import Version, edges_of, routes_from
from convsvc.errors import ConversionError
from convsvc.kube.applies import is_stored
from convsvc.kube.metadata import (
    ANNOTATION_LIMIT,
    EDITABLE,
    annotation_bytes,
    check_sections,
    read_metadata,
    with_sections,
    without_empty_sections,
)
from convsvc.kube.paths import FieldPath, format_path
from convsvc.kube.pruning import with_defaults
from convsvc.kube.schema import UNKNOWN, Schema
from convsvc.kube.values import JsonObject, same

# The most revisions to leave out in turn after a failure. Each costs one more conversion.
_MOST_SUSPECTS = 16

_encode = msgspec.json.Encoder().encode


class VersionRoute:
    def __init__(self, source: str, mappings: Way) -> None:
        self.source = source
        # For each hop, the mappings that lead from the source up to and including it.
        self.ways = [mappings[: index + 1] for index in range(len(mappings))]
        sides = [side for mapping in mappings for side in (mapping, mapping.opposite)]
        read = [side.roots for side in sides]
        roots = {"apiVersion", *(root for roots in read for root in roots or ())} - {"metadata"}
        # The top-level fields that the hops read besides metadata, or None for all of the object.
        self.roots = None if None in read else sorted(roots)
        self.edits_metadata = any(mapping.edits_metadata for mapping in mappings)
        self.hides_defaults = any(side.hidden_defaults for side in sides)


class VersionGraph:
    """Converts the objects of the kind `name`. Nothing is known of a version with no schema."""

    def __init__(
        self,
        name: str,
        versions: Sequence[Version],
        schemas: Mapping[str, Schema],
        describe_function: DescribeFunction,
    ) -> None:
        self.name = name
        self.schemas = schemas
        # A step that does not fit the schemas cannot know whether its result is exact.
        self.trusts_exact = True
        self._versions = {version.name: version for version in versions}
        self.edges = edges_of(versions)
        may_hang: dict[tuple[Step, FieldPath], int] = {}
        mappings = {}
        for edge in self.edges:
            revisions = Revisions(edge.steps, describe_function)
            for up, ends in ((True, (edge.older, edge.newer)), (False, (edge.newer, edge.older))):
                source, target = (schemas.get(end, UNKNOWN) for end in ends)
                has_crd = schemas.keys() >= set(ends)
                context = CompileContext(up, source, target, has_crd, may_hang, CompiledSteps)
                api_version = f"{name.partition('/')[0]}/{ends[1]}"
                version = self._versions[ends[0]]
                mappings[edge, up] = VersionMapping(version, api_version, revisions, context)
            mappings[edge, True].opposite = mappings[edge, False]
            mappings[edge, False].opposite = mappings[edge, True]
        self._mappings = list(mappings.values())
        # The path of each step that could hang or crash, by its id.
        self.step_paths = [format_path(prefix + step.segments) for step, prefix in may_hang]
        self.routes = {
            (source, target): VersionRoute(source, [mappings[step] for step in way])
            for source in self._versions
            for target, way in routes_from(source, self.edges).items()
        }

    def free_without_collection(self) -> None:
        """Have the mappings, which refer to each other, go as soon as this graph does."""
        for mapping in self._mappings:
            weakref.finalize(self, vars(mapping).clear).atexit = False

    def check_against(self, schemas: Mapping[str, Schema]) -> None:
        """Raise DefinitionError for a step or a `recover` path that does not suit the schemas."""
        for edge in self.edges:
            ends = edge.older, edge.newer
            if schemas.keys() >= set(ends):
                check_steps(edge.steps, schemas[edge.older], schemas[edge.newer], ends)
        for version in self._versions.values():
            for path in version.recover:
                if schemas.get(version.name, UNKNOWN).at(path) is None:
                    problem = f"recover= names {format_path(path)}, which {version.name} lacks"
                    advice = "write a list's items as spec.ports[].name"
                    raise mistake(f"{problem}; {advice}", version.origin)

    def follow_raw(
        self,
        route: VersionRoute,
        fields: dict[str, msgspec.Raw],
        options: ConvertOptions,
        stats: ConvertStats,
    ) -> bytes:
        """Return a converted object as JSON. What the route does not read stays undecoded."""
        load = partial(open_fields, fields, route.roots, route.edits_metadata)
        result = self.follow(route, load, options, stats)
        if options.needs_metadata:
            result.setdefault("metadata", {})
        return _encode(result)

    def follow(
        self,
        route: VersionRoute,
        load: Callable[[], JsonObject],
        options: ConvertOptions,
        stats: ConvertStats,
    ) -> JsonObject:
        """Convert the object of which `load` gives a fresh copy, with `route.roots` decoded."""
        obj = load()
        if not route.ways:
            return obj
        if options.in_time and route.hides_defaults:
            raise OffShortcut  # Defaults can make a small object large.
        if not self.trusts_exact:
            options = msgspec.structs.replace(options, trust_exact=False)
        if options.source_in_quarantine:
            quarantine.check_complete(obj)
        last = route.ways[-1][-1]
        target = last.target
        state = ConvertState(self.name, options, stats, obj, route.ways[-1])
        try:
            result = self._convert(obj, route, state)
            # A restored field that an intermediate version lacks has had no check of its type.
            faults = _mistyped(result, target) if stats.stash_restored and route.ways[1:] else 0
            if faults:
                result, state = self._without_culprit(route, load, state, faults) or (result, state)
        except ConversionError:
            retried = self._without_culprit(route, load, state) if stats.stash_restored else None
            if not retried:
                raise
            result, state = retried
        notes = options.note_defaults and target.has_defaults and not state.exact
        if notes and state.is_complete():
            state.open_stash().unkeyed += notes_of_defaults(result, last, self.name)
            # Without the defaults, each write of what a client has read would count as a change.
            # With them, an apply would take a field that it removes from a draft as still wanted.
            if (defaulted := with_defaults(result, target)) is not result:
                both = {route.ways[0][0].version: load(), last.opposite.version: result}
                result = defaulted if is_stored(both) else result
        if state.filled and not state.is_live():
            if options.in_time:
                raise OffShortcut
            # A manifest gets no default that the API server will give it anyway.
            again = self._again(obj := load(), route, state)
            again.fills = False
            with contextlib.suppress(ConversionError):
                bare = self._convert(obj, route, again)
                if same(with_defaults(bare, target), with_defaults(result, target)):
                    result = bare
        try:
            if options.may_leave_out and route.edits_metadata:
                _check_size(result)
            return self._put_stash(result, state) if state.stash and any(state.stash) else result
        except ConversionError as error:
            if not options.may_leave_out:
                raise
            stats.quarantined = f"{error.path}: {error.problem}"
            return quarantine.as_incomplete(result, load(), stats.quarantined)

    def _again(self, obj: JsonObject, route: VersionRoute, state: ConvertState) -> ConvertState:
        options = msgspec.structs.replace(state.options, explain=None)
        return ConvertState(self.name, options, ConvertStats(), obj, route.ways[-1])

    def _without_culprit(
        self,
        route: VersionRoute,
        load: Callable[[], JsonObject],
        failed: ConvertState,
        faults: float = inf,
    ) -> tuple[JsonObject, ConvertState] | None:
        """Convert again without the entries that made a later hop fail, or mistyped a value."""
        passed = {way[-1].version for way in route.ways[1:]}
        annotations = read_metadata(load()).get("annotations") or {}
        found = annotation.take(annotations, ConvertStats())
        suspects = sorted({(e.version, e.revision) for e in found if e.version in passed})
        singly: list[Withheld] = [[suspect] for suspect in suspects[:_MOST_SUSPECTS]]
        for withheld in [*singly, [(version, None) for version in passed]] if passed else []:
            state = self._again(obj := load(), route, failed)
            state.withheld = withheld
            with contextlib.suppress(ConversionError):
                result = self._convert(obj, route, state)
                if _mistyped(result, route.ways[-1][-1].target) < faults:
                    failed.stats.stash_restored = state.stats.stash_restored
                    state.stats = failed.stats
                    return result, state
        return None

    def _convert(self, obj: JsonObject, route: VersionRoute, state: ConvertState) -> JsonObject:
        # Metadata that is left undecoded is known to hold no stash.
        undecoded = type(obj.get("metadata")) is msgspec.Raw
        found = None if undecoded else self._take_stash(obj, route, state)
        if state.stash:
            obj = undo_defaults(obj, route.ways[0][0], state.stash, self.name)
        if route.hides_defaults:
            filled = route.ways[0][0].opposite.with_hidden_defaults(obj)
            if filled is not obj and not state.is_complete():
                obj = filled  # The stash assumes the defaults that this manifest has yet to get.
        before = {}
        if route.edits_metadata:
            found = _empty_parts(obj) if found is None else found
            obj = with_sections(obj)
            before = obj["metadata"]
        for way in route.ways:
            obj = hop(obj, way, state)
        if route.edits_metadata:
            check_sections(obj, before)
            if not state.options.may_leave_out:
                _check_size(obj)
        return obj if found is None else without_empty_sections(obj, keep=found)

    def _take_stash(
        self, obj: JsonObject, route: VersionRoute, state: ConvertState
    ) -> list[str] | None:
        """Move any stash to `state`, and return the sections of metadata to keep even if empty."""
        metadata = read_metadata(obj)
        annotations = metadata.get("annotations")
        if not annotations or not any(key.startswith("convsvc/") for key in annotations):
            return None
        if state.options.in_time:
            raise OffShortcut
        empty = ["labels"] if metadata.get("labels") == {} else []
        quarantine.unmark(metadata)
        stash = state.stash = annotation.take(annotations, state.stats)
        if stash.format1:
            decode_fields(obj, None)
            upgrade(obj, route.source, self._mappings, state)
        for entry in stash:
            if entry.converter == self.name:
                decode_fields(obj, read_path(entry.path)[:1] or None)
                state.placeholders |= bool(entry.quarantine)
        return empty + stash.empty

    def _put_stash(self, obj: JsonObject, state: ConvertState) -> JsonObject:
        stash: Stash = state.open_stash()
        stash.empty = _empty_parts(obj)
        metadata = dict(read_metadata(obj))
        metadata["annotations"] = dict(metadata.get("annotations") or {})
        reason = quarantine.mark(metadata, stash, self.name)
        stats = state.stats
        stats.quarantined = reason if state.options.quarantine else None
        stats.stash_bytes = annotation.put(metadata["annotations"], stash, self.name)
        gone = [e for e in stash if e.converter == self.name and e.version not in self._versions]
        for version in {entry.version for entry in gone}:
            state.note_stranded(version, joined(e for e in gone if e.version == version))
        stranded = [f"{v} {path}" for v, paths in (state.stranded or {}).items() for path in paths]
        stats.stash_stranded, stats.stash_stranded_paths = len(stranded), sorted(set(stranded))
        return {**obj, "metadata": metadata}


def _mistyped(obj: JsonObject, schema: Schema) -> int:
    decoded = {key: value for key, value in obj.items() if type(value) is not msgspec.Raw}
    return len(list(schema.mistyped(decoded | {"metadata": {}})))


def _empty_parts(obj: JsonObject) -> list[str]:
    """Return which of metadata, its labels and its annotations are there and empty."""
    metadata = read_metadata(obj)
    empty = [section for section in EDITABLE if metadata.get(section) == {}]
    return [*empty, "metadata"] if obj.get("metadata") == {} else empty


def _check_size(obj: JsonObject) -> None:
    size = annotation_bytes(read_metadata(obj).get("annotations") or {})
    if size > ANNOTATION_LIMIT:
        raise ConversionError(
            f"the annotations come to {size:,} bytes, and Kubernetes allows {ANNOTATION_LIMIT:,}",
            path="metadata.annotations",
            fix="shorten the field that moves there, or other annotations",
        )
