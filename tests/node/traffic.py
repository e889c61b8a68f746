"""Steady reads and writes of Kilns, each checked against what its client knows that it wrote."""

import random
import threading
import time
from collections import Counter
from contextlib import contextmanager

from tests.node.site import FIELDS
from tests.support.polling import eventually

_CLIENTS = 2
_PAUSE = 0.05  # seconds between a client's calls


class Traffic:
    """While the `with` block lasts, each client patches, applies, updates and reads its own Kiln.

    No call is tried again unseen, but for what kubectl tries again: a conflict, and a 429.
    """

    def __init__(self, site, *versions):
        self.site, self.versions = site, versions
        self.calls, self.failed, self.wrong = Counter(), [], []
        # For each client, the longest time in seconds that one call took to get through.
        self.pauses = [0.0] * _CLIENTS
        self._clients = [_Client(self, number) for number in range(_CLIENTS)]
        self.step, self.stopped = "between", threading.Event()

    def __enter__(self):
        for client in self._clients:
            self.site.store(client.name, **client.spec("v1"))
            client.start()
        return self

    def __exit__(self, *exception):
        self.stopped.set()
        for client in self._clients:
            client.join()
        print(f"{self.calls.total()} calls, {len(self.failed)} failed, {len(self.wrong)} wrong")

    @contextmanager
    def during(self, step, may_fail=False):
        """Count a step's calls, up to a few rounds after its end, and require that all was well."""
        self.step, began, failed = step, time.monotonic(), len(self.failed)
        yield
        took, rounds = time.monotonic() - began, [client.rounds for client in self._clients]
        eventually(
            lambda: all(c.rounds > n + 5 for c, n in zip(self._clients, rounds, strict=True))
        )
        print(f"{step}: {took:.0f} s, {self.calls[step]} calls, {len(self.failed) - failed} failed")
        self.step = "between"
        assert not self.wrong
        assert not [each for each in self.failed if each[0] == "between"]
        assert may_fail or not self.failed[failed:]

    def use(self, *versions):
        """Go on through these versions alone, from when this returns."""
        self.versions = versions
        for client in self._clients:
            with client.busy:
                pass

    def give_up_glazes(self):
        """Remove what v1 cannot hold, as people must before v1 is the only version."""
        self.use("v1")
        for client in self._clients:
            with client.busy:
                client.write("patch", "v2", client.heat, None)


class _Client(threading.Thread):
    def __init__(self, traffic, number):
        super().__init__(name=f"kiln-{number}")
        self.traffic, self.site, self.number = traffic, traffic.site, number
        self.heat, self.texts = 1200, {"cone": "first"}
        self.rounds, self.busy = 0, threading.Lock()

    def spec(self, version):
        number, text = FIELDS[version]
        return {number: self.heat} | ({text: self.texts[text]} if self.texts.get(text) else {})

    def run(self):
        choose = random.Random(self.number).choice
        while not self.traffic.stopped.wait(_PAUSE):
            with self.busy:
                versions = self.traffic.versions
                verb = choose(["patch", "apply", "update"])
                self.write(verb, choose(versions), self.heat + 1, f"text {self.heat}")
                for version in versions:
                    self.check(version, self.call("GET", version, self.name))
                listed = self.call("GET", version := choose(versions), "")
                for kiln in listed["items"] if listed else []:
                    if kiln["metadata"]["name"] == self.name:
                        self.check(version, kiln)
            self.rounds += 1

    def write(self, verb, version, heat, text):
        spec = dict(zip(FIELDS[version], (heat, text), strict=True))
        self.heat, self.texts[FIELDS[version][1]] = heat, text
        if verb == "patch":
            kiln = self.call("PATCH", version, self.name, {"spec": spec}, "merge-patch+json")
        elif verb == "apply":
            head = {"apiVersion": f"{self.site.group}/{version}", "kind": "Kiln"}
            body = head | {"metadata": {"name": self.name}, "spec": spec}
            name = f"{self.name}?fieldManager=client-of-{version}&force=true"
            kiln = self.call("PATCH", version, name, body, "apply-patch+yaml")
        else:
            kiln = None
            while not kiln and (read := self.call("GET", version, self.name)):
                kiln = self.call("PUT", version, self.name, read | {"spec": spec})
        self.check(version, kiln)

    def check(self, version, kiln):
        if kiln and kiln.get("spec") != self.spec(version):
            self.traffic.wrong.append((self.traffic.step, kiln.get("spec"), self.spec(version)))

    def call(self, method, version, name, body=None, content="json"):
        """Call until it succeeds. Return None after an update's conflict, or when told to stop."""
        traffic, began = self.traffic, time.monotonic()
        url, headers = self.site.path(version, name), {"Content-Type": f"application/{content}"}
        while not traffic.stopped.wait(_PAUSE):
            traffic.calls[traffic.step] += 1
            reply = self.site.client.request(method, url, json=body, headers=headers)
            waited = time.monotonic() - began
            traffic.pauses[self.number] = max(traffic.pauses[self.number], waited)
            if reply.is_success:
                return reply.json()
            if (method, reply.status_code) == ("PUT", 409):
                break
            if reply.status_code != 429 or waited > 10:
                traffic.failed.append((traffic.step, method, version, reply.text[:500]))
        return None
