"""`check --live`: the laws on a cluster's objects, and our results against its webhook's."""

import asyncio
from collections import Counter
from contextlib import suppress

from convsvc.authoring.check.checker import Checker
from convsvc.authoring.check.collector import StuckError
from convsvc.authoring.check.faults import ConversionFailedError, ObjectFault
from convsvc.authoring.check.findings import CheckFinding, CheckOptions, Rule
from convsvc.authoring.check.messages import CheckProgress
from convsvc.cluster import crds
from convsvc.cluster.client import Cluster, connect, run_connected
from convsvc.cluster.errors import ApiError, NoSuchCrd
from convsvc.engine.comparison import comparable, differences_between
from convsvc.errors import DefinitionError
from convsvc.kube.crd import Crd, name_of, version_of
from convsvc.kube.values import JsonObject
from convsvc.plugins.converter import Converter

# Objects in a page. Each page must be checked in the five minutes before its token expires.
_PAGE = 100
# Seconds for a read. The API server waits 30 s for a webhook, and then says what went wrong.
_READ_SECONDS = 40
# A webhook that fails on so many objects in a row is down, and each try may take those 30 s.
_FAILURES_IN_A_ROW = 3


def with_cluster_crd(converter: Converter, options: CheckOptions) -> Converter:
    crd = run_connected(options.kubeconfig, options.context, lambda c: _find(c, converter))
    # A cluster may not have the new version yet, which is the best time to check its objects.
    crd.schemas = (converter.crd.schemas if converter.crd else {}) | crd.schemas
    return converter.with_crd(crd) if crd.schemas.keys() >= set(converter.versions) else converter


async def _find(cluster: Cluster, converter: Converter) -> Crd:
    name = converter.crd.name if converter.crd else f"{converter.kind}.{converter.group}"
    try:
        return await crds.find_crd(cluster, name)
    except NoSuchCrd as error:  # The CRD is not installed. That fails this converter alone.
        raise DefinitionError(str(error)) from error


def check_objects(checker: Checker) -> None:
    if not checker.stopped:
        with suppress(StuckError):
            asyncio.run(_LiveCheck(checker).read_all())


class _LiveCheck:
    def __init__(self, checker: Checker) -> None:
        self._checker = checker
        checker.collector.secret = not checker.options.show_values
        self._failures: dict[str, CheckFinding] = {}
        self._in_a_row: Counter[str] = Counter()

    async def read_all(self) -> None:
        checker, options = self._checker, self._checker.options
        stage, done, total = f"{checker.converter.name} in the cluster", 0, None
        checker.tell(CheckProgress(stage, done, total))
        async with connect(options.kubeconfig, options.context) as cluster:
            crd = await _find(cluster, checker.converter)
            served = [version for version in crd.served if version in checker.converter.versions]
            if not served:
                raise DefinitionError(f"{crd.name} serves none of the converter's versions")
            version = crd.storage if crd.storage in served else served[0]
            others = [v for v in served if v != version and crd.webhook]
            async for page in cluster.pages(crd.objects_path(version), {"limit": _PAGE}):
                total = done + len(page["items"]) + page["metadata"].get("remainingItemCount", 0)
                for obj in page["items"]:
                    obj["metadata"].pop("managedFields", None)
                    checker.examine(obj, "live object", name_of(obj))
                    for other in others:
                        checker.tell(CheckProgress(stage, done, total))
                        await self._compare(cluster, crd, obj, other)
                    done += 1
                    checker.tell(CheckProgress(stage, done, total))

    async def _compare(self, cluster: Cluster, crd: Crd, obj: JsonObject, to: str) -> None:
        if self._in_a_row[to] >= _FAILURES_IN_A_ROW:
            return
        # Read objects singly: one bad object fails a whole list, whose error does not name it.
        metadata = obj["metadata"]
        try:
            theirs = await cluster.find(crd.path_of(obj, to), timeout=_READ_SECONDS)
        except ApiError as error:
            if error.status < 500:
                raise
            self._webhook_failed(obj, to, error)
            return
        self._in_a_row[to] = 0
        if theirs is None or theirs["metadata"]["resourceVersion"] != metadata["resourceVersion"]:
            return  # The object was changed or deleted meanwhile.
        self._checker.tried["webhook result"] += 1
        self._checker.judged.add(Rule.WEBHOOK)
        with suppress(ConversionFailedError):  # `examine` has reported that our converter fails.
            self._record_differences(obj, theirs)

    def _record_differences(self, obj: JsonObject, theirs: JsonObject) -> None:
        server, to = self._checker.server, version_of(theirs)
        results = {"the cluster's webhook": theirs, "this converter": server.convert(obj, to).obj}
        schema = server.schema(to)
        sides = {title: comparable(result, schema) for title, result in results.items()}
        one, other = results.values()
        for path in differences_between(one, other, schema):
            problem = "the cluster's webhook gives another result"
            fix = "correct the step for this field, unless you mean clients to see the change"
            versions = f"{version_of(obj)} -> {to}"
            fault = ObjectFault(Rule.WEBHOOK, versions, path, problem, fix, sides=sides)
            # The law finds nothing in a smaller object, since only this one is in the cluster.
            self._checker.collector.record(fault, lambda smaller: (), obj, name_of(obj))

    def _webhook_failed(self, obj: JsonObject, to: str, error: ApiError) -> None:
        if to not in self._failures:
            problem = "the cluster's webhook failed, so its result was not compared"
            fix, versions = "run `convsvc doctor` for the cause", f"{version_of(obj)} -> {to}"
            self._failures[to] = CheckFinding("warning", Rule.WEBHOOK, problem, fix, versions)
            self._checker.outcome.findings.append(self._failures[to])
            if self._checker.options.show_values:  # Another webhook's message may quote the object.
                self._failures[to].details.append(error.message)
        self._failures[to].seen_in.append(name_of(obj))
        self._in_a_row[to] += 1
        if self._in_a_row[to] == _FAILURES_IN_A_ROW:
            self._failures[to].details.append("It kept failing, so no further object was compared.")
