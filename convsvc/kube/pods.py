"""A Service's pods, and their containers and ports."""

from convsvc.kube.values import JsonObject


def pod_selector(service: JsonObject) -> str:
    """Return a Service's label selector; empty if something else writes its EndpointSlices."""
    return ",".join(f"{key}={value}" for key, value in service["spec"].get("selector", {}).items())


def containers(pod: JsonObject) -> list[JsonObject]:
    """Return a pod's containers, sidecars that are declared as init containers included."""
    return [*pod["spec"].get("containers", []), *pod["spec"].get("initContainers", [])]


def port_number(pods: list[JsonObject], port: int | str) -> int | None:
    """Return the number of a port that a Service or a NetworkPolicy may give by name."""
    if isinstance(port, int):
        return port
    ports = (port for pod in pods for each in containers(pod) for port in each.get("ports", []))
    return next((each["containerPort"] for each in ports if each.get("name") == port), None)
