"""Whether the API server reaches the webhook's port, tried on the pod that runs the preflight."""

import asyncio
from contextlib import AsyncExitStack

from convsvc.cluster.causes import classify_proxied, is_denial
from convsvc.cluster.client import Cluster
from convsvc.cluster.errors import ApiError, ClusterError
from convsvc.errors import ConvsvcError, render
from convsvc.server.http.listener import bind
from convsvc.server.preflight.verdict import PreflightVerdict, failed, passed, warning

# A new pod's address and its NetworkPolicy can take a few seconds to be known everywhere.
_TRIES = 3
_PAUSE = 1.0  # seconds
# A call that arrives takes milliseconds.
_SILENCE = 4.0  # seconds


async def try_port(
    cluster: Cluster, namespace: str, pod: str, host: str | None, port: int
) -> PreflightVerdict:
    """Call our own pod through the API server's proxy, which takes a webhook's route."""
    async with AsyncExitStack() as stack:
        try:
            server = await asyncio.start_server(_answer, sock=bind(host, port, "--port"))
            stack.callback(server.close)
            scheme = "http"
        except ConvsvcError:  # On the host network a running replica holds it, and can answer.
            scheme = "https"
        path = f"/api/v1/namespaces/{namespace}/pods/{scheme}:{pod}:{port}/proxy/"
        return await _judge(cluster, path, port)


async def _judge(cluster: Cluster, path: str, port: int) -> PreflightVerdict:
    for attempt in range(_TRIES):
        await asyncio.sleep(_PAUSE if attempt else 0)
        reached, cause = await _call(cluster, path)
        if reached:
            return passed(f"the API server reaches port {port} of a pod")
    if reached is None:
        return warning(f"port {port} was not tested: {cause}")
    fix = "open it in the firewall and in networkPolicy.webhookFrom, or set another ports.webhook"
    return failed(render(f"the API server cannot reach port {port} of a pod: {cause}", fix))


async def _call(cluster: Cluster, path: str) -> tuple[bool | None, str | None]:
    try:
        await cluster.send("GET", path, timeout=_SILENCE)
    except ClusterError as error:
        denied = isinstance(error, ApiError) and is_denial(error)
        return (None, str(error)) if denied else classify_proxied(error)
    return True, None


async def _answer(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    await reader.read(65536)
    writer.write(b"HTTP/1.0 200 OK\r\n\r\n{}")
    writer.close()
