"""The two webhooks as running processes, and what they use."""

import contextlib
import os
import shutil
import ssl
import subprocess
import threading
import urllib.request
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec
import psutil

from convsvc.errors import ConvsvcError
from convsvc.sandbox.service import LocalService
from convsvc.sandbox.tools import tool
from convsvc.tls.issue import new_ca, new_leaf

from .objects import Object, review

_MIB = 1 << 20
# Reading PSS walks a process's pages, so sampling much faster would slow what it watches.
_SAMPLE_INTERVAL = 0.01
_CERTIFICATE_LIFETIME = 86_400  # Longer than any run.


@dataclass(frozen=True)
class Contender:
    """A webhook that is ready for calls."""

    url: str  # Without a path.
    ca_file: Path
    process: psutil.Process
    reviews: Callable[[], float]  # How many it has had.

    def convert(self, objects: Sequence[Object], to: str) -> list[Object]:
        """Return the objects as this webhook converts them."""
        body = _call(f"{self.url}/convert", self.ca_file, review(objects, to))
        response = msgspec.json.decode(body)["response"]
        if response["result"]["status"] != "Success":
            raise ConvsvcError(f"a review failed: {response['result']['message']}")
        return list(response["convertedObjects"])

    def cpu_seconds(self) -> float:
        """Return the user and system time of all its processes, ended ones included."""
        return self._total(lambda process: sum(process.cpu_times()[:4]))

    def pss(self) -> float:
        """Return the memory of all its processes in MiB, with shared pages counted once."""
        return self._total(lambda process: process.memory_full_info().pss) / _MIB

    def peak_pss(self, work: Callable[[], object]) -> float:
        """Return the highest `pss` seen while `work` runs."""
        samples, done = [self.pss()], threading.Event()

        def sample() -> None:
            while not done.wait(_SAMPLE_INTERVAL):
                samples.append(self.pss())

        sampler = threading.Thread(target=sample)
        sampler.start()
        try:
            work()
        finally:
            done.set()
            sampler.join()
        return max(samples)

    def _total(self, read: Callable[[psutil.Process], float]) -> float:
        total = 0.0
        for process in (self.process, *self.process.children(recursive=True)):
            with contextlib.suppress(psutil.NoSuchProcess):
                total += read(process)
        return total


def build_go(folder: Path, generated: Sequence[str]) -> Path:
    """Build the baseline, with these further sources, and the load client; return their folder."""
    source, programs = folder / "go", folder / "bin"
    shutil.copytree(Path(__file__).with_name("go"), source)
    for number, text in enumerate(generated):
        (source / "baseline" / f"generated{number}.go").write_text(text)
    offline = {"GOTOOLCHAIN": "local", "GOPROXY": "off", "GOFLAGS": "", "CGO_ENABLED": "0"}
    command = [str(tool("go")), "build", "-trimpath", "-o", f"{programs}/", "./..."]
    if subprocess.run(command, cwd=source, env={**os.environ, **offline}).returncode:
        raise ConvsvcError("the Go programs did not build")
    return programs


@contextlib.contextmanager
def run_convsvc(*arguments: str, source: Path | None = None) -> Iterator[Contender]:
    """Run `convsvc serve` with its default settings, from this source or that in `source`."""
    with LocalService(*arguments, env={"PYTHONPATH": str(source)} if source else None) as service:
        yield Contender(
            service.url.removesuffix("/convert"),
            service.ca_file,
            psutil.Process(service.process.pid),
            lambda: service.metric("convsvc_reviews_total"),
        )


@contextlib.contextmanager
def run_baseline(programs: Path) -> Iterator[Contender]:
    """Run the Go webhook, with a certificate of the same kind as convsvc's."""
    ca, ca_file = new_ca("benchmark", _CERTIFICATE_LIFETIME), programs / "ca.crt"
    new_leaf(ca, ["127.0.0.1"], _CERTIFICATE_LIFETIME).write(programs)
    ca_file.write_bytes(ca.cert_pem)
    command = [str(programs / "baseline"), "-cert-dir", str(programs)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout
            url = f"https://{process.stdout.readline().strip()}"
            yield Contender(
                url,
                ca_file,
                psutil.Process(process.pid),
                lambda: float(_call(f"{url}/reviews", ca_file)),
            )
        finally:
            process.kill()


def _call(url: str, ca_file: Path, body: bytes | None = None) -> bytes:
    trust = urllib.request.HTTPSHandler(context=ssl.create_default_context(cafile=ca_file))
    opener = urllib.request.build_opener(trust, urllib.request.ProxyHandler({}))
    request = urllib.request.Request(url, body, {"Content-Type": "application/json"})
    with opener.open(request, timeout=60) as reply:  # Twice the API server's limit.
        return bytes(reply.read())
