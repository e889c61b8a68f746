"""The network from the API server to pods, as Konnectivity's tunnel, with a firewall in it.

Kubernetes accepts no loopback address for an endpoint. So a pod at 127.a.b.c is reported as
10.a.b.c, and this tunnel, through which the API server dials all pods, turns that back.
"""

import contextlib
import ipaddress
import json
import select
import socket
import socketserver
import tempfile
import threading
from pathlib import Path


def reported(address):
    return f"10.{address.partition('.')[2]}"


class Tunnel(socketserver.ThreadingUnixStreamServer):
    daemon_threads = True
    request_queue_size = 256

    def __init__(self):
        self._folder = tempfile.TemporaryDirectory()  # A socket's path must be short.
        path = str(Path(self._folder.name, "socket"))
        super().__init__(path, None)
        # The firewall: it drops all traffic to each reported "address:port" in here.
        self.dropped = set()
        self.dropped_ports = set()  # Of every pod.
        connection = {"proxyProtocol": "HTTPConnect", "transport": {"uds": {"udsName": path}}}
        config = Path(self._folder.name, "egress.json")
        head = {"apiVersion": "apiserver.k8s.io/v1beta1", "kind": "EgressSelectorConfiguration"}
        selections = [{"name": "cluster", "connection": connection}]
        config.write_text(json.dumps(head | {"egressSelections": selections}))
        # As on managed clusters, the API server dials a Service's endpoints and not its address.
        self.flags = f"--egress-selector-config-file={config}", "--enable-aggregator-routing"
        threading.Thread(target=self.serve_forever, args=[0.2], daemon=True).start()

    def __exit__(self, *exception):
        self.shutdown()
        self.server_close()
        self._folder.cleanup()

    def finish_request(self, request, client_address):
        with contextlib.suppress(OSError, IndexError):
            head = b""
            while not head.endswith(b"\r\n\r\n") and (data := request.recv(4096)):
                head += data
            target = head.split()[1].decode()
            host, _, port = target.rpartition(":")
            if int(port) in self.dropped_ports:
                self.dropped.add(target)
            address = f"127.{host[3:]}" if host.startswith("10.") else host
            assert ipaddress.ip_address(address).is_loopback
            with socket.create_connection((address, int(port))) as pod:
                pod.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                request.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
                other = {request: pod, pod: request}
                while True:
                    for end in select.select(list(other), [], [])[0]:
                        data = end.recv(65536)
                        if not data and (end is request or target not in self.dropped):
                            return
                        if not data:
                            del other[pod]
                        elif target not in self.dropped:
                            other[end].sendall(data)
