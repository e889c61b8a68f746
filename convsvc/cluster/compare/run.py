"""A whole comparison: every stored object, and then made-up ones."""

import asyncio
from collections.abc import Iterator, Sequence
from enum import Enum, auto

from convsvc.cluster.causes import Cause, classify, is_denial
from convsvc.cluster.client import Cluster
from convsvc.cluster.compare.made_up import MadeUpPair
from convsvc.cluster.compare.present import NoConversion, PresentWebhook
from convsvc.cluster.compare.report import ComparisonReport
from convsvc.cluster.compare.sides import Ours, Sides
from convsvc.cluster.compare.stored import StoredPair
from convsvc.cluster.errors import ApiError, ignoring
from convsvc.cluster.migrate.options import ShowProgress
from convsvc.kube.crd import Crd, name_of
from convsvc.kube.filling import leaf_fields
from convsvc.kube.paths import FieldPath
from convsvc.kube.values import JsonObject, descendants

# Objects in a page. Only their metadata is listed, and only one page is held.
_PAGE = 200
# Objects in flight. More only wait for the API server's CPU, and for our own.
_AT_ONCE = 8
# Tries to see an object between two of its writes. Each takes about as long as one request.
_TRIES = 30
# Seconds for one request. A loaded cluster is slow, and to give up on it refuses a take-over.
_SECONDS = 10.0
# For a proxy, to give up lets the take-over go on. A new CRD holds its first create for 2 s.
_PROXY_SECONDS = 3.0
# Calls in a row that got no answer, and that got a failure, after which the webhook counts as down.
_MOST_SILENT, _MOST_FAILED = 3, 20
_STAGE = "comparing the webhooks"
_DOCTOR = "run `convsvc doctor` for the cause"


class Purpose(Enum):
    # Ours is to replace the webhook: any difference counts.
    REPLACE = auto()
    # Ours forwards to that very webhook, so its reads show whether it does.
    FORWARD = auto()
    # The webhook has just replaced ours: only a value that is lost or changed counts.
    HAND_BACK = auto()


async def compare(
    cluster: Cluster,
    crd: Crd,
    ours: Ours,
    accept: Sequence[FieldPath] = (),
    *,
    purpose: Purpose = Purpose.REPLACE,
    progress: ShowProgress = lambda stage, done, total: None,
) -> ComparisonReport:
    """Compare the webhook that `crd` uses with `ours`, in each served version. Nothing is stored.

    It needs `get`, `list`, `patch` and `create` on the objects. The report's `objections` has the
    verdict, which covers a missing right and a webhook that fails. An error of `ours` is raised.
    """
    seconds = _PROXY_SECONDS if purpose is Purpose.FORWARD else _SECONDS
    sides = Sides(crd, PresentWebhook(cluster, crd, seconds), ours, ComparisonReport(accept))
    if crd.served and len({*crd.served, *crd.stored}) > 1:
        await _ComparisonRun(cluster, sides, purpose, seconds, progress).run()
    return sides.report


