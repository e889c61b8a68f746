"""Working out an object's `managedFields` without the versions that are going."""

from collections import defaultdict
from dataclasses import dataclass, field

from convsvc.cluster import crds
from convsvc.cluster.client import Cluster
from convsvc.cluster.errors import ApiError
from convsvc.cluster.migrate.field_map import Conflicts, Trace, Tracer, conflicts_in
from convsvc.cluster.migrate.limits import Pace
from convsvc.cluster.migrate.owners import combined, restate, version_of
from convsvc.kube.managed_fields import Field, Path, fields_of, only, read_set, spelt
from convsvc.kube.values import Json, JsonObject, same

_ASKER = "convsvc-migrate-probe"
# An apply makes up to ten webhook calls. The API server itself would wait 30 s for a silent one.
CALL = {"timeout": "10s"}


class Changed(Exception):
    """The object changed while it was being worked on, and must be read again."""


class _Unanswered(Exception):
    """No apply to this object works, so the API server cannot be asked."""


@dataclass
class Moved:
    """An object's new `managedFields`."""

    entries: list[JsonObject]
    without_counterpart: set[str] = field(default_factory=set)  # "v1 .spec.a"
    # Why some fields were matched by place and name alone, in a version that could be asked.
    unproven: str | None = None


class Mover:
    """Moves the entries of one CRD's objects to `version`."""

    def __init__(self, cluster: Cluster, crd: JsonObject, version: str, pace: Pace) -> None:
        self._cluster, self._crd, self._version, self._pace = cluster, crd, version, pace
        self._api_version = f"{crd['spec']['group']}/{version}"
        self._versions = {one["name"]: one for one in crd["spec"]["versions"]}
        self._tracers: dict[str, Tracer] = defaultdict(Tracer)
        self._silent: str | None = None

    async def move(self, obj: JsonObject, leaving: set[str]) -> Moved:
        """Restate the entries that are in `leaving`. This only reads, and makes dry runs."""
        entries = obj["metadata"]["managedFields"]
        fields = fields_of(obj, self._versions[self._version]["schema"]["openAPIV3Schema"])
        moved = Moved([entry for entry in entries if version_of(entry) not in leaving])
        # While an entry names a version that the CRD has lost, every apply fails.
        askable = all(version_of(entry) in self._versions for entry in entries)
        for version in sorted(leaving):
            old = [entry for entry in entries if version_of(entry) == version]
            trace, failure = None, None
            if askable:
                try:
                    trace = await self._trace(obj, version, old, fields)
                except _Unanswered as error:
                    failure = str(error)
            if trace is None:
                trace = await Tracer().trace(old, fields, _nobody)
                moved.unproven = moved.unproven or (failure if trace.moved else None)
            moved.entries += [restate(entry, trace, fields, self._api_version) for entry in old]
            moved.without_counterpart |= {
                f"{version} {spelt(p)}" for p in trace.without_counterpart
            }
        # An empty list would mean "leave them as they are".
        moved.entries = combined(moved.entries) or [{}]
        return moved

    async def _trace(
        self, obj: JsonObject, version: str, old: list[JsonObject], fields: dict[Path, Field]
    ) -> Trace:
        tracer = self._tracers[version]
        tried: list[tuple[Path, Json]] = []

        async def ask(leaf: Field, value: Json) -> Conflicts | None:
            tried.append((leaf.path, value))
            # Twice, so that a passing fault of the webhook is not taken for a refused value.
            for _ in range(2):
                answer = await self._apply(obj, only(leaf.path, value))
                if not isinstance(answer, str):
                    return answer
                control = await self._apply(obj, {})
                if isinstance(control, str):
                    raise _Unanswered(control)
            return None

        async with tracer.lock:
            trace = await tracer.trace(old, fields, ask)
            if tried and not await self._still(obj, version, old, tried):
                tracer.forget()
                raise Changed
            return trace

    async def _apply(self, obj: JsonObject, body: JsonObject) -> Conflicts | str:
        """The conflicts of a dry run, or why there was no answer."""
        if self._silent:
            return self._silent
        path = self._path(obj)
        if "status" in body and "status" in self._versions[self._version].get("subresources", {}):
            path += "/status"
        metadata = body.get("metadata", {}) | {"name": obj["metadata"]["name"]}
        body = body | {"apiVersion": self._api_version, "kind": obj["kind"], "metadata": metadata}
        await self._pace.turn()
        try:
            await self._cluster.patch(
                path, body, kind="apply", dry_run=True, manager=_ASKER, params=CALL
            )
        except ApiError as error:
            if error.status == 409:
                return conflicts_in(error.details)
            if is_denial(error):
                raise
            if error.status == 504:
                self._silent = error.message
            # Conflicts are looked for before validation and admission, so a refusal means none.
            if error.status >= 500 or error.status == 429:
                return error.message
        return []

    async def _still(
        self, obj: JsonObject, version: str, old: list[JsonObject], tried: list[tuple[Path, Json]]
    ) -> bool:
        """Whether the answers were about the owners that were read, and the values a change."""
        await self._pace.turn()
        now = await self._cluster.find(self._path(obj))
        if now is None:
            return False
        entries = [e for e in now["metadata"].get("managedFields", []) if version_of(e) == version]
        fields = fields_of(now, self._versions[self._version]["schema"]["openAPIV3Schema"])
        return _owned(entries) == _owned(old) and not any(
            path in fields and same(fields[path].value, value) for path, value in tried
        )

    def _path(self, obj: JsonObject) -> str:
        return object_path(self._crd, self._version, obj)


def object_path(crd: JsonObject, version: str, obj: JsonObject) -> str:
    """Where `obj` is read and written in `version`."""
    metadata = obj["metadata"]
    return crds.objects_path(crd, version, metadata.get("namespace"), metadata["name"])


def is_denial(error: ApiError) -> bool:
    """Whether the login or RBAC refused, which holds for every object, unlike admission."""
    return error.status == 401 or (
        error.status == 403 and " cannot " in error.message and "User " in error.message
    )


def _owned(entries: list[JsonObject]) -> set[tuple[str, str, Path]]:
    return {
        (entry.get("manager", ""), entry["operation"], path)
        for entry in entries
        for path in read_set(entry.get("fieldsV1", {}))
    }


async def _nobody(leaf: Field, value: Json) -> None:
    return None
