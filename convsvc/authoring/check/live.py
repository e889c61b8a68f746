"""`check --live`: the laws on a cluster's objects, and our results against its webhook's."""

import asyncio
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from convsvc.authoring.check.checker import Prover
from convsvc.authoring.check.collector import StuckError
from convsvc.authoring.check.faults import Fault, faults_of
from convsvc.authoring.check.findings import Finding, Options, Rule
from convsvc.authoring.check.messages import Progress
from convsvc.authoring.check.simulator import version_of
from convsvc.authoring.check.trees import at, differing, with_stash
from convsvc.authoring.schemas import place_of
from convsvc.cluster import crds
from convsvc.cluster.client import Cluster, connect
from convsvc.cluster.errors import ApiError, ClusterError, Unreachable
from convsvc.errors import DefinitionError
from convsvc.kube.crd import Crd
from convsvc.kube.schema import Schema
from convsvc.kube.values import JsonObject
from convsvc.plugins.converter import Converter

# A page is checked before the next is asked for, and its token expires after five minutes.
_PAGE = 100
# The API server waits 30 s for a webhook, and its answer then says what went wrong.
_READ_SECONDS = 40
# A webhook that fails on so many objects in a row is down, and each try may take those 30 s.
_FAILURES_IN_A_ROW = 3
# The API server keeps these as they were, or rewrites them for each version.
_COMPARED_METADATA = ("name", "namespace", "labels", "annotations")


def with_cluster_crd(converter: Converter, options: Options) -> Converter:
    """Return the converter with the cluster's CRD in the place of its own."""

    async def find() -> JsonObject:
        async with connect(options.kubeconfig, options.context) as cluster:
            return await _find(cluster, converter)

    crd = Crd.parse(asyncio.run(find()))
    # A cluster may not have the new version yet, which is the best time to check its objects.
    schemas = (converter.crd.raw_schemas if converter.crd else {}) | crd.raw_schemas
    if not schemas.keys() >= set(converter.versions):
        return converter
    return converter.with_crd(
        replace(crd, schemas={name: Schema(raw, root=True) for name, raw in schemas.items()})
    )


async def _find(cluster: Cluster, converter: Converter) -> JsonObject:
    name = converter.crd.name if converter.crd else f"{converter.kind}.{converter.group}"
    try:
        return await crds.find_crd(cluster, name)
    except (ApiError, Unreachable):
        raise
    except ClusterError as error:  # It is not installed, which the next converter's may be.
        raise DefinitionError(str(error)) from error


def prove_objects(prover: Prover) -> None:
    """Examine every object of the converter's kind."""
    if not prover.stopped:
        with suppress(StuckError):
            asyncio.run(_Reader(prover).read_all())


class _Reader:
    def __init__(self, prover: Prover) -> None:
        self._prover = prover
        self._secret = not prover.options.show_values
        self._failures: dict[str, Finding] = {}
        self._in_a_row: dict[str, int] = {}

    async def read_all(self) -> None:
        prover, options = self._prover, self._prover.options
        stage, done, total = f"{prover.converter.name} in the cluster", 0, None
        prover.tell(Progress(stage, done, total))
        async with connect(options.kubeconfig, options.context) as cluster:
            document = await _find(cluster, prover.converter)
            crd = Crd.parse(document)
            served = [version for version in crd.served if version in prover.converter.versions]
            if not served:
                raise DefinitionError(f"{crd.name} serves none of the converter's versions")
            version = crd.storage if crd.storage in served else served[0]
            others = [v for v in served if v != version and crds.webhook_target(document)]
            async for page in cluster.pages(crds.objects_path(document, version), limit=_PAGE):
                total = done + len(page["items"]) + page["metadata"].get("remainingItemCount", 0)
                for obj in page["items"]:
                    obj["metadata"].pop("managedFields", None)
                    prover.examine(obj, "live object", real=_label(obj), secret=self._secret)
                    for other in others:
                        prover.tell(Progress(stage, done, total))
                        await self._compare(cluster, document, obj, other)
                    done += 1
                    prover.tell(Progress(stage, done, total))

    async def _compare(self, cluster: Cluster, crd: JsonObject, obj: JsonObject, to: str) -> None:
        if self._in_a_row.get(to, 0) >= _FAILURES_IN_A_ROW:
            return
        # One by one, since a list fails whole on one bad object, and does not say which.
        metadata = obj["metadata"]
        path = crds.objects_path(crd, to, metadata.get("namespace"), metadata["name"])
        try:
            theirs = await cluster.find(path, timeout=_READ_SECONDS)
        except ApiError as error:
            if error.status < 500:
                raise
            self._webhook_failed(obj, to, error)
            return
        self._in_a_row[to] = 0
        if at(theirs, ("metadata", "resourceVersion")) != metadata["resourceVersion"]:
            return  # It was changed or deleted meanwhile.
        self._prover.tried["webhook result"] += 1

        def agrees(given: JsonObject) -> Iterator[Fault]:
            if given is obj and theirs:
                yield from self._disagreements(obj, theirs)

        for fault in faults_of(agrees, obj):
            if fault.rule is Rule.WEBHOOK:  # That our own conversion fails is reported already.
                collector = self._prover.collector
                collector.record(fault, agrees, obj, real=_label(obj), secret=self._secret)

    def _disagreements(self, obj: JsonObject, theirs: JsonObject) -> Iterator[Fault]:
        trips, to = self._prover.trips, version_of(theirs)
        results = {"the cluster's webhook": theirs, "this converter": trips.convert(obj, to).obj}
        sides = {title: _compared(trips.stored(result)) for title, result in results.items()}
        one, other = sides.values()
        places = {place_of(trail, trips.schema(to)): None for trail in differing(one, other)}
        for place in places:
            problem = "the cluster's webhook gives another result"
            fix = "mend the step for this field, unless you mean clients to see the change"
            versions = f"{version_of(obj)} -> {to}"
            yield Fault(Rule.WEBHOOK, versions, place, problem, fix, sides=sides)

    def _webhook_failed(self, obj: JsonObject, to: str, error: ApiError) -> None:
        if to not in self._failures:
            self._failures[to] = Finding(
                "warning",
                Rule.WEBHOOK,
                "the cluster's webhook failed, so its result was not compared",
                "run `convsvc doctor` for the cause",
                f"{version_of(obj)} -> {to}",
                # Another webhook's message may quote the object.
                details=[error.message] * (not self._secret),
            )
            self._prover.outcome.findings.append(self._failures[to])
        self._failures[to].seen_in.append(_label(obj))
        self._in_a_row[to] = self._in_a_row.get(to, 0) + 1
        if self._in_a_row[to] == _FAILURES_IN_A_ROW:
            self._failures[to].details.append("It kept failing, so no further object was compared.")


def _label(obj: JsonObject) -> str:
    return "/".join(filter(None, map(obj["metadata"].get, ("namespace", "name"))))


def _compared(obj: JsonObject) -> JsonObject:
    metadata = {key: part for key, part in obj["metadata"].items() if key in _COMPARED_METADATA}
    return with_stash({**obj, "metadata": metadata}, None)
