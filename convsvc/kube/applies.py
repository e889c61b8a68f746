"""Telling a stored object from a draft that server-side apply converts while it removes fields.

A draft still has the stored object's `managedFields`, so it lacks a field that an applier owns.
"""

import re

import msgspec

from convsvc.kube.metadata import read_metadata
from convsvc.kube.values import ABSENT, Json, JsonObject


def is_stored(by_version: dict[str, JsonObject]) -> bool:
    """Tell whether an object, given in some of its versions, is sure to be no draft."""
    managers = read_metadata(next(iter(by_version.values()))).get("managedFields")
    managers = msgspec.json.decode(managers) if type(managers) is msgspec.Raw else managers
    return type(managers) is list and not any(
        _lacks(
            by_version.get(str(m.get("apiVersion")).rpartition("/")[2], ABSENT), m.get("fieldsV1")
        )
        for m in managers
        if type(m) is dict and m.get("operation") == "Apply"
    )


def _lacks(value: Json, owned: Json) -> bool:
    if value is ABSENT or type(owned) is not dict or type(value) not in (dict, list):
        return value is ABSENT
    if type(value) is dict:
        children = {f"f:{name}": child for name, child in value.items()}
    else:  # An item is owned under its key, as in k:{"name":"a"}.
        names = re.findall(r'[{,]"([^"]+)":', max((k for k in owned if k[:2] == "k:"), default=""))
        items = (item for item in value if type(item) is dict)
        children = {
            f"k:{msgspec.json.encode({n: i.get(n) for n in names}).decode()}": i for i in items
        }
    return any(_lacks(children.get(k, ABSENT), owned[k]) for k in owned if k[:2] in ("f:", "k:"))
