"""What stands behind a webhook's Service: its port, its endpoints and its pods."""

from dataclasses import dataclass

from convsvc.cluster.doctor.observe.cache import ClusterCache
from convsvc.kube.crd import ServiceRef
from convsvc.kube.values import JsonObject


@dataclass(frozen=True)
class Backend:
    """A Service that exists. `port` is its entry for the webhook's port, if it has one."""

    cache: ClusterCache
    ref: ServiceRef
    spec: JsonObject
    port: JsonObject | None

    @property
    def selector(self) -> str:
        """The label selector of the pods; empty if something else writes its EndpointSlices."""
        return ",".join(f"{key}={value}" for key, value in self.spec.get("selector", {}).items())

    async def pods(self) -> list[JsonObject]:
        path = f"/api/v1/namespaces/{self.ref.namespace}/pods"
        return await self.cache.items(path, self.selector) if self.selector else []

    async def endpoints(self) -> list[JsonObject]:
        """Return the endpoints that offer the webhook's port, ready or not."""
        slices = await self.cache.items(
            f"/apis/discovery.k8s.io/v1/namespaces/{self.ref.namespace}/endpointslices",
            f"kubernetes.io/service-name={self.ref.name}",
        )
        name = (self.port or {}).get("name", "")
        return [
            endpoint
            for each in slices
            if any(port.get("name", "") == name for port in each.get("ports") or [])
            for endpoint in each.get("endpoints") or []
        ]

    def target_port(self, pods: list[JsonObject]) -> int | None:
        """Return the number of the port on the pods, which is the one that firewalls see."""
        target = (self.port or {}).get("targetPort")
        return target if isinstance(target, int) else named_port(pods, target)


async def find_backend(cache: ClusterCache, ref: ServiceRef) -> Backend | None:
    """Return what is behind `ref`, or None if the Service is gone."""
    service = await cache.find(ref.api_path)
    if service is None:
        return None
    ports = service["spec"].get("ports", [])
    matching = (each for each in ports if (each["port"], each["protocol"]) == (ref.port, "TCP"))
    return Backend(cache, ref, service["spec"], next(matching, None))


def containers(pod: JsonObject) -> list[JsonObject]:
    """Return a pod's containers, sidecars that are declared as init containers included."""
    return [*pod["spec"].get("containers", []), *pod["spec"].get("initContainers", [])]


def named_port(pods: list[JsonObject], name: str | None) -> int | None:
    """Return the number that the pods give to a port's name."""
    ports = (port for pod in pods for each in containers(pod) for port in each.get("ports", []))
    return next((port["containerPort"] for port in ports if port.get("name", "") == name), None)
