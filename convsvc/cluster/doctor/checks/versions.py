"""Findings about a CRD's versions: data that is being lost, or left in an old version."""

import itertools

from convsvc.cluster.doctor.observe.state import Subject
from convsvc.cluster.doctor.report import Finding, Severity, command, some
from convsvc.engine.stash.format import QUARANTINE_LABEL, QUARANTINE_REASON
from convsvc.kube.losses import losses
from convsvc.text import counted


async def check(subject: Subject) -> list[Finding]:
    """Find what is wrong whether or not a webhook answers."""
    checks = (_unconverted, _old_storage, _stale_managers, _quarantined)
    return [finding for find in checks if (finding := find(subject))]


def _unconverted(subject: Subject) -> Finding | None:
    if subject.webhook is not None or subject.crd["spec"].get("preserveUnknownFields"):
        return None
    differences: dict[str, str] = {}
    for one, other in itertools.permutations(subject.in_use, 2):
        for path, how in losses(subject.schema(one), subject.schema(other)):
            differences.setdefault(path, f"{path} ({how.format(one=one, other=other)})")
    if not differences:
        return None
    return Finding(
        id="schemas-differ",
        severity=Severity.ERROR,
        summary="The versions have different fields, and nothing converts them.",
        evidence=f"The strategy is None, yet these differ: {some(list(differences.values()))}.",
        affected="A client of one version sees the other's fields dropped or in the wrong shape, "
        "with no error. Any write of its own, even of a label, destroys the dropped ones.",
        fix="Write a converter, serve it and run `convsvc wire`; or give the versions one schema.",
        commands=(
            f"{command('kubectl', 'get', 'crd', subject.name, '-o', 'yaml')} > crd.yaml",
            "convsvc new crd.yaml --out converter",
        ),
    )


def _old_storage(subject: Subject) -> Finding | None:
    old = " and ".join(version for version in subject.stored if version != subject.storage)
    if not old:
        return None
    return Finding(
        id="old-stored-versions",
        severity=Severity.WARNING,
        summary=f"Objects may still be stored in {old}.",
        evidence=f"status.storedVersions is {', '.join(subject.stored)}, "
        f"and the storage version is {subject.storage}.",
        affected=f"An upgrade that drops {old} is refused."
        + (" Reading those objects needs the webhook." if subject.webhook else ""),
        fix=f"Rewrite every object in {subject.storage}:",
        commands=(command("convsvc", "migrate", subject.name),),
    )


def _stale_managers(subject: Subject) -> Finding | None:
    known = set(subject.versions)
    stale = [each for each in subject.objects if each.manager_versions - known]
    if not stale:
        return None
    gone = sorted({version for each in stale for version in each.manager_versions} - known)
    names = [str(each) for each in stale]
    return Finding(
        id="managed-fields-stale",
        severity=Severity.ERROR,
        summary=f"managedFields name {' and '.join(gone)}, which the CRD no longer has.",
        evidence=f"On {counted(len(stale), 'object')}: {some(names)}.",
        affected="Every server-side apply to these objects fails, whoever makes it.",
        fix=f"Move those entries to {subject.storage}, before any other write wipes them all:",
        commands=(command("convsvc", "migrate", subject.name),),
        objects=tuple(names),
    )


def _quarantined(subject: Subject) -> Finding | None:
    names = [str(each) for each in subject.objects if each.quarantined]
    if not names:
        return None
    return Finding(
        id="quarantined",
        severity=Severity.WARNING,
        summary=f"{counted(len(names), 'object')} could be converted only in part.",
        evidence=f"Labelled {QUARANTINE_LABEL}: {some(names)}.",
        affected="Clients of the quarantined version see these objects without some fields.",
        fix=f"Correct the object or the converter; the annotation {QUARANTINE_REASON} says why.",
        objects=tuple(names),
    )
