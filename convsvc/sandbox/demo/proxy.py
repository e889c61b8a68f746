"""The demo of the proxy: someone else's webhook hangs, first alone and then behind convsvc."""

import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

from convsvc.plugins.files import read_documents
from convsvc.sandbox.cluster import Sandbox, with_webhook
from convsvc.sandbox.demo.checks import WAIT_SECONDS, expect, timed_failure
from convsvc.sandbox.demo.screen import Screen
from convsvc.sandbox.processes import ProcessGroup, wait_until
from convsvc.sandbox.service import CERTIFICATE_SECONDS, LocalService
from convsvc.tls.issue import new_ca, new_leaf

_HERE = Path(__file__).parent
_GROUP, _NAME = "vendor.example.com", "nightly"
_READ = "get", f"backups.v2.{_GROUP}", _NAME


class ProxyDemo:
    def __init__(self, screen: Screen, box: Sandbox, stack: ExitStack) -> None:
        """Start the webhook, make it hang, and start a read that waits for it."""
        self._screen, self._box, self._stack = screen, box, stack
        group = stack.enter_context(closing(ProcessGroup()))
        self._hang, self._ca_file = group.folder / "hang", group.folder / "ca.crt"
        ca = new_ca("vendor", CERTIFICATE_SECONDS)
        new_leaf(ca, ["127.0.0.1"], CERTIFICATE_SECONDS).write(group.folder)
        self._ca_file.write_bytes(ca.cert_pem)
        group.start("vendor", [sys.executable, "-I", "-S", _HERE / "vendor.py"])
        wait_until(lambda: group.log("vendor").endswith("\n"), WAIT_SECONDS)
        port = group.log("vendor").strip()
        expect(port.isdigit(), f"the other webhook should start: {port}")
        self._url = f"https://127.0.0.1:{port}/convert"

        documents: list[Any] = read_documents(_HERE / "backups.yaml")
        self._crd, backup = documents
        box.apply(with_webhook(self._crd, self._url, ca.cert_pem), backup)
        self._hang.touch()
        # Never joined: after Ctrl-C, kubectl ends only when the API server has been stopped.
        reader = ThreadPoolExecutor(1)
        self._unaided = reader.submit(timed_failure, box, *_READ)
        reader.shutdown(wait=False)

    def show(self) -> None:
        screen, box = self._screen, self._box
        screen.step("Keep the webhook that you have")
        screen.say(
            f"Backups are converted by someone else's program, at {self._url}, and it hangs. "
            "This command has been waiting for it since the demo began:"
        )
        screen.command("kubectl", *_READ)
        flags = f"--upstream={_GROUP}/Backup={self._url}", f"--upstream-ca-file={self._ca_file}"
        proxy = self._stack.enter_context(LocalService(*flags))
        error, unaided = self._unaided.result()
        screen.output(error, "red")
        expect(_NAME not in error, "the API server's own error should name no object")
        screen.say(
            f"That took {unaided:.1f} s, and names no object. "
            "Now the CRD points at a convsvc that has no converter, and passes each call on:"
        )
        screen.command("convsvc", "serve", *flags)
        box.apply(with_webhook(self._crd, proxy.url, proxy.ca_pem))

        def is_called() -> float:
            box.kubectl(*_READ, "--request-timeout=5s", check=False)
            return proxy.metric("reviews_total")

        expect(wait_until(is_called, WAIT_SECONDS), "the API server should take up the change")
        screen.command("kubectl", *_READ)
        error, proxied = timed_failure(box, *_READ)
        screen.output(error, "red")
        expect(_NAME in error and self._url in error, "the error should name object and upstream")
        screen.say(
            f"That took {proxied:.1f} s, and names the object and the webhook. "
            "Once that webhook works again, its answers pass through:"
        )
        self._hang.unlink()
        read = *_READ, "-o", "jsonpath={.spec}"
        screen.command("kubectl", *read)
        spec = box.kubectl(*read).stdout
        screen.output(spec)
        expect("schedule" in spec, "the other webhook should have renamed the field")
