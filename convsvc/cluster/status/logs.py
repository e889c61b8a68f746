"""The object behind a problem. A replica's report names none, since anyone can read it."""

import asyncio
import json
from contextlib import suppress
from itertools import chain

from convsvc.cluster.client import Cluster
from convsvc.cluster.errors import ClusterError
from convsvc.cluster.problems import Problem, ProblemReason
from convsvc.cluster.replicas import Replica
from convsvc.errors import render
from convsvc.kube.values import JsonObject

# The event in the log that has the object and the path of a problem.
_EVENTS = {
    ProblemReason.FAILING: "conversion failed",
    ProblemReason.QUARANTINED: "object quarantined",
    ProblemReason.DROPPED: "stashed values dropped",
    ProblemReason.STRANDED: "stashed values stranded",
}
_LOG_LINES = 500


class PodLogs:
    def __init__(self, cluster: Cluster, namespace: str, replicas: list[Replica]) -> None:
        self._cluster, self._namespace = cluster, namespace
        self._replicas = [replica for replica in replicas if replica.report]
        self._events: list[JsonObject] | None = None

    async def about(self, problem: Problem) -> str | None:
        if problem.reason not in _EVENTS:
            return None
        if self._events is None:
            logs = await asyncio.gather(*map(self._read, self._replicas))
            self._events = sorted(chain(*logs), key=lambda event: event["time"], reverse=True)
        subjects = {
            f"{each.group}/{each.kind}": each.crd
            for replica in self._replicas
            for each in (replica.report.converters if replica.report else ())
        }
        for event in self._events:
            kind = event.get("kind", "")
            subject = (subjects[kind] or kind) if kind in subjects else ""
            if event["event"] == _EVENTS[problem.reason] and subject == problem.subject:
                versions = " -> ".join(
                    event[v] for v in ("from_version", "to_version") if v in event
                )
                name = f"{kind.rpartition('/')[2]} {event.get('object', '')}".strip()
                return render(event.get("cause", ""), None, f"{name}, {versions}")
        return None

    async def _read(self, replica: Replica) -> list[JsonObject]:
        path = f"/api/v1/namespaces/{self._namespace}/pods/{replica.name}/log"
        events = []
        with suppress(ClusterError):  # The problem's fix says where to look.
            for line in (await self._cluster.text(path, {"tailLines": _LOG_LINES})).splitlines():
                with suppress(ValueError):
                    if isinstance(event := json.loads(line), dict) and {"time", "event"} <= {
                        *event
                    }:
                        events.append(event)
        return events
