"""What is lost between two versions of a CRD when no webhook converts them."""

from collections.abc import Iterator

from convsvc.kube.values import JsonObject as Schema

OPEN = "x-kubernetes-preserve-unknown-fields"


def losses(one: Schema, other: Schema, path: str = "") -> Iterator[tuple[str, str]]:
    """Yield each path at which a value of schema `one` does not survive in schema `other`.

    With it comes how, as a template for the names of the versions `{one}` and `{other}`.
    """
    types = one.get("type", "any type"), other.get("type")
    if types[1] not in (None, types[0]) and types != ("integer", "number"):
        yield path, f"{types[0]} in {{one}}, {types[1]} in {{other}}"
        return
    keeps_unknown = other.get(OPEN)
    values = other.get("additionalProperties")
    for name, child in one.get("properties", {}).items():
        if not path and name in {"apiVersion", "kind", "metadata"}:
            continue
        below = f"{path}.{name}" if path else name
        counterpart = other.get("properties", {}).get(name, values)
        if isinstance(counterpart, dict):
            yield from losses(child, counterpart, below)
        elif not (keeps_unknown or counterpart):
            yield below, "not in {other}"
    if "items" in one and "items" in other:
        yield from losses(one["items"], other["items"], f"{path}[*]")
    own_values = one.get("additionalProperties")
    if isinstance(own_values, dict) and isinstance(values, dict):
        yield from losses(own_values, values, f"{path}.*")
    elif (own_values or one.get(OPEN)) and not (keeps_unknown or values):
        yield path or "the top level", "takes any key in {one}, not in {other}"
