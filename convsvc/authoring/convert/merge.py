"""Strategic merge patches, as kustomize applies them to a custom resource."""

from collections.abc import Iterator

from convsvc.authoring.convert.uses import NAME
from convsvc.kube.paths import FieldPath
from convsvc.kube.values import ABSENT, Json, JsonObject, descendants, same


def moves_fields(patch: JsonObject, rewritten: JsonObject) -> bool:
    return not same({**patch, "apiVersion": ""}, {**rewritten, "apiVersion": ""})


def has_directive(value: Json) -> bool:
    return any(str(path[-1]).startswith("$") for path, _ in descendants(value))


def patched_paths(patch: JsonObject, path: FieldPath = ()) -> Iterator[FieldPath]:
    """Yield the path of each value that a merge patch sets whole. It merges no list of a CRD."""
    if patch.get("$patch", "merge") != "merge":
        yield from [] if not path and patch["$patch"] == "delete" else [path]
        return
    for key, value in patch.items():
        if isinstance(value, dict) and (value or not path):
            yield from patched_paths(value, (*path, key))
        elif path or key != "apiVersion":
            yield (*path, key)


def merged(obj: Json, patch: Json, path: FieldPath = ()) -> Json:
    """Apply a merge patch as kustomize does, which keeps the object's type and name."""
    if not isinstance(patch, dict):
        return ABSENT if patch is None else patch
    if patch.get("$patch") == "delete":
        return ABSENT
    result = dict(obj) if isinstance(obj, dict) and patch.get("$patch") != "replace" else {}
    for key, value in patch.items():
        if not key.startswith("$") and (*path, key) not in (("apiVersion",), ("kind",), NAME):
            result[key] = merged(result.get(key), value, (*path, key))
    return {key: value for key, value in result.items() if value is not ABSENT}
