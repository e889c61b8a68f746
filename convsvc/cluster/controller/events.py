"""Events on the installation's Service."""

import socket
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import UTC, datetime

from convsvc.cluster.controller.watched import ControllerContext
from convsvc.cluster.problems import FAILING_FOR, Problem, ProblemReason

# The API server keeps an Event for an hour, so a problem that lasts is announced again.
_REMINDER = 1800.0  # seconds
# A rollout passes through the first two, and the canary announces its own changes.
_UNANNOUNCED = ProblemReason.NOT_READY, ProblemReason.NOT_WIRED, ProblemReason.CANARY
# A problem that the replicas mend by themselves, as a new CRD's `None`, is over sooner than this.
_LASTING = 5.0  # seconds
_LONGEST_MESSAGE = 1024  # characters


async def announce(context: ControllerContext, reason: str, message: str, *, fine: bool) -> None:
    now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    namespace, name = context.service.namespace, context.service.name
    service = {"namespace": namespace, "name": name}
    event = {
        "metadata": {"generateName": f"{name}-"},
        "involvedObject": {"apiVersion": "v1", "kind": "Service", **service},
        "type": "Normal" if fine else "Warning",
        "reason": reason,
        "message": message[:_LONGEST_MESSAGE],
        "source": {"component": "convsvc", "host": socket.gethostname()},
        "firstTimestamp": now,
        "lastTimestamp": now,
        "count": 1,
    }
    await context.cluster.create(f"/api/v1/namespaces/{namespace}/events", event)


@dataclass
class ProblemAnnouncer:
    """Writes a Warning when a problem has lasted, and a Normal Event when it is over."""

    context: ControllerContext
    problems: Callable[[], list[Problem]]
    # By reason and subject: when the next Warning is due.
    _due: dict[tuple[str, str], float] = field(default_factory=dict)
    _announced: set[tuple[str, str]] = field(default_factory=set)

    async def step(self) -> bool:
        now, present = time.monotonic(), dict[tuple[str, str], list[str]]()
        for problem in self.problems():
            if problem.reason not in _UNANNOUNCED:
                present.setdefault((problem.reason, problem.subject), []).append(str(problem))
        self._due = {key: self._due.get(key, now + _wait_for(key[0])) for key in present}
        for key, messages in present.items():
            if now >= self._due[key]:
                await announce(self.context, key[0], " ".join(messages), fine=False)
                self._due[key] = now + _REMINDER
                self._announced.add(key)
        for reason, subject in sorted(self._announced - present.keys()):
            message = f"{reason} is over{f' for {subject}' if subject else ''}."
            await announce(self.context, "Recovered", message, fine=True)
            self._announced.remove((reason, subject))
        return True


def _wait_for(reason: str) -> float:
    # One failure, as of a refused write, is a problem for `FAILING_FOR` and needs no Event.
    return _LASTING + FAILING_FOR * (reason == ProblemReason.FAILING)
