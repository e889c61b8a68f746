"""The object behind a problem. A replica's report names none, since anyone can read it."""

import asyncio
import json
from contextlib import suppress
from datetime import datetime
from itertools import chain

from convsvc.cluster.client import Cluster
from convsvc.cluster.errors import ClusterError
from convsvc.cluster.problems import FAILING_FOR, IN_THE_LOG, Problem, ProblemReason
from convsvc.cluster.replicas import Replica
from convsvc.errors import render
from convsvc.kube.values import JsonObject

# The events in the log that have the object and the path of a problem.
_EVENTS = {
    ProblemReason.FAILING: ["conversion failed"],
    ProblemReason.QUARANTINED: ["object quarantined"],
    ProblemReason.DROPPED: ["stashed values dropped"],
    ProblemReason.STRANDED: ["stashed values stranded"],
    ProblemReason.NOT_LOADED: [
        "converter failed to load",
        "reload refused; the old converters serve on",
    ],
}
_LOG_LINES = 500
# Seconds from a write's conversion to its refusal: by default the guard's two calls take no more.
_ONE_WRITE = 5.0


class PodLogs:
    def __init__(self, cluster: Cluster, namespace: str, replicas: list[Replica]) -> None:
        self._cluster, self._namespace = cluster, namespace
        self._pods = [replica.name for replica in replicas if replica.report]
        served = (each for r in replicas if r.report for each in r.report.converters)
        self._crds = {f"{each.group}/{each.kind}": each.crd for each in served}
        self._events: list[JsonObject] | None = None

    async def about(self, problem: Problem) -> str | None:
        """Return the latest line about a problem whose own words lack something."""
        is_whole = problem.reason is ProblemReason.NOT_LOADED and IN_THE_LOG not in problem.message
        if problem.reason not in _EVENTS or is_whole:
            return None
        for event in await self._find(problem, _EVENTS[problem.reason]):
            name = f"{event.get('kind', '').rpartition('/')[2]} {event.get('object', '')}"
            versions = " -> ".join(event[v] for v in ("from_version", "to_version") if v in event)
            subject = ", ".join(filter(None, (name.strip(), versions)))
            return render(event.get("cause", ""), None, subject)
        return None

    async def is_of_refused_writes(self, problem: Problem, pods: list[str]) -> bool:
        """Tell whether each failure that these pods report was of a write that was then refused.

        The API server converts an update before it asks the guard, perhaps on another replica.
        """
        if problem.reason is not ProblemReason.FAILING or not pods:
            return False
        failures = await self._find(problem, _EVENTS[problem.reason])
        failures = [each for each in failures if _apart(each, failures[0]) < FAILING_FOR]
        refusals = await self._find(problem, ["write refused"])
        return {*pods} <= {each["pod"] for each in failures} and all(
            any(r.get("object") == f.get("object") and _apart(r, f) < _ONE_WRITE for r in refusals)
            for f in failures
        )

    async def _find(self, problem: Problem, names: list[str]) -> list[JsonObject]:
        """Return the events of these names that are about a problem, the latest first."""
        if self._events is None:
            logs = await asyncio.gather(*map(self._read, self._pods))
            self._events = sorted(chain(*logs), key=lambda event: str(event["time"]), reverse=True)
        return [e for e in self._events if e["event"] in names and self._is_about(e, problem)]

    def _is_about(self, event: JsonObject, problem: Problem) -> bool:
        if problem.reason is ProblemReason.NOT_LOADED:
            return problem.message.partition(IN_THE_LOG)[0] in event.get("cause", "")
        kind = event.get("kind", "")
        if kind not in self._crds:  # The problem of a kind with no converter has no subject.
            return not problem.subject
        return problem.subject in (kind, self._crds[kind])

    async def _read(self, pod: str) -> list[JsonObject]:
        path, events = f"/api/v1/namespaces/{self._namespace}/pods/{pod}/log", []
        with suppress(ClusterError):  # The problem's fix says where to look.
            for line in (await self._cluster.text(path, {"tailLines": _LOG_LINES})).splitlines():
                with suppress(ValueError):
                    event = json.loads(line)
                    if isinstance(event, dict) and "time" in event and "event" in event:
                        events.append(event | {"pod": pod})
        return events


def _apart(one: JsonObject, other: JsonObject) -> float:
    """Return the seconds between two events."""
    first, second = (datetime.fromisoformat(event["time"]) for event in (one, other))
    return abs((first - second).total_seconds())
