"""The fields of a version that its neighbour never sees, since only the stash carries them."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice

from convsvc.authoring.check.faults import ConversionFailedError
from convsvc.authoring.check.messages import Conversion
from convsvc.authoring.check.simulator import FakeApiServer, bare
from convsvc.engine.stash.sent import SentStash, stash_of
from convsvc.engine.steps.base import all_steps, source_path
from convsvc.engine.versions import Edge
from convsvc.kube.crd import version_of
from convsvc.kube.paths import FieldPath, starts_with
from convsvc.kube.schema import Schema
from convsvc.kube.values import ABSENT, descendants, same, value_at, with_value

# Objects from which a field is deleted, to see whether any result changes.
_TRIALS = 30


def dropped_by_steps(edge: Edge, *, up: bool) -> list[FieldPath]:
    """Return the paths that `removed`, or on the way down `added`, takes out of an object."""
    steps = (step for step in all_steps(edge.steps) if step.name == ("removed" if up else "added"))
    return [source_path(step, edge.steps, up) or () for step in steps]


def dropped_by_functions(
    conversions: Sequence[Conversion], known: Sequence[FieldPath], server: FakeApiServer
) -> Iterator[FieldPath]:
    """Yield the stashed fields, other than `known`, whose deletion changes no result."""
    schema = server.schema(version_of(conversions[0].obj))
    stashed = {
        schema.generalised(path): None
        for one in conversions
        for _, path, _ in SentStash(stash_of(one.result or {}), server.converter.name).leaves()
    }
    found = list(known)
    for path in sorted(stashed, key=len):
        is_field = path and isinstance(path[-1], str) and path[0] != "metadata"
        if not is_field or any(starts_with(path, one) for one in found):
            continue
        if server.converter.crd and not schema.declares(path):
            continue  # The field's name is made up.
        trials = [*islice(_trials(conversions, path, schema, server), _TRIALS)]
        if trials and all(trials):
            found.append(path)
            yield path


def _trials(
    conversions: Sequence[Conversion], field: FieldPath, schema: Schema, server: FakeApiServer
) -> Iterator[bool]:
    """For each object that has the field, yield whether the result is the same without it."""
    for obj, to, result in conversions:
        if value_at(obj, field[:1]) is ABSENT:
            continue
        without = obj
        for path, _ in descendants(obj):
            if path[-1] == field[-1] and schema.generalised(path) == field:
                without = with_value(without, path, ABSENT)
        if without is not obj and result is not None:
            alike = False
            with suppress(ConversionFailedError):
                alike = same(bare(server.read(without, to)), bare(server.stored(result)))
            yield alike
            if not alike:
                return
