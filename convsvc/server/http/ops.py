"""The operations port: probes, metrics and the state of the converters."""

import asyncio
import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from http import HTTPStatus

from aiohttp import hdrs, web
from prometheus_client import CollectorRegistry
from prometheus_client.exposition import CONTENT_TYPE_PLAIN_0_0_4, generate_latest

from convsvc.server.http.connection import refusal
from convsvc.text import one_line

# A probe's checks by name. Each returns a failure reason, or None if it passes.
Gates = Mapping[str, Callable[[], str | None]]


@dataclass
class OpsHandler:
    """The handler of the operations port."""

    # Each probe's checks, by its path.
    probes: Mapping[str, Gates]
    registry: CollectorRegistry
    before_scrape: Callable[[], None]
    status: Callable[[], Mapping[str, object]]
    _scraping: asyncio.Lock = field(default_factory=asyncio.Lock)

    async def handle(self, request: web.BaseRequest) -> web.StreamResponse:
        """Answer one request."""
        path = request.path
        if path not in (*self.probes, "/metrics", "/converters"):
            line = "this port has /livez, /readyz, /metrics and /converters"
            return refusal(HTTPStatus.NOT_FOUND, line)
        if request.method not in (hdrs.METH_GET, hdrs.METH_HEAD):
            return refusal(HTTPStatus.METHOD_NOT_ALLOWED, f"use GET {path}", Allow="GET, HEAD")
        if path == "/converters":
            text = json.dumps(self.status(), indent=2, default=str)
            return web.Response(text=f"{text}\n", content_type="application/json")
        if path == "/metrics":
            # Use a thread, because writing the series of hundreds of kinds would hold up calls.
            async with self._scraping:
                self.before_scrape()
                body = await asyncio.to_thread(generate_latest, self.registry)
            return web.Response(body=body, headers={hdrs.CONTENT_TYPE: CONTENT_TYPE_PLAIN_0_0_4})
        return _probe(path[1:], self.probes[path], verbose="verbose" in request.query)


def _probe(name: str, gates: Gates, *, verbose: bool) -> web.Response:
    """Answer in the form of the API server's own probes."""
    problems = {gate: check() for gate, check in gates.items()}
    failed = any(problems.values())
    if not (failed or verbose):
        return web.Response(text="ok")
    lines = [
        f"[-]{gate} failed: {one_line(problem)}" if problem else f"[+]{gate} ok"
        for gate, problem in problems.items()
    ]
    return web.Response(
        status=HTTPStatus.SERVICE_UNAVAILABLE if failed else HTTPStatus.OK,
        text="\n".join([*lines, f"{name} check {'failed' if failed else 'passed'}\n"]),
    )
