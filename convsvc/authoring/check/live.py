"""`check --live`: the laws on a cluster's objects, and our results against its webhook's."""

import asyncio
from contextlib import suppress

from convsvc.authoring.check.acceptance import entry_for
from convsvc.authoring.check.checker import Checker
from convsvc.authoring.check.collector import StuckError
from convsvc.authoring.check.faults import ConversionFailedError, unified_diff
from convsvc.authoring.check.findings import CheckFinding, CheckOptions, Rule
from convsvc.authoring.check.messages import CheckProgress
from convsvc.cluster import crds
from convsvc.cluster.client import Cluster, connect, run_connected
from convsvc.cluster.compare.report import ComparisonReport, FieldDifference
from convsvc.cluster.compare.run import compare
from convsvc.cluster.errors import NoSuchCrd
from convsvc.engine.comparison import comparable
from convsvc.errors import DefinitionError
from convsvc.kube.crd import Crd, name_of
from convsvc.kube.paths import format_path
from convsvc.kube.values import JsonObject
from convsvc.plugins.converter import Converter

# Objects in a page. Each page must be checked in the five minutes before its token expires.
_PAGE = 100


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
        checker.collector.secret = not checker.options.show_values
        with suppress(StuckError):
            asyncio.run(_check(checker))


async def _check(checker: Checker) -> None:
    converter = checker.converter
    async with connect(checker.options.kubeconfig, checker.options.context) as cluster:
        crd = await _find(cluster, converter)
        served = [version for version in crd.served if version in converter.versions]
        if not served:
            raise DefinitionError(f"{crd.name} serves none of the converter's versions")
        path = crd.objects_path(crd.storage if crd.storage in served else served[0])
        await _examine(checker, cluster, path)
        if not crd.webhook:
            return
        if unknown := ", ".join(sorted({*crd.served, crd.storage} - {*converter.versions})):
            problem = f"the converter lacks {unknown}, which was not compared with the webhook"
            checker.note(CheckFinding("warning", Rule.WEBHOOK, problem, "add a Version for each"))
        if crd.storage in converter.versions:
            crd.served = tuple(served)
            _record(checker, await _compare(checker, cluster, crd))


async def _examine(checker: Checker, cluster: Cluster, path: str) -> None:
    """Apply the laws to each object."""
    stage, done = f"{checker.converter.name} in the cluster", 0
    checker.tell(CheckProgress(stage, done, None))
    async for page in cluster.pages(path, {"limit": _PAGE}):
        total = done + len(page["items"]) + page["metadata"].get("remainingItemCount", 0)
        for obj in page["items"]:
            obj["metadata"].pop("managedFields", None)
            checker.examine(obj, "live object", name_of(obj))
            done += 1
            checker.tell(CheckProgress(stage, done, total))


async def _compare(checker: Checker, cluster: Cluster, crd: Crd) -> ComparisonReport:
    stage = f"{checker.converter.name} against the webhook"
    last = CheckProgress(stage, 0, None)

    def progress(_: str, done: int, total: int) -> None:
        nonlocal last
        checker.tell(last := CheckProgress(stage, done, total))

    async def ours(obj: JsonObject, to: str) -> JsonObject | None:
        try:
            return checker.server.convert(obj, to).obj
        except ConversionFailedError:
            return None
        finally:
            checker.tell(last)  # Or the wait for the cluster would count as a stuck conversion.

    accepted = [path for rule, path in checker.converter.guarded.accepted if rule == Rule.WEBHOOK]
    return await compare(cluster, crd, ours, accepted, progress=progress)


def _record(checker: Checker, report: ComparisonReport) -> None:
    checker.tried["webhook result"] = report.compared
    checker.outcome.notes += report.summary()
    if not report.gaps:
        checker.judged.add(Rule.WEBHOOK)
    reported = {name for finding in checker.outcome.failures for name in finding.seen_in}
    for each in report.found.values():
        if not checker.acceptance.covers(Rule.WEBHOOK, each.path):
            checker.note(_difference(checker, each))
    for versions, seen in report.failures.items():
        if names := [name for name in seen.names if name not in reported]:
            problem = "the converter fails on an object that the cluster's webhook converts"
            fix = "read the object in that version, and try it with `convsvc convert`"
            checker.note(
                CheckFinding("failure", Rule.WEBHOOK, problem, fix, versions, seen_in=names)
            )
    for (problem, fix), seen in report.gaps.items():
        # Another webhook's message may quote the object.
        details = [seen.message] if seen.message and checker.options.show_values else []
        checker.note(
            CheckFinding("warning", Rule.WEBHOOK, problem, fix, details=details, seen_in=seen.names)
        )


def _difference(checker: Checker, found: FieldDifference) -> CheckFinding:
    problem = f"compared with the cluster's webhook, this {found.to} field {found.effect.value}"
    is_round_trip = found.source == found.to
    versions = f"{found.to} written and read" if is_round_trip else f"{found.source} -> {found.to}"
    fix = "correct the step for this field"
    finding = CheckFinding("failure", Rule.WEBHOOK, problem, fix, versions, format_path(found.path))
    finding.seen_in, finding.accept = found.seen.names, [entry_for(Rule.WEBHOOK, found.path)]
    if checker.options.show_values:
        finding.example = found.example
        if found.results:
            theirs, ours = (comparable(o, checker.server.schema(found.to)) for o in found.results)
            finding.diff = unified_diff({"the cluster's webhook": theirs, "this converter": ours})
    return finding
