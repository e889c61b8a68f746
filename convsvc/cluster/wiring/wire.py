"""`convsvc wire`: prove that the API server reaches a convsvc, then point a CRD at it."""

import asyncio
from collections.abc import Sequence
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass
from urllib.parse import urlsplit

from convsvc.cluster.annotations import REPLACED, UNWIRED, Replaced, Unwired, annotations_of
from convsvc.cluster.canary import Reply, canary_crd, canary_group, canary_name
from convsvc.cluster.client import Cluster
from convsvc.cluster.crds import find_crd, read_crd, update
from convsvc.cluster.errors import ApiError, ClusterError, ignoring
from convsvc.cluster.migrate import versions
from convsvc.cluster.migrate.options import ShowProgress
from convsvc.cluster.owners import find_owners
from convsvc.cluster.probe import (
    NoTrials,
    Unproven,
    canary_at,
    missing_converter,
    scan_replicas,
)
from convsvc.cluster.trials import FieldFaults, try_converter
from convsvc.cluster.wiring.guard import ConditionsDropped, install_guard, remove_guard
from convsvc.cluster.wiring.take_over import (
    compare_with,
    keeps_record,
    see_that_it_stays,
    upstreams_of,
)
from convsvc.errors import ConvsvcError, render
from convsvc.kube.crd import CRDS, Crd, ServiceRef, WebhookTarget, webhook_conversion
from convsvc.kube.guard import GuardPath
from convsvc.kube.paths import FieldPath
from convsvc.kube.values import JsonObject
from convsvc.text import some
from convsvc.tls.issue import read_certificates

# With start-up and the removal of the probe, the command then ends within 15 s.
PROOF_SECONDS = 11
# The labels and annotations by which Helm knows the objects of a release.
HELM_KEYS = ("meta.helm.sh/", "app.kubernetes.io/managed-by")


@dataclass(frozen=True)
class WireResult:
    """How many replicas answered, and what was changed (or in a dry run, would be)."""

    crd: str
    replicas: int
    # Where those that are proxies forward the kind.
    upstreams: list[str]
    changes: list[str]
    warnings: list[str]
    # What the comparison with the former webhook covered, in sentences.
    comparison: list[str]


