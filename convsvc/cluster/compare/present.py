"""Asking the webhook that a CRD uses, through the API server and without storing anything.

A dry run answers in the version that was written, and so hides what would be stored. A made-up
field manager in the other version shows which of its fields a write sets, though not their values:
see `convsvc.cluster.influence`.
"""

from collections.abc import Iterable

from convsvc.cluster.causes import Cause, is_denial
from convsvc.cluster.client import Cluster
from convsvc.cluster.dry_run import RequestOutcome, Requests
from convsvc.cluster.errors import ApiError, overtaken
from convsvc.cluster.influence import ALWAYS_KEPT, owned_by_witness, pointer_to, witness
from convsvc.cluster.trials import TRIAL_NAME
from convsvc.kube.crd import Crd, version_of
from convsvc.kube.managed_fields import Member, fields_of
from convsvc.kube.metadata import EDITABLE
from convsvc.kube.paths import EACH, FieldPath
from convsvc.kube.values import JsonObject


class NoConversion(Exception):
    """The webhook did not convert. `message` may quote the object."""

    def __init__(self, cause: Cause, message: str) -> None:
        super().__init__(cause.problem)
        self.cause, self.message = cause, message


class PresentWebhook:
    """Each method gives None if the object is gone, or if validation or admission refuses."""

    def __init__(self, cluster: Cluster, crd: Crd, seconds: float) -> None:
        self._crd, self._requests = crd, Requests(cluster, seconds)
        # The refusal of a dry run for want of a right. None is sent after it.
        self.denied: ApiError | None = None

    async def read(self, obj: JsonObject, version: str) -> JsonObject | None:
        outcome = await self._requests.send(self._crd.path_of(obj, version))
        if outcome.error and not outcome.cause and outcome.status != 404:
            raise outcome.error
        return _bare(_body(outcome))

    async def write_back(
        self, obj: JsonObject, version: str, without: Iterable[FieldPath] = ()
    ) -> JsonObject | None:
        """Write a stored object again in `version`, and return what it would then read as."""
        patch = [{"op": "remove", "path": pointer_to(path)} for path in without]
        return _bare(await self._write(self._crd.path_of(obj, version), patch=patch))

    async def write_status(self, obj: JsonObject) -> JsonObject | None:
        """Do the same through `/status`, where admission cannot change the rest of the object."""
        if "status" not in self._crd.subresources[version_of(obj)]:
            return None
        path = f"{self._crd.path_of(obj, version_of(obj))}/status"
        return _bare(_body(await self._requests.send(path, patch=[])))

    async def create(
        self, obj: JsonObject, to: str, watched: Iterable[FieldPath]
    ) -> tuple[JsonObject, set[FieldPath] | None] | None:
        """Create a copy. Return what it reads as, and which of `watched` it has in `to`.

        The API server cannot tell the latter if the webhook passes on a field that `to` lacks.
        """
        members = {tuple(f"f:{key}" for key in path): path for path in watched}
        metadata = {key: obj["metadata"][key] for key in EDITABLE if key in obj["metadata"]}
        metadata |= {"name": TRIAL_NAME, "managedFields": [self._witness(to, members)]}
        path = self._crd.objects_path(version_of(obj), obj["metadata"].get("namespace"))
        if (created := await self._write(path, create=obj | {"metadata": metadata})) is None:
            return None
        kept = owned_by_witness(created)
        arrived = {path for member, path in members.items() if member not in kept}
        return created, arrived if kept else None

    async def changed_with(
        self, copy: JsonObject, annotations: JsonObject, stored: JsonObject
    ) -> set[FieldPath] | None:
        """Return the fields of `stored` that change if `copy` is written with other annotations."""
        fields = fields_of(stored, self._crd.schemas[version_of(stored)])
        watched = {path for path, field in fields.items() if field.leaf and path[0] != "f:metadata"}
        metadata = {"managedFields": [self._witness(version_of(stored), watched)]}
        patch = [
            {"op": "add", "path": f"/metadata/{key}", "value": value}
            for key, value in (metadata | {"annotations": annotations}).items()
        ]
        answer = await self._write(self._crd.path_of(copy, version_of(copy)), patch=patch)
        if not (answer and (kept := owned_by_witness(answer))):
            return None
        # Old annotations on a newer object would pass for a change.
        if annotations and watched - kept and revision_of(answer) != revision_of(copy):
            raise overtaken(self._crd.name)
        return {_path_of(member) for member in watched - kept}

    def _witness(self, version: str, owned: Iterable[Member]) -> JsonObject:
        return witness(f"{self._crd.group}/{version}", {ALWAYS_KEPT, *owned})

    async def _write(
        self, path: str, create: JsonObject | None = None, patch: list[JsonObject] | None = None
    ) -> JsonObject | None:
        if self.denied:
            return None
        outcome = await self._requests.send(path, create, patch=patch)
        if isinstance(outcome.error, ApiError) and is_denial(outcome.error):
            self.denied = outcome.error
        return _body(outcome)


def revision_of(obj: JsonObject) -> str:
    return str(obj["metadata"]["resourceVersion"])


def _body(outcome: RequestOutcome) -> JsonObject | None:
    if outcome.cause:
        raise NoConversion(outcome.cause, outcome.message)
    if outcome.error and not isinstance(outcome.error, ApiError):
        raise outcome.error
    return outcome.body


def _bare(obj: JsonObject | None) -> JsonObject | None:
    if obj:
        obj["metadata"].pop("managedFields", None)
    return obj


def _path_of(member: Member) -> FieldPath:
    """Return a member's path, with EACH for whichever item of a list it names."""
    return tuple(key[2:] if key.startswith("f:") else EACH for key in member)
