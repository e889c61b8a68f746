"""Label selectors."""

from convsvc.kube.values import JsonObject


def selects(selector: JsonObject, labels: dict[str, str]) -> bool:
    def holds(term: JsonObject) -> bool:
        if term["operator"] in {"In", "NotIn"}:
            return bool((labels.get(term["key"]) in term["values"]) == (term["operator"] == "In"))
        return bool((term["key"] in labels) == (term["operator"] == "Exists"))

    matches = selector.get("matchLabels", {}).items() <= labels.items()
    return matches and all(map(holds, selector.get("matchExpressions", [])))


def labels_for(selector: JsonObject) -> dict[str, str]:
    """Return the labels that a selector asks for."""
    terms = (t for t in selector.get("matchExpressions", []) if t["operator"] in {"In", "Exists"})
    wanted = {term["key"]: term.get("values", ["true"])[0] for term in terms}
    return wanted | dict(selector.get("matchLabels", {}))
