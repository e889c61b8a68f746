"""`convsvc wire`: prove the way from the API server to a convsvc, then point a CRD at it."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass

from convsvc.cluster import annotations as marks
from convsvc.cluster import canary
from convsvc.cluster.client import Cluster
from convsvc.cluster.crds import (
    CRDS,
    ServiceRef,
    Target,
    ca_bundle,
    crd_path,
    find_crd,
    points_at,
    webhook_target,
)
from convsvc.cluster.errors import ApiError, ClusterError
from convsvc.cluster.probe import Unproven, missing_converter, survey, temporary_canary
from convsvc.cluster.wiring.patch import conversion_patch, injection, webhook_conversion
from convsvc.errors import ConvsvcError, UsageError
from convsvc.kube.values import JsonObject
from convsvc.tls.issue import read_certificates

# With start-up and the removal of the probe, an answer comes within 15 s.
PROOF_SECONDS = 11
# A conflict means that somebody wrote the CRD within milliseconds of us.
ATTEMPTS = 3
HELM_KEYS = ("meta.helm.sh/", "app.kubernetes.io/managed-by")


@dataclass(frozen=True)
class Outcome:
    """What was proven, and what was changed (or in a dry run, would be)."""

    crd: str
    replicas: int
    changes: list[str]


async def wire(
    cluster: Cluster,
    name: str,
    target: Target,
    bundle: bytes,
    *,
    take_over: bool,
    dry_run: bool,
) -> Outcome:
    """Wire a CRD, or raise and leave it as it is. With an empty `bundle`, use the canary's."""
    try:
        async with asyncio.timeout(PROOF_SECONDS):
            crd = await find_crd(cluster, name)
            name = crd["metadata"]["name"]
            _check_owner(crd, target, take_over)
            bundle, replies = await _prove(cluster, target, bundle)
    except TimeoutError:
        raise ClusterError(
            f"{name} is unchanged: the API server did not finish the proof in {PROOF_SECONDS} s"
        ) from None
    except Unproven as error:
        raise ConvsvcError(f"{name} is unchanged: {target}: {error}") from error

    for _ in range(ATTEMPTS):
        crd = await cluster.get(crd_path(name))
        _check_owner(crd, target, take_over)
        if problem := missing_converter(crd, replies):
            raise ConvsvcError(f"{name} is unchanged: {problem}")
        patch, changes = plan(crd, target, bundle)
        try:
            if changes:
                await cluster.patch(crd_path(name), patch, dry_run=dry_run)
        except ApiError as error:
            if error.status != 409:
                raise
        else:
            if isinstance(target, ServiceRef):
                changes += await _restore_canary(cluster, target, dry_run)
            return Outcome(name, len(replies), changes)
    raise ClusterError(f"{name} is unchanged: something else keeps writing it")


def plan(crd: JsonObject, target: Target, bundle: bytes) -> tuple[JsonObject, list[str]]:
    """Return the merge patch that wires the CRD, and its changes in words; none if it is wired."""
    present = webhook_target(crd)
    changes = []
    noted: dict[str, str | None] = {}
    if present != target:
        changes.append(f"point conversion at {target}")
    elif set(read_certificates(bundle)) != set(read_certificates(ca_bundle(crd))):
        changes.append("replace the caBundle")
    else:
        bundle = ca_bundle(crd)  # Other bytes for the same CAs would close every watch.
    patch = conversion_patch(crd, target, bundle)

    if present is None:
        noted[marks.REPLACED] = None
    elif not points_at(crd, target):
        injected = injection(crd)
        record = marks.Replaced(conversion=crd["spec"]["conversion"], annotations=injected)
        noted |= dict.fromkeys(injected) | {marks.REPLACED: marks.encode(record)}
        changes.append(f"record the webhook {present} in {marks.REPLACED}, for unwire")
        changes += [f"remove {key}, which would bring the old caBundle back" for key in injected]

    if marks.UNWIRED in marks.annotations(crd):
        noted[marks.UNWIRED] = None
        changes.append(f"remove {marks.UNWIRED}")
        before = marks.read_unwired(crd)
        versions = crd["spec"]["versions"]
        served = before.served if before else []
        if again := [v["name"] for v in versions if v["name"] in served and not v["served"]]:
            patch["spec"]["versions"] = [
                {**v, "served": v["served"] or v["name"] in again} for v in versions
            ]
            changes.append(f"serve {', '.join(again)} again")
    if noted:
        patch["metadata"]["annotations"] = noted
    return patch, changes


def _check_owner(crd: JsonObject, target: Target, take_over: bool) -> None:
    present = webhook_target(crd)
    if present is not None and not points_at(crd, target) and not take_over:
        raise ConvsvcError(
            f"{crd['metadata']['name']} is unchanged: it uses another webhook, {present}. "
            "Fix: pass --take-over; unwire can put that webhook back."
        )


async def _prove(
    cluster: Cluster, target: Target, bundle: bytes
) -> tuple[bytes, list[canary.Reply]]:
    """Prove exactly the address and bundle that will be written."""
    if isinstance(target, ServiceRef):
        own = await _find_if_allowed(cluster, crd_path(canary.canary_name(target)))
        if own is not None:
            bundle = bundle or ca_bundle(own)
            if bundle and (webhook_target(own), ca_bundle(own)) == (target, bundle):
                return bundle, await survey(cluster, own["spec"]["group"], target)
    if not bundle:
        raise UsageError(
            f"--ca-file is needed: no canary of a convsvc at {target} has a caBundle to copy. "
            "Fix: pass the CA of its certificate; with --cert-secret, that is the Secret's ca.crt."
        )
    async with temporary_canary(cluster, webhook_conversion(target, bundle)) as group:
        return bundle, await survey(cluster, group, target)


async def _restore_canary(cluster: Cluster, service: ServiceRef, dry_run: bool) -> list[str]:
    """Undo what `unwire --all` did to the installation."""
    found = await _find_if_allowed(cluster, service.api_path)
    if found is None or marks.UNWIRED not in marks.annotations(found):
        return []
    crd = canary.canary_crd(canary.canary_group(service))
    # If Helm owns the Service it owned the canary, and must be able to upgrade and remove it.
    for field in ("labels", "annotations"):
        held = found["metadata"].get(field) or {}
        helm = {key: value for key, value in held.items() if key.startswith(HELM_KEYS)}
        crd["metadata"][field] = crd["metadata"].get(field, {}) | helm
    if await cluster.find(crd_path(crd["metadata"]["name"])) is None:
        await cluster.create(CRDS, crd, dry_run=dry_run)
    unmark = {"metadata": {"annotations": {marks.UNWIRED: None}}}
    await cluster.patch(service.api_path, unmark, dry_run=dry_run)
    return ["bring back the installation's canary"]


async def _find_if_allowed(cluster: Cluster, path: str) -> JsonObject | None:
    with suppress(ApiError):
        return await cluster.get(path)
    return None
