"""The operations port: probes, metrics and the state of the converters."""

import asyncio
import json
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from http import HTTPStatus

import msgspec
from aiohttp import hdrs, web
from prometheus_client import CollectorRegistry
from prometheus_client.exposition import CONTENT_TYPE_PLAIN_0_0_4, generate_latest

from convsvc.cluster.problems import Problem
from convsvc.server import problems
from convsvc.server.background import BackgroundTasks
from convsvc.server.gauges import VERSION
from convsvc.server.http.connection import refusal
from convsvc.server.reload import Converters
from convsvc.text import one_line

# /livez fails after this long with no worker. A fork takes milliseconds, so only a restart helps.
_WORKERLESS_LIMIT = 60.0  # seconds

# A probe's checks by name, each with the reason why it fails, or None if it passes.
Gates = dict[str, str | None]


@dataclass
class OpsHandler:
    converters: Converters
    background: BackgroundTasks
    stopping: asyncio.Event
    metrics: Callable[[Gates], CollectorRegistry]
    _scraping: asyncio.Lock = field(default_factory=asyncio.Lock)

    async def handle(self, request: web.BaseRequest) -> web.StreamResponse:
        path = request.path
        if path not in ("/livez", "/readyz", "/metrics", "/converters"):
            line = "this port has /livez, /readyz, /metrics and /converters"
            return refusal(HTTPStatus.NOT_FOUND, line)
        if request.method not in (hdrs.METH_GET, hdrs.METH_HEAD):
            return refusal(HTTPStatus.METHOD_NOT_ALLOWED, f"use GET {path}", Allow="GET, HEAD")
        if path == "/converters":
            return self.status()
        if path == "/metrics":
            # Use a thread, because writing the series of hundreds of kinds would hold up calls.
            async with self._scraping:
                body = await asyncio.to_thread(generate_latest, self.metrics(self._readiness()))
            return web.Response(body=body, headers={hdrs.CONTENT_TYPE: CONTENT_TYPE_PLAIN_0_0_4})
        gates = self._readiness() if path == "/readyz" else self._liveness()
        return _probe(path[1:], gates, verbose="verbose" in request.query)

    def status(self) -> web.Response:
        """Answer /converters, on either port. Neither has authentication, so it names no object."""
        status = {
            "version": VERSION,
            "problems": msgspec.to_builtins(self.problems()),
            **self.converters.status(),
            **self.background.status(),
        }
        text = json.dumps(status, indent=2, default=str)
        return web.Response(text=f"{text}\n", content_type="application/json")

    def problems(self) -> list[Problem]:
        return [
            *problems.of_readiness(self._readiness()),
            *problems.of_converters(self.converters),
            *problems.of_certificate(self.background.certificate),
            *problems.of_controller(self.background.controller),
        ]

    def _readiness(self) -> Gates:
        return {
            "certificate": self.background.certificate.unready(),
            # Once passed, this never fails: a fault that stops workers would hit every replica.
            "workers": None if self.converters.current else "the workers have not answered yet",
            "converters": self.converters.unready() or self.converters.schemas.unready(),
            "drain": "the service is shutting down" if self.stopping.is_set() else None,
        }

    def _liveness(self) -> Gates:
        current = self.converters.current
        stuck = current and time.monotonic() - current.pool.had_workers > _WORKERLESS_LIMIT
        problem = f"no worker could be started for {_WORKERLESS_LIMIT:g} s"
        return {"workers": problem if stuck else None}


def _probe(name: str, gates: Gates, *, verbose: bool) -> web.Response:
    """Answer in the form of the API server's own probes."""
    failed = any(gates.values())
    if not (failed or verbose):
        return web.Response(text="ok")
    text = ""
    for gate, problem in gates.items():
        text += f"[-]{gate} failed: {one_line(problem)}\n" if problem else f"[+]{gate} ok\n"
    text += f"{name} check {'failed' if failed else 'passed'}\n"
    return web.Response(text=text, status=503 if failed else 200)
