"""What the API server does to a value: it prunes what the schema lacks, and fills in defaults.

No function here changes its argument. A result shares each unchanged part with the argument, and
is the argument itself if nothing changed.
"""

from datetime import UTC, datetime

from convsvc.kube.schema import ANY, UNKNOWN, Schema
from convsvc.kube.values import ABSENT, Json, copy, same


def prune(value: Json, schema: Schema) -> Json:
    """Drop the fields that the schema lacks, and the nulls that it neither allows nor defaults."""
    if schema is UNKNOWN or schema is ANY:
        return value
    if type(value) is list:
        return sharing(value, [prune(item, schema.list_items) for item in value])
    if type(value) is not dict:
        return value
    kept = {}
    for name, child in value.items():
        field = schema.field(name)
        if field is None:
            continue
        if field.when_empty:
            if (child := _through_object_meta(prune(child, field), field)) is not ABSENT:
                kept[name] = child
        elif type(child) is dict or type(child) is list:
            kept[name] = prune(child, field)
        elif child is not None or field.nullable or field.default is not ABSENT:
            kept[name] = child
    return sharing(value, kept)


def _through_object_meta(value: Json, field: Schema) -> Json:
    """Return a field of `metadata` as Go writes it after reading it, or ABSENT."""
    if field.when_empty == "kept":
        return value if value is not None else {} if field.type == "object" else ""
    if not value:
        return ABSENT
    if field.format != "date-time" or type(value) is not str:
        return value
    try:
        moment = datetime.fromisoformat(value).astimezone(UTC)
    except (ValueError, OverflowError):  # The API server refuses the whole object.
        return value
    text = f"{moment.replace(tzinfo=None).isoformat(timespec='seconds')}Z"
    return value if text == value else text


def with_defaults(value: Json, schema: Schema) -> Json:
    """Put the schema's defaults in the place of absent fields, and of nulls that it forbids."""
    if not schema.has_defaults:
        return value
    if value is None and not schema.nullable and schema.default is not ABSENT:
        return default_of(schema)
    if type(value) is list:
        return sharing(value, [with_defaults(item, schema.list_items) for item in value])
    if type(value) is not dict:
        return value
    filled = dict(value)
    for name, field in schema.defaulted.items():
        if name in value:
            filled[name] = with_defaults(value[name], field)
        elif field.default is not ABSENT:
            filled[name] = default_of(field)
    if (others := schema.other_fields) and others.has_defaults:
        for name in value.keys() - schema.fields.keys():
            filled[name] = with_defaults(value[name], others)
    return sharing(value, filled)


def prune_and_default(value: Json, schema: Schema) -> Json:
    """Return a value as the API server holds it after a write."""
    return with_defaults(prune(value, schema), schema)


def default_of(schema: Schema) -> Json:
    """Return a copy of what the API server puts in the place of an absent field, or ABSENT."""
    if type(schema.default) is not dict and type(schema.default) is not list:
        return schema.default
    # The API server refuses a default with unknown fields, but not beneath a map: it prunes those.
    return prune_and_default(copy(schema.default), schema)


def is_default(value: Json, schema: Schema) -> bool:
    return schema.default is not ABSENT and same(value, default_of(schema))


def sharing(old: Json, new: Json) -> Json:
    """Return the list or object `old` if `new` holds the very same values, and otherwise `new`."""
    if len(old) != len(new):
        return new
    for key in old if type(old) is dict else range(len(old)):
        if old[key] is not new[key]:
            return new
    return old
