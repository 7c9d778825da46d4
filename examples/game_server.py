"""A UDP game server that knows only the Agones SDK. It echoes each datagram, and EXIT ends its match."""

import json
import os
import socket
import threading
import time
import urllib.request
from typing import Any

SDK = f"http://127.0.0.1:{os.environ['AGONES_SDK_HTTP_PORT']}"
OPENER = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def call(method: str, path: str) -> Any:
    """Tries until the SDK takes the call, which it does not while its cell's disk is full."""
    request = urllib.request.Request(SDK + path, data=b"{}" if method == "POST" else None, method=method)
    while True:
        try:
            with OPENER.open(request) as reply:
                return json.load(reply)
        except OSError:
            time.sleep(0.2)


def ping() -> None:
    while True:
        call("POST", "/health")
        time.sleep(2)


def main() -> None:
    name = call("GET", "/gameserver")["object_meta"]["name"]
    players = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
    players.bind((os.environ["TRIMTAB_HOST"], int(os.environ["PORT"])))
    threading.Thread(target=ping, daemon=True).start()
    call("POST", "/ready")
    while True:
        message, sender = players.recvfrom(2048)
        players.sendto(f"{name} v{os.environ.get('VERSION', '1')}: ".encode() + message, sender)
        if message.strip() == b"EXIT":
            call("POST", "/shutdown")


if __name__ == "__main__":
    main()
