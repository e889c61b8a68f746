"""Findings about a CRD's versions: data that is being lost, or left in an old version."""

import itertools
from contextlib import suppress

from convsvc.cluster import canary
from convsvc.cluster.doctor.observe.state import CrdState
from convsvc.cluster.doctor.report import Finding, Severity, command
from convsvc.cluster.errors import ClusterError
from convsvc.cluster.probe import Unproven, missing_converter
from convsvc.kube.crd import CRDS, Crd, ServiceRef
from convsvc.kube.losses import losses
from convsvc.kube.paths import FieldPath, format_path
from convsvc.text import counted, some


async def check(state: CrdState) -> list[Finding]:
    """Run the checks that do not depend on whether a webhook answers."""
    others = (find(state) for find in (_old_storage, _stale_managers))
    return [finding for finding in (await _unconverted(state), *others) if finding]


async def _unconverted(state: CrdState) -> Finding | None:
    if state.crd.webhook is not None or not state.crd.prunes:
        return None
    differences: dict[FieldPath, str] = {}
    for one, other in itertools.permutations(state.in_use, 2):
        for path, how in losses(state.crd.schemas[one], state.crd.schemas[other]):
            where = format_path(path) or "the top level"
            differences.setdefault(path, f"{where} ({how.format(one=one, other=other)})")
    if not differences:
        return None
    fix = "Write a converter, serve it and run `convsvc wire`; or give the versions one schema."
    commands = [
        f"{command('kubectl', 'get', 'crd', state.crd.name, '-o', 'yaml')} > crd.yaml",
        "convsvc new crd.yaml --out converter",
    ]
    if service := await _installation_for(state):
        fix = (
            f"The convsvc at {service} has a converter for it. If the CRD gets replaced, put "
            "spec.conversion in its manifest, or this will happen again. Wire it now:"
        )
        commands = [command("convsvc", "wire", state.crd.name, "--service", str(service))]
    return Finding(
        id="schemas-differ",
        severity=Severity.ERROR,
        summary="The versions have different fields, and nothing converts them.",
        evidence=f"The strategy is None, yet these differ: {some(list(differences.values()))}.",
        affected="A client of one version sees the other's fields dropped or in the wrong shape, "
        "with no error. Any write of its own, even of a label, destroys the dropped ones.",
        fix=fix,
        commands=tuple(commands),
    )


async def _installation_for(state: CrdState) -> ServiceRef | None:
    """Find a convsvc that has the CRD's converter, by calling each installation's canary."""
    canaries: list[Crd] = []
    # This only improves the advice, so the finding stands whatever fails here.
    with suppress(ClusterError):
        canaries += map(Crd, await state.cache.items(CRDS, f"{canary.LABEL}=true"))
    for each in canaries:
        if canary.is_canary(each) and isinstance(each.webhook, ServiceRef):
            with suppress(ClusterError, Unproven):
                if not missing_converter(state.crd, await state.cache.canary_replies(each.group)):
                    return each.webhook
    return None


def _old_storage(state: CrdState) -> Finding | None:
    stored, storage = ", ".join(state.crd.stored), state.crd.storage
    if not (old := " and ".join(version for version in state.crd.stored if version != storage)):
        return None
    summary = f"Objects may still be stored in {old}."
    evidence = f"status.storedVersions is {stored}, and the storage version is {storage}."
    affected = f"An upgrade that drops {old} is refused."
    affected += " Reading those objects needs the webhook." if state.crd.webhook else ""
    remedy = f"Rewrite every object in {storage}:", (command("convsvc", "migrate", state.crd.name),)
    return Finding("old-stored-versions", Severity.WARNING, summary, evidence, affected, *remedy)


def _stale_managers(state: CrdState) -> Finding | None:
    known = set(state.crd.schemas)
    stale = [each for each in state.objects if each.manager_versions - known]
    if not stale:
        return None
    gone = sorted({version for each in stale for version in each.manager_versions} - known)
    names = tuple(map(str, stale))
    summary = f"managedFields name {' and '.join(gone)}, which the CRD no longer has."
    evidence = f"On {counted(len(stale), 'object')}: {some(names)}."
    who = "Every server-side apply to these objects fails, whoever makes it."
    fix = f"Move those entries to {state.crd.storage}, before any other write wipes them all:"
    run = (command("convsvc", "migrate", state.crd.name),)
    return Finding("managed-fields-stale", Severity.ERROR, summary, evidence, who, fix, run, names)