async def wire(
    cluster: Cluster,
    name: str,
    target: WebhookTarget,
    ca: bytes,
    *,
    take_over: bool,
    guard: bool,
    dry_run: bool,
    accept_loss: Sequence[FieldPath] = (),
    accept_difference: Sequence[FieldPath] = (),
    force: bool = False,
    progress: ShowProgress = lambda stage, done, total: None,
) -> WireResult:
    """Wire a CRD, or raise and leave it as it is. With no `ca`, use the canary's caBundle."""

    def is_foreign(crd: Crd) -> bool:
        return crd.webhook is not None and not crd.points_at(target)

    def overrule(objections: list[ConvsvcError]) -> list[str]:
        """Refuse, or with --force return the warnings."""
        if objections and not force:
            reasons = " Also, ".join(f"{str(each).rstrip('.')}." for each in objections)
            raise ConvsvcError(f"{name} is unchanged: {reasons} --force goes on all the same.")
        return [f"Forced, though {each}" for each in objections]

    def check_owner(crd: Crd) -> None:
        if is_foreign(crd) and not take_over:
            problem = f"{crd.name} is unchanged: it uses another webhook, {crd.webhook}"
            raise ConvsvcError(problem, fix="pass --take-over; unwire can put that webhook back")

    def check_converter(crd: Crd) -> None:
        if missing := missing_converter(crd, replies):
            raise ConvsvcError(f"{name} is unchanged: {missing.problem}", fix=missing.fix)

    try:
        async with AsyncExitStack() as stack:
            async with asyncio.timeout(PROOF_SECONDS):
                crd = await find_crd(cluster, name)
                name = crd.name
                check_owner(crd)
                bundle, group = await stack.enter_async_context(canary_at(cluster, target, ca))
                replies = await scan_replicas(cluster, group, target)
            check_converter(crd)
            owners = await find_owners(cluster, crd, target)
            # To refuse a CRD that points here already would keep a broken caBundle in place.
            active = [o for o in owners if o.is_active and not crd.points_at(target)]
            warnings = overrule([ConvsvcError(o.problem, fix=o.fix) for o in active])
            warnings += [render(f"Note that {o.problem}", o.fix) for o in owners if o not in active]
            upstreams, compared = upstreams_of(crd, replies), []
            if is_foreign(crd):
                found = await compare_with(
                    cluster, crd, group, replies, accept_difference, progress
                )
                compared = found.report.summary()
                warnings += overrule(found.objections) + found.warnings
            if not all(upstreams):  # A proxy loses what its upstream loses, and no more.
                warnings += await _try_fields(cluster, group, crd, target, accept_loss)
    except TimeoutError:
        problem = f"the API server did not finish the proof in {PROOF_SECONDS} s"
        raise ClusterError(f"{name} is unchanged: {problem}") from None
    except Unproven as error:
        problem = f"{name} is unchanged: {target}: {error.problem}"
        raise ConvsvcError(problem, fix=error.fix) from error

    changes: list[str] = []
    # A proxy may take its upstream from the record.
    keep = await keeps_record(cluster, crd, target) if is_foreign(crd) else any(upstreams)
    before = crd

    def change(crd: Crd) -> list[JsonObject]:
        nonlocal before
        check_owner(crd)
        if is_foreign(crd) and crd.webhook != before.webhook:
            problem = f"{name} is unchanged: it was given the webhook {crd.webhook} meanwhile"
            raise ConvsvcError(problem, fix="run this again, to compare with that one")
        check_converter(crd)
        before = crd
        patch, changes[:] = _plan(crd, target, bundle, keep_record=keep)
        return patch if changes else []

    crd = await update(cluster, name, change, dry_run=dry_run)
    if not dry_run:
        if REPLACED in crd.annotations and crd.conversion != before.conversion:
            await see_that_it_stays(cluster, before, crd, owners)
        # A write of its own, after which `spec.versions` has the owners that it had.
        await versions.write(cluster, crd, lambda now: _undo_unwire(now, target))
    if isinstance(target, ServiceRef) and await _restore_canary(cluster, target, dry_run):
        changes.append("bring back the installation's canary")
    forwarded = sorted({*filter(None, upstreams)})
    result = WireResult(name, len(replies), forwarded, changes, warnings, compared)
    with ignoring(403):  # Wiring needs no right to webhook configurations.
        if await remove_guard(cluster, [name], spare=target, dry_run=dry_run):
            changes.append("remove the guard of the convsvc that it used before")
    if guard:
        await _guard(cluster, crd, target, bundle, replies, result, dry_run)
    return result


async def _guard(
    cluster: Cluster,
    crd: Crd,
    target: WebhookTarget,
    bundle: bytes,
    replies: list[Reply],
    result: WireResult,
    dry_run: bool,
) -> None:
    """Install the guard, or warn of why not. The CRD is wired either way."""
    timeouts = [reply.guard_timeout for reply in replies]
    if not all(timeouts):
        cause = "a replica has --no-guard, may not read the guard's webhooks, or is too old"
        fix = "see `guard` at its /converters, or pass --no-guard if that is meant"
        result.warnings.append(render(f"Its writes are not guarded: {cause}", fix))
        return
    # A guard that the API server cannot call refuses every change of a stash.
    if isinstance(target, str) and urlsplit(target).path != "/convert":
        cause = "a proxy rewrites this URL's path, so the guard's own URLs are unknown"
        paths = ", ".join(path for path in GuardPath if path is not GuardPath.BUNDLE)
        fix = f"use a host or port that passes on /convert, {paths} as they are"
        result.warnings.append(render(f"Its writes are not guarded: {cause}", fix))
        return
    # Whoever injects the CRD's caBundle must do the same for the guard.
    metadata = _helm_metadata(await _service(cluster, target))
    metadata["annotations"] |= crd.injectors
    try:
        if await install_guard(
            cluster, [crd.name], target, bundle, max(timeouts), metadata=metadata, dry_run=dry_run
        ):
            result.changes.append("guard its writes")
    except (ApiError, ConditionsDropped) as error:
        if isinstance(error, ApiError) and error.status != 403:
            raise
        result.warnings.append(f"The guard was not set up: {error}")


async def _service(cluster: Cluster, target: WebhookTarget) -> JsonObject:
    """Return the Service, or an object with no metadata if it cannot be read."""
    with suppress(ApiError):
        if isinstance(target, ServiceRef):
            return await cluster.get(target.api_path)
    return {"metadata": {}}


