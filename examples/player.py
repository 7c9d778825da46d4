"""Sends its argument to the game server of the allocation on standard input, and prints the answer."""

import json
import socket
import sys
from typing import Any

allocation: dict[str, Any] = json.load(sys.stdin)
with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as player:
    player.settimeout(5)
    player.sendto(sys.argv[1].encode(), (allocation["address"], allocation["ports"][0]["host_port"]))
    print(player.recv(2048).decode())
