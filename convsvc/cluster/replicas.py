"""Asking each pod behind a webhook's Service, through the API server's proxy.

The proxy dials a pod as a conversion does, so its answer is also a test of that pod's route.
"""

import asyncio
from contextlib import suppress

import msgspec

from convsvc.cluster.causes import classify_proxied, is_denial
from convsvc.cluster.client import Cluster
from convsvc.cluster.errors import ApiError, ClusterError
from convsvc.cluster.problems import Problem
from convsvc.kube.pods import port_number
from convsvc.kube.values import JsonObject

_ENDED = "Succeeded", "Failed"


class ServedConverter(msgspec.Struct, rename="camel"):
    group: str
    kind: str
    crd: str | None
    versions: list[str]
    revision: str
    state: str
    quarantine: list[str]
    last_error: str | None
    last_error_time: str | None


class ServedCertificate(msgspec.Struct):
    chain: str
    issuer: str | None = None
    expires: str | None = None


class ReportedState(msgspec.Struct):
    state: str


class ReportedCanary(msgspec.Struct):
    success: bool | None
    cause: str | None


class ReplicaReport(msgspec.Struct):
    """The parts of `/converters` that commands use."""

    version: str
    problems: list[Problem]
    converters: list[ServedConverter]
    # The revision of each folder in `--converters`.
    folders: dict[str, str]
    certificate: ServedCertificate
    canary: ReportedCanary | None
    wiring: dict[str, ReportedState]
    guard: dict[str, ReportedState]


class Replica(msgspec.Struct, rename="camel"):
    name: str
    # Its address with the webhook's port, which is the one that a firewall sees.
    address: str | None
    ready: bool
    draining: bool
    # Whether the API server reaches that address, or None if that could not be tested.
    reached: bool | None = None
    # Why it is not ready, or else why it was not reached.
    cause: str | None = None
    # None for a pod that did not answer, or is no convsvc of this release or a later one.
    report: ReplicaReport | None = None


async def ask_replicas(
    cluster: Cluster, pods: list[JsonObject], target_port: int | str, timeout: float
) -> list[Replica]:
    """Ask the pods that have not ended. Raises if the account may not use the proxy."""
    live = [pod for pod in pods if pod.get("status", {}).get("phase") not in _ENDED]
    replicas = await asyncio.gather(*(_ask(cluster, pod, target_port, timeout) for pod in live))
    return sorted(replicas, key=lambda replica: replica.name)


async def _ask(cluster: Cluster, pod: JsonObject, target: int | str, timeout: float) -> Replica:
    metadata, status = pod["metadata"], pod.get("status", {})
    port, ip = port_number([pod], target), status.get("podIP")
    ready = any((c["type"], c["status"]) == ("Ready", "True") for c in status.get("conditions", []))
    address = f"[{ip}]:{port}" if ip and ":" in ip else f"{ip}:{port}"
    draining = "deletionTimestamp" in metadata
    replica = Replica(metadata["name"], address if ip and port else None, ready, draining)

    async def read(scheme: str, port: int) -> None:
        proxied = f"{scheme}:{replica.name}:{port}"
        path = f"/api/v1/namespaces/{metadata['namespace']}/pods/{proxied}/proxy/converters"
        answer = await cluster.send("GET", path, timeout=timeout)
        with suppress(msgspec.ValidationError):
            replica.report = msgspec.convert(answer, ReplicaReport)

    if ip and port:
        try:
            await read("https", port)
            replica.reached = True
        except ClusterError as error:
            if isinstance(error, ApiError) and is_denial(error):
                raise
            replica.reached, replica.cause = classify_proxied(error)
        # That port is closed to us by a firewall, by `--client-ca`, or for want of a certificate.
        is_ours = metadata.get("labels", {}).get("app.kubernetes.io/name") == "convsvc"
        if not replica.report and is_ours and (ops := port_number([pod], "ops")):
            with suppress(ClusterError):
                await read("http", ops)
    elif ip:
        replica.cause = f"it has no port named {target}, which is the Service's targetPort"
    if not ready:
        replica.cause = _why_not_ready(status)
    return replica


def _why_not_ready(status: JsonObject) -> str:
    for container in status.get("containerStatuses", []):
        if waiting := container.get("state", {}).get("waiting"):
            return str(waiting.get("reason", "it is waiting"))
    unmet = (c for c in status.get("conditions", []) if c["status"] == "False")
    return next((c["reason"] for c in unmet if "reason" in c), f"it is {status.get('phase')}")
