"""The API server's rules for the metadata of a converted object."""

import re
from collections.abc import Collection

import msgspec
from msgspec import Raw

from convsvc.errors import ConversionError, ObjectName
from convsvc.kube.paths import FieldPath, format_path
from convsvc.kube.schema import ENVELOPE
from convsvc.kube.values import Json, JsonObject, type_name
from convsvc.text import printable

# The only metadata that a webhook may change; the API server ignores or refuses the rest.
EDITABLE = ("labels", "annotations")
# All keys and values of an object's annotations together, in bytes.
ANNOTATION_LIMIT = 256 * 1024

_decode = msgspec.json.Decoder().decode
_decode_fields = msgspec.json.Decoder(dict[str, Raw]).decode
_NAME = re.compile(r"[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?")
_DNS_LABEL = r"[a-z0-9]([-a-z0-9]*[a-z0-9])?"
_PREFIX = re.compile(rf"{_DNS_LABEL}(\.{_DNS_LABEL})*")
_NAME_RULE = "at most 63 letters, digits, '-', '_' and '.', with a letter or digit at each end"


def is_group(text: str) -> bool:
    """Tell whether `text` is a DNS subdomain, as an API group or a key's prefix must be."""
    return len(text) <= 253 and _PREFIX.fullmatch(text) is not None


def decode_metadata(raw: Raw) -> Json:
    """Decode what conversion reads of metadata. `managedFields` and the rest stay raw."""
    try:
        metadata: JsonObject = _decode_fields(raw)
    except msgspec.ValidationError:
        return _decode(raw)
    for key in (*EDITABLE, "creationTimestamp", "generation"):
        if key in metadata:
            metadata[key] = _decode(metadata[key])
    return metadata


def read_metadata(obj: JsonObject) -> JsonObject:
    """Return an object's metadata, once it is known to have the shape that we rely on."""
    metadata = obj.get("metadata")
    if type(metadata) is Raw:
        try:
            metadata = obj["metadata"] = decode_metadata(metadata)
        except (msgspec.MsgspecError, ValueError):
            raise ConversionError(
                "it is not JSON as an API server writes it", path="metadata"
            ) from None
    if metadata is None:
        return {}
    if type(metadata) is not dict:
        raise _not_a_map(metadata, "metadata")
    for section in EDITABLE:
        if (entries := metadata.get(section)) is not None and type(entries) is not dict:
            raise _not_a_map(entries, f"metadata.{section}")
    return metadata


def with_sections(obj: JsonObject) -> JsonObject:
    """Return an object that has labels and annotations, if only empty ones."""
    metadata = read_metadata(obj)
    missing: JsonObject = {section: {} for section in EDITABLE if metadata.get(section) is None}
    return {**obj, "metadata": metadata | missing} if missing else obj


def without_empty_sections(obj: JsonObject, keep: Collection[str] = ("metadata",)) -> JsonObject:
    """Return an object without empty labels, annotations or metadata, but for those in `keep`."""
    metadata = read_metadata(obj)
    kept = metadata.copy()
    for section in EDITABLE:
        if not (kept.get(section) or section in keep):
            kept.pop(section, None)
    if kept or "metadata" in keep:
        return {**obj, "metadata": kept}
    return {key: value for key, value in obj.items() if key != "metadata"}


def _not_a_map(value: Json, path: str) -> ConversionError:
    return ConversionError(f"the value is {type_name(value)}", path=path, fix="make it an object")


def check_key(section: str, key: str) -> None:
    """Refuse a key that the API server would refuse in `labels` or `annotations`."""
    prefix, slash, name = (key.lower() if section == "annotations" else key).rpartition("/")
    if not _NAME.fullmatch(name) or (slash and not is_group(prefix)):
        raise ConversionError(
            "the key is not valid",
            path=format_path(("metadata", section, key)),
            fix=f"use an optional DNS name and '/', then {_NAME_RULE}",
        )


def check_editable(path: FieldPath) -> None:
    """Refuse a path in an object's envelope, but for its labels and annotations."""
    editable = path[0] == "metadata" and len(path) in (2, 3) and path[1] in EDITABLE
    if path[0] in ENVELOPE and not editable:
        raise ConversionError(
            f"a webhook cannot change {format_path(path)}; of the envelope, only "
            'metadata.labels["key"] and metadata.annotations["key"]'
        )
    if editable and len(path) == 3:
        if str(path[2]).startswith("convsvc/"):
            raise ConversionError("keys that start with convsvc/ are reserved")
        check_key(str(path[1]), str(path[2]))


def check_value(section: str, value: Json, path: str | None = None) -> None:
    """Refuse a value that the API server would refuse in `labels` or `annotations`."""
    if type(value) is not str:
        raise ConversionError(
            f"{section} hold strings, and the value is {type_name(value)}",
            path=path,
            fix="make it a string first, with retype or embed",
        )
    if section == "labels" and value and not _NAME.fullmatch(value):
        raise ConversionError(
            "the value is not valid in a label", path=path, fix=f"use {_NAME_RULE}"
        )


def check_sections(obj: JsonObject, before: JsonObject) -> None:
    """Check the labels and annotations that differ from those in the metadata `before`."""
    metadata = read_metadata(obj)
    for section in EDITABLE:
        entries = metadata.get(section) or {}
        unchanged = before.get(section) or {}
        for key, value in entries.items():
            if key not in unchanged or unchanged[key] != value:
                check_key(section, key)
                check_value(section, value, format_path(("metadata", section, key)))


def annotation_bytes(annotations: JsonObject) -> int:
    return len("".join([*annotations, *map(str, annotations.values())]).encode())


def describe(obj: JsonObject) -> ObjectName:
    """Name an object for a message, as in "Widget prod/a"."""
    metadata = obj.get("metadata")
    names = metadata if isinstance(metadata, dict) else {}
    name = names.get("name") or names.get("generateName") or "(no name)"
    namespace = _shown(names["namespace"]) if names.get("namespace") else ""
    return ObjectName(_shown(obj.get("kind")), namespace, _shown(name))


def about(error: ConversionError, obj: JsonObject, source: str, target: str) -> ConversionError:
    """Name the object and the versions in an error."""
    error.object = describe(obj)
    error.from_version, error.to_version = printable(source), printable(target)
    return error


def _shown(name: Json) -> str:
    return printable(name) if isinstance(name, str) else f"({type_name(name)})"
