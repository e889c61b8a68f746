"""What stands behind a webhook's Service: its port, its endpoints and its pods."""

from dataclasses import dataclass

from convsvc.cluster.crds import ServiceRef
from convsvc.cluster.doctor.observe.cache import Document, Facts


@dataclass(frozen=True)
class Backend:
    """A Service that exists. `port` is its entry for the webhook's port, if it has one."""

    facts: Facts
    ref: ServiceRef
    spec: Document
    port: Document | None

    @property
    def selector(self) -> str:
        """The label selector of its pods; empty if its endpoints are kept by other means."""
        return ",".join(f"{key}={value}" for key, value in self.spec.get("selector", {}).items())

    async def pods(self) -> list[Document]:
        """Return the pods that it selects."""
        path = f"/api/v1/namespaces/{self.ref.namespace}/pods"
        return await self.facts.items(path, self.selector) if self.selector else []

    async def endpoints(self) -> list[Document]:
        """Return the endpoints that offer the webhook's port, ready or not."""
        slices = await self.facts.items(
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

    def target_port(self, pods: list[Document]) -> int | None:
        """Return the number of the port on the pods, which is the one that firewalls see."""
        target = (self.port or {}).get("targetPort")
        return target if isinstance(target, int) else named_port(pods, target)


async def find_service(facts: Facts, namespace: str, name: str) -> Document | None:
    """Return a Service, or None if it is gone."""
    return await facts.find(f"/api/v1/namespaces/{namespace}/services/{name}")


async def find_backend(facts: Facts, ref: ServiceRef) -> Backend | None:
    """Return what is behind `ref`, or None if the Service is gone."""
    service = await find_service(facts, ref.namespace, ref.name)
    if service is None:
        return None
    ports = service["spec"].get("ports", [])
    matching = (each for each in ports if (each["port"], each["protocol"]) == (ref.port, "TCP"))
    return Backend(facts, ref, service["spec"], next(matching, None))


def containers(pod: Document) -> list[Document]:
    """Return a pod's containers, sidecars that are declared as init containers included."""
    return [*pod["spec"].get("containers", []), *pod["spec"].get("initContainers", [])]


def named_port(pods: list[Document], name: str | None) -> int | None:
    """Return the number that the pods give to a port's name."""
    ports = (port for pod in pods for each in containers(pod) for port in each.get("ports", []))
    return next((port["containerPort"] for port in ports if port.get("name", "") == name), None)
