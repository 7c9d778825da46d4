"""An instance that lets a descendant escape, lives and ends in a random way, and writes down what it did and was told."""

import json
import os
import random
import signal
import socket
import sys
import time
from typing import Any, Optional

FOLDER, INSTANCE, DAEMONS = sys.argv[1], sys.argv[2], sys.argv[3].split(",")
SDK = os.environ.get("AGONES_SDK_HTTP_PORT")
IS_TASK = "IS_TASK" in os.environ
DICE = random.Random(INSTANCE)
NOTES = os.open(f"{FOLDER}/notes", os.O_WRONLY | os.O_APPEND | os.O_CREAT)
CALLS_MAX = 30


def note(what: str, at: Optional[float] = None) -> None:
    os.write(NOTES, f"{INSTANCE} {os.getpid()} {int((at or time.time()) * 1000)} {what}\n".encode())


def request(port: str, line: str, body: Any = None, timeout: float = 10) -> Optional[bytes]:
    """The body of a reply of 200, or else None."""
    text = json.dumps(body) if body else ""
    try:
        with socket.create_connection(("127.0.0.1", int(port)), timeout) as peer:
            peer.sendall(f"{line} HTTP/1.0\r\nContent-Length: {len(text)}\r\n\r\n{text}".encode())
            head, _, reply = peer.makefile("rb").read().partition(b"\r\n\r\n")
    except OSError:
        return None
    return reply if head[9:12] == b"200" else None


def call(path: str, body: Any = None) -> bool:
    return request(SDK or "", f"{'PUT' if path.startswith('metadata') else 'POST'} /{path}", body) is not None


def on_term(*_: Any) -> None:
    """Asks the store whether it knows, and then leaves or holds out for SIGKILL."""
    signalled, listing = time.time(), "tasks?name" if IS_TASK else "actual-lrps?process_guid"
    query = f"GET /v1/{listing}={os.environ['TRIMTAB_PROCESS_GUID']}"
    reply = next(filter(None, (request(port, query, timeout=0.3) for port in DAEMONS)), None)
    if reply:
        records = [it for item in json.loads(reply)["items"] for it in item.get("attempts", [item]) if "ended_at" not in it]
        own = next((it for it in records if it.get("instance_guid") == INSTANCE), {"stopping": True})
        note("signalled-routed" if "unrouting" in own else "signalled-ending" if own.get("stopping") else "signalled-live", signalled)
    # A `print` here would raise if the signal came during another.
    os.write(sys.stdout.fileno(), b"saving\n")
    if DICE.random() < 0.7:
        os._exit(0)


def end() -> None:
    way = DICE.choice(["exit-3", "segv"] + (["exit-0", "shutdown", "shutdown", "mute"] if SDK else []) + ["exit-0"] * 4 * IS_TASK)
    note(way)
    if way.startswith("exit"):
        os._exit(int(way[-1]))
    elif way == "segv":
        os.kill(os.getpid(), signal.SIGSEGV)
    while way == "shutdown" and not call("shutdown"):
        time.sleep(0.2)
    while True:
        signal.pause()


def main() -> None:
    note("started")
    sys.excepthook = lambda kind, *_: note(f"raised-{kind.__name__}")
    signal.signal(signal.SIGTERM, on_term)
    if os.environ["BUILD"] == "broken":
        time.sleep(0.5)
        note("exit-3")
        os._exit(3)
    quiet = [(os.POSIX_SPAWN_OPEN, output, os.devnull, os.O_WRONLY, 0) for output in (1, 2)]
    os.posix_spawn("/bin/sleep", [f"escaped:{INSTANCE}", "900"], {}, setsid=True, file_actions=quiet)
    if IS_TASK:
        time.sleep(DICE.uniform(0, 3))
        end()
    listener = socket.create_server((os.environ["TRIMTAB_HOST"], int(os.environ["PORT"])))
    first = DICE.choice(["ready", "ready", "reserve", "allocate"])
    while SDK and not call(first):
        time.sleep(0.2)
    if SDK:
        note(f"acknowledged-{first}")
    deadline = time.monotonic() + DICE.uniform(0, 20)
    for number in range(sys.maxsize):
        is_calm = os.path.exists(f"{FOLDER}/calm")
        if SDK and number < CALLS_MAX and not is_calm and call("metadata/annotation", {"key": f"call-{number}"}):
            note(f"call-{number}")
        if time.monotonic() > deadline and not is_calm:
            end()
        if SDK:
            call("health")
        print("tick", listener.fileno(), flush=True)
        time.sleep(0.3)


if __name__ == "__main__":
    main()
