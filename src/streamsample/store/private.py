"""The private Redis server of a config without [redis]. It runs for as long as any command uses it.

Three file locks, which the system releases however a process ends, stand in for a coordinator:
`users` is shared by the commands; `alive` is held by the server itself; `gate` is held to start or stop it.
A small watcher (this module, run as a program) is the server's parent, and stops it if the last user is killed.
"""

import fcntl
import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from streamsample.errors import ServerError
from streamsample.store.binary import server_binary

_SETTINGS = {
    "port": "0",
    "unixsocketperm": "600",
    "appendonly": "yes",
    "auto-aof-rewrite-min-size": "16mb",  # every command that starts the server replays this file
    "save": "",
    "hz": "100",  # it heeds SIGTERM at its next tick, and the last command waits for that
    "loglevel": "warning",
}
_POLL_S = 0.005


@contextmanager
def private_server(folder: Path) -> Iterator[str]:
    """Yields the path of the server's socket."""
    private_folder(folder.parent)
    folder.mkdir(mode=0o700, exist_ok=True)
    try:
        with (folder / "users").open("a") as users:
            with _gate(folder):
                fcntl.flock(users, fcntl.LOCK_SH)
                address = _start_unless_running(folder)
            yield address
    finally:
        _stop_if_unused(folder)


def private_folder(folder: Path) -> None:
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    if not (ignore := folder / ".gitignore").exists():
        ignore.write_text("*\n")


@contextmanager
def _gate(folder: Path) -> Iterator[None]:
    with (folder / "gate").open("a") as gate:
        fcntl.flock(gate, fcntl.LOCK_EX)
        yield


def _take(lock: IO[str]) -> bool:
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _is_held(path: Path) -> bool:
    with path.open("a") as lock:
        return not _take(lock)


def _start_unless_running(folder: Path) -> str:
    with (folder / "alive").open("a") as alive:
        if _take(alive):
            (folder / "server.json").unlink(missing_ok=True)
            command = [sys.executable, "-P", "-m", __name__, server_binary(), str(alive.fileno())]
            with (folder / "server.log").open("w") as log:
                watcher = subprocess.Popen(
                    command,
                    cwd=folder,
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    pass_fds=[alive.fileno()],
                    start_new_session=True,  # Ctrl-C is for the command, which still has a batch to finish
                    umask=0o077,
                )
            watcher.wait()  # it forks, and the parent returns at once
    while _is_held(folder / "alive"):
        with suppress(OSError), socket.socket(socket.AF_UNIX) as probe:
            probe.connect(address := json.loads((folder / "server.json").read_text())["socket"])
            probe.sendall(b"PING\r\n")
            if probe.recv(64).startswith(b"+PONG"):
                return str(address)
        time.sleep(_POLL_S)
    last_words = (folder / "server.log").read_text().strip().splitlines()[-1:]
    raise ServerError(f"the private Redis server in {folder} stopped: {''.join(last_words)}")


def _stop_if_unused(folder: Path) -> None:
    with suppress(FileNotFoundError, ProcessLookupError), _gate(folder):
        if not _is_held(folder / "users") and _is_held(folder / "alive"):
            os.kill(json.loads((folder / "server.json").read_text())["pid"], signal.SIGTERM)
            with (folder / "alive").open("a") as alive:
                fcntl.flock(alive, fcntl.LOCK_EX)  # returns once the server has synced its files and gone


def _watch(binary: str, alive: int) -> None:
    # A socket's path may have only about 100 bytes, which rules out the project's folder.
    with tempfile.TemporaryDirectory(prefix="streamsample-", dir="/tmp") as sockets:
        settings = _SETTINGS | {"unixsocket": f"{sockets}/redis.sock"}
        options = [part for name, value in settings.items() for part in (f"--{name}", value)]
        server = subprocess.Popen([binary, *options], pass_fds=[alive])
        Path("server.new").write_text(json.dumps({"pid": server.pid, "socket": settings["unixsocket"]}))
        Path("server.new").replace("server.json")
        os.close(alive)
        while True:
            with suppress(subprocess.TimeoutExpired):
                server.wait(0.5)
                return
            if Path("users").exists():
                _stop_if_unused(Path())
            else:
                server.kill()  # the folder was deleted under it


if __name__ == "__main__" and os.fork() == 0:
    _watch(sys.argv[1], int(sys.argv[2]))
