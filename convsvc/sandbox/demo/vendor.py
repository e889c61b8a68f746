"""Someone else's conversion webhook: a program of its own, which imports nothing of convsvc.

It renames a Backup's `spec.cron` to `spec.schedule`. From its working folder it reads `tls.crt` and
`tls.key`, and it hangs while the file `hang` is there. It prints its port.
"""

import json
import socketserver
import ssl
import time
from http.server import BaseHTTPRequestHandler
from pathlib import Path


class _VendorHandler(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        review = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        while Path("hang").exists():
            time.sleep(0.1)
        request = review.pop("request")
        version = request["desiredAPIVersion"]
        old, new = ("cron", "schedule") if version.endswith("/v2") else ("schedule", "cron")
        for backup in request["objects"]:
            backup["apiVersion"] = version
            if old in (spec := backup.get("spec", {})):
                spec[new] = spec.pop(old)
        review["response"] = {
            "uid": request["uid"],
            "result": {"status": "Success"},
            "convertedObjects": request["objects"],
        }
        body = json.dumps(review).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


if __name__ == "__main__":
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain("tls.crt", "tls.key")
    server = socketserver.ThreadingTCPServer(("127.0.0.1", 0), _VendorHandler)
    server.socket = context.wrap_socket(
        server.socket, server_side=True, do_handshake_on_connect=False
    )
    print(server.server_address[1], flush=True)
    server.serve_forever()