def _helm_metadata(service: JsonObject) -> JsonObject:
    """If Helm owns the Service, it must be able to upgrade and remove what belongs with it."""
    parts = {part: service["metadata"].get(part, {}) for part in ("labels", "annotations")}
    return {
        part: {key: text for key, text in values.items() if key.startswith(HELM_KEYS)}
        for part, values in parts.items()
    }


def _plan(
    crd: Crd, target: WebhookTarget, bundle: bytes, *, keep_record: bool
) -> tuple[list[JsonObject], list[str]]:
    """Return the patch that sets the webhook, and all the changes of the CRD in words."""
    changes = []
    if crd.webhook != target:
        changes.append(f"point conversion at {target}")
    elif set(read_certificates(bundle)) != set(read_certificates(crd.ca_bundle)):
        changes.append("replace the caBundle")
    else:
        bundle = crd.ca_bundle  # Other bytes for the same CAs would close every watch.

    notes: dict[str, str | None] = {}
    if crd.webhook is None:
        notes = {} if keep_record else {REPLACED: None}
    elif not crd.points_at(target):
        notes |= dict.fromkeys(crd.injectors)
        if keep_record:
            changes.append(f"keep the original webhook in {REPLACED}, for unwire")
        else:
            notes |= Replaced(conversion=crd.conversion, annotations=crd.injectors).as_annotation()
            changes.append(f"record the webhook {crd.webhook} in {REPLACED}, for unwire")
        changes += [f"remove {k}, which would bring the old caBundle back" for k in crd.injectors]

    if UNWIRED in crd.annotations:
        changes.append(f"remove {UNWIRED}")
    if serve := _to_serve(crd):
        changes.append(f"serve {', '.join(serve)} again")
    conversion = webhook_conversion(target, bundle, crd.conversion)
    return crd.patch(conversion=conversion, annotations=notes), changes


def _to_serve(crd: Crd) -> dict[str, bool]:
    before = Unwired.read(crd)
    return {v: True for v in crd.schemas if before and v in before.served and v not in crd.served}


def _undo_unwire(crd: Crd, target: WebhookTarget) -> list[JsonObject]:
    undo = crd.patch(served=_to_serve(crd), annotations={UNWIRED: None})
    return undo if crd.points_at(target) else []


async def _try_fields(
    cluster: Cluster, group: str, crd: Crd, target: WebhookTarget, accepted: Sequence[FieldPath]
) -> list[str]:
    """Raise if the converter would lose a field of the CRD, and else return any warnings."""
    faults, in_use = FieldFaults(accepted), {*crd.served, *crd.stored, *_to_serve(crd)}
    try:
        await try_converter(cluster, group, crd, sorted(in_use), faults)
    except NoTrials as error:
        return [f"Its fields were not tested: {error}"]
    warnings = []
    if lost := ", ".join(faults.lost):
        fix = (
            "add the CRD to the pods' --wire, give the converter this CRD as crd=, or add steps; "
            "if the loss is meant, pass --accept-loss PATH"
        )
        if not crd.points_at(target):
            raise ConvsvcError(f"{crd.name} is unchanged: its converter would lose {lost}", fix=fix)
        # To refuse would save nothing, and would keep a broken caBundle in place.
        warnings.append(render(f"Its converter loses {lost}", fix))
    if faults.mistyped:
        warnings.append(f"Its converter gives the wrong type in {', '.join(faults.mistyped)}.")
    if untested := some(list(faults.untested)):
        warnings.append(
            f"Its converter took no made-up value for these, so not tested: {untested}."
        )
    return warnings


async def _restore_canary(cluster: Cluster, service: ServiceRef, dry_run: bool) -> bool:
    """Undo what `unwire --all` did to the installation, and tell whether it had done anything."""
    found = await _service(cluster, service)
    if UNWIRED not in annotations_of(found):
        return False
    if await read_crd(cluster, canary_name(service)) is None:
        document = canary_crd(canary_group(service))
        for part, values in _helm_metadata(found).items():
            document["metadata"].setdefault(part, {}).update(values)
        await cluster.create(CRDS, document, dry_run=dry_run)
    unmark = {"metadata": {"annotations": {UNWIRED: None}}}
    await cluster.patch(service.api_path, unmark, dry_run=dry_run)
    return True