class _ComparisonRun:
    def __init__(
        self,
        cluster: Cluster,
        sides: Sides,
        purpose: Purpose,
        seconds: float,
        progress: ShowProgress,
    ) -> None:
        self._cluster, self._sides, self._purpose = cluster, sides, purpose
        self._seconds, self._progress = seconds, progress
        self._crd, self._report = sides.crd, sides.report
        self._versions = sorted(self._crd.served, key=lambda name: name != self._crd.storage)
        self._unused = {v: dict.fromkeys(leaf_fields(self._crd.schemas[v])) for v in self._versions}
        self._sample: dict[str, JsonObject] = {}
        self._in_a_row, self._is_down = 0, False
        self._done = self._total = 0

    async def run(self) -> None:
        report, purpose = self._report, self._purpose
        try:
            await self._stored_objects()
            is_proven = purpose is Purpose.FORWARD and self._crd.storage in self._sample
            if not (self._is_down or is_proven or purpose is Purpose.HAND_BACK):
                await self._made_up_objects()
        except NoConversion as error:
            self._failed(error, "")
        except ApiError as error:
            if is_denial(error):
                self._denied("the objects", error)
            elif cause := classify(error):
                problem = (
                    f"its objects cannot be listed, so they were not compared: {cause.problem}"
                )
                report.gap(problem, _DOCTOR, message=error.message)
            else:
                raise
        # A webhook's own round trip may change an object, so only a stored form tells of a proxy.
        if purpose is Purpose.FORWARD and (len(self._crd.stored) > 1 or not self._sample):
            report.found.clear()
        if denied := self._sides.theirs.denied:
            self._denied("the writes", denied)

    def _denied(self, what: str, error: ApiError) -> None:
        self._report.is_denied = True
        fix = error.fix or "grant that right; every write is a dry run"
        self._report.gap(f"{what} were not compared: {error.problem}", fix)

    async def _stored_objects(self) -> None:
        crd, query = self._crd, {"timeout": f"{self._seconds:g}s"}
        path = crd.objects_path(self._versions[0])
        # A list of one shows a silent webhook sooner than a page, for which a slow one needs time.
        if not await self._cluster.first(path, query):
            return
        if hidden := ", ".join(version for version in crd.stored if version not in crd.served):
            problem = f"objects may be stored in {hidden}, which is not served and so not compared"
            self._report.gap(problem, "serve that version for the time being")
        async for page in self._cluster.pages(path, {"limit": _PAGE}, metadata_only=True):
            objects, later = iter(page["items"]), page["metadata"].get("remainingItemCount", 0)
            self._total = self._done + len(page["items"]) + later
            tasks = [asyncio.create_task(self._work_on(objects)) for _ in range(_AT_ONCE)]
            try:
                await asyncio.gather(*tasks)
            finally:
                for task in tasks:
                    task.cancel()
            if self._is_down:
                problem = "the cluster's webhook kept failing, so no further object was compared"
                return self._report.gap(problem, _DOCTOR)

    async def _work_on(self, objects: Iterator[JsonObject]) -> None:
        for obj in objects:
            try:
                await self._compare_when_still(obj)
                self._in_a_row = 0
            except NoConversion as error:
                self._failed(error, name_of(obj))
            self._done += 1
            self._progress(_STAGE, self._done, self._total)
            if self._is_down:
                return

    async def _compare_when_still(self, obj: JsonObject) -> None:
        for _ in range(_TRIES):
            with ignoring(409):
                return await self._compare(StoredPair(self._sides, obj))
        fix = "run this again, or pause their writers first"
        self._report.gap("objects kept changing, and were not compared", fix, name_of(obj))

    async def _compare(self, pair: StoredPair) -> None:
        if not await pair.load(self._versions, writes=self._purpose is Purpose.REPLACE):
            return
        if self._purpose is Purpose.HAND_BACK:
            await pair.compare_hand_back()
        else:
            await pair.compare_reads()
            await pair.compare_writes()
        self._report.compared += 1
        self._sample = self._sample or pair.views
        for version, view in pair.views.items():
            schema, unused = self._crd.schemas[version], self._unused[version]
            for path, value in descendants(view) if unused else ():
                if value:
                    unused.pop(schema.generalised(path), None)

    def _failed(self, error: NoConversion, name: str) -> None:
        problem = f"the cluster's webhook failed, so its result was not compared: {error}"
        self._report.gap(problem, _DOCTOR, name, error.message)
        self._in_a_row += 1
        most_silent = 1 if self._purpose is Purpose.FORWARD else _MOST_SILENT
        most = _MOST_FAILED if error.cause is Cause.FAILED else most_silent
        self._is_down |= self._in_a_row >= most

    async def _made_up_objects(self) -> None:
        storage, sides, report = self._crd.storage, self._sides, self._report
        # A sample's values stay in its namespace, whose admission rules have accepted them.
        first: JsonObject = next((view["metadata"] for view in self._sample.values()), {})
        namespace = first.get("namespace", self._cluster.namespace)
        others = [version for version in self._versions if version != storage]
        pairs = [(version, storage) for version in others]
        if storage in self._versions and self._purpose is Purpose.REPLACE:
            pairs += [(storage, version) for version in others]
        for source, to in pairs:
            samples = [self._sample[source]] if self._sample else []
            unused = [*self._unused[source]] if self._purpose is Purpose.REPLACE else None
            is_compared = await MadeUpPair(sides, source, to, namespace, samples).compare(unused)
            self._progress(_STAGE, self._done, self._total)
            if sides.theirs.denied:
                return
            is_told = report.compared or report.failures or report.gaps
            if to == storage and not (is_compared or is_told):
                problem = f"no object is stored, and no made-up one of {source} was accepted"
                report.gap(f"nothing was compared: {problem}", f"create one, or {_DOCTOR}")
