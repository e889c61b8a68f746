"""Small servers on loopback that stand between a client and its API server."""

import contextlib
import json
import select
import socket
import socketserver
import ssl
import threading
from http.server import BaseHTTPRequestHandler

from convsvc.tls.serving import load_pair


class _Server(socketserver.ThreadingTCPServer):
    daemon_threads = allow_reuse_address = True
    request_queue_size = 256

    def handle_error(self, *_):
        pass  # Callers hang up when they like.


@contextlib.contextmanager
def listening(handler, pair=None, port=0):
    """Yield the port of a server on 127.0.0.1, which speaks TLS if it has a certificate."""
    with _Server(("127.0.0.1", port), handler) as server:
        if pair:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            load_pair(context, pair)
            server.socket = context.wrap_socket(
                server.socket, server_side=True, do_handshake_on_connect=False
            )
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield server.server_address[1]
        finally:
            server.shutdown()


def answering(answer):
    """A handler for which `answer(request, body)` gives the status, the JSON and any headers."""

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        wbufsize = -1

        def do_GET(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            status, document, *headers = answer(self, body)
            text = json.dumps(document).encode()
            self.send_response(status)
            for header in [("Content-Type", "application/json"), *headers]:
                self.send_header(*header)
            self.send_header("Content-Length", str(len(text)))
            self.end_headers()
            self.wfile.write(text)

        do_POST = do_PATCH = do_DELETE = do_GET

        def log_message(self, *_):
            pass

    return Handler


def tunnelling(port, asked):
    """A SOCKS5 and CONNECT proxy that notes each host in `asked`, and always dials this port."""

    class Handler(socketserver.StreamRequestHandler):
        rbufsize = 0

        def handle(self):
            read = self.rfile.read
            if read(1) == b"\5":
                read(read(1)[0])
                self.wfile.write(b"\5\0")
                is_name = read(4)[3] == 3
                asked.append(read(read(1)[0]).decode() if is_name else socket.inet_ntoa(read(4)))
                read(2)
                self.wfile.write(b"\5\0\0\1" + bytes(6))
            else:
                asked.append(self.rfile.readline().split()[1].decode().rpartition(":")[0])
                while self.rfile.readline().strip():
                    pass
                self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
            with socket.create_connection(("127.0.0.1", port)) as far:
                other = {far: self.request, self.request: far}
                while True:
                    for end in select.select(list(other), [], [])[0]:
                        if not (data := end.recv(65536)):
                            return
                        other[end].sendall(data)

    return Handler
