"""A real `convsvc serve` on loopback, for the demo and for tests."""

import json
import os
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

import httpx2
from prometheus_client.parser import text_string_to_metric_families

from convsvc.errors import ConvsvcError
from convsvc.sandbox.processes import ProcessGroup, wait_until
from convsvc.tls.issue import new_ca, new_leaf

# The limit for a start or one call. Only a fault reaches it, so it allows for a very busy machine.
_WAIT_SECONDS = 120.0
CERTIFICATE_SECONDS = 30 * 24 * 3600


class LocalService:
    """Runs `convsvc serve` with `arguments`, on free ports and with a certificate of its own.

    Its addresses are `url` and `ops_url`, and its CA is in `ca_pem` and in `ca_file`.
    It is ready on entry, or with `ready=False` only listening. It cannot outlive its owner.
    The ports are read from the log, so leave its format and level alone.
    """

    def __init__(
        self, *arguments: str | Path, env: Mapping[str, str] | None = None, ready: bool = True
    ) -> None:
        self._arguments = arguments
        self._env = env or {}
        self._ready = ready

    def __enter__(self) -> Self:
        self._group = ProcessGroup()
        try:
            self._start()
        except BaseException:
            self._group.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._group.close()

    def log(self) -> str:
        return self._group.log("convsvc")

    def events(self, name: str) -> list[dict[str, Any]]:
        lines = [line for line in self.log().splitlines(keepends=True) if line.endswith("}\n")]
        return [event for event in map(json.loads, lines) if event["event"] == name]

    def get(self, path: str) -> tuple[int, str]:
        """Return the status and the text at `path` of the operations port."""
        url = self.ops_url + path  # Plain HTTP, so loading CAs to verify it would only take time.
        response = httpx2.get(url, verify=False, trust_env=False, timeout=_WAIT_SECONDS)
        return response.status_code, response.text

    def metric(self, name: str, **labels: str) -> float:
        """Return the sum of the series of `name` that have these labels; 0 if there are none."""
        name = f"convsvc_{name}" if not name.startswith(("convsvc_", "process_")) else name
        lines = [line for line in self.get("/metrics")[1].splitlines() if line.startswith(name)]
        families = text_string_to_metric_families("\n".join(lines))
        series = (one for family in families for one in family.samples if one.name == name)
        return sum(one.value for one in series if labels.items() <= one.labels.items())

    def _start(self) -> None:
        folder = self._group.folder
        ca = new_ca("convsvc sandbox", CERTIFICATE_SECONDS)
        new_leaf(ca, ["127.0.0.1", "localhost"], CERTIFICATE_SECONDS).write(folder)
        self.ca_pem, self.ca_file = ca.cert_pem, folder / "ca.crt"
        self.ca_file.write_bytes(self.ca_pem)
        # These settings go in as variables, so that the caller's flags override them.
        ours = {"HOST": "127.0.0.1", "PORT": "0", "OPS_PORT": "0", "LOG_FORMAT": "json"}
        if "--cert-secret" not in self._arguments:
            ours["CERT_DIR"] = str(folder)
        env = {k: v for k, v in os.environ.items() if not k.startswith(("CONVSVC_", "KUBERNETES_"))}
        env |= {f"CONVSVC_{name}": value for name, value in ours.items()} | dict(self._env)
        # Run in the caller's folder, not the group's, so that relative paths keep their meaning.
        command = ["/bin/sh", "-c", 'cd "$0" && exec "$@"', str(Path.cwd())]
        command += [sys.executable, "-P", "-m", "convsvc", "serve", *map(str, self._arguments)]
        self.process = self._group.start("convsvc", command, env)
        if not wait_until(self._started, _WAIT_SECONDS):
            raise ConvsvcError(f"convsvc serve did not become ready:\n{self.log()}")

    def _started(self) -> bool:
        if self.process.poll() is not None:
            raise ConvsvcError(f"convsvc serve exited before it was ready:\n{self.log()}")
        for event in self.events("listening"):
            self.url: str = event["url"]
            self.ops_url: str = event["ops_url"]
            try:
                return not self._ready or self.get("/readyz")[0] == 200
            except httpx2.TransportError:
                return False
        return False
