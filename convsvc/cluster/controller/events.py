"""Events on the installation's Service."""

import socket
from datetime import UTC, datetime

from convsvc.cluster.controller.watched import ControllerContext


async def announce(context: ControllerContext, reason: str, message: str, *, fine: bool) -> None:
    now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    namespace, name = context.service.namespace, context.service.name
    service = {"namespace": namespace, "name": name}
    event = {
        "metadata": {"generateName": f"{name}-"},
        "involvedObject": {"apiVersion": "v1", "kind": "Service", **service},
        "type": "Normal" if fine else "Warning",
        "reason": reason,
        "message": message,
        "source": {"component": "convsvc", "host": socket.gethostname()},
        "firstTimestamp": now,
        "lastTimestamp": now,
        "count": 1,
    }
    await context.cluster.create(f"/api/v1/namespaces/{namespace}/events", event)
