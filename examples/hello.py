"""A web server that answers every request with its version, and logs each one."""

import os
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Hello(BaseHTTPRequestHandler):
    protocol_version: str = "HTTP/1.1"
    disable_nagle_algorithm: bool = True

    def do_GET(self) -> None:
        body: bytes = f"{os.environ['VERSION']}\n".encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def do_POST(self) -> None:
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.do_GET()


ThreadingHTTPServer((os.environ["TRIMTAB_HOST"], int(os.environ["PORT"])), Hello).serve_forever()
