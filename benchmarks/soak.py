"""Shows that memory, file descriptors and processes stay level under calls, kills and reloads.

    python benchmarks/soak.py [--calls 100000] [--kills 500]

Exits 1 if a healthy call fails or anything has grown since the end of the first round.
"""

import argparse
import asyncio
import json
import signal
import ssl
import sys
import tempfile
import uuid
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import aiohttp
import psutil

from convsvc.kube import review
from convsvc.sandbox.service import LocalService

CONVERTER = """
import ctypes, os, time
from convsvc import Converter, Version, move, transform

def run(fault):
    hoard = []
    while fault == "memory":
        hoard.append(bytes(2**26))
    {"hang": lambda: time.sleep(600), "exit": lambda: os._exit(1),
     "segfault": lambda: ctypes.string_at(0)}[fault]()

steps = lambda: (move("spec.size", to="spec.replicas"), transform("spec.fault", up=run))
converters = [
    Converter(f"soak.example.com/{kind}", Version("v1"), Version("v2", *steps()))
    for kind in ("Healthy", "Faulty")
]
"""
FAULTS = ("hang", "exit", "segfault", "memory")
ROUNDS, CALLERS, WORKERS = 5, 8, 2
# Allocators keep some of what they once needed. A leak of 150 bytes a call would exceed this.
MEMORY_SLACK = 1.1


class Level(NamedTuple):
    """What the service and all of its descendants hold."""

    memory: float
    descriptors: int
    processes: int


async def call(session: aiohttp.ClientSession, url: str, kind: str, **spec: object) -> str:
    """Convert an object with a name of its own, and return the status."""
    name = str(uuid.uuid4())
    obj = {
        "apiVersion": "soak.example.com/v1",
        "kind": kind,
        "metadata": {"name": name},
        "spec": {"size": 3, "text": "x" * 3000, **spec},
    }
    async with session.post(url, data=review.request(name, [obj], "soak.example.com/v2")) as reply:
        return str(json.loads(await reply.read())["response"]["result"]["status"])


async def one_round(service: LocalService, calls: int, kills: int) -> Counter[str]:
    """Make healthy calls while others kill workers, with a reload among them."""
    healthy, faulty = iter(range(calls)), iter(range(kills))
    statuses: Counter[str] = Counter()
    connector = aiohttp.TCPConnector(ssl=ssl.create_default_context(cafile=service.ca_file))
    async with aiohttp.ClientSession(connector=connector) as session:

        async def convert() -> None:
            for number in healthy:
                if number == calls // 2:
                    service.process.send_signal(signal.SIGHUP)
                statuses[await call(session, service.url, "Healthy")] += 1

        async def kill() -> None:
            for number in faulty:
                await call(session, service.url, "Faulty", fault=FAULTS[number % len(FAULTS)])

        await asyncio.gather(*(convert() for _ in range(CALLERS)), *(kill() for _ in range(4)))
    return statuses


async def level_at_rest(service: LocalService) -> Level:
    """Measure once the extra workers have gone, or have had ample time to."""
    for _ in range(30):
        await asyncio.sleep(1)
        if service.metric("workers") == service.metric("workers", state="idle") == WORKERS + 1:
            break
    await asyncio.sleep(1)
    front = psutil.Process(service.process.pid)
    family = [front, *front.children(recursive=True)]
    return Level(
        sum(process.memory_full_info().pss for process in family) / 2**20,
        sum(process.num_fds() for process in family),
        len(family),
    )


async def soak(service: LocalService, calls: int, kills: int) -> list[str]:
    """Print a line for each round, and return what went wrong."""
    statuses: Counter[str] = Counter()
    levels = []
    print("    calls  failed  killed  PSS MiB  descriptors  processes")
    for _ in range(ROUNDS):
        statuses += await one_round(service, calls // ROUNDS, kills // ROUNDS)
        levels.append(level := await level_at_rest(service))
        killed = service.metric("worker_restarts_total")
        print(
            f"{statuses.total():9} {statuses['Failure']:7} {killed:7.0f} "
            f"{level.memory:8.1f} {level.descriptors:12} {level.processes:10}",
            flush=True,
        )
    first, last = levels[0], levels[-1]
    checks = {
        "a healthy call failed": statuses["Failure"] > 0,
        "too few workers were killed": killed < kills // ROUNDS * ROUNDS,
        "memory grew": last.memory > first.memory * MEMORY_SLACK,
        "file descriptors grew": last.descriptors > first.descriptors,
        "processes grew": last.processes > first.processes,
    }
    return [problem for problem, found in checks.items() if found]


def main() -> None:
    """Run the soak."""
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--calls", type=int, default=100_000, help="healthy calls in all")
    parser.add_argument("--kills", type=int, default=500, help="calls that kill their worker")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "soak.py").write_text(CONVERTER)
        with LocalService("--converters", folder, "--workers", str(WORKERS)) as service:
            problems = asyncio.run(soak(service, options.calls, options.kills))
    print("; ".join(problems) or "level")
    sys.exit(bool(problems))


if __name__ == "__main__":
    main()
