"""Findings about what a webhook does to data."""

import json

from convsvc.cluster.doctor.observe.contents import UNKNOWN_OWNER
from convsvc.cluster.doctor.observe.state import CrdState
from convsvc.cluster.doctor.report import Finding, Severity, SkippedCheck, command
from convsvc.engine.stash.format import QUARANTINE_LABEL, QUARANTINE_REASON
from convsvc.kube.crd import Crd, name_of
from convsvc.kube.values import JsonObject
from convsvc.text import counted, some


async def check(state: CrdState) -> list[Finding]:
    fields = state.contents.fields
    if untested := [name for name in fields.untested if name not in fields.lost]:
        why = "no dry run could show what becomes of them; a stored object that has them would"
        state.untested.append(SkippedCheck(f"the fields {some(untested)}", why))
    checks = _empty, _lost, _mistyped, _quarantined, _stranded, _unowned, _unserved
    return [finding for find in checks if (finding := find(state))]


def _empty(state: CrdState) -> Finding | None:
    crd, contents = state.crd, state.contents

    def names(version: str) -> set[str]:
        return set(crd.schemas[version].known_at(("spec",)).fields)

    # If a version only lacks some fields, objects that have just those are rightly empty in it.
    empty = [
        version
        for version, count in contents.emptied.items()
        if count == contents.filled
        and (
            contents.quarantined.get(version) or any(names(version) - names(v) for v in crd.served)
        )
    ]
    if not empty:
        return None
    return Finding(
        id="objects-empty",
        severity=Severity.ERROR,
        summary=f"Every object reads as `spec: {{}}` in {' and '.join(empty)}.",
        evidence=f"{counted(contents.filled, 'object')} had a spec in another version.",
        affected="A controller of that version acts as if nothing were asked for, and may delete "
        "what it has made.",
        fix="Stop those controllers, then put the last good converter back or correct this one.",
    )


def _lost(state: CrdState) -> Finding | None:
    if not (lost := state.contents.fields.lost):
        return None
    objects = _objects(lost)
    source = f"{some(objects)} and of made-up objects" if objects else "made-up objects"
    return Finding(
        id="fields-lost",
        severity=Severity.ERROR,
        summary=f"The webhook loses {counted(len(lost), 'field')}: {some(list(lost))}.",
        evidence=f"In dry runs of {source}, they did not survive the way to another version.",
        affected="Every write through a version other than the storage version can destroy them, "
        "with no error.",
        fix="Make the webhook convert them, or keep them in an annotation. With convsvc, add the "
        "CRD to --wire, or update crd=. If a loss is meant, pass --accept-loss PATH.",
        objects=objects,
        fields=tuple(lost),
    )


def _mistyped(state: CrdState) -> Finding | None:
    if not (mistyped := state.contents.fields.mistyped):
        return None
    objects = _objects(mistyped)
    return Finding(
        id="fields-mistyped",
        severity=Severity.ERROR,
        summary=f"A value has the wrong type in {some(list(mistyped))}.",
        evidence=f"Seen in {some(objects) or 'a dry run'}. The API server validates neither what "
        "a webhook returns nor what is already stored.",
        affected="Typed clients of that version cannot decode such an object, or a list with it, "
        "and every server-side apply to it fails.",
        fix="Make the webhook convert the value, or correct it through a version where it fits.",
        objects=objects,
        fields=tuple(mistyped),
    )


def _quarantined(state: CrdState) -> Finding | None:
    if not (by_version := state.contents.quarantined):
        return None
    names = tuple(sorted({name_of(obj) for objects in by_version.values() for obj in objects}))
    version, (first, *_) = next(iter(by_version.items()))
    reason = f'go-template={{{{index .metadata.annotations "{QUARANTINE_REASON}"}}}}'
    return Finding(
        id="quarantined",
        severity=Severity.WARNING,
        summary=f"{counted(len(names), 'object')} could be converted only in part.",
        evidence=f"Labelled {QUARANTINE_LABEL} in {' and '.join(by_version)}: {some(names)}.",
        affected="Clients of that version see these objects without some fields, and a controller "
        "may act on that.",
        fix="Correct the object or the converter. This prints the reason for one:",
        commands=(command("kubectl", "get", *_address(state.crd, version, first), "-o", reason),),
        objects=names,
    )


def _stranded(state: CrdState) -> Finding | None:
    if not (stranded := state.contents.stranded):
        return None
    objects = _objects(stranded)
    return Finding(
        id="stash-stranded",
        severity=Severity.WARNING,
        summary=f"No version shows some stashed values of {counted(len(objects), 'object')}.",
        evidence=f"An earlier converter kept {some(list(stranded))}, on {some(objects)}.",
        affected="Clients see these objects without the values, which stay in the annotations.",
        fix="List each path in its version's `recover`, or put the earlier steps back. For a "
        "version that is gone, `convsvc migrate --retire VERSION --drop-stash` deletes the values.",
        objects=objects,
        fields=tuple(stranded),
    )


def _unowned(state: CrdState) -> Finding | None:
    if not (unowned := sorted(state.contents.unowned, key=name_of)):
        return None
    names, commands = tuple(map(name_of, unowned)), []
    fix = "Apply each object's manifest again, server-side and with --force-conflicts."
    for obj in [obj for obj in unowned if UNKNOWN_OWNER in obj["managers"]][:1]:
        entry = f"/metadata/managedFields/{obj['managers'].index(UNKNOWN_OWNER)}"
        test = {"op": "test", "path": f"{entry}/manager", "value": UNKNOWN_OWNER}
        patch = json.dumps([test, {"op": "remove", "path": entry}])
        target = _address(state.crd, state.served[0], obj)
        commands.append(command("kubectl", "patch", *target, "--type=json", "-p", patch))
    return Finding(
        id="managed-fields-wiped",
        severity=Severity.WARNING,
        summary=f"The owners of the fields of {counted(len(names), 'object')} were lost.",
        evidence=f"{some(names)}: managedFields are empty, or name {UNKNOWN_OWNER}. The API server "
        "drops them when a conversion fails during a write.",
        affected=f"A server-side apply conflicts with {UNKNOWN_OWNER}, and does not remove a field "
        "that its manifest has dropped.",
        fix=f"{fix} Then remove the entry of {UNKNOWN_OWNER}{', as here:' if commands else '.'}",
        commands=tuple(commands),
        objects=names,
    )


def _unserved(state: CrdState) -> Finding | None:
    if not (failing := state.failing_versions):
        return None
    versions = " and ".join(failing)
    retire = (word for version in failing for word in ("--retire", version))
    return Finding(
        id="unserved-version-failing",
        severity=Severity.WARNING,
        summary=f"The webhook does not convert to {versions}, which is in the CRD but not served.",
        evidence=f"Seen for {versions}: {next(iter(failing.values()))}.",
        affected="The API server's cache for such a version retries without end. A write to an "
        "object that has a field manager in it wipes managedFields, and an apply fails.",
        fix="Make the webhook convert it, or retire it and remove it from the CRD:",
        commands=(command("convsvc", "migrate", state.crd.name, *retire),),
    )


def _objects(fields: dict[str, list[str]]) -> tuple[str, ...]:
    return tuple(sorted({name for names in fields.values() for name in names}))


def _address(crd: Crd, version: str, obj: JsonObject) -> list[str]:
    metadata = obj["metadata"]
    where = ["-n", metadata["namespace"]] if "namespace" in metadata else []
    return [f"{crd.plural}.{version}.{crd.group}", metadata["name"], *where]
