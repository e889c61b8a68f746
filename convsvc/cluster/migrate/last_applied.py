"""Restating the manifest that client-side apply keeps on an object, in another version.

`kubectl apply` removes the fields that this manifest has and the next one lacks. No request
converts a manifest, so we take from the object those fields that come from the manifest's.
"""

import json

from convsvc.cluster.annotations import annotations_of
from convsvc.cluster.client import Cluster
from convsvc.cluster.dry_run import read_in
from convsvc.cluster.influence import Influence
from convsvc.cluster.migrate.field_map import FieldMap
from convsvc.engine.stash.annotation import is_stash_key
from convsvc.kube.crd import Crd, version_of
from convsvc.kube.managed_fields import Member, fields_of
from convsvc.kube.metadata import EDITABLE
from convsvc.kube.paths import Keys
from convsvc.kube.values import ABSENT, JsonObject, value_at, with_value

LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"


def last_applied(obj: JsonObject, crd: Crd) -> JsonObject | None:
    """Return the manifest on an object, unless it is damaged or was copied from another kind."""
    try:
        manifest = json.loads(annotations_of(obj)[LAST_APPLIED])
        ours = manifest["apiVersion"].startswith(f"{crd.group}/") and manifest["kind"] == crd.kind
        return dict(manifest) if ours and isinstance(manifest["metadata"], dict) else None
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        return None


async def restate_manifest(
    cluster: Cluster,
    crd: Crd,
    obj: JsonObject,
    manifest: JsonObject,
    found: FieldMap,
    influence: Influence,
) -> str | None:
    """Return the manifest's text in `obj`'s version, or None if a field cannot be followed."""
    old = version_of(manifest)
    applied = {p for p, field in fields_of(manifest, crd.schemas[old]).items() if field.leaf}
    applied = {path for path in applied if not is_stash_key(path[-1][2:])}
    wanted = {_keys(path) for path, sources in found.sources.items() if sources & applied}
    # `found` knows only the fields that still have an owner in the old version.
    unowned = {_keys(path) for path in applied if path not in found.owned} - {("status",)}
    before = None
    for keys in sorted(unowned):
        if value_at(obj, keys) is not ABSENT or value_at(manifest, keys) in (None, {}):
            wanted.add(keys)
            continue
        if old not in crd.served:
            return None
        before = before or await read_in(cluster, crd, obj, old)
        if value_at(before, keys) is not ABSENT:
            if (changed := await influence.changed_by(before, obj, keys)) is None:
                return None
            wanted.update(map(_keys, changed))
    metadata = {name: part for name, part in manifest["metadata"].items() if name not in EDITABLE}
    # kubectl always writes `annotations`, even if there are none.
    result = {"apiVersion": obj["apiVersion"], "kind": crd.kind}
    result["metadata"] = metadata | {"annotations": {}}
    for keys in sorted(wanted):
        value = value_at(obj, keys)
        if keys[-1] != LAST_APPLIED and not is_stash_key(keys[-1]):
            # An object that the manifest left empty has only what others have put there.
            empty = value_at(manifest, keys) == {} and isinstance(value, dict)
            result = with_value(result, keys, {} if empty else value)
    return json.dumps(result, separators=(",", ":"), sort_keys=True) + "\n"


def _keys(path: Member) -> Keys:
    """Return a path up to its first list, since client-side apply takes a list as a whole."""
    length = next((n for n, part in enumerate(path) if not part.startswith("f:")), len(path))
    return tuple(part[2:] for part in path[:length])
