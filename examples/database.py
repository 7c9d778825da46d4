"""A small database and its client: `serve FILE` answers SQL over HTTP, and `ask SQL` sends some to $DATABASE."""

import hmac
import http.client
import json
import os
import sqlite3
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer


class Database(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        statement: str = self.rfile.read(int(self.headers["Content-Length"])).decode()
        status, answer = 403, "wrong password"
        if hmac.compare_digest(self.headers.get("Password", ""), os.environ["PASSWORD"]):
            try:
                with sqlite3.connect(sys.argv[2]) as tables:
                    status, answer = 200, json.dumps(tables.execute(statement).fetchall())
            except sqlite3.Error as error:
                status, answer = 400, str(error)
        self.send_response(status)
        self.end_headers()
        self.wfile.write(answer.encode())


def ask(statement: str) -> int:
    try:
        server = http.client.HTTPConnection(os.environ["DATABASE"] or sys.exit("the database has no address now"))
        server.request("POST", "/", statement, {"Password": os.environ["PASSWORD"]})
        reply = server.getresponse()
    except OSError as error:
        sys.exit(f"the database does not answer: {error}")
    print(reply.read().decode())
    return int(reply.status != 200)


if sys.argv[1] == "ask":
    sys.exit(ask(sys.argv[2]))
HTTPServer((os.environ["TRIMTAB_HOST"], int(os.environ["PORT"])), Database).serve_forever()
