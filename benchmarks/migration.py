"""Shows how `migrate --retire` and `unwire` grow with ten times the objects.

    python benchmarks/migration.py [--objects 50] [--rate 50]

Exits 1 if the larger run takes over 12 times as long, or over a quarter more memory.
"""

import argparse
import asyncio
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from convsvc.cluster.client import connect
from convsvc.kube.crd import CRD_HEADER, Crd
from convsvc.kube.values import JsonObject
from convsvc.sandbox.cluster import Sandbox, with_webhook
from convsvc.sandbox.service import LocalService

GROUP = "migration.example.com"
COMMANDS = {"migrate": "--retire=v1", "unwire": "--keep=v2"}
KINDS = [f"{command.title()}{times}" for command in COMMANDS for times in (1, 10)]
CONVERTER = f"""
from convsvc import Converter, Version, move

steps = lambda: (Version("v1"), Version("v2", move("spec.image", to="spec.imageRef")))
converters = [Converter(f"{GROUP}/{{kind}}", *steps()) for kind in {KINDS}]
"""
# Runs the command and prints its own peak memory. A child's `ru_maxrss` starts at its parent's.
MEASURED = """
import atexit, pathlib
from convsvc.cli.app import main

atexit.register(lambda: print(pathlib.Path("/proc/self/status").read_text()))
main()
"""
MOST_TIME, MOST_MEMORY = 12, 1.25


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    requests: float
    mebibytes: float


def _crd(kind: str, storage: str) -> JsonObject:
    def version(name: str, field: str) -> JsonObject:
        spec = {"type": "object", "properties": {n: {"type": "string"} for n in (field, "note")}}
        schema = {"openAPIV3Schema": {"type": "object", "properties": {"spec": spec}}}
        return {"name": name, "served": True, "storage": name == storage, "schema": schema}

    names = {"kind": kind, "plural": f"{kind.lower()}s"}
    versions = [version("v1", "image"), version("v2", "imageRef")]
    spec = {"group": GROUP, "names": names, "scope": "Namespaced", "versions": versions}
    return CRD_HEADER | {"metadata": {"name": f"{names['plural']}.{GROUP}"}, "spec": spec}


async def _fill(box: Sandbox, crd: Crd, count: int) -> None:
    head, numbers = {"apiVersion": f"{GROUP}/v1", "kind": crd.kind}, iter(range(count))
    async with connect(box.kubeconfig) as cluster:

        async def create_some() -> None:
            for number in numbers:
                spec = {"image": f"image-{number}", "note": "n" * 1000}
                obj = head | {"metadata": {"name": f"object-{number}"}, "spec": spec}
                await cluster.create(crd.objects_path("v1", "default"), obj)

        await asyncio.gather(*(create_some() for _ in range(8)))


def _requests(box: Sandbox) -> float:
    """Count the requests for our kinds that the API server has answered."""
    series = rf'(?m)^apiserver_request_total{{.*group="{GROUP}".*}} (\S+)$'
    return sum(map(float, re.findall(series, box.kubectl("get", "--raw=/metrics").stdout)))


def _measure(service: LocalService, command: str, times: int, flags: argparse.Namespace) -> Cost:
    kind = f"{command.title()}{times}"
    with Sandbox() as box:
        box.apply(document := with_webhook(_crd(kind, "v1"), service.url, service.ca_pem))
        asyncio.run(_fill(box, crd := Crd(document), flags.objects * times))
        if command == "migrate":
            box.apply(with_webhook(_crd(kind, "v2"), service.url, service.ca_pem))
        line = [sys.executable, "-c", MEASURED, command, crd.name, COMMANDS[command]]
        line += [f"--kubeconfig={box.kubeconfig}", f"--rate={flags.rate}", "--settle=0"]
        requests = _requests(box)
        before, began = os.times(), time.perf_counter()
        printed = subprocess.run(line, stdout=subprocess.PIPE, text=True, check=True).stdout
        seconds, after = time.perf_counter() - began, os.times()
        if f"{flags.objects * times:,} rewritten" not in printed:
            sys.exit(f"{command} did not rewrite every object:\n{printed}")
        cpu = sum(after[2:4]) - sum(before[2:4])
        peak = int(re.findall(r"VmHWM:\s*(\d+)", printed)[0]) / 1024
        return Cost(seconds, cpu, _requests(box) - requests, peak)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--objects", type=int, default=50, help="objects in the smaller run")
    parser.add_argument("--rate", type=float, default=50, help="the commands' --rate")
    flags, grew = parser.parse_args(), False
    print(
        "| command | objects | seconds | CPU seconds | requests | peak MiB |\n" + "|---" * 6 + "|"
    )
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "converters.py")).write_text(CONVERTER)
        with LocalService(f"--converters={path}", "--timeout=25") as service:
            for command in COMMANDS:
                small, large = (_measure(service, command, times, flags) for times in (1, 10))
                ratio = Cost(*(b / a for a, b in zip(small, large, strict=True)))
                for count, cost in ((flags.objects, small), (flags.objects * 10, large)):
                    row = "| `{}` | {:,} | {:.1f} | {:.1f} | {:,.0f} | {:.1f} |"
                    print(row.format(command, count, *cost))
                print("| | ratio | {:.1f} | {:.1f} | {:.1f} | {:.2f} |".format(*ratio), flush=True)
                grew |= ratio.seconds > MOST_TIME or ratio.mebibytes > MOST_MEMORY
    sys.exit(grew)


if __name__ == "__main__":
    main()
